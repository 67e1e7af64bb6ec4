"""The time outside the kernels in a one-row step: a token's time at the client, less the profile's kernels.

If the cache folder has a virtual environment named `earlier`, the Baton in it is the other side.
"""

import json
import time
from dataclasses import replace
from functools import partial
from statistics import fmean

from baton.protocol.errors import SetupError
from ops.bench.suite.results import Result, Series
from ops.bench.suite.rounds import PAUSE_SECONDS, Effort, alternate
from ops.bench.suite.servers import Servers, Side
from ops.bench.suite.streams import ask_together, decode_rate, random_prompt

PROMPT_TOKENS = 16
TOKENS = 384  # some seconds' worth: the profile reports once a second, so its ends are not the stream's
KERNELS = ("products_ms", "attention_ms", "elementwise_ms", "sampling_ms")


def _reports(side: Side) -> list[dict[str, float]]:
    lines = (line for line in side.programs[0].log().splitlines() if '"step_ms"' in line)
    return [report for report in map(json.loads, lines) if report["rows"] == 1]


def _microseconds(side: Side) -> tuple[float, float]:
    """Of a token: outside the kernels, and in them."""
    time.sleep(PAUSE_SECONDS)
    before = len(_reports(side))
    token = 1e6 / decode_rate(ask_together(side, [random_prompt(side, PROMPT_TOKENS, TOKENS)]))
    if not (reports := _reports(side)[before:]):
        raise SetupError(f"{side.name} logged no profile in {TOKENS} tokens; use a larger model")
    each = [1000 * sum(report[name] for name in KERNELS) for report in reports]
    kernels = fmean(each, [report["steps"] for report in reports])
    return token - kernels, kernels


def measure(servers: Servers, effort: Effort) -> Result:
    _ = servers.loaded
    launch = servers.baton_launch("Baton", ["--profile", "--log-format", "json"])
    sides = [servers.launched(launch)]
    if (earlier := servers.peer.cache / "earlier/bin/python").exists():
        argv = [str(earlier), *launch.argv[1:]]
        del argv[(flag := argv.index("--draft")) : flag + 2]  # it may not know the value `off`
        sides.append(servers.launched(replace(launch, name="earlier", argv=argv)))
    own, *others = alternate([partial(_microseconds, side) for side in sides], effort)
    ours = Series("outside", [outside for outside, _ in own], launch.flags)
    if others:
        title = "Time outside the kernels, against an earlier Baton's"
        other = Series("earlier", [outside for outside, _ in others[0]], launch.flags)
    else:
        title = "Time outside the kernels, against that in them"
        other = Series("inside", [inside for _, inside in own], launch.flags)
    return Result("loop", servers.model.title, title, "µs a token", ours, other)
