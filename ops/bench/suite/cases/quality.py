"""What rounding the weights costs: each side's distance from its own unquantised model, on the same tokens.

The text is quality.txt, a fixed sample of technical English: any edit to it changes the figures. As in
llama-perplexity, it is cut into chunks, and the second half of each is scored. The token ids are those that
llama-perplexity wrote down, so no tokenizer can differ.
"""

import re
import subprocess
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from baton.backends.interface import Floats, Ints, Runtime, Span
from baton.backends.load import load_head, load_layers
from baton.host.hardware import usable_cores
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.spec import PAGE_TOKENS
from baton.protocol.errors import SetupError
from ops.bench.suite.models import Model
from ops.bench.suite.peer import Peer
from ops.bench.suite.results import Result, Series

TEXT = Path(__file__).with_name("quality.txt")
CHUNKS, CHUNK_TOKENS = 6, 512
SCORED_TOKENS = CHUNK_TOKENS // 2 - 1
MARK_BYTES = 8  # open llama-perplexity's file, before its three counts


def divergence(reference: Floats, rounded: Floats) -> tuple[float, float]:
    """From two sets of logits [rows, vocab]: the mean KL in nats, and how often the top tokens agree."""

    def logprobs(logits: Floats) -> np.ndarray:
        shifted = logits.astype(float) - logits.max()
        return shifted - np.log(np.exp(shifted).sum())

    pairs = (map(logprobs, pair) for pair in zip(reference, rounded, strict=True))
    kl = np.mean([np.exp(p) @ (p - q) for p, q in pairs])
    return float(kl), float(np.mean(reference.argmax(-1) == rounded.argmax(-1)))


def scored_logits(model: Model, chunks: Ints, kv_quant: str = "none") -> Iterator[Floats]:
    """Baton's logits [rows, vocab] for the second half of each chunk."""
    checkpoint = open_checkpoint(model.served)
    runtime = Runtime(threads=usable_cores(), quant=model.quant, kv_quant=kv_quant)
    layers = load_layers(checkpoint, range(len(checkpoint.spec.layers)), runtime)
    head = load_head(checkpoint, runtime)
    pages = range(CHUNK_TOKENS // PAGE_TOKENS)
    layers.reserve(len(pages))
    span = Span(0, CHUNK_TOKENS - 1, pages, SCORED_TOKENS)
    for chunk in chunks:
        yield head.logits(layers.forward([span], chunk[:-1]))


def all_logits(model: Model, chunks: Ints, kv_quant: str = "none") -> Floats:
    return np.concatenate(list(scored_logits(model, chunks, kv_quant)))


def perplexity(peer: Peer, model: Model, base: Path, *flags: str | Path) -> str:
    """Runs llama-perplexity. It writes `base` when it is given a text, and otherwise reads it."""
    argv = [peer.program("llama-perplexity"), "-m", peer.gguf(model), "-t", str(usable_cores()), *flags]
    argv += ["-c", str(CHUNK_TOKENS), "--chunks", str(CHUNKS), "--kl-divergence-base", base]
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if done.returncode:
        raise SetupError(f"llama-perplexity failed:\n{done.stdout[-1500:]}")
    return done.stdout


def reported_divergence(report: str) -> tuple[float, float]:
    """The figures of `divergence`, from llama-perplexity's output."""
    found = re.search(r"Mean\s+KLD:\s+([\d.]+).*Same top p:\s+([\d.]+)", report, re.DOTALL)
    if not found:
        raise SetupError(f"llama-perplexity printed no KL:\n{report[-1500:]}")
    return float(found[1]), float(found[2]) / 100


class BaseLogits:
    """The file in which llama-perplexity keeps its tokens, and its log-probabilities in 16 bits."""

    def __init__(self, path: Path) -> None:
        _, vocab, count = np.fromfile(path, np.int32, 3, offset=MARK_BYTES).tolist()
        start = MARK_BYTES + 3 * 4
        self.chunks = np.fromfile(path, np.int32, count * CHUNK_TOKENS, offset=start).reshape(count, -1)
        row = np.dtype(
            [("scale", "f4"), ("least", "f4"), ("steps", "u2", vocab), ("pad", "u2", (vocab % 2,))]
        )
        self._rows = np.memmap(path, row, "r", start + self.chunks.nbytes, (count, SCORED_TOKENS))

    def logprobs(self, chunk: int) -> Floats:
        """[rows, vocab]. A token more than 16 nats below the likeliest is raised to that floor."""
        rows = self._rows[chunk]
        return np.asarray(rows["scale"][:, None] * rows["steps"] + rows["least"][:, None], np.float32)


@lru_cache(maxsize=1)
def reference_logits(peer: Peer, size: str) -> tuple[Ints, Floats]:
    """Leaves the peer's unquantised logits in its cache. Returns the token ids, and Baton's logits."""
    whole = Model(size, "bf16")
    perplexity(peer, whole, peer.cache / "logits", "-f", TEXT)
    chunks = BaseLogits(peer.cache / "logits").chunks
    return chunks, all_logits(whole, chunks)


def measure(model: Model, peer: Peer) -> Result:
    chunks, reference = reference_logits(peer, model.size)
    kl, agreement = divergence(reference, all_logits(model, chunks))
    report = perplexity(peer, model, peer.cache / "logits", "--kl-divergence")
    peer_kl, peer_agreement = reported_divergence(report)
    sides = Series("Baton", [kl]), Series("llama.cpp", [peer_kl], model.peer_format)
    details = {"top_agreement": [agreement, peer_agreement], "tokens": len(reference)}
    return Result("quality", model.title, "Mean KL", "nats", *sides, details=details)
