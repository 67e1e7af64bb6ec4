"""Which model drafts for another, and why.

`--draft auto` takes what is expected to be quickest: a smaller model on this machine with the same tokenizer,
or an int4 copy of the model itself. It asks nothing of the hub, and no file that it finds can fail a start.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import structlog

from baton.backends.footprint import activation_bytes, page_bytes
from baton.backends.interface import Runtime
from baton.model.checkpoint.base import Checkpoint
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.quants import matrix_bytes
from baton.model.spec import PAGE_TOKENS, WeightBytes
from baton.sampler.drafting.compatibility import check_draft, has_same_tokens
from baton.sampler.drafting.draft_model import CATCH_UP_ROWS
from baton.sampler.drafting.draft_slots import draft_state_bytes
from baton.sampler.drafting.payoff import TokenCost, copy_acceptance, sibling_acceptance, speedup
from baton.sampler.drafting.precision import draft_precision, draft_precisions, head_precision
from baton.sampler.drafting.siblings import family_words, is_near, local_models
from baton.sampler.options import SamplerOptions

SMALLEST_TARGET = 300e6  # bytes a token; below it, a step is mostly not reading
SMALLEST_SIBLING = 30e6  # bytes of files; smaller ones are toys, or have random weights
LEAST_SPEEDUP = 1.15
COPY_HANDICAP = 1.1  # a copy takes more memory than a sibling, and longer over a prompt
MOST_OPENED, MOST_COMPARED = 12, 4  # other models: a GGUF header is slow to read, and a tokenizer slower
# The KV cache of one that nobody asked for is as large as its weights or these bytes, within these pages.
AUTO_CACHE_BYTES = 512 << 20
LEAST_AUTO_PAGES, MOST_AUTO_PAGES = 2048 // PAGE_TOKENS, 16384 // PAGE_TOKENS


@dataclass(frozen=True)
class DraftChoice:
    name: str
    source: Checkpoint
    runtime: Runtime
    reason: str
    acceptance: float  # the share of its tokens that is expected to be right
    optional: bool  # nobody asked for it, so it gives way wherever it would cost the model anything

    @cached_property
    def _page(self) -> int:
        """Its sliding layers go by the full layers' page numbers, and so keep every position."""
        torch = self.runtime.backend == "torch"
        return sum(page_bytes(self.source.spec, torch=torch, kv_quant=self.runtime.kv_quant))

    @cached_property
    def _auto_pages(self) -> int:
        fitting = max(AUTO_CACHE_BYTES, _held(self.source, self.runtime).total) // max(1, self._page)
        return min(MOST_AUTO_PAGES, max(LEAST_AUTO_PAGES, fitting))

    @property
    def bytes(self) -> int:
        """All that does not grow with the target's KV cache."""
        spec = self.source.spec
        held = _held(self.source, self.runtime).total + draft_state_bytes(spec)
        if not self.optional:
            return held
        context = min(spec.context, self._auto_pages * PAGE_TOKENS)
        running = activation_bytes(spec, CATCH_UP_ROWS, context, torch=False, gpu=False)
        return held + running + self._auto_pages * self._page

    @property
    def page_bytes(self) -> int:
        """For each page of the target's."""
        return 0 if self.optional else self._page

    def pages(self, target_pages: int) -> int:
        return min(target_pages, self._auto_pages) if self.optional else target_pages


class _Candidate(NamedTuple):
    worth: float
    choice: DraftChoice


def choose_draft(target: Checkpoint, options: SamplerOptions, runtime: Runtime) -> DraftChoice | str:
    """The draft model of a sampler with this `runtime`, or why it has none. One that is named is checked."""
    if target.spec.pooling:  # even if one is named, as a flag for several models may do
        return "this model generates no tokens"
    if options.speculate == "off" or options.draft == "off":
        return f"--{'draft' if options.draft == 'off' else 'speculate'} is off"
    if options.draft == "auto" and runtime.backend != "native":
        return "on torch a small model's pass is not much quicker than a large one's; --draft MODEL names one"
    cost = TokenCost.of(target.spec, target.weight_bytes(runtime.quant).on(native=True))
    if options.draft != "auto":
        source = open_checkpoint(options.draft)
        check_draft(target.name, options.draft, target.commit)
        own = _rounded(runtime, draft_precision(source, options.draft_quant))
        acceptance = _acceptance(target, cost, options.draft, _token_cost(source, own))
        return DraftChoice(options.draft, source, own, "--draft names it", acceptance, optional=False)
    if cost.bytes < SMALLEST_TARGET:
        return f"a token reads only {cost.bytes / 1e6:,.0f} MB of this model"
    candidates = [_copy(target, cost, options, runtime), *_siblings(target, cost, options, runtime)]
    worthy = sorted(
        (each for each in candidates if each.worth >= LEAST_SPEEDUP), key=lambda each: -each.worth
    )
    for place, (_, choice) in enumerate(worthy):
        if choice.source is target or (place < MOST_COMPARED and _is_usable(choice, target)):
            return choice
    return (
        "no smaller model with this tokenizer is on this machine, and an int4 copy would not repay its time"
    )


