"""Whatever arrives on a stream, a worker raises the one error that it expects, and its state stays sound."""

import copy
import itertools
import tracemalloc
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baton.backends.interface import Runtime
from baton.backends.load import load_head, load_layers
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.codec import VERSION, decode, encode
from baton.protocol.errors import ProtocolError
from baton.protocol.leases import BatcherLease, GatewayLease, WorkerLease
from baton.protocol.messages import (
    Admission,
    BatcherOrders,
    Chunk,
    Delivery,
    Halt,
    SequenceProgress,
    Step,
    StepResult,
    Submit,
)
from baton.protocol.sampling import Sampling, Token
from baton.protocol.tokens import pack
from baton.sampler.core import Sampler
from baton.sampler.drafting.draft_model import DraftModel
from baton.stage.core import forward
from baton.worker.page_tables import WorkerPageTables
from tests.support.tiny import tiny_checkpoint

KINDS = (Step, Halt, BatcherOrders, StepResult, Delivery, WorkerLease, BatcherLease, GatewayLease)
HIDDEN, VOCAB, CONTEXT, PAGES = 64, 320, 512, 4
ID = "a" * 16
SAMPLING = Sampling(
    max_tokens=3, temperature=0.8, top_k=5, presence_penalty=0.5, logit_bias=((7, -0.1),), logprobs=2
)
STEP = Step(
    number=1,
    chunks=tuple(Chunk(slot=s, position=0, tokens=(1, 2), pages=(s,), wanted=2) for s in (0, 1)),
    admitted=tuple(
        Admission(slot=s, gateway=ID, ticket=s, sampling=SAMPLING, tokens=pack((1, 2)), prompt_length=2)
        for s in (0, 1)
    ),
    residual=np.linspace(-1, 1, 4 * HIDDEN, dtype=np.float32).tobytes(),
)
LONGER = SAMPLING.model_copy(update={"max_tokens": 20})
DRAFTING = STEP.model_copy(
    update={
        "chunks": tuple(
            Chunk(slot=s, position=1, tokens=(2, 3), pages=(s,), wanted=2, drafted=1, propose=4)
            for s in (0, 1)
        ),
        "admitted": tuple(
            each.model_copy(update={"sampling": LONGER, "prediction": pack((3, 4, 5))})
            for each in STEP.admitted
        ),
        "min_acceptance": 0.1,
    }
)
SUBMIT = Submit(ticket=1, request="r", sampling=SAMPLING, tokens=pack((1,)), prompt_length=1, report_from=1)
MESSAGES = [
    STEP.model_copy(update={"residual": b"1234"}),
    BatcherOrders(gateway=ID, submits=(SUBMIT, SUBMIT), cancels=(2,)),
    StepResult(number=1, outcomes=(), busy=(0.1,)),
    Halt(number=1),
    Delivery(progress=(SequenceProgress(ticket=1, tokens=(Token(position=2, id=5, top=((5, -0.1),)),)),)),
    GatewayLease(id=ID, model="m", host="h", pid=1),
]
EDGES = [0, 1, 2, 3, PAGES, 15, 16, 31, 32, 64, VOCAB - 1, VOCAB, CONTEXT - 1, CONTEXT, 2**30, 2**31 - 1]
anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=4)
    | st.binary(max_size=4)
    | st.just(msgpack.ExtType(1, b""))
    | st.just(msgpack.Timestamp(1)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def places(value, path=()):
    """Each part of a message's fields, with the path to it."""
    yield path, value
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(part, (*path, key))


def mutated(data, message, replacement):
    """The message's bytes, with up to three of its parts replaced. Those may be ones at their defaults."""
    envelope = msgpack.unpackb(msgpack.packb((VERSION, message.model_dump())))
    for _ in range(data.draw(st.integers(1, 3))):
        parts = [
            (path, new) for path, old in places(envelope[1], (1,)) if (new := replacement(old)) is not None
        ]
        if not parts:
            break
        path, new = parts[data.draw(st.integers(0, len(parts) - 1))]
        holder = envelope
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = data.draw(new)
    return msgpack.packb(envelope)


def refused_or_sound(data):
    with suppress(ProtocolError):
        message = decode(data, *KINDS)
        assert decode(encode(message), *KINDS) == message


@seeded
@given(st.sampled_from([b"", bytes([0x92, VERSION])]), st.binary(max_size=64))
def test_random_bytes_are_refused(opening, noise):
    with pytest.raises(ProtocolError):
        decode(opening + noise, *KINDS)


@seeded
@given(st.sampled_from(MESSAGES), st.integers(0, 999), st.integers(0, 8), st.binary(max_size=8))
def test_damaged_bytes_are_refused_or_sound(message, start, length, noise):
    data = encode(message)
    start %= len(data)
    refused_or_sound(data[:start] + noise + data[start + length :])


@seeded
@given(st.sampled_from(MESSAGES), st.data())
def test_a_part_of_any_other_type_is_refused_or_sound(message, data):
    refused_or_sound(mutated(data, message, lambda old: anything))


HOSTILE = {
    **{f"length {tag:x}": bytes([tag]) + b"\xff" * 5 for tag in (0xC6, 0xC9, 0xDB, 0xDD, 0xDF)},
    "deep arrays": b"\x91" * 100_000 + b"\x00",
    "deep maps": b"\x81\xa1k" * 100_000 + b"\x00",
    "deep but allowed": b"\x91" * 500 + b"\x00",
    "nested lengths": (b"\xdd" + (20_000).to_bytes(4)) * 500 + bytes(20_000),
    "many wrong items": msgpack.packb([None] * 50_000),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_huge_lengths_and_deep_nesting_are_refused_in_bounded_memory(name):
    data = msgpack.packb((VERSION, {"kind": "step", "number": 1, "chunks": None}))[:-1] + HOSTILE[name]
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError) as refusal:
            decode(data, *KINDS)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100_000 + 100 * len(data)
    assert len(str(refusal.value)) < 300


def near(old):
    """Values of the same type, which the decoder is likely to let through."""
    match old:
        case int():
            return st.sampled_from(EDGES)
        case float():
            return st.sampled_from([0.0, 1.0, 5e-324, 1e-40, 1e39, 1e308, -1e308])
        case bytes():
            fills = [np.full(4 * HIDDEN, x, np.float32).tobytes() for x in (0, 3e38, np.inf, np.nan)]
            return st.sampled_from([b"", old[:-1], old[: 4 * HIDDEN], old * 2, *fills])
        case list():
            return st.sampled_from([[], old[1:], old[::-1], old * 2, old * 8]).map(copy.deepcopy)
    return None


@pytest.mark.parametrize("sound", [STEP, DRAFTING], ids=["plain", "drafting"])
def test_a_wrong_step_raises_value_error_and_leaves_the_workers_sound(tmp_path, sound):
    source = open_checkpoint(str(tiny_checkpoint(tmp_path, "mixtral", num_hidden_layers=2)))
    stages = [load_layers(source, range(layer, layer + 1), Runtime()) for layer in (0, 1)]
    head = load_head(source, Runtime())
    draft = load_layers(source, range(2), Runtime())
    for layers in (*stages, draft):
        layers.reserve(PAGES)

    def sample(step):
        drafter = DraftModel(draft, head, source.spec, PAGES, VOCAB, itertools.count().__next__, 0.7)
        sampled = Sampler(head, HIDDEN, CONTEXT, lambda: 0.0, drafter).sample(step)
        assert all(token < VOCAB for each in sampled.outcomes for token in each.tokens)
        return sampled

    workers = [
        lambda step: forward(stages[0], WorkerPageTables(), step, first=True, carried=HIDDEN),
        lambda step: forward(stages[1], WorkerPageTables(), step, first=False, carried=HIDDEN),
        sample,
    ]
    before = [work(STEP) for work in workers]
    assert all(bool(each.draft) == (sound is DRAFTING) for each in sample(sound).outcomes)
    outcomes = set()

    @settings(seeded, max_examples=500)
    @given(st.data())
    def check(data):
        with suppress(ProtocolError):
            step = decode(mutated(data, sound, near), Step)
            for hop, work in enumerate(workers):
                try:
                    work(step)
                    outcomes.add((hop, "ran"))
                except ValueError:
                    outcomes.add((hop, "refused"))

    check()
    assert len(outcomes) == 2 * len(workers)
    assert [work(STEP) for work in workers] == before
