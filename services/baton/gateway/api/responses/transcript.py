"""A response's output items and streaming events, made from deltas. No I/O.

A response is its *opening*, fixed when it starts, overlaid with its *ending*. The same deltas give the same
events with the same numbers, which lets one gateway go on with a stream that another began.
"""

import time
from collections.abc import Iterator

import orjson

from baton.gateway.api.common.logprobs import logprob_entries
from baton.gateway.api.common.openai_body import SERVICE_TIERS
from baton.gateway.api.responses.client_tools import CLIENT_TOOLS, call_fields, name_of
from baton.gateway.api.responses.items import output_text
from baton.gateway.api.responses.tools import flatten
from baton.gateway.chat.tools.custom import CustomInput
from baton.gateway.errors import ApiError
from baton.gateway.json_body import Json
from baton.gateway.request import CallPiece, Delta, ReplyStamp
from baton.gateway.run.engine import RequestOutput

# For each type of item: the prefix of its id, its events' name, and the field that holds what was said.
KINDS = {
    "reasoning": ("rs", "response.reasoning_text", "text"),
    "message": ("msg", "response.output_text", "text"),
    "function_call": ("fc", "response.function_call_arguments", "arguments"),
    "custom_tool_call": ("ctc", "response.custom_tool_call_input", "input"),
}
CLIENT_CODES = ("context_length_exceeded", "rate_limit_exceeded")  # clients act on these


def opening_of(stamp: ReplyStamp, settings: Json, output: RequestOutput | None = None) -> Json:
    opening = {"id": stamp.id, "object": "response", "created_at": stamp.created, "model": stamp.model}
    opening |= {"status": "in_progress", "error": None, "incomplete_details": None}
    opening |= {"output": [], "usage": None}
    if output:
        opening["service_tier"] = SERVICE_TIERS[output.tier]
        opening |= {"seed": output.prepared.seed, "system_fingerprint": output.stamp.fingerprint}
    warnings = [*settings.get("warnings", ()), *(output.prepared.warnings if output else ())]
    return opening | settings | ({"warnings": warnings} if warnings else {})


def failure(error: ApiError) -> Json:
    code = error.code if error.code in CLIENT_CODES else "server_error"
    return {"status": "failed", "error": {"code": code, "message": str(error)}}


def lifecycle(name: str, response: Json, number: int) -> Json:
    return {"type": f"response.{name}", "sequence_number": number, "response": response}


def last_event(response: Json, number: int) -> Json:
    """The API has no event for a cancellation."""
    status = response["status"]
    return lifecycle("incomplete" if status == "cancelled" else status, response, number)


def error_event(error: ApiError, number: int) -> Json:
    """The SDK's type has the fields at the top, but it raises only for those under `error`."""
    fields = {"code": error.code, "message": str(error), "param": error.param}
    return {"type": "error", "sequence_number": number, **fields, "error": fields}


