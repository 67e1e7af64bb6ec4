"""What an operator decides about one pipeline."""

from dataclasses import dataclass

from baton.protocol.leases import LEASE_SECONDS


@dataclass(frozen=True, kw_only=True)
class BatcherOptions:
    model: str  # hub name or folder
    revision: str | None = None  # of a hub model
    namespace: str = "baton"
    pipeline: str = "main"
    stages: int = 1
    kv_memory: int | None = None  # bytes over all stages; None sizes it from the workers' free memory
    max_context: int | None = None  # tokens; None is the model's
    max_step_rows: int = 512
    depth: int | None = None  # steps in flight; None chooses from the cores that the stages have
    fast_slots: int = 4  # sequences that may be in the fast tier at once
    standard_share: float = 0.25  # of the rows, at least, while fast sequences run
    speculate: bool = True
    lease_seconds: float = LEASE_SECONDS
    profile: bool = False  # log where the time of a step goes
