"""The real scheduler and a tower as wide as Qwen3.5's, on a made-up machine: who waits, and how long."""

from collections import Counter, defaultdict, deque
from itertools import count, pairwise

import pytest

from baton.batcher.cache.tiles import MIB, TowerLimits
from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.scheduler import Scheduler
from baton.gateway.mesh.pixels import SLICE_BYTES
from baton.protocol.images import ImageTile
from baton.protocol.messages import (
    BatcherOrders,
    PixelSlice,
    SequenceOutcome,
    StepResult,
    Submit,
    TowerReport,
)
from baton.protocol.sampling import Sampling
from baton.protocol.tokens import pack
from baton.roofline.work import StepSize
from tests.support.image_world import fake_spec

GATEWAY = "0" * 16
SPEC = fake_spec(patch=16, merge=2, hidden=768, layers=2, tokens=16384)
PHOTO, SCREEN, ICON = (126, 94), (40, 25), (8, 8)  # in tokens. The first has 12 megapixels
HOPS, ZEROS = 0.0015, bytes(SLICE_BYTES)
LAYERS, GEMMA_TILE = 60, (18, 15)
WHOLE = {"tower": {"whole_tiles": True, "slice_stops": tuple(range(1, LAYERS + 1))}}
WHOLE |= {"window": 1024, "window_pages": 999}


def tile(position, grid, name=0):
    columns, rows = grid
    sizes = {"width": 32 * columns, "height": 32 * rows, "columns": columns, "rows": rows}
    return ImageTile(digest=name.to_bytes(32), position=position, **sizes)


def submit(ticket, prompt, images=(), tokens=1, **terms):
    text = pack((ticket >> 3 * i) % 8 for i in range(prompt))
    sizes = {"prompt_length": prompt, "report_from": prompt, "sampling": Sampling(max_tokens=tokens)}
    return Submit(ticket=ticket, request=str(ticket), tokens=text, images=images, **sizes, **terms)


def scheduler_with(tower=None, **limits):
    limits = {"pages": 9999, "context": 32768, "vocab": 9, "step_rows": 512, "depth": 1} | limits
    return Scheduler(SchedulerLimits(**limits, tower=TowerLimits(SPEC, limits["context"], **tower or {})))


