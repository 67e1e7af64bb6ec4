"""What a step will cost, fitted on line to the steps that have run.

The model is `seconds = fixed + a × rows + b × attended + c × wanted`, with no negative term, times a
correction for each number of rows, since the first few are nearly free while memory is the limit.
Steps are averaged in classes of like size, so that hours of decoding do not erase what one prefill taught.

An image tower's pieces are timed apart from the rows, and priced by their arithmetic.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from statistics import fmean

from baton.batcher.cache.tiles import size_class
from baton.model.vision import TowerSpec
from baton.protocol.images import ImageTile
from baton.roofline.work import CostTerms, StepSize

CLASSES = 32  # the most recently seen are kept
SMOOTHING = 0.2  # weight of the newest step in its class
OUTLIER = 1.5  # a step counts as at most this many times its class's mean: noise only ever slows one
FRESH_STEPS = 48  # how long a timing, or a fit, is taken to hold
SWEEPS = 30
SLOW_FLOPS, PROBE_SECONDS = 1e10, 0.1  # a piece of a new class is what a slow CPU does in so long
PATCH_STRIP = 64  # a piece that time cuts short is cut to a multiple of this, which suits the kernels
PIECE_MEMORY = 0.5  # the weight of a class's earlier pieces, beside its newest


def _size_class(size: StepSize) -> tuple[int, int]:
    return size.rows.bit_length(), size.attended.bit_length()


class TowerCost:
    """Seconds a flop, by the size of the tile, and apart for the first pass, which attends to nothing."""

    def __init__(self) -> None:
        self._classes: dict[tuple[int, bool], tuple[float, float]] = {}  # decayed sums of seconds and flops

    def piece(self, spec: TowerSpec, tile: ImageTile, start: int, seconds: float) -> int:
        """The tower row at which a piece of at most `seconds` stops. It keeps within one class."""
        sides = tile.width, tile.height
        known = self._classes.get(self._class(spec, tile, start))
        rate = known[0] / known[1] if known else 1 / SLOW_FLOPS
        flops = (seconds if known else min(seconds, PROBE_SECONDS)) / rate
        patches = spec.patches(*sides)
        stops = range(start, (patches if start < patches else spec.work(*sides)) + 1, spec.granule)
        rows = spec.granule * bisect_right(stops[1:], flops, key=lambda end: spec.flops(*sides, start, end))
        if rows > PATCH_STRIP and start + rows < stops[-1]:
            rows = (rows - rows % PATCH_STRIP) // spec.granule * spec.granule
        return start + rows

    def seconds(self, spec: TowerSpec, tile: ImageTile, start: int, stop: int) -> float | None:
        """None until a piece of its class has been timed."""
        known = self._classes.get(self._class(spec, tile, start))
        return known and spec.flops(tile.width, tile.height, start, stop) * known[0] / known[1]

    def observe(self, spec: TowerSpec, tile: ImageTile, start: int, stop: int, seconds: float) -> None:
        if seconds > 0:
            key, flops = self._class(spec, tile, start), spec.flops(tile.width, tile.height, start, stop)
            before = self._classes.get(key, (0.0, 0.0))
            self._classes[key] = PIECE_MEMORY * before[0] + seconds, PIECE_MEMORY * before[1] + flops

    @staticmethod
    def _class(spec: TowerSpec, tile: ImageTile, start: int) -> tuple[int, bool]:
        return size_class(tile), start < spec.patches(tile.width, tile.height)


class CostModel:
    def __init__(self) -> None:
        self.tower = TowerCost()
        self.seconds = 0.0  # of all the steps so far
        self._classes: dict[tuple[int, int], list[float]] = {}  # mean of (1, *size, seconds)
        self._seen_at: dict[int, int] = {}  # by the bit length of the rows
        self._unconfirmed: set[int] = set()  # likewise: those whose latest class has had only one step
        self._steps = self._fit_until = 0
        self._hops = 0.0  # seconds that a step spends between workers
        self._terms = CostTerms()
        self._knots: list[float] = []  # numbers of rows, and the correction at each
        self._corrections: list[float] = []

    def observe(self, size: StepSize, seconds: float, hops: float | None = None) -> None:
        """`hops` is the step's time outside the workers, if it did not wait behind another."""
        if not size.rows or seconds <= 0:
            return
        self.seconds += seconds
        self._steps += 1
        if hops is not None and hops > 0 and size.wanted == size.rows:
            self._hops += SMOOTHING * (min(hops, OUTLIER * self._hops or seconds) - self._hops)
        key, sample = _size_class(size), [1.0, *size, seconds]
        if key not in self._classes or not self.is_confirmed(size):
            self._fit_until = 0  # fitted when next asked
            self._cap_classes(size, seconds)
        if key in self._classes:
            self._unconfirmed.discard(key[0])
        else:
            self._unconfirmed.add(key[0])
        mean = self._classes.pop(key, sample)
        sample[4] = min(seconds, OUTLIER * mean[4] * max(1, size.rows / mean[1], size.attended / mean[2]))
        weight = SMOOTHING if self.is_fresh(size) else 0.5
        self._classes[key] = [old + weight * (new - old) for old, new in zip(mean, sample, strict=True)]
        self._seen_at[key[0]] = self._steps
        if len(self._classes) > CLASSES:
            del self._classes[next(iter(self._classes))]

    def is_fresh(self, size: StepSize) -> bool:
        """Whether a step of about this many rows has been timed lately."""
        return self._steps - self._seen_at.get(size.rows.bit_length(), -FRESH_STEPS) < FRESH_STEPS

    def is_confirmed(self, size: StepSize) -> bool:
        """Whether it has been timed lately, and more than once: any one step may have been held up."""
        return self.is_fresh(size) and size.rows.bit_length() not in self._unconfirmed

    def _cap_classes(self, size: StepSize, seconds: float) -> None:
        """A class that took far longer than this step allows for was held up, and counts as an outlier."""
        for mean in self._classes.values():
            larger = max(1, mean[1] / size.rows, mean[2] / size.attended, mean[3] / max(1, size.wanted))
            mean[4] = min(mean[4], OUTLIER * seconds * larger)

    def predict(self, size: StepSize) -> float:
        """Seconds from the batcher and back; 0 until a step has been observed."""
        if self._steps >= self._fit_until:
            self._terms = self._fit()
            self._correct()
            self._fit_until = self._steps + FRESH_STEPS
        knots, corrections = self._knots, self._corrections
        if not knots:
            return 0.0
        right = min(bisect_left(knots, size.rows), len(knots) - 1)
        correction = corrections[right]
        if right and size.rows < knots[right]:
            along = (knots[right] - size.rows) / (knots[right] - knots[right - 1])
            correction += along * (corrections[right - 1] - correction)
        return self._hops + correction * self._terms.seconds(*size)

    @property
    def hop_seconds(self) -> float:
        """The part of a prediction that is spent between the workers."""
        return self._hops

    @property
    def fewest_rows(self) -> float:
        """In the steps that the last prediction rests on. It is far too long for a much smaller step."""
        return self._knots[0] if self._knots else 0.0

    @property
    def most_rows(self) -> float:
        """Likewise. It may be several times too long for a much larger step."""
        return self._knots[-1] if self._knots else 0.0

    def _correct(self) -> None:
        alike = defaultdict(list)
        for (bits, _), mean in self._classes.items():  # least recently seen first
            alike[bits].append(mean)
        groups = [alike[bits][-2:] for bits in sorted(alike)]
        self._knots = [fmean(mean[1] for mean in group) for group in groups]
        self._corrections = [
            fmean(mean[4] / self._terms.seconds(*mean[1:4]) for mean in group) for group in groups
        ]

    def bound(self, size: StepSize) -> float | None:
        """The most that a step can take, if no kind of work gets dearer than it has been. None: no idea."""
        return min(
            (
                seconds * max(1, size.rows / rows, size.attended / attended, size.wanted / max(1, wanted))
                for _, rows, attended, wanted, seconds in self._classes.values()
            ),
            default=None,
        )

    def _fit(self) -> CostTerms:
        """Least squares on relative error, by coordinate descent, which keeps the terms non-negative."""
        terms = [0.0] * 4
        columns = [[mean[term] / mean[4] for mean in self._classes.values()] for term in range(4)]
        gram = [[sum(x * y for x, y in zip(a, b, strict=True)) for b in columns] for a in columns]
        targets = [sum(column) for column in columns]
        for _ in range(SWEEPS):
            for term, row in enumerate(gram):
                if row[term]:
                    fitted = row[0] * terms[0] + row[1] * terms[1] + row[2] * terms[2] + row[3] * terms[3]
                    terms[term] = max(0.0, terms[term] + (targets[term] - fitted) / row[term])
        return CostTerms(*terms)
