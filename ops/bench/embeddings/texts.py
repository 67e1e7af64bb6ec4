"""The texts that every side is given: seeded passages of technical English, from a few words to a page."""

import math
import random
from collections.abc import Callable

from ops.bench.suite.cases.quality import TEXT

QUERY = "How does the server recover when a worker is killed?"
FEWEST_WORDS, MOST_WORDS = 4, 200
MOST_TOKENS = 230  # with the query, within every model's limit, so that no side cuts a text


def mixed_texts(count: int, tokens_in: Callable[[str], int]) -> list[str]:
    """The logarithm of their lengths is uniform. No two are alike, so no cache can help."""
    words, rng = TEXT.read_text("utf-8").split(), random.Random(0)
    texts: dict[str, None] = {}
    while len(texts) < count:
        length = round(math.exp(rng.uniform(math.log(FEWEST_WORDS), math.log(MOST_WORDS))))
        start = rng.randrange(len(words) - length)
        if tokens_in(text := " ".join(words[start : start + length])) <= MOST_TOKENS:
            texts[text] = None
    return list(texts)
