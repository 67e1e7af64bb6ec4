"""The real scheduler under endless load, on made-up machines: what each tier gets, and what is drafted."""

from collections import Counter
from itertools import count
from random import Random

import numpy as np
import pytest

from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.scheduler import Scheduler
from baton.gateway.mesh.interface import Job, RoutingTerms
from baton.gateway.mesh.ledger import JobLedger, ReadyPipeline
from baton.gateway.mesh.state import RequestState
from baton.protocol.leases import PipelineLoad
from baton.protocol.messages import SequenceOutcome, StepResult, Submit
from baton.protocol.sampling import TIERS, Sampling
from baton.protocol.tokens import pack

GATEWAY = "0" * 16
# Seconds for a step of so many rows: memory is the limit, and then arithmetic.
MACHINES = {
    "cpu": lambda rows: max(0.012, 0.004 + 0.0015 * rows),
    "gpu": lambda rows: max(0.008, 0.00005 * rows),
}


class Crowd:
    """Clients that each ask again as soon as they are answered."""

    def __init__(self, machine="cpu", acceptance=0.0, **limits):
        defaults = {"pages": 9999, "context": 4400, "vocab": 9, "step_rows": 512, "depth": 1}
        self.scheduler = Scheduler(SchedulerLimits(**defaults | limits, speculate=acceptance > 0))
        self.seconds, self.acceptance = MACHINES[machine], acceptance
        self.tickets, self.asked, self.slots, self.lengths = count(), {}, {}, {}
        self.in_flight, self.hops = [], 0.0

    def ask(self, tier, clients=1, prompt=8, tokens=400):
        for ticket in (next(self.tickets) for _ in range(clients)):
            self.asked[ticket] = (tier, 1, prompt, tokens)
            submit = Submit(
                ticket=ticket,
                request=str(ticket),
                sampling=Sampling(max_tokens=tokens),
                tokens=pack((ticket >> 3 * i) % 8 for i in range(prompt)),
                prompt_length=prompt,
                report_from=prompt,
                tier=tier,
            )
            self.scheduler.submit(GATEWAY, [submit])

    def run(self, steps):
        """Tokens by tier, and the steps' seconds."""
        tokens, times = Counter(), []
        for _ in range(steps):
            self.in_flight += iter(self.scheduler.schedule, None)
            step = self.in_flight.pop(0)
            self.slots |= {each.slot: each.ticket for each in step.admitted}
            outcomes, again = [], []
            for chunk in (chunk for chunk in step.chunks if chunk.wanted):
                tier, _, prompt, most = asked = self.asked[self.slots[chunk.slot]]
                tokens[tier] += 1
                finished = chunk.position + len(chunk.tokens) - chunk.drafted + 1 == prompt + most
                odds = [self.acceptance**n for n in range(1, chunk.propose + 1)]
                draft = {"draft": [0] * len(odds), "acceptance": odds}
                outcomes.append(SequenceOutcome(slot=chunk.slot, tokens=(1,), finished=finished, **draft))
                again += [asked] * finished
            times.append(self.seconds(sum(len(chunk.tokens) for chunk in step.chunks)))
            result = StepResult(number=step.number, outcomes=outcomes, busy=times[-1:])
            self.scheduler.apply(result, times[-1] + self.hops)
            for asked in again:
                self.ask(*asked)
        return tokens, times


@pytest.mark.parametrize(("machine", "standard_rows"), [("cpu", range(4, 10)), ("gpu", range(28, 33))])
def test_standard_streams_fill_just_the_rows_that_cost_a_fast_one_little(machine, standard_rows):
    crowd = Crowd(machine)
    crowd.ask("standard", 32)
    crowd.run(20)
    crowd.ask("fast")
    crowd.run(60)
    tokens, times = crowd.run(200)
    assert tokens["fast"] == 200
    assert sum(times) / 200 < crowd.seconds(1) / 0.65
    assert tokens["standard"] // 200 in standard_rows


# Milliseconds for so many rows, with straight lines between. Those named for a CPU are drawn through what
# was measured there, with SmolLM2-360M in int8.
CURVES = {
    "zen 3": {1: 15, 2: 15.7, 3: 17.1, 4: 19.9, 5: 23.5, 7: 32.9, 10: 41.2, 16: 66, 32: 130.6, 512: 1400},
    "ice lake": {1: 17.9, 12: 22.7, 16: 33, 32: 55, 512: 650},
    "zen 5": {1: 15.1, 8: 16.4, 16: 25, 32: 41.5, 512: 420},
    "flat to 16 rows": {1: 20, 16: 20, 32: 52, 512: 800},
}


def fast_among_32(curve, noise=0.0):
    """The fast stream's speed over a standard one's and over its own alone; the total over the crowd's."""
    crowd, chance = Crowd(), Random(0)

    def seconds(rows):
        return np.interp(rows, list(curve), list(curve.values())) / 1000

    crowd.seconds = lambda rows: float(seconds(rows)) * chance.uniform(1 - noise, 1 + noise)
    crowd.ask("standard", 32)
    crowd.run(40)
    crowd.ask("fast")
    crowd.run(1)
    tokens, times = crowd.run(64 if noise == 0 else 380)
    return (
        tokens["fast"] / (tokens["standard"] / 32),
        tokens["fast"] / sum(times) * seconds(1),
        tokens.total() / sum(times) / (32 / seconds(32)),
    )


@pytest.mark.parametrize("noise", [0, 0.08])
@pytest.mark.parametrize("cpu", CURVES)
def test_a_fast_stream_holds_its_lead_and_its_speed_at_a_bounded_cost_on_each_cpu(cpu, noise):
    lead, own_speed, total = fast_among_32(CURVES[cpu], noise)
    assert lead >= 4 and own_speed >= 0.8 and total >= 0.6


