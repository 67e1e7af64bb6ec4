"""A sampler's draft model, from its choice to its weights, which are kept from epoch to epoch."""

import time

import structlog

from baton.backends.interface import Head, Layers, Runtime
from baton.backends.load import load_head, load_layers
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.model_name import usual_name
from baton.model.errors import ModelError
from baton.protocol.leases import Placement, WorkerHardware
from baton.sampler.drafting.choice import DraftChoice, choose_draft
from baton.sampler.drafting.draft_model import DraftModel
from baton.sampler.drafting.draft_slots import STATE_SLOTS
from baton.sampler.drafting.precision import head_precision
from baton.sampler.options import SamplerOptions

log = structlog.get_logger()


class DraftWeights:
    def __init__(self, target: Checkpoint, options: SamplerOptions, runtime: Runtime) -> None:
        self._vocab = target.spec.vocab
        self._loaded: tuple[Layers, Head] | None = None
        chosen = choose_draft(target, options, runtime)
        self._choice = chosen if isinstance(chosen, DraftChoice) else None
        self._without = chosen if isinstance(chosen, str) else ""
        self._said: str | None = None

    def offer(self, hardware: WorkerHardware) -> WorkerHardware:
        """With what the batcher must know to leave room for it."""
        if not (choice := self._choice):
            return hardware
        sizes = {"draft": choice.bytes, "draft_page": choice.page_bytes}
        return hardware.model_copy(
            update=sizes | {"draft_name": usual_name(choice.name), "draft_optional": choice.optional}
        )

    def begin(self, placement: Placement) -> DraftModel | None:
        """One that nobody asked for and that cannot be loaded is given up, and no longer offered."""
        choice, model, without = self._choice, None, self._without
        if choice and not placement.drafts:
            self._loaded = None
            without = f"{choice.name} would take {choice.bytes / 1e6:,.0f} MB, which cannot be spared"
        elif choice:
            try:
                model = self._load(choice, placement)
            except (ModelError, MemoryError, OSError) as error:
                if not choice.optional:
                    raise
                self._choice = self._loaded = None
                without = self._without = f"{choice.name} cannot be loaded: {error}"
        if without != self._said:
            self._said = without
            if model and choice:
                size = {"quant": choice.runtime.quant, "memory_mb": choice.bytes // 10**6}
                log.info("drafting with a model", draft=choice.name, **size, reason=choice.reason)
            else:
                log.info("drafting without a model", reason=without)
        return model

    def _load(self, choice: DraftChoice, placement: Placement) -> DraftModel:
        source, runtime, pages = choice.source, choice.runtime, choice.pages(placement.pages)
        if choice.optional and not (placement.one_host or source.is_downloaded):
            raise ModelError("not all its weights are on this machine")
        if self._loaded is None:
            layers = load_layers(source, range(len(source.spec.layers)), runtime)
            self._loaded = layers, load_head(source, runtime, head_precision(runtime))
        layers, head = self._loaded
        layers.reserve(pages, state_slots=STATE_SLOTS)
        return DraftModel(layers, head, source.spec, pages, self._vocab, time.perf_counter, choice.acceptance)
