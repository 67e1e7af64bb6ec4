"""What the model would choose at each position of a claimed reply, from one pass over all of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from baton.backends.interface import Floats, Ints, Pick, Runtime, Span
from baton.backends.load import load_head, load_layers
from baton.gateway.mesh.interface import Job
from baton.model.checkpoint.base import Checkpoint
from baton.model.spec import PAGE_TOKENS
from baton.protocol.sampling import Finish, Token
from baton.protocol.state import StateUse
from baton.sampler.core import PICK_ROWS
from baton.sampler.grammar.compiler import GrammarCache
from baton.sampler.grammar.guide import GrammarFault, GrammarGuide
from baton.verify.verdicts import CannotTell, Mismatch

STEP_ROWS = 512  # bounds the activations held; no bit depends on it
REPLY_SLOT, PROMPT_SLOT = _SLOTS = range(2)  # of recurrent layers


class Recomputer:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._layers = load_layers(checkpoint, range(len(checkpoint.spec.layers)), runtime)
        self._head = load_head(checkpoint, runtime)
        self._grammars = GrammarCache(checkpoint)
        self._pages = range(0)
        self._window = checkpoint.spec.window
        self._ring = (self._window + STEP_ROWS) // PAGE_TOKENS + 2  # pages, that any step's rows can see
        self._prompt: tuple[int, ...] = ()  # whose KV is in the pages, and whose state is in `PROMPT_SLOT`

    def run(self, job: Job, claimed: Sequence[int]) -> tuple[list[Token], Finish | None]:
        """Any scored prompt tokens, then the model's own, up to the first that is not as claimed.

        The finish is None where the model would go on.
        """
        prompt, sampling = job.prompt, job.sampling
        history = np.array([*prompt, *claimed[: sampling.max_tokens]], np.int32)
        sequence = _PickSequence(job, history, self._guide(job))
        pending = iter(sequence)
        tokens: list[Token] = []
        for residual in self._forward(prompt, history, 0 if sampling.score_prompt else len(prompt) - 1):
            for row in range(0, len(residual), PICK_ROWS):
                rows = residual[row : row + PICK_ROWS]
                picks = list(islice(pending, len(rows)))
                for token in self._head.pick(rows[: len(picks)], picks) if picks else ():
                    if token is None:
                        raise CannotTell("The model computes a value that is not finite within this reply.")
                    tokens.append(token)
                    if token.id != history[token.position]:
                        return tokens, None
        next(pending, None)  # which judges the last token
        if sequence.fault:
            raise Mismatch(f"The request's grammar fails within this reply: {sequence.fault}.")
        return tokens, sequence.finish

    def _guide(self, job: Job) -> GrammarGuide | None:
        sampling = job.sampling
        if not (sampling.grammar and sampling.max_tokens):
            return None
        try:
            return self._grammars.start(sampling.grammar, sampling.stop_tokens, ()).result()
        except GrammarFault as fault:
            raise Mismatch(f"The request's grammar allows no reply: {fault}.") from fault

    def _forward(self, prompt: tuple[int, ...], history: Ints, first: int) -> Iterator[Floats]:
        """The residuals of the rows from `first` to the last but one. Choices share their prompt's work."""
        if len(history) > len(self._pages) * PAGE_TOKENS:
            self._pages, self._prompt = range(-(-len(history) // PAGE_TOKENS)), ()
            self._layers.reserve(len(self._pages), 2 * self._ring if self._window else None, len(_SLOTS))
        begin = first if prompt == self._prompt else 0
        self._prompt = ()
        for start in range(begin, len(history) - 1, STEP_ROWS):
            end = min(start + STEP_ROWS, len(history) - 1)
            shared = len(prompt) - 1  # each choice runs the prompt's last row again
            state = StateUse(
                slot=REPLY_SLOT,
                source=PROMPT_SLOT if 0 < begin == start else None,
                snapshots=((shared, PROMPT_SLOT),) if start < shared <= end else (),
            )
            span = Span(start, end - start, self._pages, max(0, end - max(start, first)), state=state)
            residual = self._layers.forward([self._with_window(span, len(prompt))], history[start:end])
            self._prompt = prompt if end >= shared else ()
            yield residual

    def _with_window(self, span: Span, prompt_length: int) -> Span:
        """Sliding layers go round one ring of pages for the prompt, which lasts, and one for the reply."""
        if not self._window:
            return span
        first = max(0, span.position + 1 - self._window) // PAGE_TOKENS
        indices = range(first, -(-(span.position + span.count) // PAGE_TOKENS))
        pages = [each % self._ring + self._ring * (each * PAGE_TOKENS >= prompt_length) for each in indices]
        return replace(span, window_pages=pages, window_start=first)


class _PickSequence:
    """A pick for each known position, until the sequence would end."""

    def __init__(self, job: Job, history: Ints, guide: GrammarGuide | None) -> None:
        self._job, self._history, self._guide = job, history, guide
        self.finish: Finish | None = None
        self.fault: str | None = None

    def __iter__(self) -> Iterator[Pick]:
        sampling, history, guide = self._job.sampling, self._history, self._guide
        start = len(self._job.prompt)
        end = start + sampling.max_tokens
        for position in range(1, start) if sampling.score_prompt else ():
            yield Pick(sampling, history[:position], start, int(history[position]))
        for position in range(start, len(history)):
            if guide and guide.complete:
                break
            yield Pick(sampling, history[:position], start, mask=guide.mask if guide else None)
            if (token := int(history[position])) in sampling.stop_tokens:
                self.finish = guide.ending if guide else "stop"
                return
            if guide and position + 1 < end:
                try:
                    guide.advance(token)
                except GrammarFault as fault:
                    self.fault = str(fault)
                    return
        self.finish = "stop" if guide and guide.complete else "length" if len(history) == end else None
