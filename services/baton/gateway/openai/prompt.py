"""The fields of a chat request that make its prompt."""

from typing import Any, Literal

from pydantic import Field, field_validator

from baton.gateway.openai.messages import MessageBody, to_messages
from baton.gateway.openai.tools import Toolbox
from baton.gateway.request import Conversation
from baton.gateway.wire import Body


class Thinking(Body):
    type: Literal["enabled", "adaptive", "disabled"]


class ChatPrompt(Toolbox):
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] = {}  # noqa: RUF012
    reasoning_effort: str | None = Field(None, max_length=64)
    thinking: Thinking | None = None

    @field_validator("thinking", mode="before", json_schema_input_type=bool | Thinking | None)
    @classmethod
    def _switch_or_object(cls, value: object) -> object:
        return {"type": "enabled" if value else "disabled"} if isinstance(value, bool) else value

    def conversation(self, messages: list[MessageBody]) -> Conversation:
        tools, choice = self.offered()
        return Conversation(
            to_messages(messages),
            add_generation_prompt=self.add_generation_prompt,
            continue_final=self.continue_final_message,
            tools=tools,
            tool_choice=choice,
            parallel_calls=self.parallel_tool_calls and not self.functions,
            thinking=self.thinking.type != "disabled" if self.thinking else None,
            effort=self.reasoning_effort,
            options=self.chat_template_kwargs,
        )
