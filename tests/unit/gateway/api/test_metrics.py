"""`/metrics`, as Prometheus's own parser reads it."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from baton.gateway.access.keys import load_keys
from baton.gateway.api.metrics import MetricsCollector
from baton.gateway.mesh.counters import GatewayCounters, TokenTimer
from baton.protocol.leases import BatcherLease, GatewayLease, PipelineLoad, Placement, Roster, TierUsage
from baton.worker.timing import StepMeter
from tests.support.gateway.rig import bearer, serve

MODEL = 'a "model"\\\nbaton_ready 0'


def batcher(name, load):
    common = {"host": "h", "pid": 1, "pipeline": "main", "started": 0, "checkpoint": "c", "reason": ""}
    return BatcherLease(id=name, model=MODEL, state="ready", placement=None, load=load, **common)


async def test_metrics_need_a_key_and_give_each_batchers_totals(smol):
    busy, idle = "a" * 16, "b" * 16
    tiers = {"fast": TierUsage(tokens=3, prompt_tokens=5, seconds=0.25), "idle": TierUsage(prompt_tokens=16)}
    load = PipelineLoad(tiers=tiers, drafted=7, accepted=2, cached_tokens=32, pages_used=4, pages_cached=9)

    async def mesh():
        return Roster(batchers=(batcher(busy, load), batcher(idle, PipelineLoad())))

    async with serve(smol, load_keys(["k"])) as gateway:
        gateway.mesh.roster, gateway.mesh.is_ready = mesh, lambda: True
        assert (await gateway.call("GET", "/metrics"))[0] == 401
        async with gateway.http.get("/metrics", headers=bearer("k")) as reply:
            samples = [
                s for family in text_string_to_metric_families(await reply.text()) for s in family.samples
            ]
    values = {(s.name, s.labels.get("batcher"), s.labels.get("tier")): s.value for s in samples}
    assert {key: value for key, value in values.items() if value} == {
        ("baton_ready", None, None): 1,
        ("baton_pipeline_ready", busy, None): 1,
        ("baton_pipeline_ready", idle, None): 1,
        ("baton_generated_tokens_total", busy, "fast"): 3,
        ("baton_prompt_tokens_total", busy, "fast"): 5,
        ("baton_compute_seconds_total", busy, "fast"): 0.25,
        ("baton_drafted_tokens_total", busy, None): 7,
        ("baton_accepted_tokens_total", busy, None): 2,
        ("baton_prompt_tokens_total", busy, "idle"): 16,
        ("baton_cached_tokens_total", busy, None): 32,
        ("baton_used_pages", busy, None): 4,
        ("baton_cached_pages", busy, None): 9,
    }
    assert values["baton_generated_tokens_total", idle, "flex"] == 0
    assert {s.labels["model"] for s in samples if s.labels} == {MODEL}


@pytest.mark.parametrize("pool", ["window_pages", "state_slots"])
def test_sliding_and_recurrent_layers_have_gauges_of_their_own(pool):
    ids = dict.fromkeys(("epoch", "sampler"), "a" * 16)
    stages = [{"worker": "b" * 16, "start": 0, "stop": 1}]
    placement = Placement(**ids, stages=stages, fingerprint="f", pages=9, context=9, depth=1, **{pool: 7})
    lease = batcher("a" * 16, PipelineLoad(**{f"{pool}_used": 3, f"{pool}_cached": 2}))
    roster = Roster(batchers=(lease.model_copy(update={"placement": placement}),))
    values = {s.name: s.value for family in MetricsCollector(roster, True).collect() for s in family.samples}
    assert [values[f"baton_{kind}{pool}"] for kind in ("", "used_", "cached_")] == [7, 3, 2]


def test_tokens_that_come_together_share_their_wait_and_choices_are_timed_apart():
    counts = GatewayCounters()
    pace = TokenTimer(counts, iter([0, 0.25, 0.5, 0.625, 1.5]).__next__)
    for job, tokens in ((0, 1), (1, 1), (0, 4), (1, 1)):
        pace.generated(job, "fast", tokens)
    lease = GatewayLease(id="a" * 16, model="", host="h", pid=1, activity=counts.read())
    samples = [
        s for family in MetricsCollector(Roster(gateways=(lease,)), True).collect() for s in family.samples
    ]
    fast = {(s.name, s.labels.get("le")): s.value for s in samples if s.labels.get("tier") == "fast"}
    first = [fast["baton_first_token_seconds_bucket", le] for le in ("0.1", "0.25", "+Inf")]
    later = [fast["baton_inter_token_seconds_bucket", le] for le in ("0.075", "0.1", "0.5", "1.0", "+Inf")]
    assert (first, later) == ([0, 1, 1], [0, 4, 4, 5, 5])
    assert fast["baton_inter_token_seconds_sum", None] == 1.375
    assert list(lease.activity.inter_token) == ["fast"]


def test_a_workers_load_follows_a_long_step_and_its_lease_stands_still_once_idle():
    meter = StepMeter(0)
    meter.count(8, 0.25)
    assert [meter.read(1, 0.25).load, meter.read(1.5, 0.75).load, meter.read(2, 1.25).load] == [0.5, 0.5, 1]
    meter.count(512, 1.5)
    assert meter.read(3, 0).load == 0.25
    idle = meter.read(4, 0)
    assert (idle.load, idle.rows.total, idle) == (0, 520, meter.read(9, 0))
