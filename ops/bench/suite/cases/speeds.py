"""The three plain loads, with speculation off: decode against llama.cpp, the others against both peers."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from baton.cli.bench.load import Workload
from baton.host.hardware import measure_peaks, usable_cores
from baton.protocol.errors import SetupError
from ops.bench.suite.cases.weights import served_sizes
from ops.bench.suite.models import Model
from ops.bench.suite.openvino import side as openvino
from ops.bench.suite.results import Result, Series
from ops.bench.suite.rounds import PAUSE_SECONDS, Effort, alternate
from ops.bench.suite.servers import WARM_UP, Servers, Side

DECODE = Workload(1, 16, 64)
PREFILL = Workload(1, 512, 1)
CROWD = Workload(16, 64, 64)
SHORT = {DECODE: Workload(1, 16, 32), PREFILL: Workload(1, 256, 1), CROWD: Workload(16, 16, 16)}

TimedSide = Side | openvino.OpenVinoSide


def sized(title: str, load: Workload, effort: Effort) -> tuple[str, Workload]:
    """The load of this effort. The title of a short one says so."""
    return (f"{title}, short", SHORT[load]) if effort.is_short else (title, load)


def speed(side: TimedSide, load: Workload) -> float:
    """Tokens/s: of the prompt where one token is asked for, of decode for one stream, else in total."""
    time.sleep(PAUSE_SECONDS)
    found = side.time(load)
    if load.max_tokens == 1 and found.first_token_seconds:
        return load.prompt_tokens / found.first_token_seconds.p50
    rate = found.user_tokens_per_second if load.clients == 1 else found.total_tokens_per_second
    if rate is None:
        raise SetupError(f"{side.name} sent its whole reply at once, so it has no decode rate")
    return rate


def _speeds(load: Workload, sides: Sequence[TimedSide], effort: Effort) -> list[Series]:
    for side in sides:
        side.time(Workload(load.clients, 2, 2))  # touches every slot
    samples = alternate([partial(speed, side, load) for side in sides], effort)
    return [Series(side.name, own, side.flags) for side, own in zip(sides, samples, strict=True)]


def compare(
    table: str, title: str, load: Workload, model: Model, sides: Sequence[Side], effort: Effort
) -> Result:
    return Result(table, model.title, title, "tokens/s", *_speeds(load, sides, effort))


def _llama(load: Workload, servers: Servers) -> Side:
    return servers.peer_alone if load.clients == 1 else servers.peer_crowd


def against_peer(title: str, load: Workload, servers: Servers, effort: Effort) -> Result:
    return compare("peer", title, load, servers.model, [servers.baton, _llama(load, servers)], effort)


def against_best(model: Model, title: str, pairs: Sequence[Sequence[Series]], refusal: str) -> Result:
    """Each pair is Baton and a peer in the same rounds. The result is the one that Baton leads by least."""
    closest, *others = sorted(pairs, key=lambda pair: pair[0].value / pair[1].value)
    details = {"refusals": {openvino.NAME: refusal}} if refusal else {}
    slower = [peer for _, peer in others]
    return Result("peer", model.title, title, "tokens/s", *closest, details, slower=slower)


def against_peers(title: str, load: Workload, servers: Servers, effort: Effort) -> Result:
    """One peer at a time, since OpenVINO takes up to four times a file's size in memory."""
    title, load = sized(title, load, effort)
    half, refusal = replace(effort, seconds=effort.seconds / 2), ""
    pairs = [_speeds(load, [servers.baton, _llama(load, servers)], half)]
    servers.keep_only("loaded")
    with ExitStack() as stack:
        second = openvino.open_model(servers.peer, servers.model, stack)
        if isinstance(second, openvino.Refusal):
            refusal = second.reason
        else:
            second.time(WARM_UP)
            pairs.append(_speeds(load, [servers.baton, second], half))
    return against_best(servers.model, title, pairs, refusal)


def read_bandwidth() -> float:
    time.sleep(PAUSE_SECONDS)
    return float(measure_peaks(usable_cores())["read_bytes_per_second"])


def decode(servers: Servers, effort: Effort) -> Result:
    """One stream against llama.cpp, with the read bandwidth measured in each round."""
    model, sides = servers.model, [servers.baton, servers.peer_alone]
    title, load = sized("Decode", DECODE, effort)
    bandwidths, *samples = alternate(
        [read_bandwidth, *(partial(speed, side, load) for side in sides)], effort
    )
    ours, other = (Series(side.name, own, side.flags) for side, own in zip(sides, samples, strict=True))
    details = {"bytes_per_token": served_sizes(servers).read, "read_bytes_per_second": bandwidths}
    return Result("peer", model.title, title, "tokens/s", ours, other, details=details)
