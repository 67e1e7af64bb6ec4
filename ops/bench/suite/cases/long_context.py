"""Decode after a long prompt, with and without `--kv-quant int8`, against llama.cpp's quickest kind of cache.

Each server computes the prompt once, and takes it from its cache in every round. llama.cpp's settings are
tried at the same length on the model's first few layers, since each setting needs a prefill of its own.
"""

import json
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from baton.model.checkpoint.reader import open_checkpoint
from baton.model.spec import PAGE_TOKENS
from baton.protocol.errors import SetupError
from ops.bench.suite.models import Model
from ops.bench.suite.noise import Noise
from ops.bench.suite.results import QUIET_CORES, Result, Series
from ops.bench.suite.rounds import PAUSE_SECONDS, Case, Effort, alternate, shared_cases
from ops.bench.suite.servers import Servers, Side
from ops.bench.suite.streams import ask_together, decode_rate, fresh_salt, random_prompt

# One more than whole pages, so that each server computes one token of it again.
PROMPT_TOKENS, REPLY_TOKENS = 4001, 32
# A quantised V cache needs flash attention.
CACHES = (
    "-fa on -ctk f16 -ctv f16",
    "-fa on -ctk q8_0 -ctv q8_0",
    "-fa on -ctk q4_0 -ctv q4_0",
    "-fa off -ctk f16 -ctv f16",
    "-fa off -ctk q8_0 -ctv f16",
    "-fa off -ctk q4_0 -ctv f16",
)
TRIAL_LAYERS, TRIAL_EFFORT = 3, Effort(7, 60)


def _rates(sides: Sequence[Side], effort: Effort) -> list[Series]:
    body = {**random_prompt(sides[0], PROMPT_TOKENS, REPLY_TOKENS), **fresh_salt()}
    for side in sides:
        ask_together(side, [body | {"max_tokens": 2}])

    def rate(side: Side) -> float:
        time.sleep(PAUSE_SECONDS)
        (stream,) = ask_together(side, [body])
        if stream.cached_tokens < PROMPT_TOKENS - PAGE_TOKENS:
            raise SetupError(f"{side.name} kept {stream.cached_tokens} of {PROMPT_TOKENS} prompt tokens")
        return decode_rate([stream])

    samples = alternate([partial(rate, side) for side in sides], effort)
    return [Series(side.name, own, side.flags) for side, own in zip(sides, samples, strict=True)]


def cache_trial(servers: Servers) -> dict[str, float]:
    """Tokens/s of the first layers with each of `CACHES`. An undisturbed trial is kept with the build."""
    model, peer = servers.model, servers.peer
    kept = peer.program("llama-server").with_name(f"{model.key}-caches.json")
    if kept.exists() and tuple(rates := json.loads(kept.read_text())) == CACHES:
        return rates
    layers, noise = len(open_checkpoint(model.checkpoint).spec.layers), Noise()
    with peer.first_layers(model, TRIAL_LAYERS, layers) as path, ExitStack() as stack:
        sides = [servers.launched(servers.peer_long_launch(cache, path), stack) for cache in CACHES]
        rates = {cache: own.value for cache, own in zip(CACHES, _rates(sides, TRIAL_EFFORT), strict=True)}
    if noise.cores() <= QUIET_CORES:
        kept.write_text(json.dumps(rates))
    return rates


def quickest_peer(servers: Servers, trial: dict[str, float], stack: ExitStack) -> tuple[Side, str]:
    """The server and a note of its settings. A whole model may not start where its first layers did."""
    file, note = servers.peer.gguf(servers.model), "llama.cpp with `{}`"
    *quicker, slowest = sorted(trial, key=trial.__getitem__, reverse=True)
    for cache in quicker:
        try:
            return servers.launched(servers.peer_long_launch(cache, file), stack), note.format(cache)
        except SetupError:
            note = "llama.cpp with `{}`, the quickest that starts"
    return servers.launched(servers.peer_long_launch(slowest, file), stack), note.format(slowest)


def measure(servers: Servers, effort: Effort) -> dict[str, Result]:
    trial = cache_trial(servers)
    with ExitStack() as stack:
        peer, note = quickest_peer(servers, trial, stack)
        launch = servers.baton_launch("Baton with an int8 cache", ["--kv-quant", "int8"])
        plain, rounded, llama = _rates([servers.baton, servers.launched(launch, stack), peer], effort)
    details = {"note": note, "trial": trial}
    row = Result("long", servers.model.title, "Decode at 4,000 tokens", "tokens/s", plain, llama, details)
    return {"long": row, "long-int8": replace(row, title=f"{row.title}, int8 cache", ours=rounded)}


def cases(model: Model) -> list[Case]:
    return shared_cases(model, ["long", "long-int8"], measure)
