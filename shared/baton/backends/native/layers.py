"""A range of layers on the native kernels. A step is one native call, whatever the number of layers."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from baton.backends.checks import check_part, check_step
from baton.backends.entries import table_entries
from baton.backends.interface import Floats, Ints, Runtime, Span
from baton.backends.native.blocks import add_layer
from baton.backends.native.builder import LayerTarget
from baton.backends.native.packing import Packer
from baton.backends.tiles import row_places, tile_rows
from baton.kernels import _native
from baton.kernels.engine import kernel_seconds, start_engine
from baton.model.blocks import Attention
from baton.model.checkpoint.base import Checkpoint
from baton.model.spec import recurrent_states_of, states_of


class NativeLayers:
    def __init__(self, checkpoint: Checkpoint, layers: range, runtime: Runtime) -> None:
        self._spec = spec = checkpoint.spec
        self._engine = start_engine(runtime.threads, runtime.isa)
        self._stack = _native.Stack(self._engine, spec.hidden, spec.carried > spec.hidden)
        if spec.tile_rules.rope_sections:
            bodies = (block.body for layer in spec.layers for block in layer)
            widest = max((each.head_dim for each in bodies if isinstance(each, Attention)), default=0)
            self._stack.set_rope_axes(spec.tile_rules.rope_axes(widest // 2))
        self._layers = layers
        self._pages = self._window_pages = self._state_slots = 0
        packer = Packer(self._engine, checkpoint, keep=runtime.keep_packed, keep_plain=runtime.keep_plain)
        self._embedding = packer.embedding(runtime.quant) if layers.start == 0 else None
        keeping = [
            each
            for each in layers
            if not spec.causal or states_of(spec.layers[each]) or recurrent_states_of(spec.layers[each])
        ]
        # The layer that drops the rows which are not wanted. An earlier stage must hand on every row.
        self._last = max(keeping, default=None) if layers.stop == len(spec.layers) else None
        attentions: dict[int, _native.Block] = {}
        self._starts = {layers.start: 0}  # of each layer, and of the end, among the blocks
        for index in layers:
            target = LayerTarget(self._stack, packer, index, index == self._last, runtime, attentions)
            add_layer(target, checkpoint.layer(index))
            self._starts[index + 1] = self._stack.blocks()

    def kernel_seconds(self) -> dict[str, float]:
        return kernel_seconds(self._engine)

    def reserve(self, pages: int, window_pages: int | None = None, state_slots: int = 1) -> None:
        window_pages = pages if window_pages is None else window_pages
        self._stack.reserve(pages, window_pages, state_slots)
        self._pages, self._window_pages, self._state_slots = pages, window_pages, state_slots

    def forward(
        self,
        spans: Sequence[Span],
        inputs: Ints | Floats,
        image_rows: Floats | None = None,
        part: range | None = None,
    ) -> Floats:
        spec, table, skipped, left = self._spec, self._embedding, 0, 0
        if part is None:
            part = self._layers
        else:
            check_part(spec, self._layers, part)
            table = None if part.start else table
            skipped, left = self._starts[part.start], self._stack.blocks() - self._starts[part.stop]
        embeds, drops = table is not None, self._last is not None and self._last in part
        sizes = self._pages, self._window_pages, self._state_slots
        check_step(spec, spans, inputs, embeds, *sizes, image_rows)
        flat: list[int] = []
        windows: list[int] = []
        states: list[int] = []
        places: list[int] = []
        has_images = False
        for span in spans:
            if span.images:
                has_images = True
            pages = span.pages if spec.causal else ()
            flat += (span.position, span.count, span.wanted, len(pages))
            flat += pages
            if spec.window:
                pages, start = span.window_table
                windows += (start, len(pages), *pages)
            if spec.recurrent:
                use = span.state
                states += (use.slot, -1 if use.source is None else use.source, use.kept, use.tentative)
                states += (len(use.snapshots), *chain.from_iterable(use.snapshots))
        rows = (
            np.asarray(inputs, np.float32) if table is None else self._embed(table, spans, inputs, image_rows)
        )
        shape = (sum(span.wanted for span in spans), spec.hidden) if drops else rows.shape
        out = np.empty(shape, np.float32)
        entries: list[int] = []
        if embeds and spec.input_embedding:
            entries = table_entries(spec.input_embedding, spans, inputs).ravel().tolist()
        if has_images and (found := row_places(spec, spans)) is not None:
            places = found.ravel().tolist()
        self._stack.forward(flat, windows, states, rows, out, entries, places, skipped, left)
        if not drops and part.stop == len(spec.layers):
            wanted = [row >= span.count - span.wanted for span in spans for row in range(span.count)]
            return out[np.array(wanted, bool), : spec.hidden]
        return out

    def _embed(
        self,
        table: _native.Embedding,
        spans: Sequence[Span],
        tokens: Ints | Floats,
        image_rows: Floats | None,
    ) -> Floats:
        residual = np.empty((len(tokens), self._spec.hidden), np.float32)
        table.look_up(tokens.tolist(), residual)
        if image_rows is not None:
            rows, tokens = tile_rows(spans), tokens.copy()
            residual[rows], tokens[rows] = image_rows, self._spec.tile_rules.table_token
        if self._spec.carried == self._spec.hidden:
            return residual
        return np.concatenate([residual, residual, tokens[:, None].astype(np.float32)], axis=1)
