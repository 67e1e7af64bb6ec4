"""One stage's part of the slices in which a whole tile's rows pass the layers. No I/O.

Between two slices, the residual waits at the stage that holds the next layer.
"""

from collections.abc import Callable

import numpy as np

from baton.backends.interface import Floats, Ints, Layers
from baton.protocol.messages import LayerSlice, Step
from baton.stage.core import span_of
from baton.stage.tiles import TileEncoder
from baton.worker.page_tables import WorkerPageTables

Place = tuple[int, int]  # the first row's position, and the next layer


class SliceRunner:
    """Lives for one epoch. The first stage has the `encoder`."""

    def __init__(
        self,
        layers: Layers,
        held: range,
        tables: WorkerPageTables,
        carried: int,
        encoder: TileEncoder | None,
        clock: Callable[[], float],
    ) -> None:
        self._layers, self._held, self._tables, self._carried = layers, held, tables, carried
        self._encoder, self._clock = encoder, clock
        self.waiting: dict[int, tuple[Place, Floats]] = {}  # by slot

    def run(self, step: Step) -> Step:
        """The step to hand on, once its chunks have run.

        Raises `ValueError` for a slice that does not go on from the last.
        """
        # A sequence with a chunk is past its tile, which another may have finished for it.
        for slot in (*step.released, *(each.slot for each in step.chunks)):
            self.waiting.pop(slot, None)
        return step.model_copy(update={"layer_slices": tuple(map(self._run, step.layer_slices))})

    def _run(self, own: LayerSlice) -> LayerSlice:
        began, chunk, held, onward = self._clock(), own.chunk, self._held, b""
        if own.residual:
            given = np.frombuffer(own.residual, np.float32).reshape(len(chunk.tokens), self._carried)
            self.waiting[chunk.slot] = (chunk.position, held.start), given.copy()  # writable
        if part := range(max(own.start, held.start), min(own.stop, held.stop)):
            rows = self._forward(own, part)
            if part.stop < held.stop:
                self.waiting[chunk.slot] = (chunk.position, part.stop), rows
            else:
                onward = rows.tobytes()  # the model's end gives none
        return own.model_copy(update={"residual": onward, "seconds": own.seconds + self._clock() - began})

    def _forward(self, own: LayerSlice, part: range) -> Floats:
        chunk, images = own.chunk, self._tables.images
        inputs: Ints | Floats | None
        place, inputs = self.waiting.pop(chunk.slot, (None, None))
        image_rows = None
        if part.start == 0:
            inputs = np.array(chunk.tokens, np.int32)
            image_rows = self._encoder.rows([chunk], images) if self._encoder else None
        elif inputs is None or place != (chunk.position, part.start):
            raise ValueError(f"slot {chunk.slot} has no rows that wait for layer {part.start}")
        return self._layers.forward([span_of(chunk, self._tables)], inputs, image_rows, part)