class Transcript:
    def __init__(self, opening: Json) -> None:
        self.opening = opening
        self._count = 0
        self._offered = {each.name: each for each in flatten(opening["tools"])}
        self._done: list[Json] = []
        self._item: Json | None = None  # the one being written
        self._held: tuple[str, str | None] | None = None  # the type and id of a client tool's open call
        self._said: list[str] = []
        self._scores: list[orjson.Fragment] = []  # encoded once, since several events repeat them
        self._scores_sent = 0
        self._input = CustomInput()
        self._cut = False

    def number(self) -> int:
        self._count += 1
        return self._count - 1

    def begin(self) -> list[Json]:
        return [lifecycle(name, self.opening, self.number()) for name in ("created", "in_progress")]

    def advance(self, output: RequestOutput, delta: Delta) -> Iterator[Json]:
        if delta.scores and not (delta.reasoning or delta.calls):
            entries = logprob_entries(output.model.vocabulary, delta.scores)
            self._scores += (orjson.Fragment(orjson.dumps(entry)) for entry in entries)
        if delta.reasoning:
            yield from self._write("reasoning", delta.reasoning)
        if delta.text:
            yield from self._write("message", delta.text)
        for piece in delta.calls:
            yield from self._call(piece)
        if delta.finish:
            self._cut = delta.finish == "length"
            yield from self._release()
            if not self._item and not (self._done and self._done[-1]["type"] not in KINDS):
                yield from self._open({"type": "message"})
            yield from self._close("incomplete" if self._cut else "completed")

    def ending(self, output: RequestOutput) -> Json:
        usage = output.usage
        return {
            "status": "incomplete" if self._cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if self._cut else None,
            "completed_at": None if self._cut else int(time.time()),
            "output": self._done,
            "service_tier": SERVICE_TIERS[output.tier],
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            },
            **output.receipt(),
        }

    def _write(self, kind: str, text: str) -> Iterator[Json]:
        if not self._item or self._item["type"] != kind:
            yield from self._open({"type": kind})
        self._said.append(text)
        fields: Json = {"content_index": 0}
        if kind == "message":
            fields["logprobs"], self._scores_sent = self._scores[self._scores_sent :], len(self._scores)
        yield self._about(f"{KINDS[kind][1]}.delta", delta=text, **fields)

    def _call(self, piece: CallPiece) -> Iterator[Json]:
        offered = self._offered.get(piece.name or "")
        if offered and offered.tool["type"] in CLIENT_TOOLS:
            yield from self._close("completed")
            self._held, self._said = (offered.tool["type"], piece.id), []
        elif piece.name is not None:
            item = {"type": "function_call", "call_id": piece.id, "name": piece.name}
            if offered:
                item["name"] = offered.tool["name"]
                item |= {"namespace": offered.namespace} if offered.namespace else {}
                item |= {"type": "custom_tool_call"} if offered.tool["type"] == "custom" else {}
            yield from self._open(item)
            self._input = CustomInput()
        if self._held:
            self._said.append(piece.arguments)
            return
        kind = self._item["type"] if self._item else "function_call"
        if text := self._input.feed(piece.arguments) if kind == "custom_tool_call" else piece.arguments:
            self._said.append(text)
            yield self._about(f"{KINDS[kind][1]}.delta", delta=text)

    def _open(self, item: Json) -> Iterator[Json]:
        yield from self._close("completed")
        kind, index = item["type"], len(self._done)
        prefix, _, field = KINDS[kind]
        item = item | {"id": item_id(prefix, self.opening["id"], index), "status": "in_progress"}
        if field == "text":
            extra: Json = {"role": "assistant"} if kind == "message" else {"summary": []}
            item |= {"content": [], **extra}
        else:
            item[field] = ""
        self._item, self._said = item, []
        yield self._event("response.output_item.added", item=item)
        if field == "text":
            yield self._about("response.content_part.added", content_index=0, part=_part(kind, ""))

    def _release(self) -> Iterator[Json]:
        """Such a call holds its arguments as an object, so it is sent only when it is whole."""
        if not self._held:
            return
        (kind, call), self._held = self._held, None
        if fields := call_fields(kind, "".join(self._said)):
            name = item_id(CLIENT_TOOLS[kind][0], self.opening["id"], len(self._done))
            item = {
                "type": f"{name_of(kind)}_call",
                "id": name,
                "call_id": call,
                "status": "completed",
            } | fields
            yield self._event("response.output_item.added", item=item | {"status": "in_progress"})
            yield self._event("response.output_item.done", item=item)
            self._done.append(item)

    def _close(self, status: str) -> Iterator[Json]:
        yield from self._release()
        if not self._item:
            return
        item, said = self._item | {"status": status}, "".join(self._said)
        kind = item["type"]
        _, name, field = KINDS[kind]
        if field == "text":
            scores = {"logprobs": self._scores} if kind == "message" else {}
            item["content"] = [part := _part(kind, said) | scores]
            self._scores, self._scores_sent = [], 0
            yield self._about(f"{name}.done", content_index=0, text=said, **scores)
            yield self._about("response.content_part.done", content_index=0, part=part)
        else:
            item[field] = said
            yield self._about(f"{name}.done", **{field: said})
        yield self._event("response.output_item.done", item=item)
        self._done.append(item)
        self._item = None

    def _about(self, name: str, **fields: object) -> Json:
        return self._event(name, item_id=self._item and self._item["id"], **fields)

    def _event(self, name: str, **fields: object) -> Json:
        return {"type": name, "sequence_number": self.number(), "output_index": len(self._done), **fields}


def item_id(prefix: str, response: str, index: int) -> str:
    """It holds the response's id, so that an `item_reference` can be followed."""
    return f"{prefix}_{response.removeprefix('resp_')}{index:04x}"


def _part(kind: str, text: str) -> Json:
    return output_text(text) if kind == "message" else {"type": "reasoning_text", "text": text}
