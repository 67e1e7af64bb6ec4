"""`GET /metrics`, in Prometheus's text format. Nothing is counted here: each scrape reads the leases.

So every gateway gives the same figures for the whole mesh. A counter runs for one service's life, and the
label with that service's id keeps it apart from its successor's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, repeat

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from baton.gateway.mesh.interface import Mesh
from baton.protocol import histograms
from baton.protocol.histograms import Bounds, Histogram
from baton.protocol.leases import BatcherLease, GatewayLease, Roster, TierUsage, WorkerLease
from baton.protocol.sampling import LANES, TIERS

METRICS = {  # each one's type and help
    "baton_ready": ("gauge", "1 while this gateway can generate."),
    "baton_http_responses": ("counter", "Responses begun, except those to probes and scrapes."),
    "baton_replayed_sequences": ("counter", "Sequences submitted again after a fault."),
    "baton_abandoned_requests": ("counter", "Requests that the mesh took and could not finish."),
    "baton_queued_requests": ("gauge", "Requests that have no first token yet."),
    "baton_first_token_seconds": (
        "histogram",
        "From a request's submission to the mesh until its first token.",
    ),
    "baton_inter_token_seconds": ("histogram", "From one token of a sequence to the next."),
    "baton_generated_tokens": ("counter", "Tokens generated."),
    "baton_prompt_tokens": ("counter", "Tokens computed in prefill."),
    "baton_compute_seconds": ("counter", "Seconds of the workers' compute."),
    "baton_drafted_tokens": ("counter", "Draft tokens checked."),
    "baton_accepted_tokens": ("counter", "Draft tokens accepted."),
    "baton_cached_tokens": ("counter", "Prompt tokens that came from the prefix cache."),
    "baton_preemptions": ("counter", "Sequences that had to give up their pages."),
    "baton_recoveries": ("counter", "Times that the pipeline served again after a fault."),
    "baton_running_requests": ("gauge", "Requests that the pipeline is running."),
    "baton_waiting_requests": ("gauge", "Requests that wait for the pipeline."),
    "baton_free_fast_slots": ("gauge", "Sequences that the fast tier has room for."),
    "baton_used_pages": ("gauge", "KV pages that sequences hold."),
    "baton_cached_pages": ("gauge", "KV pages that no sequence holds, kept for reuse."),
    "baton_pipeline_ready": ("gauge", "1 while the batcher has a pipeline in service."),
    "baton_pages": ("gauge", "KV pages that the pipeline has."),
    "baton_window_pages": ("gauge", "KV pages that the pipeline has for sliding layers."),
    "baton_used_window_pages": ("gauge", "KV pages of sliding layers that sequences hold."),
    "baton_cached_window_pages": ("gauge", "KV pages of sliding layers that are kept for reuse."),
    "baton_state_slots": ("gauge", "Slots that the pipeline has for the state of recurrent layers."),
    "baton_used_state_slots": ("gauge", "State slots that sequences hold."),
    "baton_cached_state_slots": ("gauge", "State slots with a snapshot that is kept for reuse."),
    "baton_hop_seconds": ("histogram", "A step's passage from one service to the next."),
    "baton_worker_ready": ("gauge", "1 while the worker serves in a pipeline."),
    "baton_step_seconds": ("histogram", "A worker's time on a step."),
    "baton_step_rows": ("histogram", "Tokens in a step: of prompts, of replies and of drafts."),
}

Labels = dict[str, str]
Sample = tuple[str, Labels, float | tuple[Bounds, Histogram]]  # it begins with its metric's name


@dataclass(frozen=True, eq=False)
class MetricsCollector(Collector):
    roster: Roster
    ready: bool

    def collect(self) -> Iterator[Metric]:
        metrics = {name: Metric(name, text, kind) for name, (kind, text) in METRICS.items()}
        metrics["baton_ready"].add_sample("baton_ready", {}, self.ready)
        for name, labels, value in chain(
            *map(_of_gateway, self.roster.gateways),
            *map(_of_batcher, self.roster.batchers),
            *map(_of_worker, self.roster.workers),
        ):
            metric = metrics[name]
            if isinstance(value, tuple):
                _add_histogram(metric, labels, *value)
            else:
                metric.add_sample(f"{name}_total" if metric.type == "counter" else name, labels, value)
        yield from metrics.values()


async def scrape(mesh: Mesh) -> web.Response:
    body = generate_latest(MetricsCollector(await mesh.roster(), mesh.is_ready()))
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


def _of_gateway(lease: GatewayLease) -> Iterator[Sample]:
    labels, activity = {"gateway": lease.id}, lease.activity
    for route, statuses in activity.responses.items():
        for status, count in statuses.items():
            yield "baton_http_responses", labels | {"route": route, "status": status}, count
    yield "baton_replayed_sequences", labels, activity.replays
    yield "baton_abandoned_requests", labels, activity.abandoned
    for tier in TIERS:
        tiered = labels | {"tier": tier}
        first, later = (each.get(tier, Histogram()) for each in (activity.first_token, activity.inter_token))
        yield "baton_queued_requests", tiered, activity.queued.get(tier, 0)
        yield "baton_first_token_seconds", tiered, (histograms.FIRST_TOKEN_SECONDS, first)
        yield "baton_inter_token_seconds", tiered, (histograms.TOKEN_SECONDS, later)


def _of_batcher(lease: BatcherLease) -> Iterator[Sample]:
    labels, load = {"model": lease.model, "pipeline": lease.pipeline, "batcher": lease.id}, lease.load
    for tier in LANES:
        tiered, usage = labels | {"tier": tier}, load.tiers.get(tier, TierUsage())
        yield "baton_generated_tokens", tiered, usage.tokens
        yield "baton_prompt_tokens", tiered, usage.prompt_tokens
        yield "baton_compute_seconds", tiered, usage.seconds
    yield "baton_drafted_tokens", labels, load.drafted
    yield "baton_accepted_tokens", labels, load.accepted
    yield "baton_cached_tokens", labels, load.cached_tokens
    yield "baton_preemptions", labels, load.preemptions
    yield "baton_recoveries", labels, load.recoveries
    yield "baton_running_requests", labels, load.running
    yield "baton_waiting_requests", labels, load.waiting
    yield "baton_free_fast_slots", labels, load.fast_slots
    yield "baton_used_pages", labels, load.pages_used
    yield "baton_cached_pages", labels, load.pages_cached
    yield "baton_pipeline_ready", labels, lease.state == "ready"
    yield "baton_hop_seconds", labels, (histograms.HOP_SECONDS, load.hops)
    if lease.placement:
        yield "baton_pages", labels, lease.placement.pages
    yield "baton_window_pages", labels, lease.placement.window_pages if lease.placement else 0
    yield "baton_used_window_pages", labels, load.window_pages_used
    yield "baton_cached_window_pages", labels, load.window_pages_cached
    yield "baton_state_slots", labels, lease.placement.state_slots if lease.placement else 0
    yield "baton_used_state_slots", labels, load.state_slots_used
    yield "baton_cached_state_slots", labels, load.state_slots_cached


def _of_worker(lease: WorkerLease) -> Iterator[Sample]:
    stage = "sampler" if lease.role == "sampler" else "spare" if lease.hop is None else str(lease.hop)
    labels = {"model": lease.model, "pipeline": lease.pipeline, "worker": lease.id, "stage": stage}
    yield "baton_worker_ready", labels, lease.state == "ready"
    yield "baton_step_seconds", labels, (histograms.STEP_SECONDS, lease.activity.seconds)
    yield "baton_step_rows", labels, (histograms.STEP_ROWS, lease.activity.rows)


def _add_histogram(metric: Metric, labels: Labels, bounds: Bounds, histogram: Histogram) -> None:
    edges = [*(str(float(bound)) for bound in bounds), "+Inf"]
    for edge, below in zip(edges, accumulate(chain(histogram.counts, repeat(0))), strict=False):
        metric.add_sample(f"{metric.name}_bucket", labels | {"le": edge}, below)
    metric.add_sample(f"{metric.name}_count", labels, sum(histogram.counts))
    metric.add_sample(f"{metric.name}_sum", labels, histogram.total)