class Machine:
    """Its stages share a step's rows evenly. Attention over patches is a third as quick as a product."""

    def __init__(self, row_seconds=0.001, **limits):
        self.scheduler, self.row_seconds = scheduler_with(**limits), row_seconds
        self.now, self.free_at = 0.0, [0.0] * self.scheduler.limits.depth
        self.tickets, self.slots, self.tiles, self.in_flight = count(), {}, {}, deque()
        self.tokens = defaultdict(list)  # their times, by ticket
        self.ends, self.requests, self.silent = {}, [], set()
        self.encoding, self.moving, self.most_moving = Counter(), 0, 0  # seconds by tile, and bytes
        self.sliced = []  # the seconds of each slice of layers

    def ask(self, prompt=8, grids=(), before=4, tokens=1, like=None, **terms):
        """With the text and the images of the ticket `like`, if that is given."""
        ticket, tiles = next(self.tickets), []
        content = ticket if like is None else like
        for grid in grids:
            tiles.append(tile(tiles[-1].end + 2 if tiles else before, grid, 99 * content + len(tiles)))
        prompt += tiles[-1].end if tiles else 0
        self.ends[ticket] = prompt + tokens
        own = submit(content, prompt, tiles, tokens, **terms)
        self.scheduler.submit(GATEWAY, [own.model_copy(update={"ticket": ticket, "request": str(ticket)})])
        return ticket

    def stream(self, **terms):
        ticket = self.ask(64, tokens=30000, **terms)
        self.run(1)
        return ticket

    def run(self, seconds, until=None):
        """Until that ticket's first token, or for so many seconds. Returns how long it took."""
        began = self.now
        while self.now < began + seconds and not self.tokens[until]:
            self.in_flight += map(self._compute, iter(self.scheduler.schedule, None))
            answered = self._answer()
            if self.in_flight:
                self._finish(*self.in_flight.popleft())
            elif not answered:
                break
        return self.now - began

    def longest_gap(self, ticket):
        return max(later - earlier for earlier, later in pairwise(self.tokens[ticket]))

    def _answer(self):
        asked = [(each.ticket, each.pixels) for _, each in self.scheduler.notices if each.pixels]
        self.scheduler.notices.clear()
        self.requests += asked
        for request in (request for ticket, request in asked if ticket not in self.silent):
            self.moving += request.stop - request.start
            self.most_moving = max(self.most_moving, self.moving)
            for start in range(request.start, request.stop, SLICE_BYTES):
                data = ZEROS[: request.stop - start]
                self.scheduler.encoding.cache.receive(
                    PixelSlice(number=request.number, start=start, data=data)
                )
        return asked

    def _encode(self, orders):
        self.tiles |= {each.number: (each.tile, 0) for each in orders.opened}
        self.moving -= sum(len(each.data) for each in orders.slices)
        pieces = []
        for number, stop in orders.pieces:
            (own, start), self.tiles[number] = self.tiles[number], (self.tiles[number][0], stop)
            rate = 1.5e11 if stop <= SPEC.patches(own.width, own.height) else 5e10
            pieces.append(0.0005 + SPEC.flops(own.width, own.height, start, stop) / rate)
            self.encoding[number] += pieces[-1]
        return TowerReport(is_loaded=True, pieces=pieces, seconds=sum(pieces))

    def _slice_seconds(self, own):
        return (0.02 + self.row_seconds * len(own.chunk.tokens)) * (own.stop - own.start) / LAYERS

    def _compute(self, step):
        self.slots |= {each.slot: each.ticket for each in step.admitted}
        report, rows = step.tower and self._encode(step.tower), sum(len(each.tokens) for each in step.chunks)
        busy = [(rows and 0.02 + self.row_seconds * rows) / len(self.free_at)] * len(self.free_at)
        busy[0] += report.seconds if report else 0
        for each in step.layer_slices:
            self.sliced.append(self._slice_seconds(each))
            for layer in range(each.start, each.stop):
                busy[layer * len(busy) // LAYERS] += self.sliced[-1] / (each.stop - each.start)
        at = self.now
        for stage, seconds in enumerate(busy):
            at = self.free_at[stage] = max(at, self.free_at[stage]) + seconds
        return step, report, busy, self.now, at + HOPS

    def _finish(self, step, report, busy, sent, returned):
        self.now, outcomes = returned, []
        for chunk in (each for each in step.chunks if each.wanted):
            self.tokens[ticket := self.slots[chunk.slot]].append(self.now)
            finished = chunk.position + len(chunk.tokens) + 1 == self.ends[ticket]
            outcomes.append(SequenceOutcome(slot=chunk.slot, tokens=(1,), finished=finished))
        result = StepResult(
            number=step.number,
            outcomes=outcomes,
            busy=busy,
            encoded=report,
            layer_slices=[*map(self._slice_seconds, step.layer_slices)],
        )
        self.scheduler.apply(result, returned - sent)


@pytest.mark.parametrize(
    "machine", [{}, {"row_seconds": 0.0002}, {"row_seconds": 0.03}, {"depth": 3}, {"step_rows": 64}], ids=str
)
def test_a_photo_holds_a_stream_up_no_longer_than_a_long_prompt_does(machine):
    gaps = []
    for request in ({"prompt": 4000}, {"grids": [PHOTO]}):
        box = Machine(**machine)
        stream = box.stream()
        box.run(30, until=box.ask(**request))
        gaps.append(box.longest_gap(stream))
    assert gaps[1] < 1.2 * gaps[0] and sum(box.encoding.values()) * len(box.free_at) > 15


@pytest.mark.parametrize(
    ("row_seconds", "depth", "tiers"),
    [
        *((seconds, depth, "standard standard") for seconds in (0.003, 0.01, 0.03) for depth in (1, 3)),
        *((0.03, 1, tiers) for tiers in ("fast standard", "standard fast")),
        (0.003, 1, "standard flex"),
    ],
)
def test_a_whole_tile_holds_a_stream_up_no_longer_than_a_long_prompt_does(row_seconds, depth, tiers):
    gaps, (streaming, asking) = [], tiers.split()
    for request in ({"prompt": 1500}, {"grids": [GEMMA_TILE]}):
        box = Machine(row_seconds, depth=depth, **WHOLE)
        stream = box.stream(tier=streaming)
        box.run(999, until=(ticket := box.ask(**request, tier=asking)))
        gaps.append(box.longest_gap(stream))
    least = min(box.sliced) if streaming == "fast" else 0  # a layer is more than a follower's share
    assert box.tokens[ticket] and gaps[1] < 1.5 * gaps[0] + least
    assert sum(box.sliced) == pytest.approx(0.02 + 270 * row_seconds), "each layer runs once"
    assert sum(each.prompt_tokens for each in box.scheduler.load().tiers.values()) == 64 + 282


@pytest.mark.parametrize(("row_seconds", "has_stream"), [(0.001, True), (0.03, False)])
def test_a_whole_tile_is_not_sliced_if_it_fits_the_cap_or_nobody_waits(row_seconds, has_stream):
    box = Machine(row_seconds, step_rows=64, **WHOLE)
    box.run(9, until=box.ask(64, tokens=30000 if has_stream else 1))
    box.run(99, until=(ticket := box.ask(grids=[GEMMA_TILE])))
    assert box.tokens[ticket] and not box.sliced


def test_slices_are_charged_to_their_tier_and_timed_as_one_step():
    box = Machine(0.01, **WHOLE)
    box.stream()
    box.run(99, until=box.ask(grids=[GEMMA_TILE]))
    assert box.scheduler.cost.predict(StepSize().plus(4, 270, 0)) == pytest.approx(2.72, rel=0.05)
    assert box.scheduler.cost.predict(StepSize().plus(99, 1, 1)) == pytest.approx(0.03, rel=0.1)
    assert box.scheduler.load().tiers["standard"].seconds == pytest.approx(box.now, rel=0.02)


def test_a_tile_takes_its_remaining_layers_at_once_when_nobody_waits_any_more():
    box = Machine(0.01, **WHOLE)
    stream, ticket = box.stream(), box.ask(grids=[GEMMA_TILE])
    while box.now < 99 and not box.sliced:
        box.run(0.01)
    box.scheduler.cancel(GATEWAY, stream)
    box.run(99, until=ticket)
    assert len(box.sliced) == 2 and sum(box.sliced) == pytest.approx(2.72)


@pytest.mark.parametrize("is_shared", [True, False])
def test_tenants_slice_one_tile_at_a_time_and_one_that_they_share_once(is_shared):
    box, waiting = Machine(0.01, **WHOLE), set()
    box.stream()
    tickets = [box.ask(grids=[GEMMA_TILE], like=9 if is_shared else None, tenant=each) for each in "abcd"]
    while box.now < 99 and not all(box.tokens[each] for each in tickets):
        box.run(0.01)
        waiting.add(sum(bool(each.half_done) for each in box.scheduler.sequences))
    assert all(box.tokens[each] for each in tickets) and waiting == {0, 1}
    assert sum(box.sliced) == pytest.approx(2.72 * (1 if is_shared else 4), rel=0.1)


def test_a_tenants_text_does_not_use_up_the_turn_that_its_tile_waits_for():
    box = Machine(0.01, **WHOLE)
    box.stream()
    for tenant in "ad":
        box.ask(grids=[GEMMA_TILE] * 8, tenant=tenant)
    box.run(10)
    ticket = box.ask(grids=[GEMMA_TILE], tenant="b")
    box.ask(20000, tenant="b")
    box.run(30, until=ticket)
    assert box.tokens[ticket]


@pytest.mark.parametrize(
    ("machine", "asked"),
    [
        ({}, {"grids": [ICON]}),
        (WHOLE, {"grids": [GEMMA_TILE]}),
        ({"row_seconds": 0.003, "depth": 2, **WHOLE}, {"grids": [GEMMA_TILE]}),
        ({"row_seconds": 0.05}, {"prompt": 20}),
    ],
    ids=["a piece", "a slice", "a slice in a chain", "a row"],
)
def test_decodes_beside_a_fast_stream_leave_prefill_its_turn(machine, asked):
    box = Machine(**machine)
    box.stream(tier="fast")
    streams = [box.stream() for _ in range(4)]
    for stream in streams:
        box.run(99, until=stream)
    began = box.now
    box.run(60, until=(ticket := box.ask(**asked)))
    assert box.tokens[ticket] and all(box.tokens[each][-1] > began for each in streams)


def test_a_slow_first_step_does_not_make_a_photo_hold_a_stream_up():
    box = Machine(row_seconds=0.001)
    stream = box.ask(30, tokens=30000)
    box.run(1, until=stream)
    box.row_seconds = 0.0002
    box.run(1)
    box.run(5, until=box.ask(grids=[PHOTO]))
    assert box.longest_gap(stream) < 0.02 + 512 * box.row_seconds


@pytest.mark.parametrize("grids", [[SCREEN], [(16, 16)] * 17], ids=["one tile", "17 tiles"])
def test_a_lone_image_keeps_the_first_stage_busy_and_leaves_the_rows_cost_alone(grids):
    box = Machine()
    seconds = box.run(999, until=(ticket := box.ask(grids=grids)))
    rows = box.ends[ticket] * box.row_seconds
    assert seconds < 1.04 * (sum(box.encoding.values()) + rows)
    assert box.scheduler.cost.predict(StepSize().plus(0, 512, 1)) == pytest.approx(0.532, rel=0.1)
    assert box.scheduler.load().tiers["standard"].seconds == pytest.approx(seconds, rel=0.02)


@pytest.mark.parametrize(("tier", "least", "most"), [("flex", 0.03, 0.15), ("idle", 0, 0)])
def test_a_lower_tier_encodes_in_its_share_of_the_time(tier, least, most):
    box = Machine()
    stream = box.stream()
    box.ask(grids=[PHOTO], tier=tier)
    seconds = box.run(20)
    assert least <= sum(box.encoding.values()) / seconds <= most and box.longest_gap(stream) < 0.15


def test_a_standard_image_goes_on_beside_a_fast_stream_and_slows_it_little():
    box = Machine()
    stream = box.stream(tier="fast")
    box.ask(grids=[SCREEN])
    seconds = box.run(5)
    assert 0.1 < sum(box.encoding.values()) / seconds < 0.25 and box.longest_gap(stream) < 0.04


def test_text_and_small_images_pass_photos_and_a_higher_tier_displaces_one():
    box = Machine()
    for _ in range(2):
        box.ask(grids=[PHOTO], tenant="a")
    box.run(5)
    assert box.run(9, until=box.ask(40, tenant="a")) < 1.2
    assert box.run(9, until=box.ask(grids=[ICON], tenant="b")) < 3
    assert box.run(9, until=box.ask(grids=[ICON], tenant="a")) < 3
    box.ask(grids=[PHOTO], tenant="b")
    box.run(5)
    assert len(box.encoding) == 3, "there is room for one photo"
    box.ask(grids=[PHOTO], tier="fast")
    box.run(5)
    assert len(box.encoding) == 4


def test_a_stream_of_small_images_does_not_keep_a_photo_out():
    box = Machine(tower={"free": SPEC.encoding_bytes(*(32 * each for each in PHOTO)) + MIB})
    small = {tenant: box.ask(grids=[SCREEN], tenant=tenant) for tenant in "ab"}
    box.run(1)
    photo = box.ask(grids=[PHOTO], tenant="c")
    while photo not in dict(box.requests):
        assert box.run(0.1) and box.now < 60
        small |= {each: box.ask(grids=[SCREEN], tenant=each) for each in small if box.tokens[small[each]]}


def test_pixels_are_asked_for_shortly_ahead_and_a_little_at_a_time():
    box = Machine()
    box.ask(grids=[PHOTO], before=8000)
    box.run(6)
    assert not box.requests
    box.run(4)
    assert sum(each.stop - each.start for _, each in box.requests) == tile(0, PHOTO).pixel_bytes
    assert box.most_moving == 4 * MIB


def test_an_image_whose_pixels_do_not_come_does_not_lead_the_steps():
    box = Machine()
    box.silent.add(box.ask(grids=[ICON]))
    assert box.run(9, until=box.ask(400, tier="flex")) < 0.7


@pytest.mark.parametrize(
    ("images", "limits", "reason"),
    [
        ([tile(36, ICON)], {}, "before its last token"),
        ([tile(0, (2, 2)), tile(3, (2, 2))], {}, "in order, apart"),
        ([tile(0, ICON).model_copy(update={"width": 512})], {}, "scaled for another tower"),
        ([tile(0, (200, 200))], {}, "the tower takes from 1 to 16384"),
        (
            [tile(0, ICON)],
            {"tower": {"most_free": MIB}},
            "needs 5 MB to encode, and the first stage has 1 MB",
        ),
        ([tile(9, ICON)], {"tower": {"whole_tiles": True}, "window": 16, "window_pages": 4}, "--kv-memory"),
    ],
)
def test_tiles_that_cannot_run_are_refused(images, limits, reason):
    orders = BatcherOrders(gateway=GATEWAY, submits=[submit(0, 100, images), submit(1, 100)])
    (valid,), ((_, refused),) = scheduler_with(**limits).validate(orders)
    assert (valid.ticket, refused.ticket) == (1, 0) and reason in refused.refusal
