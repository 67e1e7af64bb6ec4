"""Times images on SmolVLM: the first token against llama.cpp's, a follow-up, and a neighbour's gaps.

llama.cpp first tries its settings, and is then timed with its best. The sides take turns.
"""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from math import inf
from statistics import median

from baton.protocol.errors import SetupError
from ops.bench.images.pictures import PICTURES, Picture
from ops.bench.images.sides import FORMATS, PEER_SETTINGS, VisionFiles
from ops.bench.images.timers import answer, gap_beside, question, two_questions, wait_of
from ops.bench.suite.command import common_parser, main
from ops.bench.suite.noise import Noise
from ops.bench.suite.peer import Peer
from ops.bench.suite.rounds import Effort, alternate
from ops.bench.suite.servers import Side
from ops.bench.suite.streams import Stream, random_prompt
from ops.bench.support.pages import median_and_range, publish, table

Row = list[str]

LONG_PROMPT = 4000
MARKER_TOKENS = 4  # by which the sides' prompts may differ, in line breaks around the tiles. A tile has 64
WARM_SEED = 10**6  # and above; a round's seed is its number
LOAD = "Other load, cores"

seconds = partial(median_and_range, show="{:.2f}".format)


def make_parser() -> argparse.ArgumentParser:
    parser = common_parser("python -m ops.bench.images", __doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    add("--formats", nargs="+", choices=FORMATS, default=FORMATS, help="of the files (default: both)")
    add("--pictures", nargs="+", choices=PICTURES, default=list(PICTURES), help="gap takes only the first")
    add("--prepare", action="store_true", help="only build llama.cpp and make the files")
    add("--write", action="store_true", help="rewrite the cases' tables in images.md")
    return parser


def warm_wait(side: Side, number: int = 0) -> float:
    """For a strip that no round uses."""
    return wait_of(answer(side, question(PICTURES["strip"].url(WARM_SEED + number))))


def best_peer_flags(files: VisionFiles) -> list[str]:
    waits = {}
    for flags in PEER_SETTINGS:
        with files.on_llama(flags.split()) as side:
            waits[flags] = min(warm_wait(side, number) for number in range(2))
        print(f"llama.cpp, {files.format}, with {flags}: {waits[flags]:.2f} s", file=sys.stderr)
    return min(waits, key=waits.__getitem__).split()


def prompt_counts(ours: Sequence[Stream], theirs: Sequence[Stream]) -> str:
    """Neither side reports an image's tokens apart, but a tile more or less shows in the prompt's."""
    for own, other in zip(ours, theirs, strict=True):
        if abs(own.prompt_tokens - other.prompt_tokens) > MARKER_TOKENS:
            counts = f"Baton counts {own.prompt_tokens} prompt tokens, and llama.cpp {other.prompt_tokens}"
            raise SetupError(f"the sides do not read the same tiles: {counts}")
    return f"{ours[0].prompt_tokens}, {theirs[0].prompt_tokens}"


def ratio(upper: Sequence[float], lower: Sequence[float]) -> str:
    return f"{median(upper) / median(lower):.2f}×"


def first_token(files: VisionFiles, pictures: list[Picture], arguments: argparse.Namespace) -> Iterator[Row]:
    def ask_next(side: Side, urls: Iterator[str]) -> Stream:
        return answer(side, question(next(urls)))

    flags = arguments.peer_flags or best_peer_flags(files)
    with files.on_baton(arguments.baton_flags) as baton, files.on_llama(flags) as llama:
        for side in (baton, llama):
            warm_wait(side)
        for picture in pictures:
            urls, noise = [picture.url(seed) for seed in range(arguments.rounds)], Noise()
            timers = [partial(ask_next, side, iter(urls)) for side in (baton, llama)]
            streams = alternate(timers, Effort(arguments.rounds, inf))
            ours, theirs = ([wait_of(stream) for stream in own] for own in streams)
            row = [
                picture.title,
                prompt_counts(*streams),
                seconds(ours),
                seconds(theirs),
                ratio(ours, theirs),
            ]
            yield [*row, f"`{llama.flags}`", f"{noise.cores():.2f}"]


def follow_up(files: VisionFiles, pictures: list[Picture], arguments: argparse.Namespace) -> Iterator[Row]:
    with files.on_baton(arguments.baton_flags) as side:
        warm_wait(side)
        for picture in pictures:
            noise = Noise()
            chats = [two_questions(side, picture.url(seed)) for seed in range(arguments.rounds)]
            firsts, laters = ([wait_of(chat[turn]) for chat in chats] for turn in range(2))
            cached = f"{chats[0][1].cached_tokens} of {chats[0][1].prompt_tokens}"
            later = median_and_range(laters, "{:.3f}".format)
            yield [
                picture.title,
                seconds(firsts),
                later,
                ratio(firsts, laters),
                cached,
                f"{noise.cores():.2f}",
            ]


def gap(files: VisionFiles, pictures: list[Picture], arguments: argparse.Namespace) -> Iterator[Row]:
    """Each round has a new server, so that each has a first image."""
    gaps: dict[str, list[float]] = {"text": [], "first": [], "later": []}
    foreign = []
    for number in range(arguments.rounds):
        images = {
            name: question(pictures[0].url(2 * number + at)) for at, name in enumerate(("first", "later"))
        }
        with files.on_baton(arguments.baton_flags) as side:
            text, noise = {"text": random_prompt(side, LONG_PROMPT, 1)}, Noise()
            for name, body in (images | text if number % 2 else text | images).items():
                gaps[name].append(1000 * gap_beside(side, body))
            foreign.append(noise.cores())
    ratios = [ratio(gaps[name], gaps["text"]) for name in ("first", "later")]
    yield [pictures[0].title, *map(median_and_range, gaps.values()), *ratios, f"{max(foreign):.2f}"]


# Each has its function, what its figures are, and its columns.
CASES = {
    "first-token": (
        first_token,
        "Seconds to the first token",
        ("Prompt tokens", "Baton", "llama.cpp", "Ratio", "llama.cpp's settings"),
    ),
    "follow-up": (
        follow_up,
        "Seconds to the first token",
        ("First question", "Follow-up", "Sooner by", "Tokens cached"),
    ),
    "gap": (
        gap,
        "The neighbour's longest gap in ms",
        ("Text", "First image", "Later image", "First over text", "Later over text"),
    ),
}


def compare(arguments: argparse.Namespace) -> None:
    os.environ.pop("OMP_WAIT_POLICY", None)  # the peer is quickest when its threads spin
    if unknown := set(arguments.cases) - set(CASES):
        raise SetupError(f"there is no case {min(unknown)!r}; --list names them.")
    if arguments.list:
        print("\n".join(CASES))
        return
    every = [VisionFiles(Peer(arguments.cache), format) for format in arguments.formats]
    for files in every:
        files.peer.program("llama-server")
        files.paths()
    pictures = [PICTURES[name] for name in arguments.pictures]
    for name in () if arguments.prepare else arguments.cases or CASES:
        measure, figures, columns = CASES[name]
        rows = [[files.format, *row] for files in every for row in measure(files, pictures, arguments)]
        title = f"{figures}: the median and range of {arguments.rounds} round{'s' * (arguments.rounds > 1)}."
        text = f"{title}\n\n{table(('Files', 'Image', *columns, LOAD), rows)}"
        publish(str(arguments.docs.absolute() / "images.md"), f"images-{name}", text, write=arguments.write)


if __name__ == "__main__":
    main(make_parser(), compare)
