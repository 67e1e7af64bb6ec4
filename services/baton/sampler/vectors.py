"""A sampler's part where the model pools: each vector goes to its gateway, and ends its sequence. No I/O."""

import numpy as np

from baton.protocol.messages import SequenceOutcome, SequenceProgress, Step
from baton.sampler.core import SampledStep


class VectorRouter:
    """Stands in for `Sampler`. Lives for one epoch."""

    def __init__(self, dimensions: int) -> None:
        self._dimensions = dimensions
        self._owners: dict[int, tuple[str, int]] = {}  # the gateway and the ticket, by slot

    def __len__(self) -> int:
        """How many sequences it holds."""
        return len(self._owners)

    def sample(self, step: Step) -> SampledStep:
        """Raises `ValueError` for a step that does not follow from those before it."""
        for slot in step.released:
            self._owners.pop(slot, None)
        self._owners |= {each.slot: (each.gateway, each.ticket) for each in step.admitted}
        slots = [chunk.slot for chunk in step.chunks if chunk.pools]
        vectors = np.frombuffer(step.residual, np.float32).reshape(len(slots), self._dimensions)
        sampled = SampledStep()
        for slot, vector in zip(slots, vectors, strict=True):
            if slot not in self._owners:
                raise ValueError("a step names a slot twice, or one that was not admitted")
            gateway, ticket = self._owners.pop(slot)
            is_finite = bool(np.isfinite(vector).all())
            progress = SequenceProgress(
                ticket=ticket, vector=vector.tobytes() if is_finite else b"", not_finite=not is_finite
            )
            sampled.progress.setdefault(gateway, []).append(progress)
            sampled.outcomes.append(SequenceOutcome(slot=slot, tokens=(), finished=True))
        return sampled
