"""Anthropic's tool definitions, and which of them a conversation offers to the model at its end."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

from pydantic import ConfigDict, model_validator

from baton.gateway.api.anthropic.client_tools import client_tool, computer_tool, is_computer
from baton.gateway.api.common.hosted_tools import needs_images, never_offered
from baton.gateway.errors import ApiError
from baton.gateway.json_body import JsonBody
from baton.gateway.request import NamedTool, SightNeed, Tool, ToolChoice


class AnthropicTool(JsonBody):
    type: str = "custom"  # any other is defined by Anthropic, and run there or by the client
    name: str = ""
    description: str = ""
    input_schema: dict[str, Any] = {}  # noqa: RUF012
    strict: bool = False
    defer_loading: bool = False
    display_width_px: int = 0
    display_height_px: int = 0
    enable_zoom: bool = False

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.type == "custom" and not {"name", "input_schema"} <= self.model_fields_set:
            raise ValueError("A tool needs `name` and `input_schema`")
        return self

    def to_tool(self) -> Tool | None:
        """None for one that this server would have to run."""
        if is_computer(self.type):
            screen = self.display_width_px, self.display_height_px
            return computer_tool(self.type, self.name, self.strict, screen, self.enable_zoom)
        if self.type == "custom":
            return Tool(self.name, self.description, self.input_schema, self.strict)
        return client_tool(self.type, self.name, self.strict)


class ToolChange(JsonBody):
    """The tool that a message adds or removes: by name, or with its definition."""

    model_config = ConfigDict(frozen=True)  # so that every block shares one default

    name: str = ""
    definition: AnthropicTool | None = None


class AnthropicToolChoice(JsonBody):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool = False

    def translate(self) -> ToolChoice:
        if self.type != "tool":
            return "required" if self.type == "any" else self.type
        if not self.name:
            raise ApiError("`tool_choice.name` is required with the type 'tool'.", param="tool_choice.name")
        return NamedTool(self.name)


def sight_need(declared: Sequence[AnthropicTool]) -> SightNeed | None:
    """Raises a 400 for a set of tools for a screen, whose calls have a shape of their own."""
    need = None
    for index, tool in enumerate(declared):
        if is_computer(tool.type):
            need = need or needs_images(tool.type, f"tools[{index}]")
        elif tool.type.startswith(("computer_", "browser_")):
            raise never_offered(
                tool.type,
                f"tools[{index}]",
                "Use `computer_20251124`, or define its members as your own tools.",
            )
    return need


def offered(declared: Sequence[AnthropicTool], changes: Sequence[tuple[ToolChange, bool]]) -> Iterator[Tool]:
    """`changes` are in the conversation's order, each with whether it adds its tool or removes it.

    A deferred tool waits to be added, unless the search that would find it is a hosted tool. The client's own
    tool outranks a built-in one of its name.
    """
    unsearchable = any(tool.type.startswith("tool_search") for tool in declared)
    defined = {change.definition.name: change.definition for change, _ in changes if change.definition}
    added = {(change.definition or change).name: adds for change, adds in changes}
    tools = (*(tool for tool in declared if tool.name not in defined), *defined.values())
    own = {tool.name for tool in tools if tool.type == "custom"}
    for tool in tools:
        if is_computer(tool.type) and tool.name in defined:  # a history must not need a model that sees
            continue
        if not (made := tool.to_tool()) or (tool.type != "custom" and made.name in own):
            continue
        if added.get(made.name, unsearchable or not tool.defer_loading):
            yield made
