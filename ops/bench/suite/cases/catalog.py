"""Every case: its load and its two sides. Sides take turns, and each gives its median."""

import time
from dataclasses import replace
from functools import partial

from ops.bench.suite.cases import (
    context,
    defaults,
    fast,
    grammar,
    growth,
    kv_quality,
    long_context,
    loop,
    quality,
    speculation,
)
from ops.bench.suite.cases.speeds import CROWD, DECODE, PREFILL, against_peers, compare, decode, speed
from ops.bench.suite.cases.weights import served_sizes
from ops.bench.suite.models import Model
from ops.bench.suite.results import Result, Series
from ops.bench.suite.rounds import PAUSE_SECONDS, Case, Effort, alternate
from ops.bench.suite.servers import Servers

SWEEP = (1, 2, 4, 8, 16)
FORMATS = ("bf16", "int8", "int4")


def loading(servers: Servers, effort: Effort) -> Result:
    """Peak memory from a start with an empty cache, against the packed weights."""
    model, loaded = servers.model, servers.loaded
    peak = Series("peak", [loaded.peak_bytes / 1e6], loaded.side.flags)
    weights = Series("weights", [served_sizes(servers).held / 1e6])
    details = {"peer_format": model.peer_format, "peer_bytes": servers.peer.gguf(model).stat().st_size}
    return Result("memory", model.title, "Loading", "MB", peak, weights, details)


def two_stages(servers: Servers, effort: Effort) -> Result:
    sides = [servers.two_stages(), replace(servers.baton, name="one stage")]
    return compare("stages", "Two stages against one, one stream", DECODE, servers.model, sides, effort)


def pinned_stages(servers: Servers, effort: Effort) -> Result:
    title = "Two stages on a core each against one stage on one core, 16 clients"
    return compare("stages", title, CROWD, servers.model, [servers.pinned(2), servers.pinned(1)], effort)


def many_clients(servers: Servers, effort: Effort) -> Result:
    side, counts = servers.baton, (160, 16)
    samples = alternate([partial(speed, side, replace(CROWD, clients=count)) for count in counts], effort)
    many, few = (
        Series(f"{count} clients", own, side.flags) for count, own in zip(counts, samples, strict=True)
    )
    return Result("growth", servers.model.title, "Throughput, 160 clients against 16", "tokens/s", many, few)


def sweep(servers: Servers, effort: Effort) -> Result:
    """One pass, for the plot."""
    curves: dict[str, list[tuple[int, float, float]]] = {}
    for clients in SWEEP:
        for side in (servers.baton, servers.peer_alone if clients == 1 else servers.peer_crowd):
            time.sleep(PAUSE_SECONDS)
            found = side.time(replace(CROWD, clients=clients))
            point = (clients, found.total_tokens_per_second or 0, found.user_tokens_per_second or 0)
            curves.setdefault(side.name, []).append(point)
    sides = (servers.baton, servers.peer_crowd)
    ours, other = (Series(side.name, [curves[side.name][-1][1]], side.flags) for side in sides)
    return Result("sweep", servers.model.title, "Sweep", "tokens/s", ours, other, details={"curves": curves})


def _table_rows(model: Model) -> list[Case]:
    is_bf16 = model.format == "bf16"
    return [
        Case(model, "memory", loading),
        Case(model, "decode", decode),
        Case(model, "prefill", partial(against_peers, "Prefill", PREFILL)),
        Case(model, "clients", partial(against_peers, "16 clients", CROWD)),
        *(fast.crowd_cases(model) + long_context.cases(model) if model.format == "int8" else []),
        *(defaults.cases(model) if is_bf16 else []),
        kv_quality.case(model)
        if is_bf16
        else Case(model, "quality", lambda own, _: quality.measure(model, own.peer)),
    ]


def all_cases() -> list[Case]:
    """In the order in which they run and are shown, with each model's together."""
    small, middle, whole = Model("135m", "int8"), Model("360m", "int8"), Model("360m", "bf16")
    large, random = Model("1.7b", "bf16"), Model("qwen3", "bf16")
    return [
        *_table_rows(whole),
        *_table_rows(middle),
        Case(middle, "sweep", sweep),
        Case(middle, "stages", two_stages, needs_peer=False),
        Case(middle, "pinned", pinned_stages, needs_peer=False),
        Case(middle, "fast-first-token", fast.first_token, needs_peer=False),
        *context.cases(middle),
        *speculation.no_help_cases(middle),
        Case(middle, "grammar", grammar.measure, needs_peer=False),
        *_table_rows(Model("360m", "int4")),
        Case(Model("360m", "int4"), "loop", loop.measure, needs_peer=False),
        *_table_rows(Model("360m", "mxfp4")),
        Case(small, "decode", decode),
        Case(small, "growth", many_clients, needs_peer=False),
        *_table_rows(large),
        *speculation.cases(large),
        *(case for name in ("int8", "int4") for case in _table_rows(Model("1.7b", name))),
        *(
            case
            for size in ("granite", "smollm3")
            for name in FORMATS
            for case in _table_rows(Model(size, name))
        ),
        Case(random, "context-time", lambda servers, _: growth.step_time(servers.context), needs_peer=False),
        Case(random, "context-memory", lambda servers, _: growth.memory(servers.context), needs_peer=False),
    ]
