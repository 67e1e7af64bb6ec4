"""A lone sequence's draft, sent down a chain of stages in *pieces*, so that they work on it together. No I/O.

The first stage cuts the step, and hands each piece on before it computes the next. To a stage, a piece is a
step like any other. The sampler joins them, so that to it and to the batcher there was only one.
"""

from itertools import pairwise

from baton.protocol.messages import Step


def cut_into_pieces(step: Step) -> list[Step]:
    """Raises `ValueError` for a step that cannot be cut as it asks."""
    if step.pieces == 1 or not step.chunks:  # a halted one has no rows
        return [step]
    chunk, *others = step.chunks
    rows = len(chunk.tokens)
    if others or chunk.state or not step.pieces <= rows == chunk.wanted == chunk.drafted + 1:
        raise ValueError(f"step {step.number} is not one draft that makes {step.pieces} pieces")
    pieces = []
    for start, stop in pairwise(rows * index // step.pieces for index in range(step.pieces + 1)):
        own = {"position": chunk.position + start, "tokens": chunk.tokens[start:stop], "wanted": stop - start}
        pieces.append(step.model_copy(update={"chunks": (chunk.model_copy(update=own),)}))
        # Only the first brings news.
        step = step.model_copy(update={"admitted": (), "released": (), "tower": None, "layer_slices": ()})
        chunk = chunk.model_copy(update={"pages": (), "window_pages": ()})
    return pieces


class PieceJoiner:
    """Lives for one epoch."""

    def __init__(self) -> None:
        self._pieces: list[Step] = []

    def add(self, step: Step) -> Step | None:
        """The whole step, once this completes it. Raises `ValueError` for a piece that is not the one due."""
        pieces = self._pieces
        if not pieces and (step.pieces == 1 or not step.chunks):
            return step
        pieces.append(step)
        first = pieces[0]
        if len(step.chunks) != 1 or (step.number, step.pieces) != (first.number, first.pieces):
            raise ValueError(f"step {first.number} did not come in {first.pieces} pieces")
        if len(pieces) < first.pieces:
            return None
        self._pieces = []
        tokens = tuple(token for each in pieces for token in each.chunks[0].tokens)
        kinds = {kind for each in pieces for kind in each.kernels or ()}
        kernels = {kind: sum((each.kernels or {}).get(kind, 0.0) for each in pieces) for kind in kinds}
        whole = {
            "chunks": (first.chunks[0].model_copy(update={"tokens": tokens, "wanted": len(tokens)}),),
            "residual": b"".join(each.residual for each in pieces),
            "busy": tuple(map(sum, zip(*(each.busy for each in pieces), strict=True))),
            "kernels": None if first.kernels is None else kernels,
        }
        return first.model_copy(update=whole)
