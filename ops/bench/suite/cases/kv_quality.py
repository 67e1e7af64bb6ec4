"""What an 8-bit KV cache costs: each side's distance from itself with an fp16 cache, on unrounded weights.

The tokens and the scoring are those of quality.py.
"""

from ops.bench.suite.cases import quality
from ops.bench.suite.models import Model
from ops.bench.suite.peer import Peer
from ops.bench.suite.results import Result, Series
from ops.bench.suite.rounds import Case

PEER_CACHE = "-fa on -ctk q8_0 -ctv q8_0"


def measure(model: Model, peer: Peer) -> Result:
    chunks, reference = quality.reference_logits(peer, model.size)
    kl, agreement = quality.divergence(reference, quality.all_logits(model, chunks, "int8"))
    report = quality.perplexity(peer, model, peer.cache / "logits", "--kl-divergence", *PEER_CACHE.split())
    peer_kl, peer_agreement = quality.reported_divergence(report)
    sides = Series("Baton", [kl], "--kv-quant int8"), Series("llama.cpp", [peer_kl], PEER_CACHE)
    details = {"top_agreement": [agreement, peer_agreement], "tokens": len(reference)}
    return Result("kv-quality", model.title, "Mean KL", "nats", *sides, details=details)


def case(model: Model) -> Case:
    return Case(model, "kv-quality", lambda servers, _: measure(model, servers.peer))
