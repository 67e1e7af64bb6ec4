"""How one sequence chooses its tokens, and what it learns about each.

A token's `position` counts from the start of the prompt, so the first generated token's position is the
prompt's length. Positions are what make a repeated token recognisable after a replay.
"""

from typing import Annotated, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, FailFast, Field

MAX_TOP_LOGPROBS = 20
GRAMMAR_CHARS_A_TOKEN = 8

T = TypeVar("T")
Many = Annotated[tuple[T, ...], FailFast()]  # errors for all wrong items would outweigh the message
TokenId = Annotated[int, Field(ge=0, lt=2**31)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Tier = Literal["fast", "standard", "flex"]
TIERS: tuple[Tier, ...] = get_args(Tier)  # most urgent first
Lane = Literal[Tier, "idle"]  # a tier, or prefill that nobody waits for yet
LANES: tuple[Lane, ...] = get_args(Lane)
Finish = Literal["stop", "length"]


class BusRecord(BaseModel):
    """An immutable value that crosses the bus, checked field by field on arrival."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Sampling(BusRecord):
    """With the weights and the prompt, everything that decides a sequence's tokens."""

    max_tokens: Count  # 0 only scores the prompt
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    choice: Count = 0  # which of a request's `n` choices; part of the noise
    temperature: Annotated[float, Field(ge=0)] = 0.0  # 0 is greedy
    top_k: Count = 0  # 0 is off
    top_p: Annotated[float, Field(ge=0, le=1)] = 1.0
    min_p: Annotated[float, Field(ge=0, le=1)] = 0.0
    presence_penalty: float = 0.0  # over generated tokens
    frequency_penalty: float = 0.0  # over generated tokens
    repetition_penalty: Annotated[float, Field(gt=0)] = 1.0  # over prompt and generated tokens
    # If not 0, all three penalties are over so many last tokens, of the prompt or generated.
    penalty_window: Count = Field(default=0, exclude_if=lambda tokens: tokens == 0)
    logit_bias: Many[tuple[TokenId, float]] = ()
    stop_tokens: Many[TokenId] = ()
    # None: no log-probabilities. n: the token's own, and the n likeliest tokens'.
    logprobs: Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)] | None = None
    score_prompt: bool = False  # also report prompt positions 1 and up
    grammar: str = ""  # llguidance Lark for the generated text; stop tokens are allowed only where it may end

    @property
    def cost(self) -> int:
        """What each sequence's copy of it counts as, in tokens."""
        return len(self.logit_bias) + len(self.grammar) // GRAMMAR_CHARS_A_TOKEN

    @property
    def penalises(self) -> bool:
        return bool(self.presence_penalty or self.frequency_penalty or self.repetition_penalty != 1)


class Token(BusRecord):
    """One generated token, or one scored prompt token."""

    position: Count
    id: TokenId
    logprob: float | None = None
    top: Many[tuple[TokenId, float]] = ()  # likeliest first
