"""Which tiles the first stage holds, whose pixels are asked for, and which are encoded next.

A sequence *needs* the tiles of its next rows, as far as the first that is not encoded. The room goes to
needed tiles by tier, then to those that have it, and then to tenants in turn. What is left fetches later
tiles ahead. Room is shared out anew before each step, so the first in line can always go on.

A tile's pixels are asked of every gateway that has a sequence waiting for it, so one that has died holds up
no other's.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from baton.batcher.cache.pages import pages_for, pages_in_window
from baton.batcher.cache.tiles import HeldTile, TileCache, TileTable, TowerLimits, size_class
from baton.batcher.scheduling.batch import ScheduledBatch, ScheduledPiece
from baton.batcher.scheduling.cost import SLOW_FLOPS, TowerCost
from baton.batcher.scheduling.limits import SchedulerLimits
from baton.batcher.scheduling.running import RunningSet
from baton.batcher.scheduling.sequence import ScheduledSequence
from baton.protocol.images import ImageTile
from baton.protocol.messages import PixelRequest, PixelSlice, Submit, TowerOrders, TowerReport
from baton.protocol.sampling import LANES

LEAST_HORIZON = 1024  # rows

Failure = tuple[ScheduledSequence, dict[str, Any]]  # with what its gateway is to be told


def tile_refusal(submit: Submit, limits: SchedulerLimits) -> str | None:
    """Why a submit's tiles must not reach the workers, if there is a reason."""
    if not (tower := limits.tower):
        return "this pipeline reads no images"
    if submit.end > tower.context:
        return f"the prompt and max_tokens come to {submit.end} tokens, and with images {tower.context} fit"
    end, side = 0, tower.spec.token_side
    for tile in submit.images:
        try:
            tower.spec.check_tile(tile.width, tile.height)
        except ValueError as error:
            return str(error)
        if (tile.columns, tile.rows) != tower.spec.grid(tile.width, tile.height):
            return f"an image was scaled for another tower: a token of this one's is {side} pixels wide"
        if tile.position < end or tile.end >= submit.prompt_length:
            return "a prompt's images must be in order, apart, and before its last token"
        end = tile.end
        if (needed := tower.encoding_bytes(tile)) > tower.most_free:
            return (
                f"an image of {tile.tokens:,} tokens needs {needed / 1e6:,.0f} MB to encode, and the first "
                f"stage has {tower.most_free / 1e6:,.0f} MB for that; send a smaller image, or add memory"
            )
        run = min(pages_in_window(limits.window + tile.tokens - 1), pages_for(end))
        if tower.whole_tiles and limits.window and run > limits.window_pages:
            return f"the KV cache cannot hold an image's {tile.tokens} tokens at once; raise --kv-memory"
    return None


def add_pieces(
    batch: ScheduledBatch,
    sequence: ScheduledSequence,
    limits: TowerLimits,
    cost: TowerCost,
    seconds: float,
    *,
    is_due: bool,
) -> float:
    """Encode a sequence's tiles for up to `seconds`, and a little if it `is_due`. Returns the time taken."""
    spec, spent = limits.spec, 0.0
    for held in sequence.tiles.kept if sequence.tiles else ():
        while held.has_work:
            start = held.scheduled
            least = spec.granule if is_due and not spent else 0
            if (stop := max(cost.piece(spec, held.tile, start, seconds - spent), start + least)) == start:
                return spent
            forecast = cost.seconds(spec, held.tile, start, stop)
            batch.encodes.append(ScheduledPiece(sequence, held, start, stop, forecast))
            held.scheduled = stop
            if held.is_scheduled:
                held.size = limits.row_bytes(held.tile)
            if forecast is None:  # the next step will know more
                return spent + spec.flops(held.tile.width, held.tile.height, start, stop) / SLOW_FLOPS
            spent += forecast
            if stop % spec.patches(held.tile.width, held.tile.height):
                return spent
    return spent


class _Claim(NamedTuple):
    rank: tuple[int, ...]
    sequence: ScheduledSequence
    table: TileTable
    tile: ImageTile


