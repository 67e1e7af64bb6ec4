"""Prompts for the tiny models, and the outputs that a mesh must match."""

import random

from tests.support import direct


def text(length, seed):
    return tuple(random.Random(seed).choices(range(3, 320), k=length))


def plain(model, jobs, **runtime):
    stages, head = direct.load(str(model), **runtime)
    return [(direct.generate(stages, head, each.prompt, each.sampling), "length") for each in jobs]
