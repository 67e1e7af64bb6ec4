"""A request's settings as its history leaves them: items can add tools, withdraw them, and change formats."""

from collections.abc import Iterable, Sequence

from baton.gateway.api.responses.client_tools import CLIENT_TOOLS, name_of
from baton.gateway.api.responses.computer_tool import COMPUTER
from baton.gateway.api.responses.requests import EchoedReasoning, ResponseBody, ResponseText
from baton.gateway.api.responses.tools import CALLABLE, ResponseTool
from baton.gateway.chat.prompts.conversation import MAX_TOOLS
from baton.gateway.errors import ApiError
from baton.gateway.json_body import Json, JsonBody, validate

ADDING = ("additional_tools", "tool_search_output")

Groups = dict[str | None, dict[str, ResponseTool]]  # tools by namespace, then by name


class EffectiveSettings(JsonBody):
    reasoning: EchoedReasoning = EchoedReasoning()
    text: ResponseText = ResponseText()


def updated(body: ResponseBody, items: Sequence[Json]) -> ResponseBody:
    """`items` are as they are stored. Of two that set one field, the later wins."""
    items = [item for item in items if item["type"] in (*ADDING, "configuration_update")]
    changes: Json = {name: getattr(body, name) for name in EffectiveSettings.model_fields}
    for item in items:
        for name, given in validate({name: item.get(name) for name in changes}, EffectiveSettings):
            fields = given.model_fields_set & type(given).model_fields.keys()
            changes[name] = changes[name].model_copy(update={key: getattr(given, key) for key in fields})
    if any(item.get("tools") for item in items):
        tool_set = _ToolSet(body.tools)
        for item in items:
            tool_set.apply(item)
        changes["tools"] = tool_set.tools()
    return body.model_copy(update=changes)


class _SkippedTool(ResponseTool):
    """A computer that an item adds. A history must not need a model that reads images."""

    @property
    def hosted(self) -> bool:
        return True


class _ToolSet:
    """The tools in force, and all that were ever defined, which a reference can bring back."""

    def __init__(self, tools: Iterable[ResponseTool]) -> None:
        self._namespaces: dict[str, ResponseTool] = {}
        self._known: Groups = {}
        self._active: Groups = {}
        for tool in tools:
            self._define(tool)

    def apply(self, item: Json) -> None:
        change = item.get("tools") or {}
        if item["type"] in ADDING:
            change = {"add": [{"definition": tool} for tool in change]}
        if "replace" in change:
            self._active = {}
        for reference in change.get("remove", ()):
            group, tools = self._find(reference)
            for name in self._active.get(group, {}).keys() & tools.keys():
                del self._active[group][name]
        for entry in (*change.get("replace", ()), *change.get("add", ())):
            if "definition" in entry:
                tool = validate(entry["definition"], ResponseTool)
                if name_of(tool.type) != COMPUTER:
                    self._define(tool)
                elif tool.type not in self._active.get(None, {}):
                    self._define(validate({"type": tool.type}, _SkippedTool))
            elif "reference" in entry:
                group, tools = self._find(entry["reference"])
                self._active.setdefault(group, {}).update(tools)

    def tools(self) -> list[ResponseTool]:
        tools = list(self._active.get(None, {}).values())
        for name, members in self._active.items():
            if name and members:
                tools.append(self._namespaces[name].model_copy(update={"tools": list(members.values())}))
        return tools

    def _define(self, tool: ResponseTool) -> None:
        rival = self._active.get(None, {}).get(tool.type)
        if rival and rival.type in CALLABLE and tool.type in CLIENT_TOOLS:
            return
        group = tool.name if tool.type == "namespace" else None
        if group:
            self._namespaces[group] = tool
        tools = {each.name or each.type: each for each in (tool.tools if group else [tool])}
        for groups in (self._known, self._active):
            groups.setdefault(group, {}).update(tools)
        if len(self._known[group]) > MAX_TOOLS:
            raise ApiError(f"`input` brings the tools to over the limit of {MAX_TOOLS}.", param="input")

    def _find(self, reference: Json) -> tuple[str | None, dict[str, ResponseTool]]:
        name = reference.get("name") or reference["type"]
        if reference["type"] == "namespace":
            return name, self._known.get(name, {})
        group = reference.get("namespace")
        tool = self._known.get(group, {}).get(name)
        return group, {name: tool} if tool else {}