class EncodingPlanner:
    """Lives for one epoch."""

    def __init__(self, limits: TowerLimits, step_rows: int, cost: TowerCost) -> None:
        self.cache = TileCache(limits)
        self.is_loading = False  # the tower
        self.requests: list[tuple[ScheduledSequence, PixelRequest]] = []  # the caller empties it
        self._limits, self._cost = limits, cost
        self._horizon = max(LEAST_HORIZON, 2 * step_rows)
        self._kept: dict[HeldTile, list[ScheduledSequence]] = {}  # in rank, with those that it is kept for
        self._tables: list[TileTable] = []  # that have any of those
        self._unfinished: dict[HeldTile, ScheduledSequence] = {}  # with the last that wanted it
        self._slices: list[PixelSlice] = []  # for the next step

    @property
    def awaits_pixels(self) -> bool:
        return any(each.received < each.tile.pixel_bytes for each in self._kept)

    def table(self, sequence: ScheduledSequence) -> TileTable:
        return TileTable(self.cache, sequence.page_table.scope, sequence.images, self._horizon)

    def plan(self, running: RunningSet) -> None:
        """Share the room out, and move pixels along, before a step is made."""
        readers = [each for each in running.sequences.values() if each.tiles and not each.decoding]
        if not (readers or self._kept or self._unfinished):
            return
        self._keep(sorted(self._claims(readers), key=lambda claim: claim.rank))
        unfinished = self._unfinished | {held: own[0] for held, own in self._kept.items()}
        unfinished = {held: own for held, own in unfinished.items() if not (held.is_scheduled or own.ended)}
        self.cache.trim(self._kept, unfinished)
        self._unfinished = {
            held: own for held, own in unfinished.items() if held.number in self.cache.by_number
        }
        for held in unfinished.keys() - self._unfinished.keys():
            running.set_back(unfinished[held], held.tile.tokens * held.scheduled // held.work)
        self._forward()
        self._ask()

    def load(self, running: Iterable[ScheduledSequence]) -> None:
        """Have the tower loaded, if a tile waits for it.

        Loading may be what ends epochs. Suspects that can run go first, so that they are not blamed for that.
        """
        if self.cache.is_loaded or not self._kept:
            self.is_loading = False
        elif not any(each.suspect and (each.ready or each.in_flight) for each in running):
            self.is_loading = True

    def orders(self, batch: ScheduledBatch) -> TowerOrders | None:
        """For the step that is being made. If there are any, it must be sent."""
        cache = self.cache
        # While the tower loads, one step at a time asks after it.
        load = self.is_loading and batch.is_alone
        if not (load or batch.encodes or cache.dropped or cache.opened or self._slices):
            return None
        orders = TowerOrders(
            load=self.is_loading,
            dropped=tuple(cache.dropped),
            opened=tuple(cache.opened),
            slices=tuple(self._slices),
            pieces=tuple((each.held.number, each.stop) for each in batch.encodes),
        )
        cache.dropped, cache.opened, self._slices = [], [], []
        return orders

    def apply(self, batch: ScheduledBatch, report: TowerReport) -> Iterator[Failure]:
        cache = self.cache
        cache.is_loaded = report.is_loaded
        for piece, seconds in zip(batch.encodes, report.pieces, strict=True):
            self._cost.observe(self._limits.spec, piece.held.tile, piece.start, piece.stop, seconds)
            piece.held.is_encoded |= piece.stop == piece.held.work
        if report.fault:
            for sequence in chain.from_iterable(self._kept.values()):
                yield sequence, {"refusal": f"the model's image tower could not be loaded: {report.fault}"}
        for fault in report.faults:
            if held := cache.by_number.get(fault.number):
                cache.drop(held)
                self._unfinished.pop(held, None)
                refusal = fault.reason and f"an image could not be encoded: {fault.reason}"
                for sequence in self._kept.pop(held, ()):
                    yield sequence, {"refusal": refusal} if refusal else {"not_finite": True}

    def _claims(self, readers: Iterable[ScheduledSequence]) -> Iterator[_Claim]:
        turns: Counter[tuple[str, ...]] = Counter()  # tiles, by tier, tenant and gateway
        waiting: Counter[tuple[tuple[str, ...], int]] = Counter()  # bytes of pixels, by those and size
        counted = set()
        for sequence in readers:
            if not (table := sequence.tiles) or sequence.evicting:
                continue
            sequence.skip_cached()
            line, is_ahead = (sequence.tier, sequence.tenant, sequence.gateway), False
            for tile, held in table.upcoming(sequence.scheduled):
                key = line, tile.key(sequence.page_table.scope)
                like = line, size_class(tile)
                is_due = not (held and held.is_scheduled)
                if is_due and key not in counted:
                    if waiting[like] >= self._limits.ahead_bytes and not (held and held.scheduled):
                        break
                    counted.add(key)
                    waiting[like] += tile.pixel_bytes
                    turns[line] += 1
                urgency = sequence.priority if held else LANES.index(sequence.tier)
                rank = is_ahead, urgency, not held, turns[line], sequence.arrival
                yield _Claim(rank, sequence, table, tile)
                is_ahead |= is_due

    def _keep(self, claims: list[_Claim]) -> None:
        """Where a tile does not fit, later arrivals share only what it would leave, so that it will."""
        for table in self._tables:
            table.kept = []
        self._tables, self._kept = [], {}
        room, has_missed, stopped = self._limits.room, False, set()
        for _, sequence, table, tile in claims:
            scope = sequence.page_table.scope
            held = self.cache.by_key.get(tile.key(scope))
            size = 0 if held in self._kept else held.size if held else self._limits.encoding_bytes(tile)
            if size > max(0, room) or sequence in stopped:
                if not has_missed:
                    later = (
                        each.size for each, own in self._kept.items() if own[0].arrival > sequence.arrival
                    )
                    room, has_missed = min(room, self._limits.room - size - sum(later)), True
                stopped.add(sequence)
                continue
            room -= size
            table.kept.append(held := self.cache.want(scope, tile))
            self._tables.append(table)
            self._kept.setdefault(held, []).append(sequence)

    def _forward(self) -> None:
        room = self._limits.moving_bytes
        for held in self._kept:
            while held.slices and room > 0:
                self._slices.append(part := held.slices.popleft())
                held.forwarded += len(part.data)
                room -= len(part.data)

    def _ask(self) -> None:
        for held, sequences in self._kept.items():
            if held.received == held.tile.pixel_bytes:
                continue
            stop = min(held.tile.pixel_bytes, held.forwarded + self._limits.moving_bytes)
            for gateway, sequence in {each.gateway: each for each in reversed(sequences)}.items():
                ticket, start = held.asked.get(gateway, (None, 0))
                start = max(start, held.received) if ticket == sequence.ticket else held.received
                if start < stop:
                    held.asked[gateway] = sequence.ticket, stop
                    scope = sequence.page_table.scope
                    index = next(n for n, each in enumerate(sequence.images) if each.key(scope) == held.key)
                    request = PixelRequest(number=held.number, index=index, start=start, stop=stop)
                    self.requests.append((sequence, request))
