"""A pipeline's two shapes, where the KV cache leaves too little room for images. No I/O.

In one, the cache has all that it would have with no tower. In the other it has *lent* some to images, and may
hold a shorter context. Both state the same limits to clients, so neither changes what a request may ask for.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from baton.batcher.cache.tiles import TowerLimits
from baton.batcher.forming.formation import CheckpointSummary, PipelineIncomplete
from baton.batcher.forming.tower import TowerSummary
from baton.protocol.leases import Placement


def with_loan(
    form: Callable[[CheckpointSummary], Placement], model: CheckpointSummary, *, is_lent: bool
) -> Placement:
    """One of the shapes, with its limits for images. Raises `PipelineIncomplete`."""
    plain, tower = form(model), model.tower
    if not (plain.tower and isinstance(tower, TowerSummary)):
        return plain
    wanted, lent = TowerLimits(tower.spec, plain.context), plain
    if plain.tile_room < min(wanted.largest, plain.most_tile_room):
        reserving = replace(tower, reserved=min(wanted.room, plain.most_tile_room))
        with suppress(PipelineIncomplete):
            lent = form(replace(model, tower=reserving))
    if lent.tile_room <= plain.tile_room:
        lent = plain
    if not (tokens := replace(wanted, free=lent.tile_room).most_tokens):
        reason = "The first stage has no room for images. Add a stage or memory, or use --quant."
        return plain.model_copy(update={"tower": "", "why_no_tower": reason})
    limits = {
        "most_tile_room": lent.tile_room,
        "tile_tokens": tokens,
        "image_context": min(lent.context, plain.context),
    }
    if is_lent and lent is not plain:
        return lent.model_copy(update=limits | {"lowered_from": plain.context})
    return plain.model_copy(update=limits)
