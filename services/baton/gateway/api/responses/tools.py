"""Function, custom, namespaced and client-run tools, as the plain functions that a model knows.

A namespace becomes a prefix of its tools' names.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from baton.gateway.api.common.hosted_tools import needs_images, never_offered, refuse_if_alone
from baton.gateway.api.responses import client_tools
from baton.gateway.api.responses.client_tools import CLIENT_TOOLS, name_of
from baton.gateway.api.responses.computer_tool import COMPUTER, PREVIEW
from baton.gateway.chat.prompts.conversation import MAX_TOOLS
from baton.gateway.chat.tools.custom import custom_tool
from baton.gateway.errors import ApiError, quote
from baton.gateway.json_body import Json, JsonBody
from baton.gateway.request import NamedTool, SightNeed, Tool, ToolChoice

CALLABLE = ("function", "custom")
MODES: dict[str, ToolChoice] = {"auto": "auto", "none": "none", "required": "required"}


class ResponseCustomFormat(JsonBody):
    type: Literal["text", "grammar"]
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""


class Skill(JsonBody):
    name: str
    description: str = ""
    path: str


class Environment(JsonBody):
    type: str = "local"  # any other is a hosted container
    skills: list[Skill] = Field([], max_length=MAX_TOOLS, fail_fast=True)


class Screen(JsonBody):
    display_width: int = 0
    display_height: int = 0
    environment: str = Field("browser", max_length=256)


class ToolName(JsonBody):
    type: str = Field(max_length=256)
    name: str = ""
    namespace: str | None = None


class ResponseTool(JsonBody):
    type: str = Field(max_length=256)
    name: str = ""
    description: str = ""
    parameters: dict[str, Any] | None = None
    strict: bool = False
    format: ResponseCustomFormat | None = None
    environment: Environment | None = None
    execution: str | None = None
    screen: SkipJsonSchema[Screen | None] = None
    tools: list["ResponseTool"] = Field([], max_length=MAX_TOOLS, fail_fast=True)

    @model_validator(mode="before")
    @classmethod
    def _only_the_type_if_hosted(cls, data: object) -> object:
        if not isinstance(data, dict) or (kind := data.get("type")) in (*CALLABLE, "namespace", None):
            return data
        if kind == "shell":
            where = data.get("environment") or {"type": "local"}
            is_local = isinstance(where, dict) and where.get("type") == "local"
            return {"type": kind, "environment": where if is_local else {"type": "container_auto"}}
        if kind == PREVIEW:
            return {"type": kind, "screen": {key: data.get(key) for key in Screen.model_fields}}
        if data.get("execution") == "client":
            return {key: data.get(key) for key in ("type", "execution", "description", "parameters")}
        return {"type": kind}

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.type in (*CALLABLE, "namespace") and not self.name:
            raise ValueError(f"A {self.type} tool needs a `name`, beside its `type`")
        if any(tool.type not in CALLABLE for tool in self.tools):
            raise ValueError("A namespace holds only function and custom tools")
        return self

    @property
    def hosted(self) -> bool:
        """Whether it is kept from the model."""
        if self.type == "shell":
            return self.environment is not None and self.environment.type != "local"
        if self.type == "tool_search":
            return self.execution != "client"
        return self.type not in (*CALLABLE, *CLIENT_TOOLS, "namespace")

    def echo(self) -> Json:
        if self.type == "shell" and self.environment:
            skills = [skill.model_dump(include=set(Skill.model_fields)) for skill in self.environment.skills]
            return {"type": self.type, "environment": {"type": self.environment.type, "skills": skills}}
        if self.type == PREVIEW and self.screen:
            return {"type": self.type} | self.screen.model_dump()
        if self.hosted or self.type in ("apply_patch", "local_shell", COMPUTER):
            return {"type": self.type}
        if self.type == "tool_search":
            return self.model_dump(include={"type", "execution", "description", "parameters"})
        tool: Json = {"type": self.type, "name": self.name, "description": self.description}
        if self.type == "namespace":
            return tool | {"tools": [member.echo() for member in self.tools]}
        if self.type == "function":
            return tool | {"parameters": self.parameters, "strict": self.strict}
        if self.format and self.format.type == "grammar":
            return tool | {"format": self.format.model_dump(include=set(ResponseCustomFormat.model_fields))}
        return tool


class ResponseToolChoice(ToolName):
    mode: Literal["auto", "required"] = "auto"
    tools: list[ToolName] = Field(default=[], max_length=MAX_TOOLS, fail_fast=True)

    def echo(self) -> Json | str:
        if self.type in MODES:
            return self.type
        if self.type == "allowed_tools":
            tools = [tool.model_dump(exclude_defaults=True) for tool in self.tools]
            return {"type": self.type, "mode": self.mode, "tools": tools}
        return {"type": self.type} | ({"name": self.name} if self.type in CALLABLE else {})


class OfferedTool(NamedTuple):
    namespace: str | None
    tool: Json  # as a response echoes it

    @property
    def own_name(self) -> str:
        return str(self.tool.get("name") or name_of(self.tool["type"]))

    @property
    def name(self) -> str:
        return flat_name(self.namespace, self.own_name)

    def as_function(self) -> Tool:
        if self.tool["type"] in CLIENT_TOOLS:
            return client_tools.as_function(self.tool)
        tool, description = self.tool, self.tool["description"]
        if tool["type"] == "function":
            schema = tool["parameters"] or {"type": "object", "properties": {}}
            return Tool(self.name, description, schema, tool["strict"])
        form = tool.get("format", {})
        return custom_tool(self.name, description, form.get("syntax", ""), form.get("definition", ""))


def sight_need(tools: Sequence[ResponseTool]) -> SightNeed | None:
    """Raises a 400 for a tool that the client would run, and that no model is offered."""
    need = None
    for index, tool in enumerate(tools):
        if tool.type in (COMPUTER, PREVIEW):
            need = need or needs_images(tool.type, f"tools[{index}]")
        elif tool.type.startswith("computer") or (tool.type, tool.execution) == ("video_read", "client"):
            raise never_offered(tool.type, f"tools[{index}]", "Take it out, or define it as a function.")
    return need


def flat_name(namespace: str | None, name: str) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def flatten(tools: Sequence[Json]) -> Iterator[OfferedTool]:
    """The client's own tool outranks a built-in one of its name."""
    own = {tool["name"] for tool in tools if tool["type"] in CALLABLE}
    for tool in tools:
        if tool["type"] == "namespace":
            yield from (OfferedTool(tool["name"], member) for member in tool["tools"])
        elif tool["type"] in CALLABLE or name_of(tool["type"]) not in own:
            yield OfferedTool(None, tool)


