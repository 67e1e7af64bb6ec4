"""Times Baton, sentence-transformers and llama.cpp on the same texts in float32, and compares their results.

Each peer first tries its settings, and is then timed with its best. The sides take turns.
"""

import argparse
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import TypeVar

import numpy as np

from baton.protocol.errors import SetupError
from ops.bench.embeddings.sides import BATCH_SIZES, PEER_SETTINGS, Embedder, Results, Run
from ops.bench.embeddings.texts import mixed_texts
from ops.bench.suite.command import common_parser, main
from ops.bench.suite.noise import Noise
from ops.bench.suite.peer import Peer
from ops.bench.support.pages import median_and_range, publish, table

MODELS = (
    Embedder("sentence-transformers/all-MiniLM-L6-v2"),
    Embedder("intfloat/e5-small-v2"),
    Embedder("cross-encoder/ms-marco-MiniLM-L6-v2"),
)
REFERENCE, LLAMA = "sentence-transformers", "llama.cpp"
WARM_UP, TRIAL, NEAREST = 32, 96, 10
SPEED_HEADER = ("Model", "Tokens", "Baton", REFERENCE, LLAMA, "Ratio", "Peers' settings", "Other load, cores")
AGREEMENT_HEADER = ("Model", "Server", "Least cosine", "Largest difference", "Same ranking")

Setting = TypeVar("Setting")


def make_parser() -> argparse.ArgumentParser:
    parser = common_parser("python -m ops.bench.embeddings", __doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="parts of the models' names (default: all)")
    add("--texts", type=int, default=512, help="how many (default: 512)")
    add("--batch-size", type=int, help=f"for {REFERENCE}, which then tries no others, as with --peer-flags")
    add("--prepare", action="store_true", help="only build llama.cpp and make its files")
    add("--write", action="store_true", help="rewrite the tables in embeddings.md")
    return parser


def timed(run: Run, texts: Sequence[str]) -> tuple[float, Results]:
    """Texts a second, and the results."""
    start = time.perf_counter()
    results = run(texts)
    return len(texts) / (time.perf_counter() - start), results


def best_batch_size(model: Embedder, texts: Sequence[str]) -> int:
    """On all the texts, since it sorts them by length and their number decides its padding."""
    model.run_reference(BATCH_SIZES[-1], texts[:WARM_UP])
    speeds = {size: timed(partial(model.run_reference, size), texts)[0] for size in BATCH_SIZES}
    return _best(REFERENCE, speeds)


def best_peer_flags(model: Embedder, peer: Peer, texts: Sequence[str]) -> list[str]:
    speeds = {}
    for flags in PEER_SETTINGS:
        with model.on_llama(peer, flags.split()) as run:
            run(texts[-WARM_UP // 4 :])
            speeds[flags] = timed(run, texts[:TRIAL])[0]
    return _best(LLAMA, speeds).split()


def _best(name: str, speeds: Mapping[Setting, float]) -> Setting:
    for setting, speed in speeds.items():
        print(f"{name} with {setting}: {speed:.1f} texts/s", file=sys.stderr)
    return max(speeds, key=speeds.__getitem__)


def agreement(found: Results, expected: Results) -> list[str]:
    """A ranking is of all documents for the query, or of the nearest texts to each text."""
    difference = f"{np.abs(found - expected).max():.1e}"
    if found.ndim == 1:
        same = np.argsort(found) == np.argsort(expected)
        return ["", difference, f"{same.sum()} of {len(same)}"]
    units = [
        each / np.linalg.norm(each, axis=1, keepdims=True) for each in np.array([found, expected], float)
    ]
    own, other = (np.argsort(-each @ each.T)[:, : NEAREST + 1] for each in units)
    same = (own == other).all(axis=1)
    return [f"{(units[0] * units[1]).sum(axis=1).min():.8f}", difference, f"{same.sum()} of {len(same)}"]


def measure(model: Embedder, peer: Peer, arguments: argparse.Namespace) -> tuple[list[str], list[list[str]]]:
    """A row of the table of speeds, and rows of that of agreement."""
    texts = mixed_texts(arguments.texts + WARM_UP, model.tokens_in)
    texts, warm_up = texts[WARM_UP:], texts[:WARM_UP]
    batch_size = arguments.batch_size or best_batch_size(model, texts)
    flags = arguments.peer_flags or best_peer_flags(model, peer, texts)
    with ExitStack() as stack:
        sides: dict[str, Run] = {
            "Baton": stack.enter_context(model.on_baton(arguments.baton_flags)),
            REFERENCE: partial(model.run_reference, batch_size),
            LLAMA: stack.enter_context(model.on_llama(peer, flags)),
        }
        for run in sides.values():
            run(warm_up)
        noise = Noise()
        rounds = [{name: timed(run, texts) for name, run in sides.items()} for _ in range(arguments.rounds)]
        foreign = noise.cores()
    speeds = {name: [each[name][0] for each in rounds] for name in sides}
    ratio = median(speeds["Baton"]) / max(median(speeds[REFERENCE]), median(speeds[LLAMA]))
    row = [model.title, f"{sum(map(model.tokens_in, texts)):,}", *map(median_and_range, speeds.values())]
    row += [f"{ratio:.2f}×", f"batches of {batch_size}; `{' '.join(flags)}`", f"{foreign:.2f}"]
    results = {name: found for name, (_, found) in rounds[-1].items()}
    expected = results.pop(REFERENCE)
    return row, [[model.title, name, *agreement(found, expected)] for name, found in results.items()]


def compare(arguments: argparse.Namespace) -> None:
    os.environ.pop("OMP_WAIT_POLICY", None)  # the peers are quickest when their threads spin
    models = [each for each in MODELS if any(part in each.name for part in arguments.models or [""])]
    if not models or arguments.texts < 1:
        raise SetupError("no model matches, or there is no text; --list names the models.")
    if arguments.list:
        print("\n".join(each.name for each in models))
        return
    peer = Peer(arguments.cache)
    for model in models:
        model.gguf(peer)
    if arguments.prepare:
        return
    speeds, agreements = zip(*(measure(model, peer, arguments) for model in models), strict=True)
    page = str(arguments.docs.absolute() / "embeddings.md")
    title = f"Texts a second on {arguments.texts} texts: the median and range of {arguments.rounds} rounds."
    publish(page, "embeddings-speed", f"{title}\n\n{table(SPEED_HEADER, speeds)}", write=arguments.write)
    rows = [row for each in agreements for row in each]
    publish(page, "embeddings-agreement", table(AGREEMENT_HEADER, rows), write=arguments.write)


if __name__ == "__main__":
    main(make_parser(), compare)
