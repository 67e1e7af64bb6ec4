"""Each program's mean KL from one reference, llama.cpp's run of the bf16 file, on the same tokens.

llama.cpp's work is kept on disk, under a digest of all that it depends on. Baton's is done afresh, by
llama-perplexity's own rule: tokens to which the reference gives less than e^-16 are left out of the sum.
None of these models opens a text with a BOS token, so a chunk's tokens are those that were written down.
"""

import hashlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from gguf import GGUFReader

from baton.backends.interface import Floats
from baton.host.hardware import cpu_info
from ops.bench.suite.cases import quality
from ops.bench.suite.cases.weights import packed_sizes
from ops.bench.suite.models import Model
from ops.bench.suite.peer import VERSION, Peer
from ops.bench.suite.results import Result, Series
from ops.bench.support.pages import table

LEAST_LOGPROB = -16
# A chunk's line has its number and then running means, each with its error. The third is the KL.
CHUNK_LINE = re.compile(r"^ *\d+(?: +\S+ ± +\S+){2} +(\S+) ±", re.MULTILINE)


def _kept(peer: Peer, model: Model, suffix: str, *others: object) -> Path:
    file = peer.gguf(model)
    settings = (VERSION, cpu_info("flags", "Features"), quality.CHUNKS, quality.CHUNK_TOKENS)
    inputs = (*settings, quality.TEXT.read_bytes(), file.stat().st_size, file.stat().st_mtime_ns, *others)
    folder = peer.cache / "quality"
    folder.mkdir(exist_ok=True)
    return folder / f"{file.stem}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}{suffix}"


def reference(peer: Peer, size: str) -> Path:
    whole = Model(size, "bf16")
    if not (path := _kept(peer, whole, ".logits")).exists():
        print(f"writing {path.name} ...", file=sys.stderr)
        quality.perplexity(peer, whole, partial := path.with_suffix(".partial"), "-f", quality.TEXT)
        partial.replace(path)
    return path


def peer_report(peer: Peer, model: Model) -> str:
    base = reference(peer, model.size)
    if not (path := _kept(peer, model, ".txt", base.name)).exists():
        print(f"writing {path.name} ...", file=sys.stderr)
        report = quality.perplexity(peer, model, base, "--kl-divergence")
        quality.reported_divergence(report)  # it can fail with a status of 0
        path.write_text(report)
    return path.read_text()


def chunk_divergences(report: str) -> list[float]:
    """The mean KL of each chunk alone."""
    sums = [count * float(mean) for count, mean in enumerate(CHUNK_LINE.findall(report), 1)]
    return [float(each) for each in np.diff([0, *sums])]


def divergence_from(logprobs: Floats, logits: Floats) -> tuple[float, float]:
    """The mean KL in nats, and how often the top tokens agree."""
    total = 0.0
    for wanted, row in zip(logprobs, logits, strict=True):
        counted, shifted = wanted > LEAST_LOGPROB, row.astype(float) - row.max()
        p, q = wanted[counted].astype(float), shifted[counted] - np.log(np.exp(shifted).sum())
        total += float((np.exp(p) * (p - q)).sum())
    return total / len(logits), float(np.mean(logprobs.argmax(-1) == logits.argmax(-1)))


def ratio_error(ours: list[float], theirs: list[float]) -> float:
    """The standard error of the ratio of two means, whose samples are paired."""
    residuals = np.subtract(ours, np.multiply(theirs, np.mean(ours) / np.mean(theirs)))
    return float(residuals.std(ddof=1) / np.sqrt(len(ours)) / np.mean(theirs))


def measure(model: Model, peer: Peer) -> Result:
    report, base = peer_report(peer, model), quality.BaseLogits(reference(peer, model.size))
    peer_kl, peer_agreement = quality.reported_divergence(report)
    logits = quality.scored_logits(model, base.chunks)
    chunks = [divergence_from(base.logprobs(index), own) for index, own in enumerate(logits)]
    kl, agreement = np.mean(chunks, axis=0).tolist()
    error = ratio_error([each for each, _ in chunks], chunk_divergences(report))
    details = {
        "top_agreement": [agreement, peer_agreement],
        "tokens": len(chunks) * quality.SCORED_TOKENS,
        "ratio_error": error,
        "note": f"±{error:.2f}",
    }
    region, title = "gguf-quality", model.title
    if model.quant != "none":
        sizes = [packed_sizes(model).held, weight_bytes(peer.gguf(model))]
        region, title, details["bytes"] = "gguf-rounding", f"{title} against {model.peer_format}", sizes
        details["note"] = f"±{error:.2f}; {sizes[0] / 1e6:,.1f} against {sizes[1] / 1e6:,.1f} MB"
    sides = Series("Baton", [kl]), Series("llama.cpp", [peer_kl], model.peer_format)
    return Result(region, title, "Mean KL", "nats", *sides, details=details)


def weight_bytes(path: Path) -> int:
    """Of a GGUF file's tensors, without its tokenizer and other metadata."""
    return sum(int(tensor.n_bytes) for tensor in GGUFReader(path).tensors)


def quality_table(results: Iterable[Result]) -> str:
    header = ["Model", "KL, Baton", "KL, llama.cpp", "Ratio", "Top-1, Baton", "Top-1, llama.cpp"]
    rows = []
    for r in results:
        row = [r.model, *(f"{side.value:#.3g}" for side in (r.ours, r.other))]
        row += [f"{r.ratio:.2f}× ±{r.details['ratio_error']:.2f}"]
        row += [f"{share:.1%}" for share in r.details["top_agreement"]]
        rows.append(row + [f"{size / 1e6:,.1f}" for size in r.details.get("bytes", ())])
    has_sizes = any(len(row) > len(header) for row in rows)
    return table(header + ["MB, Baton", "MB, llama.cpp"] * has_sizes, rows)
