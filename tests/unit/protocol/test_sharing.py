"""What a request's sequences share is sent once, and no one message or step grows with the product."""

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.scheduler import Scheduler
from baton.gateway.chat.prepare import choice_jobs
from baton.gateway.errors import MeshError
from baton.gateway.mesh import ledger as link_ledger
from baton.gateway.mesh.generation import MeshGeneration
from baton.gateway.mesh.interface import Job, RoutingTerms
from baton.gateway.mesh.ledger import JobLedger, ReadyPipeline
from baton.gateway.mesh.state import BATCH_BYTES, BYTES_A_TOKEN
from baton.protocol.codec import decode, encode
from baton.protocol.errors import ProtocolError
from baton.protocol.images import ImageTile
from baton.protocol.leases import PipelineLoad
from baton.protocol.messages import BatcherOrders, SequenceOutcome, SequenceProgress, Step, StepResult, Submit
from baton.protocol.sampling import Sampling, Token
from baton.protocol.tokens import pack, unpack

GATEWAY = "0" * 16
TILE = ImageTile(digest=bytes(32), position=0, width=8, height=8, columns=1, rows=1)
HEAVY = Sampling(max_tokens=0, grammar="x" * 100_000, logit_bias=tuple((n, 1.5) for n in range(3500)))


def ledger_of_one_pipeline():
    ledger = JobLedger(GATEWAY, lambda: None)
    ledger.set_pipelines([ReadyPipeline("m", "e", "f", 10**6, PipelineLoad())])
    return ledger


def send(ledger, jobs, name="r", tenant=""):
    return ledger.open(MeshGeneration(name, RoutingTerms("m", "f", tenant), "standard", jobs, ledger))


def product(prompts, n):
    prediction = tuple(range(5000))
    return [job for p in range(prompts) for job in choice_jobs((p,) * 4000, HEAVY, 9, n, prediction)]


def test_a_request_is_sent_and_held_at_the_size_of_its_parts():
    ledger = ledger_of_one_pipeline()
    send(ledger, product(8, 100))
    [(_, orders)] = ledger.take_orders()
    data = encode(orders)
    assert len(data) < 500_000  # 800 copies would take 140 MB
    received = decode(data, BatcherOrders)
    assert received == orders
    assert len({id(each.sampling.logit_bias) for each in received.submits}) == 1
    assert len({id(each.tokens) for each in received.submits}) == 8


submits = st.builds(
    Submit,
    ticket=st.integers(0, 9),
    request=st.just("r"),
    sampling=st.builds(
        Sampling,
        max_tokens=st.integers(0, 1),
        choice=st.integers(0, 1),
        seed=st.integers(0, 1),
        presence_penalty=st.sampled_from([0.0, 0.5]),
        grammar=st.sampled_from(["", "g"]),
    ),
    tokens=st.sampled_from([pack([1]), pack([2])]),
    prediction=st.sampled_from([b"", pack([1])]),
    images=st.sampled_from([(), (TILE,), (TILE, TILE)]),
    prompt_length=st.just(1),
    report_from=st.just(1),
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(submits, max_size=6))
def test_any_series_of_sequences_survives(series):
    orders = BatcherOrders(gateway=GATEWAY, submits=series)
    assert decode(encode(orders), BatcherOrders) == orders


@pytest.mark.parametrize(
    ("row", "change"),
    [(0, {"tokens": None}), (0, {"sampling": [0, 1]}), (1, {"sampling": [0, -1]}), (1, {"tokens": b"123"})],
)
def test_a_short_form_that_stands_for_nothing_is_refused(row, change):
    submit = Submit(ticket=1, request="r", sampling=HEAVY, tokens=pack([1]), prompt_length=1, report_from=1)
    envelope = msgpack.unpackb(encode(BatcherOrders(gateway=GATEWAY, submits=[submit] * 2)))
    envelope[1]["submits"][row] |= change
    with pytest.raises(ProtocolError, match="submits"):
        decode(msgpack.packb(envelope), BatcherOrders)


