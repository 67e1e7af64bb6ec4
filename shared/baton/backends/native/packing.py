"""Turns a checkpoint's tensors into the kernels' matrices and tables, a few rows in memory at a time."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import get_args

import numpy as np
import structlog

from baton.backends.native.fused import FusedMatrix, fuse, panel_runs, stored_format
from baton.backends.native.store import Build, Bytes, Cut, PackedStore, in_memory, uncut
from baton.kernels import _native
from baton.model.blocks import RmsNorm
from baton.model.checkpoint.base import Checkpoint
from baton.model.quants import K_QUANTS, head_quant
from baton.model.weights import DType, GgmlTensor, Linear, Tensor, widen

PROGRESS_SECONDS = 2.0
_SIZE = np.dtype("<i8")


def norm(weight: Tensor, kind: RmsNorm) -> _native.Norm:
    values = widen(weight.read())
    return _native.Norm(values + np.float32(kind.offset) if kind.offset else values, kind.eps)


def held_table(stored: Tensor, gain: float = 1) -> _native.Embedding:
    vocab, hidden = stored.shape
    values = stored.read().view(np.uint8)  # a copy: a mapping of the file would change with it
    return _native.Embedding(values, _native.Format[stored.dtype], vocab, hidden, gain)


def _is_plain(format: _native.Format) -> bool:
    return format.name in get_args(DType)


def _with_sizes(pieces: Iterable[Bytes]) -> Iterator[Bytes]:
    """The pieces and then the size of each, so that they can be cut apart without reading any of them."""
    sizes = []
    for piece in pieces:
        sizes.append(len(piece))
        yield piece
    yield np.array(sizes, _SIZE).view(np.uint8)


class Packer:
    def __init__(
        self, engine: _native.Engine, checkpoint: Checkpoint, *, keep: bool, keep_plain: bool = False
    ) -> None:
        """Unless it is to `keep` them, it neither reads nor writes the store."""
        self._engine, self._checkpoint = engine, checkpoint
        self._store = PackedStore(checkpoint.fingerprint) if keep else None
        self._keeps_plain = keep and keep_plain
        self._tables: dict[str, _native.Embedding] = {}
        self._packed_bytes, self._logged_at = 0, time.monotonic()

    def pack(
        self, name: str, quant: str, group: Sequence[Sequence[Linear]], *, lazy: bool = False
    ) -> list[_native.Matrix]:
        """A matrix for each list of projections, side by side in memory.

        Quantised ones come from the store, and so do `lazy` ones, which take memory only as they are used.
        Plain weights are as large as the checkpoint's own, so they are stored only on request.
        """
        matrices = [fuse(quant, parts) for parts in group]
        packed = self._pack(f"{name}.{quant}", [each for sections in matrices for each in sections], lazy)

        def joined(sections: Sequence[FusedMatrix]) -> _native.Matrix:
            own = next(packed)
            return sections[0].matrix(own, joined(sections[1:]) if sections[1:] else None)

        return list(map(joined, matrices))

    def embedding(self, quant: str) -> _native.Embedding:
        """One in GGUF's blocks is a table, and shares the file of a tied head that keeps them too."""
        checkpoint = self._checkpoint
        stored, gain = checkpoint.embedding(), checkpoint.spec.embedding_gain
        if isinstance(stored, GgmlTensor):
            is_kept = quant in ("none", *K_QUANTS) and not _is_plain(stored_format(stored))
            if is_kept and checkpoint.ties_head:
                return self.table("head", head_quant(quant), stored, gain)
            return self.table("embedding", quant, stored, gain)
        return held_table(stored, gain)

    def table(self, name: str, quant: str, stored: Tensor, gain: float = 1) -> _native.Embedding:
        """It takes memory only for the rows that are looked up, and has the values of `stored`."""
        if name not in self._tables:
            (vocab, width), format = stored.shape, _native.Format[stored.dtype]

            def pieces() -> Iterator[Bytes]:
                return (rows.read().view(np.uint8).ravel() for rows in panel_runs(stored))

            file = f"{name}.{quant}" if isinstance(stored, GgmlTensor) else name  # --quant may have made it
            if isinstance(stored, GgmlTensor) and not _is_plain(stored_format(stored)):
                format = stored_format(stored)
                runs = [FusedMatrix([Linear(rows)], format, False) for rows in panel_runs(stored)]
                (values,) = self._fetch(file, sum(each.size for each in runs), self._build(runs), lazy=True)
            else:
                size = vocab * width * (4 if stored.dtype == "f32" else 2)
                (values,) = self._fetch(file, size, pieces, lazy=True)
            self._tables[name] = _native.Embedding(values, format, vocab, width, gain)
        return self._tables[name]

    def _pack(self, name: str, sections: Sequence[FusedMatrix], lazy: bool) -> Iterator[Bytes]:
        most = sum(each.size for each in sections)
        if not lazy and not self._keeps_plain and all(_is_plain(each.format) for each in sections):
            room, pieces = _native.allocate(most), []
            for each in sections:
                pieces.append(each.pack(self._engine, room))
                room = room[len(pieces[-1]) :]
            _native.release(room)
            return iter(pieces)
        build = self._build(sections)
        if not any(each.varies for each in sections):
            (packed,) = self._fetch(name, most, build, lazy=lazy)
            return iter(np.split(packed, list(accumulate(each.size for each in sections))))
        tail = _SIZE.itemsize * len(sections)

        def cut(packed: Bytes) -> list[Bytes]:
            return np.split(packed, np.cumsum(packed[-tail:].view(_SIZE)))

        return iter(
            self._fetch(
                name, most + tail, lambda: _with_sizes(build()), lazy=lazy, variant="coded-bf16", cut=cut
            )
        )

    def _build(self, sections: Sequence[FusedMatrix]) -> Build:
        return lambda: (each.pack(self._engine, np.empty(each.size, np.uint8)) for each in sections)

    def _fetch(
        self, name: str, size: int, build: Build, *, lazy: bool, variant: str = "", cut: Cut = uncut
    ) -> list[Bytes]:
        def reported() -> Iterator[Bytes]:
            for piece in build():
                yield piece
                self._report(name, len(piece))

        if not self._store:
            return cut(in_memory(size, reported()))
        return self._store.fetch(name, size, reported, lazy=lazy, variant=variant, cut=cut)

    def _report(self, part: str, size: int) -> None:
        self._packed_bytes += size
        if time.monotonic() >= self._logged_at + PROGRESS_SECONDS:
            self._logged_at = time.monotonic()
            structlog.get_logger().info(
                "packing weights" + ", which later starts reuse" * bool(self._store),
                model=self._checkpoint.name,
                part=part.partition(".")[0],
                layers=len(self._checkpoint.spec.layers),
                packed_mb=self._packed_bytes // 10**6,
            )
