"""Anthropic's request bodies, and their translation to the internal request."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from baton.gateway.api.anthropic.content import AnthropicMessage, Blocks, to_messages, tool_changes
from baton.gateway.api.anthropic.tools import (
    AnthropicTool,
    AnthropicToolChoice,
    ToolChange,
    offered,
    sight_need,
)
from baton.gateway.api.common.fields import Route
from baton.gateway.api.common.generation_body import GenerationBody, Limit
from baton.gateway.api.common.hosted_tools import refuse_if_alone
from baton.gateway.api.common.route_body import ModelName, RouteBody
from baton.gateway.api.common.thinking import ThinkingFields
from baton.gateway.api.common.unread_images import unread_image, unread_setting
from baton.gateway.chat.sampling_fields import Stops
from baton.gateway.errors import ApiError
from baton.gateway.json_body import JsonBody
from baton.gateway.limits import MAX_MESSAGES
from baton.gateway.request import Conversation, JsonSchema, Message, Request, Tool


class AnthropicFormat(JsonBody):
    type: Literal["json_schema"]
    json_schema: dict[str, Any] = Field(alias="schema")


class OutputConfig(JsonBody):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None


class FormedOutputConfig(OutputConfig):
    format: AnthropicFormat | None = None


class CountBody(RouteBody, ThinkingFields):
    """All that makes the prompt."""

    route = Route.COUNT_TOKENS

    model: ModelName | None = None
    system: Blocks = []  # noqa: RUF012
    messages: list[AnthropicMessage] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    tools: list[AnthropicTool] = Field([], fail_fast=True)
    tool_choice: AnthropicToolChoice = AnthropicToolChoice(type="auto")
    output_config: OutputConfig = OutputConfig()
    mcp_servers: list[Any] = []  # noqa: RUF012

    def skipped_tools(self) -> list[str]:
        hosted = [tool.type for tool in self.tools if not tool.to_tool()]
        return [*hosted, "mcp_servers"] if self.mcp_servers else hosted

    def refuse_hosted(self, offered: Sequence[Tool]) -> None:
        """Raises if the request can only mean a hosted tool."""
        choice = self.tool_choice
        if choice.type == "tool" and all(tool.name != choice.name for tool in offered):
            named = [tool.type for tool in self.tools if tool.name == choice.name and not tool.to_tool()]
            refuse_if_alone(named, others=False, param="tool_choice")
        others = choice.type == "none" or bool(offered) or any(tool.to_tool() for tool in self.tools)
        refuse_if_alone(self.skipped_tools(), others=others)

    def to_conversation(self) -> Conversation:
        messages = to_messages(self.system, self.messages)
        if messages[-1:] == [Message("assistant")]:  # an empty prefill
            messages.pop()
        if not messages:
            raise ApiError("`messages` holds nothing to answer.", param="messages")
        changes = [*tool_changes(self.messages), (ToolChange(name=self.tool_choice.name), True)]
        conversation = Conversation(
            tuple(messages),
            continue_final=messages[-1].role == "assistant" and not messages[-1].calls,
            tools=tuple(offered(self.tools, changes)),
            tool_choice=self.tool_choice.translate(),
            parallel_calls=not self.tool_choice.disable_parallel_tool_use,
            thinking=False,
            default_system="system" not in self.model_fields_set,
            effort=self.output_config.effort,
            need=sight_need(self.tools),
            unread_image=unread_image(self, [(each.role, each.model_extra) for each in self.messages]),
            unread_setting=unread_setting(self),
        )
        return self.with_thinking(conversation)

    def to_request(self) -> Request:
        return Request((self.to_conversation(),), asked_as=self.model, unasked=self._unasked())

    def _unasked(self) -> tuple[str, ...]:
        return ("thinking",) if self._switch() is None else ()


class MessagesBody(CountBody, GenerationBody):
    route = Route.MESSAGES

    max_tokens: Limit
    stop_sequences: Stops | None = None
    service_tier: Literal["auto", "standard_only"] = "auto"
    output_config: FormedOutputConfig = FormedOutputConfig()
    output_format: AnthropicFormat | None = None  # the older place of `output_config.format`

    def to_request(self) -> Request:
        return self._generation(
            (self.to_conversation(),),
            self.stop_sequences,
            max_tokens=self._limit(self.max_tokens),
            tier=self.speed or ("standard" if self.service_tier == "standard_only" else None),
            constraint=self._constraint(),
            unasked=self._unasked(),
        )

    def _constraint(self) -> JsonSchema | None:
        if self.output_config.format and self.output_format:
            raise ApiError("Give `output_config.format` or `output_format`, not both.", param="output_format")
        if self.output_config.format:
            return JsonSchema(self.output_config.format.json_schema, "output_config.format")
        return JsonSchema(self.output_format.json_schema, "output_format") if self.output_format else None