def test_where_no_row_is_free_the_fast_stream_and_the_total_miss_their_aims_alike():
    lead, own_speed, total = fast_among_32({1: 10, 512: 521})
    assert lead >= 4
    assert own_speed / 0.8 == pytest.approx(total / 0.6, abs=0.05) and own_speed > 0.65


def fast_with_hops(hops):
    """Its speed against that of follow-ups, which save half of `hops`; and the crowd's rows a step."""
    crowd = Crowd()
    crowd.seconds, crowd.hops = lambda rows: 0.012 + 0.0003 * rows + 0.0001 * rows**2, hops
    crowd.ask("standard", 32)
    crowd.run(40)
    crowd.ask("fast")
    crowd.run(60)
    tokens, times = crowd.run(200)
    return (crowd.seconds(1) + hops / 2) / (sum(times) / 200 + hops), tokens["standard"] / 200


def test_a_fast_stream_is_paced_against_the_speed_that_follow_ups_would_give_it():
    assert fast_with_hops(0.002)[0] > 0.8


def test_a_crowd_gets_rows_where_slow_links_put_that_speed_out_of_reach():
    own_speed, rows = fast_with_hops(0.2)
    assert own_speed < 0.8 and rows > 4


def test_a_few_standard_streams_are_not_held_back_where_their_rows_are_free():
    crowd = Crowd()
    crowd.ask("standard", 4)
    crowd.ask("fast")
    crowd.run(60)
    assert crowd.run(200)[0]["standard"] >= 4 * 194  # but for the steps that time the fast stream alone


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("room", [{}, {"step_rows": 8}, {"pages": 8, "context": 128}])
@pytest.mark.parametrize(("prompt", "tokens"), [(8, 40), (100, 2)])
def test_no_tier_starves(room, depth, prompt, tokens):
    crowd = Crowd(depth=depth, **room)
    for tier, clients in zip(TIERS, (4, 20, 3), strict=True):
        crowd.ask(tier, clients, prompt, tokens)
    crowd.run(200)
    got, _ = crowd.run(3000 if room else 800)
    assert got["fast"] > got["flex"] > 0 < got["standard"]


@pytest.mark.parametrize("share", [0.25, 0.75])
def test_standard_keeps_its_share_where_no_row_is_free(share):
    crowd = Crowd(standard_share=share, fast_slots=16)
    crowd.seconds = lambda rows: 0.001 * rows
    crowd.ask("fast", 16)
    crowd.ask("standard", 64)
    crowd.run(250)
    tokens, _ = crowd.run(100)
    assert tokens["standard"] / tokens.total() >= share - 0.01


def test_flex_barely_slows_standard_and_has_an_idle_pipeline_to_itself():
    crowd = Crowd()
    crowd.ask("flex", 32)
    assert crowd.run(10)[0]["flex"] == 320
    crowd.ask("standard", 16)
    crowd.run(60)
    assert sum(crowd.run(100)[1]) / 100 < 1.12 * crowd.seconds(16)


def test_once_fast_requests_are_about_a_long_prefill_comes_in_short_steps():
    crowd = Crowd()
    crowd.ask("fast", prompt=64, tokens=4)
    crowd.run(3)
    crowd.scheduler.cancel(GATEWAY, 0)
    crowd.ask("standard", prompt=4000)
    assert max(crowd.run(20)[1]) < 1.7 * crowd.seconds(64)


def test_a_fast_request_past_the_slots_runs_as_standard_and_is_told():
    crowd = Crowd(fast_slots=2)
    crowd.ask("fast", 3)
    assert [(notice.ticket, notice.tier) for _, notice in crowd.scheduler.notices] == [(2, "standard")]


def test_each_tier_is_charged_its_tokens_and_all_the_time_is_charged():
    crowd = Crowd()
    crowd.ask("fast")
    crowd.ask("standard", 4)
    tokens, times = crowd.run(100)
    fast, standard, *_ = crowd.scheduler.load().tiers.values()
    assert (fast.tokens, standard.tokens, standard.prompt_tokens) == (100, tokens["standard"], 32)
    assert fast.seconds + standard.seconds == pytest.approx(sum(times))
    assert fast.seconds / fast.tokens > 4 * standard.seconds / standard.tokens


def test_drafts_are_checked_while_rows_are_cheap_and_not_under_load():
    def drafted_a_token(clients):
        crowd = Crowd(acceptance=0.6)
        crowd.ask("standard", clients)
        tokens, _ = crowd.run(100)
        return crowd.scheduler.load().drafted / tokens.total()

    assert drafted_a_token(1) > 2
    assert drafted_a_token(32) < 0.1


def test_a_fast_request_goes_to_the_quickest_pipeline_of_its_fingerprint_that_has_room():
    ledger = JobLedger(GATEWAY, lambda: None)
    speeds = {"slow": 0.05, "quick": 0.01, "other": 0.001}
    ledger.set_pipelines(
        [
            ReadyPipeline(
                "m",
                name,
                "b" if name == "other" else "a",
                99,
                PipelineLoad(fast_slots=2, token_seconds=seconds),
            )
            for name, seconds in speeds.items()
        ]
    )
    requests = [
        ledger.open(
            RequestState(name, RoutingTerms("m", "a"), "fast", [Job((1,), Sampling(max_tokens=1))], ledger)
        )
        for name in "xyz"
    ]
    assert [request.unfinished[0].epoch for request in requests] == ["quick", "quick", "slow"]
