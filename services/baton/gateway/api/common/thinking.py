"""The fields that switch and budget a model's reasoning. Every route with a chat template takes them all."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from baton.gateway.json_body import JsonBody
from baton.gateway.request import TEMPLATE_SWITCHES, Conversation
from baton.model.fields import Integer
from baton.protocol.defaults import NO_LIMIT

MAX_BUDGET = 2**31 - 1

Budget = Annotated[Integer, Field(ge=-1, le=MAX_BUDGET)]  # tokens; -1 is no limit
Effort = Annotated[str, Field(max_length=64)]


class Thinking(JsonBody):
    """Anthropic's, and DeepSeek's in a chat."""

    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: Budget | None = None


class Reasoning(JsonBody):
    """The Responses API's, and OpenRouter's in a chat."""

    effort: Effort | None = None
    enabled: bool | None = None
    max_tokens: Budget | None = None

    @property
    def switch(self) -> bool | None:
        if self.enabled is not None:
            return self.enabled
        return self.effort != "none" if self.effort else True if self.max_tokens else None


class ThinkingFields(JsonBody):
    chat_template_kwargs: dict[str, Any] = {}  # noqa: RUF012
    thinking: Thinking | None = None
    enable_thinking: bool | None = None
    think: Reasoning = Reasoning()  # Ollama's switch or effort
    reasoning: Reasoning = Reasoning()
    reasoning_effort: Effort | None = None
    thinking_token_budget: Budget | None = None
    thinking_budget: Budget | None = None
    thinking_budget_tokens: Budget | None = None
    reasoning_budget: Budget | None = None
    reasoning_budget_tokens: Budget | None = None

    @field_validator("thinking", mode="before", json_schema_input_type=bool | Thinking | None)
    @classmethod
    def _switch_or_object(cls, value: object) -> object:
        return {"type": "enabled" if value else "disabled"} if isinstance(value, bool) else value

    @field_validator("think", "reasoning", mode="before", json_schema_input_type=bool | str | Reasoning)
    @classmethod
    def _switch_effort_or_object(cls, value: object) -> object:
        if isinstance(value, bool):
            return {"enabled": value}
        return {"effort": value} if isinstance(value, str) else {} if value == [] else value

    def with_thinking(self, conversation: Conversation) -> Conversation:
        """`conversation` holds the dialect's defaults for the switch and the effort."""
        switch, budgets = self._switch(), self._budgets()
        # `reasoning_effort` is the name of the template's variable too, and so goes to it even as "none".
        efforts = [each.effort for each in (self.think, self.reasoning) if each.effort != "none"]
        return replace(
            conversation,
            thinking=conversation.thinking if switch is None else switch,
            effort=next(filter(None, (self.reasoning_effort, *efforts)), conversation.effort),
            thinking_budget=min((each for each in budgets if each != NO_LIMIT), default=None),
            default_budget=not budgets,
            options=self.chat_template_kwargs,
        )

    def _switch(self) -> bool | None:
        """The first that is given."""
        switches = (
            *map(self.chat_template_kwargs.get, TEMPLATE_SWITCHES),
            self.thinking.type != "disabled" if self.thinking else None,
            self.enable_thinking,
            self.think.switch,
            self.reasoning.switch,
            self.reasoning_effort != "none" if self.reasoning_effort else None,
        )
        return next((switch for switch in switches if isinstance(switch, bool)), None)

    def _budgets(self) -> list[int]:
        """Those that are given."""
        budgets = (
            self.chat_template_kwargs.get("thinking_budget"),
            self.thinking.budget_tokens if self.thinking else None,
            self.reasoning.max_tokens,
            self.thinking_token_budget,
            self.thinking_budget,
            self.thinking_budget_tokens,
            self.reasoning_budget,
            self.reasoning_budget_tokens,
        )
        return [each for each in budgets if type(each) is int and NO_LIMIT <= each <= MAX_BUDGET]