def _rounded(runtime: Runtime, quant: str) -> Runtime:
    return replace(runtime, quant=quant, sparse=0)


def _held(source: Checkpoint, runtime: Runtime) -> WeightBytes:
    sizes = source.weight_bytes(runtime.quant).on(native=runtime.backend == "native")
    if quant := head_precision(runtime):
        return replace(sizes, head=matrix_bytes((source.spec.vocab, source.spec.hidden), quant, 0))
    return sizes


def _token_cost(source: Checkpoint, runtime: Runtime) -> TokenCost:
    return TokenCost.of(source.spec, _held(source, runtime))


def _acceptance(target: Checkpoint, cost: TokenCost, name: str, draft: TokenCost) -> float:
    if name == target.name:
        return copy_acceptance(draft)
    return sibling_acceptance(cost, draft, alike=family_words(name) == family_words(target.name))


def _reason(what: str, target: TokenCost, draft: TokenCost) -> str:
    return f"{what}, and a token reads {draft.bytes / 1e6:,.0f} MB of it against {target.bytes / 1e6:,.0f} MB"


def _copy(target: Checkpoint, cost: TokenCost, options: SamplerOptions, runtime: Runtime) -> _Candidate:
    own = _rounded(runtime, options.draft_quant or "int4")
    copy = _token_cost(target, own)
    reason = _reason("no smaller model on this machine suits better than a rounded copy", cost, copy)
    choice = DraftChoice(target.name, target, own, reason, copy_acceptance(copy), optional=True)
    return _Candidate(speedup(cost, copy, choice.acceptance) / COPY_HANDICAP, choice)


def _siblings(
    target: Checkpoint, cost: TokenCost, options: SamplerOptions, runtime: Runtime
) -> Iterator[_Candidate]:
    """Each at its best precision. Those with the likest names are opened, and of those the smallest."""
    words = family_words(target.name)
    found = [
        (len(words ^ family_words(each.name)), each.size, each)
        for each in local_models(target.name, target.spec.vocab)
        if SMALLEST_SIBLING <= each.size < 1.5 * cost.weights  # at 2 bytes a weight, less than 3/4 as many
        and each.name.isprintable()  # it goes into leases and logs
    ]
    for _, _, model in sorted(found)[:MOST_OPENED]:
        try:
            source = open_checkpoint(model.path)
            quants = [options.draft_quant] if options.draft_quant else draft_precisions(source)
            costs = {own: _token_cost(source, own) for own in (_rounded(runtime, q) for q in quants)}
        except Exception as error:  # whatever is wrong with a file that nobody named
            _pass_over(model.name, error)
            continue
        accepted = {own: _acceptance(target, cost, model.name, each) for own, each in costs.items()}
        worths = {own: speedup(cost, each, accepted[own]) for own, each in costs.items()}
        best = max(worths, key=worths.__getitem__)
        if costs[best].weights < cost.weights and is_near(source.spec.vocab, target.spec.vocab):
            reason = _reason("it is on this machine with the same tokenizer", cost, costs[best])
            choice = DraftChoice(model.name, source, best, reason, accepted[best], optional=True)
            yield _Candidate(worths[best], choice)


def _is_usable(choice: DraftChoice, target: Checkpoint) -> bool:
    try:
        if not has_same_tokens(target, choice.source):
            return False
        choice.source.find_tensors()
    except Exception as error:  # whatever is wrong with a file that nobody named
        _pass_over(choice.name, error)
        return False
    return True


def _pass_over(name: str, error: Exception) -> None:
    structlog.get_logger().debug("a model cannot draft", model=name, reason=str(error))
