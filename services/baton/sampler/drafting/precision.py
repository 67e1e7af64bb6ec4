"""The precision of a draft model, which changes only the speed."""

from baton.model.checkpoint.base import Checkpoint


def draft_precision(draft: Checkpoint, chosen: str | None) -> str:
    """Unless one is chosen, int8, or the stored weights where they are no larger."""
    return chosen or min(("none", "int8"), key=lambda quant: draft.weight_bytes(quant).total)
