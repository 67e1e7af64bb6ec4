"""Shortens a conversation from its start. What is dropped follows from the messages and the test of fit.

Whole turns go first: a user's message with its images and all that answers it. Then the last turn loses its
oldest replies, each with its results. System messages, the last question and the last reply stay, and no call
is parted from its result.

Cuts lie a step of text apart, counted from the conversation's start. So a cut stays where it is while the
conversation grows by that much, and those turns find their prefix in the cache.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from baton.gateway.request import Conversation, Message, MessageImage

FRAME_BYTES = 48  # stands for the tokens that a template writes around a message or a call


def shortened(
    conversation: Conversation,
    fits: Callable[[Conversation], bool],
    step: int,
    image_bytes: Mapping[MessageImage, int] | None = None,
) -> Conversation:
    """The longest that `fits`, or the shortest there is. `step` is in bytes, with those of images."""
    messages = conversation.messages
    starts = _starts(messages)
    question = max((index for index in starts if messages[index].role == "user"), default=-1)
    cuts = [index for index in starts if messages[index].role == "user" or index > question]
    if not cuts or fits(conversation):
        return conversation
    offsets = [0, *accumulate(_bytes(message, image_bytes or {}) for message in messages)]
    coarse = [cuts[0], *(b for a, b in pairwise(cuts) if offsets[a] // step < offsets[b] // step)]
    cuts = coarse + [at for at in cuts if at > coarse[-1]]  # in the last step, any cut will do

    def cut(at: int) -> Conversation:
        kept = (m for i, m in enumerate(messages) if i >= at or i == question or m.role == "system")
        return replace(conversation, messages=tuple(kept))

    return cut(cuts[bisect_left(cuts, True, hi=len(cuts) - 1, key=lambda at: fits(cut(at)))])


def _bytes(message: Message, image_bytes: Mapping[MessageImage, int]) -> int:
    """Less system messages and reasoning, which clients change from turn to turn."""
    texts = (message.content, *(call.arguments for call in message.calls))
    images = sum(image_bytes.get(part, 0) for part in message.parts if isinstance(part, MessageImage))
    return 0 if message.role == "system" else images + sum(FRAME_BYTES + len(text.encode()) for text in texts)


def _starts(messages: Sequence[Message]) -> list[int]:
    """The user's and the assistant's messages, except those that stand between a call and its result."""
    callers: dict[str | None, int] = {}
    last_result: dict[int, int] = {}  # by the message that called
    for index, message in enumerate(messages):
        callers.update((call.id, index) for call in message.calls)
        if message.role == "tool" and message.call_id in callers:
            last_result[callers[message.call_id]] = index
    starts, open_until = [], -1
    for index, message in enumerate(messages):
        if index > open_until and message.role in ("user", "assistant"):
            starts.append(index)
        open_until = max(open_until, last_result.get(index, -1))
    return starts
