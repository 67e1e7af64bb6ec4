"""A chat format for a random checkpoint, in which the tokens of a conversation can be counted beforehand.

It has the tokens of Qwen3.5's: a role's name is one, and a prompt that asks for reasoning ends in two that
the next turn's history lacks. Messages are digits, which are a token each however they are joined.
"""

import random
from string import digits

from tests.support import tiny

WORDS = ("system", "user", "assistant", "<think>", "</think>")  # the last tokens of the vocabulary
TEMPLATE = tiny.CHAT_TEMPLATE + (
    "{% if add_generation_prompt and enable_thinking %}{{ '<think>\\n' }}{% endif %}"
)
FRAME_TOKENS = 5  # around each message
HEADER_TOKENS = 3  # that begin a reply
OPENER_TOKENS = 2  # that then begin its reasoning
# With these a reply is digits too, so that it has the same tokens when it is sent back as text.
ONLY_DIGITS = {"logit_bias": {str(len(tiny.CONTROL_TOKENS) + ord(digit)): 100 for digit in digits}}

Message = dict[str, str]


def random_message(role: str, tokens: int) -> Message:
    return {"role": role, "content": "".join(random.choices(digits, k=tokens))}


def prompt_tokens(messages: list[Message], is_thinking: bool) -> int:
    history = sum(FRAME_TOKENS + len(message["content"]) for message in messages)
    return history + HEADER_TOKENS + OPENER_TOKENS * is_thinking
