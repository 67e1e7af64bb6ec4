"""What sparse attention costs in quality: `python -m ops.bench.sparse_quality` writes the table.

A haystack is prose with named pass keys at even depths. It is read once for each budget, with the prompt's
rows sparse too. Its last rows give the KL against dense. Each key is then asked for by a sequence of its own
on the haystack's pages, so no question sees another.
"""

import argparse
import json
import platform
import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pydoc_data.topics import topics
from statistics import mean

import numpy as np
from tokenizers import Tokenizer

from baton.backends.interface import Floats, Head, Layers, Runtime, Span
from baton.backends.load import fingerprint, load_head, load_layers
from baton.host.hardware import usable_cores
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.spec import PAGE_TOKENS
from ops.bench.suite.cases.quality import divergence
from ops.bench.suite.models import Model
from ops.bench.support.pages import RESULTS, table, write_regions

VERSION = 1
MODEL = Model("360m", "int8")
BUDGETS = (256, 512, 1024, 2048)
CONTEXT, CHUNK, SCORED = 7008, 512, 256  # tokens: of a haystack, of a step, and compared with dense
KEYS, DEPTHS = 10, 5  # a haystack's keys, and the bands that the table groups them in
# Names that share no content word: given keys that differ in one word, the dense model mixes most of them up.
NAMES = (
    "pass key of the dragon", "combination for the bank vault", "winning lottery ticket",
    "postal district of Grandma's farm", "altitude reached by the weather balloon", "population of Zanbury",
    "serial stamped on my violin", "price paid for the racehorse", "mileage on the yellow taxi",
    "attendance at Sunday's football match",
)  # fmt: skip
NEEDLE = "\n\nThe {name} is {key}. Remember it. The {name} is {key}.\n\n"
QUESTION = "\n\nWhat is the {name}? The {name} is"


@dataclass(frozen=True)
class Haystack:
    tokens: list[int]  # whole pages
    questions: list[tuple[list[int], list[int]]]  # each with its answer, the earliest key first


@dataclass(frozen=True)
class Trial:
    haystack: int
    budget: int
    found: list[bool]
    kl: float
    agreement: float


def make_haystack(tokenizer: Tokenizer, index: int, context: int = CONTEXT, keys: int = KEYS) -> Haystack:
    """Haystacks of different indices share no paragraph."""

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False).ids)

    paragraphs = dict.fromkeys(
        " ".join(part.split()) for name in sorted(topics) for part in topics[name].split("\n\n")
    )
    prose = encode("\n\n".join(paragraphs))[index * context : (index + 1) * context]
    if len(prose) < context:
        raise SystemExit(f"The text is enough for only {index} haystacks.")
    chance = random.Random(index)
    tokens: list[int] = []
    questions, used = [], 0
    for place, name in enumerate(chance.sample(NAMES, keys)):
        key = chance.randrange(10_000, 100_000)
        # Within its own share of the text before the scored rows, at no fixed offset in a page.
        depth = int((place + chance.uniform(0.1, 0.6)) / keys * (context - SCORED))
        filler = max(0, depth - len(tokens))
        tokens += prose[used : used + filler] + encode(NEEDLE.format(name=name, key=key))
        used += filler
        questions.append((encode(QUESTION.format(name=name)), encode(f" {key}")))
    return Haystack((tokens + prose[used:])[:context], questions)


def read(layers: Layers, head: Head, haystack: Haystack) -> tuple[Floats, list[bool]]:
    """The logits of the haystack's last rows, and whether greedy decoding gives each key."""
    length = len(haystack.tokens)
    pages = range(length // PAGE_TOKENS + max(len(q + a) for q, a in haystack.questions) // PAGE_TOKENS + 1)
    layers.reserve(len(pages))

    def run(position: int, tokens: Sequence[int], wanted: int) -> Floats:
        return layers.forward([Span(position, len(tokens), pages, wanted)], np.array(tokens, np.int32))

    unscored = haystack.tokens[:-SCORED]
    for start in range(0, len(unscored), CHUNK):
        run(start, unscored[start : start + CHUNK], 0)
    logits = head.logits(run(len(unscored), haystack.tokens[-SCORED:], SCORED))
    # Greedy decoding gives the answer exactly when each of its tokens is the best after those before it.
    found = [
        head.logits(run(length, question + answer[:-1], len(answer))).argmax(-1).tolist() == answer
        for question, answer in haystack.questions
    ]
    return logits, found


def trials(checkpoint: Checkpoint, haystack: Haystack, index: int, budgets: Sequence[int]) -> Iterator[Trial]:
    dense = None
    for budget in (0, *budgets):
        runtime = Runtime(threads=usable_cores(), quant=MODEL.quant, sparse=budget)
        layers = load_layers(checkpoint, range(len(checkpoint.spec.layers)), runtime)
        logits, found = read(layers, load_head(checkpoint, runtime), haystack)
        del layers
        dense = logits if dense is None else dense
        yield Trial(index, budget, found, *divergence(dense, logits))


def summary(done: Sequence[Trial]) -> str:
    bands = [f"{100 * band // DEPTHS}–{100 * (band + 1) // DEPTHS}%" for band in range(DEPTHS)]
    header = ["Budget", *bands, "All depths", "Lost, gained", "Mean KL, nats", "Same top token"]
    rows = []
    dense = np.array([each.found for each in done if not each.budget])
    for budget in dict.fromkeys(each.budget for each in done):
        own = [each for each in done if each.budget == budget]
        found = np.array([each.found for each in own])
        row = [f"{budget:,}" if budget else "dense"]
        row += [f"{band.sum()}/{band.size}" for band in np.array_split(found, DEPTHS, axis=1)]
        row.append(f"{found.mean():.0%} of {found.size}")
        against = [
            f"{(dense & ~found).sum()}, {(found & ~dense).sum()}",
            f"{mean(each.kl for each in own):.3f}",
            f"{mean(each.agreement for each in own):.1%}",
        ]
        rows.append(row + (against if budget else [""] * len(against)))
    return table(header, rows)


def save(model: str, done: Sequence[Trial]) -> None:
    run = {"version": VERSION, "model": model, "python": platform.python_version(), "context": CONTEXT}
    lines = ",\n".join(json.dumps(asdict(each)) for each in done)
    (RESULTS / "sparse.json").write_text(f'{json.dumps(run)[:-1]}, "trials": [\n{lines}\n]}}\n')
    write_regions(RESULTS / "quality.md", {"sparse": summary(done)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--haystacks", type=int, default=5, help="results are saved after each")
    parser.add_argument("--budgets", type=int, nargs="+", default=BUDGETS, metavar="TOKENS")
    options = parser.parse_args()
    checkpoint = open_checkpoint(MODEL.checkpoint)
    tokenizer = Tokenizer.from_file(str(checkpoint.file("tokenizer.json")))
    done = []
    for index in range(options.haystacks):
        for trial in trials(checkpoint, make_haystack(tokenizer, index), index, sorted(set(options.budgets))):
            print(
                f"haystack {index}, budget {trial.budget}: {sum(trial.found)} keys, KL {trial.kl:.3f}",
                flush=True,
            )
            done.append(trial)
        save(fingerprint(checkpoint, Runtime(quant=MODEL.quant)), done)
    print(summary(done))


if __name__ == "__main__":
    main()
