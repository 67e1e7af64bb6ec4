"""The precision of a draft model, which changes only the speed."""

from baton.backends.interface import Runtime
from baton.model.checkpoint.base import Checkpoint


def draft_precision(draft: Checkpoint, chosen: str | None) -> str:
    """Unless one is chosen, int8, or the stored weights where they are no larger."""
    return chosen or min(("none", "int8"), key=lambda quant: draft.weight_bytes(quant).total)


def draft_precisions(draft: Checkpoint) -> list[str]:
    """Those to choose from: the usual one, and int4 where that is smaller still."""
    usual = draft_precision(draft, None)
    is_smaller = sum(draft.weight_bytes("int4").layers) < sum(draft.weight_bytes(usual).layers)
    return [usual, "int4"] if is_smaller else [usual]


def head_precision(runtime: Runtime) -> str | None:
    """Where it is not the usual one. A head is much of a small model, and in int4 it changes few tokens."""
    return "int4" if (runtime.backend, runtime.quant) == ("native", "int4") else None
