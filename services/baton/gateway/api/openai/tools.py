"""Tools, tool choices and earlier calls, as chat completions write them."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from baton.gateway.api.common.hosted_tools import refuse_if_alone
from baton.gateway.chat.prompts.conversation import MAX_TOOLS
from baton.gateway.chat.tools.custom import custom_arguments, custom_tool
from baton.gateway.errors import ApiError, quote
from baton.gateway.json_body import JsonBody
from baton.gateway.request import NamedTool, Tool, ToolCall, ToolChoice


class ChatFunction(JsonBody):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}  # noqa: RUF012
    strict: bool = False

    def to_tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters, self.strict)


class CustomGrammar(JsonBody):
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""


class ChatCustomFormat(JsonBody):
    grammar: CustomGrammar = CustomGrammar()


class ChatCustomTool(JsonBody):
    name: str
    description: str = ""
    format: ChatCustomFormat = ChatCustomFormat()

    def to_tool(self) -> Tool:
        return custom_tool(
            self.name, self.description, self.format.grammar.syntax, self.format.grammar.definition
        )


class ChatTool(JsonBody):
    type: str = "function"  # any but `function` and `custom` is a hosted tool
    function: ChatFunction | None = None
    custom: ChatCustomTool | None = None

    @property
    def tool(self) -> ChatFunction | ChatCustomTool | None:
        return {"function": self.function, "custom": self.custom}.get(self.type)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.type in ("function", "custom") and not self.tool:
            raise ValueError(f"A {self.type} tool needs an object in `{self.type}`")
        return self


class AllowedTools(JsonBody):
    mode: Literal["auto", "required"] = "auto"
    tools: list[ChatTool] = Field(max_length=MAX_TOOLS, fail_fast=True)


class ChatToolChoice(ChatTool):
    """One of the plain words is kept in `type`."""

    allowed_tools: AllowedTools | None = None


class ChatFunctionCall(JsonBody):
    name: str
    arguments: str = ""


class ChatCustomCall(JsonBody):
    name: str
    input: str = ""


class ChatToolCall(JsonBody):
    id: str = ""
    function: ChatFunctionCall | None = None
    custom: ChatCustomCall | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        self.to_call()
        return self

    def to_call(self) -> ToolCall:
        if self.function:
            return ToolCall(self.id, self.function.name, self.function.arguments)
        if self.custom:
            return ToolCall(self.id, self.custom.name, custom_arguments(self.custom.input))
        raise ValueError("A tool call needs an object in `function` or `custom`")


class ToolFields(JsonBody):
    """A request's fields about tools. `functions` and `function_call` are their older forms."""

    tools: list[ChatTool] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: ChatToolChoice | None = None
    parallel_tool_calls: bool = True
    functions: list[ChatFunction] = Field([], max_length=MAX_TOOLS, fail_fast=True)
    function_call: ChatToolChoice | None = None

    @field_validator("tool_choice", mode="before", json_schema_input_type=str | ChatToolChoice | None)
    @classmethod
    def _word_or_object(cls, value: object) -> object:
        return {"type": value} if isinstance(value, str) else value or None

    @field_validator("function_call", mode="before", json_schema_input_type=str | ChatFunction | None)
    @classmethod
    def _word_or_name(cls, value: object) -> object:
        return {"type": value} if isinstance(value, str) else {"function": value}

    @property
    def custom_names(self) -> tuple[str, ...]:
        return tuple(each.tool.name for each in self.tools if isinstance(each.tool, ChatCustomTool))

    @property
    def hosted_types(self) -> list[str]:
        return [each.type for each in self.tools if not each.tool]

    @property
    def _choice(self) -> ChatToolChoice:
        return self.tool_choice or self.function_call or ChatToolChoice(type="auto")

    def refuse_hosted(self) -> None:
        """Raises if the request can only mean a hosted tool."""
        choice = self._choice
        others = choice.type == "none" or any(each.tool for each in self.tools)
        refuse_if_alone(self.hosted_types, others=others)
        allowed = choice.allowed_tools.tools if choice.allowed_tools else []
        kinds = [each.type for each in allowed]
        refuse_if_alone(kinds, others=any(each.tool for each in allowed), param="tool_choice")

    def offered(self) -> tuple[tuple[Tool, ...], ToolChoice, frozenset[str] | None]:
        """What the model is offered, what it must do, and the names that it may call (None: all)."""
        if self.functions and self.tools:
            raise ApiError("Give either `tools` or `functions`.", param="functions")
        tools = tuple(each.to_tool() for each in (*self.functions, *(t.tool for t in self.tools)) if each)
        choice = self._choice
        if choice.tool:
            return tools, NamedTool(choice.tool.name), None
        if choice.allowed_tools:
            allowed = frozenset(each.tool.name for each in choice.allowed_tools.tools if each.tool)
            return tools, choice.allowed_tools.mode, allowed & {tool.name for tool in tools}
        for mode in ("auto", "none", "required"):
            if choice.type == mode:
                return tools, mode, None
        raise ApiError(
            f"`tool_choice` is {quote(choice.type)}. It must be auto, none, required, allowed_tools, "
            "or a function or custom tool: this server runs no hosted tools.",
            param="tool_choice",
        )
