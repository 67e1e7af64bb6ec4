"""Chooses each sequence's next draft from among the drafters. Nothing here can change a token.

A sequence costs nothing until the batcher first lets it propose.
"""

from baton.protocol.messages import Chunk
from baton.sampler.acceptance import MIN_ACCEPTANCE, Draft
from baton.sampler.drafting.copying import CopyDrafter
from baton.sampler.drafting.draft_model import DraftModel, DraftState, GrowingDraft
from baton.sampler.sequence import SampledSequence

CONFIDENT = 0.8  # the probability of a copied draft's first token at which no model is asked


class DraftProposer:
    def __init__(self, model: DraftModel | None) -> None:
        self._model = model
        self._copiers: dict[int, CopyDrafter] = {}  # by slot
        self._states: dict[int, DraftState] = {}

    def release(self, slot: int) -> None:
        self._copiers.pop(slot, None)
        if state := self._states.pop(slot, None):
            state.cache.release()

    def propose(
        self,
        wanted: list[tuple[Chunk, SampledSequence]],
        min_acceptance: float,
        token_rate: float,
        *,
        has_prompt: bool = False,
    ) -> dict[int, Draft]:
        """Drafts by slot, for sequences that have just had a token from these chunks.

        The model rests in a step that has any part of a prompt, or it would delay a first token.
        """
        drafts: dict[int, Draft] = {}
        growing: dict[int, GrowingDraft] = {}
        min_acceptance = max(min_acceptance, MIN_ACCEPTANCE)
        for chunk, sequence in wanted:
            slot = chunk.slot
            most = min(chunk.propose, sequence.end - sequence.length - 1)  # the last token needs no row
            if most <= 0:
                continue
            if slot not in self._copiers:
                self._copiers[slot] = CopyDrafter(sequence)
            draft = self._copiers[slot].draft(most, min_acceptance)
            if guide := sequence.guide:
                choices = guide.forced(most, min_acceptance), guide.trim(draft)
                draft = max(choices, key=lambda each: each.net_gain(min_acceptance))
            drafts[slot] = draft
            if self._model and not has_prompt:
                if slot not in self._states:
                    self._states[slot] = self._model.new_state(sequence)
                self._states[slot].learn()
                if not draft.acceptance or draft.acceptance[0] < CONFIDENT:
                    growing[slot] = GrowingDraft(self._states[slot], chunk.pages, most)
        if self._model and growing:
            self._model.grow(list(growing.values()), min_acceptance, token_rate)
            for slot, grown in growing.items():
                guide = grown.state.sequence.guide
                draft = guide.trim(grown.frozen()) if guide else grown.frozen()
                if draft.tokens and draft.net_gain(min_acceptance) >= drafts[slot].net_gain(min_acceptance):
                    drafts[slot] = draft
        return drafts
