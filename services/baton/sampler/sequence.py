"""One admitted sequence's tokens, and the one path by which rows become more of them.

Each row is asked for its token as if the draft tokens before it were real. Its answer counts only if they
were, so whatever is accepted was computed from exactly the history that a run without drafts has.
"""

from collections.abc import Collection

import numpy as np

from baton.backends.interface import Pick
from baton.protocol.messages import Admission, Chunk
from baton.protocol.sampling import Finish, Token
from baton.sampler.grammar.guide import GrammarFault, GrammarGuide
from baton.sampler.grammar.interface import PendingGuide


class SampledSequence:
    def __init__(self, admission: Admission, context: int) -> None:
        self.gateway = admission.gateway
        self.ticket = admission.ticket
        self.sampling = admission.sampling
        self.prediction = np.frombuffer(admission.prediction, np.int32)
        self.prompt_length = admission.prompt_length
        tokens = np.frombuffer(admission.tokens, np.int32)
        self.length = len(tokens)
        self.end = self.prompt_length + self.sampling.max_tokens
        if not self.prompt_length <= self.length <= self.end <= context:
            raise ValueError(f"slot {admission.slot} does not fit a context of {context} tokens")
        if min(tokens.min(initial=0), self.prediction.min(initial=0)) < 0:
            raise ValueError(f"slot {admission.slot} has a token id that is too large")
        self.tokens = np.empty(self.end, np.int32)  # past `length`: the draft being checked
        self.tokens[: self.length] = tokens
        self.pending_guide: PendingGuide | None = None  # while another thread prepares its guide
        self.guide: GrammarGuide | None = None
        self.lagging_guide: GrammarGuide | None = None  # its guide, when that must go to another thread
        self.fault: str | None = None  # why its grammar cannot go on, which ends it
        self.not_finite = False  # the model's next row was, which ends it too
        self._masks: list[bytes] = []  # of the rows that are being asked for new tokens

    @property
    def awaits_first_token(self) -> bool:
        return self.length == self.prompt_length

    def poll_guide(self) -> None:
        """Take the pending guide if it has become ready, or its fault."""
        if self.pending_guide is None or not self.pending_guide.done():
            return
        future, self.pending_guide = self.pending_guide, None
        if error := future.exception():
            self.fault = str(error) or type(error).__name__
        elif future.result().complete:
            self.fault = "it allows no more text, and there is no stop token"
        else:
            self.guide = future.result()

    def picks(self, chunk: Chunk) -> list[Pick]:
        """A pick for each of the first wanted rows: all, unless a grammar is missing or rules out the draft.

        Where the next token is known, it is scored.
        """
        last = chunk.position + len(chunk.tokens)
        if chunk.wanted > len(chunk.tokens) or last - chunk.drafted > self.length or last >= self.end:
            raise ValueError(f"slot {chunk.slot} has no rows up to position {last - 1}")
        if chunk.drafted:
            if not (
                chunk.wanted == len(chunk.tokens) == chunk.drafted + 1
                and chunk.position == self.length - 1
                and chunk.tokens[0] == self.tokens[chunk.position]
            ):
                raise ValueError(f"slot {chunk.slot} needs its last token, then its draft, all wanted")
            self.tokens[self.length : last] = chunk.tokens[1:]
        first = last - chunk.wanted + 1
        picks = [
            Pick(self.sampling, self.tokens[:position], self.prompt_length, int(self.tokens[position]))
            for position in range(first, min(last + 1, self.length))
        ]
        if last < self.length or self.pending_guide or self.fault:
            return picks
        masks: list[bytes] | list[None] = [None] * (chunk.drafted + 1)
        if self.guide:
            draft = chunk.tokens[1:] if chunk.drafted else ()
            masks = self._masks = [self.guide.mask, *self.guide.masks_after(draft)]
        return picks + [
            Pick(self.sampling, self.tokens[:position], self.prompt_length, mask=mask)
            for position, mask in enumerate(masks, self.length)
        ]

    def accept(self, answers: Collection[Token | None]) -> tuple[list[Token], tuple[int, ...], Finish | None]:
        """Take the answers to `picks`. Returns those that count, the new ids, and why it ends if it does."""
        picked: list[Token] = []
        new: list[int] = []
        finish: Finish | None = None
        for token in answers:
            if token is None:
                self.not_finite = True
                break
            picked.append(token)
            if token.position < self.length:  # scored
                continue
            missed = len(picked) < len(answers) and self.tokens[self.length] != token.id
            self.tokens[self.length] = token.id
            self.length += 1
            new.append(token.id)
            if token.id in self.sampling.stop_tokens:
                finish = self.guide.ending if self.guide else "stop"
            elif (guide := self.guide) and self.length < self.end:
                finish = self._follow(guide, token.id)
                missed = missed or self._masks[len(new) : len(new) + 1] != [guide.mask]
            if finish or missed or self.fault or self.lagging_guide:
                break
        if not finish and picked and picked[-1].position + 1 == self.end:
            finish = "length"
        return picked, tuple(new), finish

    def _follow(self, guide: GrammarGuide, token: int) -> Finish | None:
        try:
            if not guide.take(token):
                self.guide, self.lagging_guide = None, guide
                return None
        except GrammarFault as fault:
            self.fault = str(fault)
        return "stop" if guide.complete else None
