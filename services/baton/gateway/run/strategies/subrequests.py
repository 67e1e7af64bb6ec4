"""The hidden steps of one request. Each is an ordinary request, with the client's key, tier and cache scope.

A step's prompt is the client's conversation with a note at its end, so the steps share a cached prefix.
The note is part of a user's message, and so what a model wrote in it is shielded like a client's text.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from baton.gateway.access.admission import Reservation
from baton.gateway.chat.vocabulary import Vocabulary
from baton.gateway.errors import ApiError
from baton.gateway.request import TEMPLATE_SWITCHES, Conversation, Message, ReplyStamp, Request
from baton.gateway.run.engine import Engine, RequestOutput

SEAM_TOKENS = 4  # what a text may gain by being tokenized between its neighbours


@dataclass(eq=False)
class SubrequestRunner:
    engine: Engine
    model: str
    stamp: ReplyStamp
    request: Request  # the client's, with its seed and one conversation
    reservation: Reservation

    def __post_init__(self) -> None:
        (conversation,) = self.request.prompts
        assert isinstance(conversation, Conversation) and self.request.seed is not None
        self.steps: list[tuple[str, RequestOutput]] = []
        self._seed = self.request.seed % 2**64
        self._conversation = conversation
        # A step's budget is for its text: it has no tools, and does not reason first.
        options = {k: v for k, v in conversation.options.items() if k not in TEMPLATE_SWITCHES}
        self._bare = Conversation(
            conversation.messages, thinking=False, options=options, default_system=conversation.default_system
        )

    def step(self, notes: Sequence[str], tokens: int, **settings: Any) -> Request:
        """One prompt for each note. What shapes the answer, such as stop strings, is left out."""
        asked = self.request
        request = Request(
            tuple(_noted(self._bare, note) for note in notes),
            max_tokens=tokens,
            temperature=asked.temperature,
            top_k=asked.top_k,
            top_p=asked.top_p,
            min_p=asked.min_p,
            repetition_penalty=asked.repetition_penalty,
            penalty_window=asked.penalty_window,
            presence_penalty=0.0,
            frequency_penalty=0.0,
            default_stop=False,
            asked_as=asked.asked_as,
            tier=asked.tier,
            cache_salt=asked.cache_salt,
            origin=asked.origin,
        )
        return replace(request, **settings)

    def answer(self, note: str) -> Request:
        """The client's own request, with a note."""
        return replace(self.request, prompts=(_noted(self._conversation, note),))

    async def run(self, name: str, model: str, request: Request) -> list[str]:
        """Each sequence's text. The client's reservation waits in the queue meanwhile."""
        number = len(self.steps) + 1
        digest = hashlib.sha256(f"{self._seed}:{number}".encode()).digest()
        request = replace(request, seed=int.from_bytes(digest[:8]))
        stamp = self.stamp.model_copy(update={"id": f"{self.stamp.id}-{number}"})
        with self.reservation.beside(bytes=size_of(request)) as reservation:
            async with self.engine.start(model, stamp, request, reservation) as output:
                self.steps.append((name, output))
                choices = await output.collect()
        # A model may reason although it is told not to, and use up the budget on that.
        return [(c.text if request.constraint else c.text or c.reasoning).strip() for c in choices]

    async def require_room(self, model: str, request: Request, blanks: Sequence[int], param: str) -> None:
        """Raises a 400 unless `request` fits once its blanks are filled, each with so many tokens."""
        loaded, prepared = await self.engine.prepare(model, request, self.reservation)
        context = self.engine.catalog.context(loaded)
        prompt = len(prepared.jobs[0].prompt)
        added = sum(blanks) + SEAM_TOKENS * len(blanks)
        if prompt + added > context:
            raise ApiError(
                f"This model's maximum context length is {context} tokens ({model}). However, a step of "
                f"`{param}` may need {prompt + added}: {prompt} for the messages and its instructions, and "
                f"{added} for what models write. Lower the numbers in `{param}`, or shorten the messages.",
                param=param,
                code="context_length_exceeded",
            )

    async def clip(self, model: str, texts: Sequence[str], tokens: int, *, in_all: bool = False) -> list[str]:
        """Each text within `tokens` as `model` reads it, which can be more than it took to write."""
        vocabulary = (await self.engine.catalog.model(model)).vocabulary
        return await self.reservation.off_loop(
            sum(map(len, texts)), lambda: list(_clipped(vocabulary, texts, tokens, in_all))
        )


def size_of(request: Request) -> int:
    """Roughly, in bytes."""
    conversations = (prompt for prompt in request.prompts if isinstance(prompt, Conversation))
    return sum(len(message.content) for each in conversations for message in each.messages)


def _noted(conversation: Conversation, note: str) -> Conversation:
    if not note:
        return conversation
    *earlier, last = conversation.messages
    if last.role == "user":  # some templates refuse two of a user's turns in a row
        parts = last.parts
        if parts:  # within the last text, since a template may trim each
            parts = (*parts[:-1], f"{end}\n\n{note}") if isinstance(end := parts[-1], str) else (*parts, note)
        ending = [replace(last, content=f"{last.content}\n\n{note}", parts=parts)]
    else:
        ending = [last, Message("user", note)]
    return replace(conversation, messages=(*earlier, *ending))


def _clipped(vocabulary: Vocabulary, texts: Sequence[str], tokens: int, in_all: bool) -> Iterator[str]:
    for text in texts:
        while (count := len(vocabulary.encode_shielded(vocabulary.shield(text)))) > tokens:
            text = text[: len(text) * tokens // count]
        tokens -= count * in_all
        yield text