def choose(
    tools: Sequence[Json], choice: ResponseToolChoice
) -> tuple[tuple[Tool, ...], ToolChoice, frozenset[str] | None]:
    """What the model is offered, what it must do, and the names that it may call (None: all)."""
    offered = list(flatten(tools))
    functions = tuple(each.as_function() for each in offered)
    if choice.type in MODES:
        return functions, MODES[choice.type], None
    # A tool is known by its own name too, without its namespace.
    names = {each.own_name: each.name for each in offered} | {each.name: each.name for each in offered}
    kinds = {*CALLABLE, *(tool["type"] for tool in tools if tool["type"] in CLIENT_TOOLS)}
    if choice.type in kinds or (choice.type.startswith(COMPUTER) and kinds & {COMPUTER, PREVIEW}):
        return functions, NamedTool(_find(names, choice)), None
    if choice.type == "allowed_tools":
        allowed = frozenset(_find(names, tool) for tool in choice.tools if tool.type in kinds)
        refuse_if_alone([tool.type for tool in choice.tools], others=bool(allowed), param="tool_choice")
        return functions, choice.mode, allowed
    raise ApiError(
        f"`tool_choice` is {quote(choice.type)}. It must be auto, none, required, allowed_tools, "
        "or one of `tools` that the client runs: this server runs no hosted tools.",
        param="tool_choice",
    )


def _find(names: dict[str, str], wanted: ToolName) -> str:
    if not (name := names.get(flat_name(wanted.namespace, wanted.name or name_of(wanted.type)))):
        raise ApiError(
            f"`tool_choice` names {quote(wanted.name)}, which is not in `tools`.", param="tool_choice"
        )
    return name