def test_small_requests_travel_together_and_a_large_one_alone():
    ledger, small = ledger_of_one_pipeline(), [Job((1, 2), Sampling(max_tokens=1))]
    for name, jobs in zip("abcde", [small, small, product(1, 9), product(1, 9), small], strict=True):
        send(ledger, jobs, name)
    names = ["".join(dict.fromkeys(s.request for s in orders.submits)) for _, orders in ledger.take_orders()]
    assert names == ["ab", "c", "d", "e"]


def test_a_request_that_ends_before_it_is_sent_leaves_no_orders():
    ledger = ledger_of_one_pipeline()
    ledger.close(send(ledger, product(1, 3)))
    assert ledger.take_orders() == []


def test_a_step_announces_a_bounded_amount_and_all_start_in_the_end():
    ledger = ledger_of_one_pipeline()
    send(ledger, product(1, 40))
    limits = SchedulerLimits(pages=4096, context=8192, vocab=5000, step_rows=512, depth=1)
    scheduler, announced = Scheduler(limits), []
    scheduler.submit(GATEWAY, ledger.take_orders()[0][1].submits)
    while len(announced) < 40:
        step = decode(encode(scheduler.schedule()), Step)
        assert sum(each.cost for each in step.admitted[:-1]) < limits.step_cost
        announced += step.admitted
        outcomes = [
            SequenceOutcome(slot=c.slot, tokens=(2,), finished=False) for c in step.chunks if c.wanted
        ]
        scheduler.apply(StepResult(number=step.number, outcomes=outcomes, busy=(0.01,)))
    assert [each.sampling.choice for each in announced] == list(range(40))
    assert {tuple(unpack(each.tokens)) for each in announced} == {(0,) * 4000}


@pytest.mark.parametrize("field", ["tokens", "prediction", "sampling"])
def test_an_id_outside_the_vocabulary_is_refused_for_its_sequence_alone(field):
    sampling = Sampling(max_tokens=1)
    good = Submit(ticket=0, request="r", sampling=sampling, tokens=pack([1]), prompt_length=1, report_from=1)
    wrong = sampling.model_copy(update={"logit_bias": ((9, 1.0),)}) if field == "sampling" else pack([9])
    bad = good.model_copy(update={"ticket": 1, field: wrong})
    scheduler = Scheduler(SchedulerLimits(pages=4, context=64, vocab=9, step_rows=8, depth=1))
    valid, [(_, refusal)] = scheduler.validate(BatcherOrders(gateway=GATEWAY, submits=[good, bad, good]))
    assert (valid, refusal.ticket) == ([good, good], 1)
    assert "token id 9" in refusal.refusal


def arrive(ledger, request, count, finish=None):
    job = request.unfinished[0]
    first = len(job.opening(10**6))
    tokens = [Token(position=position, id=1) for position in range(first, first + count)]
    ledger.apply(SequenceProgress(ticket=job.ticket, tokens=tokens, finish=finish))


async def read(request):
    return [len(update.tokens) async for updates in request for update in updates]


async def test_unread_tokens_share_a_budget_and_the_key_that_filled_it_pays(monkeypatch):
    monkeypatch.setattr(link_ledger, "MOST_UNREAD_BYTES", 1000 * BYTES_A_TOKEN)
    ledger, jobs = ledger_of_one_pipeline(), [Job((1,), Sampling(max_tokens=9999))]
    finished, stalled, neighbour = (send(ledger, jobs, tenant=tenant) for tenant in "aab")
    arrive(ledger, finished, 300, "length")
    arrive(ledger, stalled, 250)
    arrive(ledger, neighbour, 450)
    assert not finished.failure
    arrive(ledger, neighbour, 1, "length")  # it is the largest request, and not of the largest key
    with pytest.raises(MeshError, match="reads too slowly"):
        await read(finished)
    batches = await read(neighbour)
    assert sum(batches) == 451 and max(batches) <= BATCH_BYTES // BYTES_A_TOKEN + 1 < 451
    assert stalled.unfinished
    assert [each.unread_tokens for each in (finished, stalled, neighbour)] == [300, 250, 0]
    ledger.close(stalled)
    assert not ledger.unread
