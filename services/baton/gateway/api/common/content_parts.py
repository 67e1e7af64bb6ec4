"""The parts of a message, in any dialect, as the text that a model reads.

Clients send a history back whole, so refusing one part of it would refuse every later turn. What cannot be
read becomes a marker. It is refused only in the newest user message, whose sender can still take it out.

The model is not known here, so an image is both: a marker in the text, and itself beside it.
"""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from baton.gateway.api.common.image_parts import image_in
from baton.gateway.errors import ApiError, quote
from baton.gateway.image_input import IMAGE_TYPES
from baton.gateway.request import MessageImage, MixedContent, SightNeed, Spans, left_out

TEXTS = ("text", "input_text", "output_text", "refusal", "summary_text", "reasoning_text")
FILES = ("file", "input_file", "document", "container_upload")
MEDIA = {
    **dict.fromkeys((*IMAGE_TYPES, "image_embeds", "image_file", "image_pil"), "image"),
    **dict.fromkeys(("audio", "audio_url", "audio_embeds", "input_audio", "output_audio"), "audio"),
    **dict.fromkeys(("video", "video_url", "input_video", "input_video_reference"), "video"),
}
Content = str | list[str | dict[str, object]]  # as a client sends it
PREFILL_MARKS = ("prefix", "partial")  # Mistral's and DeepSeek's, and Kimi's
KEY_CHARS = 64  # a key is repeated for each string of its list

# Fields that are for a server, and say nothing to a reader: at any depth, and of a record itself.
_OPAQUE = re.compile(r"encrypted_\w+|cache_control")
_ENVELOPE = re.compile(
    r"((call|tool_use|tool_call|approval_request|container|response|item)_)?id"
    r"|type|signature|fingerprint|caller|citations"
)
_USUAL = (("status", "completed"), *(("role", role) for role in ("user", "assistant", "system", "developer")))
_VERBATIM = ("input", "arguments", "input_schema", "parameters")  # a tool's own JSON, where every key counts
_OWN = ("json", "structured_content", "structuredContent")  # so is this, but it may hold encoded files
_PAYLOADS = ("source", "data", "content", "url", "file_data", "file_id", "file_url", *FILES, *MEDIA)
# A type that is not known, but is named as a medium or as a pointer to one.
_ATTACHED = re.compile(r"image|audio|video|(\b|_)(media|file|pdf|blob|embeds|url|uri)$")
_PROSE = ("text", "content", "output", "stdout", "stderr", "logs")  # never taken for an encoded file
_DATA_URL = re.compile(r"data:([^,]{0,200});base64,")
_BINARY = re.compile(rf"{_DATA_URL.pattern}[\w+/=-]*|[A-Za-z0-9+/]{{512,}}={{0,2}}", re.ASCII)
_NOT_TEXT = re.compile(r"\A%PDF-|[\x00-\x08]")


class ContentPart(NamedTuple):
    text: str
    unread: str | None = None  # the type of a medium, for which the text is only a marker
    quoted: bool = False  # it was not sent as the message's own text
    lines: MixedContent = ()  # if its only media are images: its lines, with each in place of its marker


def read_parts(value: object) -> list[ContentPart]:
    """Raises `ValueError` if the content is malformed."""
    if isinstance(value, str):
        return [ContentPart(value)]
    if not isinstance(value, list):
        raise ValueError("Input should be a string or a list of parts")
    return [read_part(part) for part in value]


def read_part(part: object) -> ContentPart:
    if isinstance(part, str):
        return ContentPart(part)
    if not isinstance(part, dict):
        raise ValueError("Each part should be an object")
    kind = part.get("type") or next((name for name in (*MEDIA, *FILES) if part.get(name)), "text")
    if not isinstance(kind, str):
        raise ValueError(f"The type {quote(kind)} is not supported, since a part's `type` is a string")
    if kind in TEXTS:
        if not isinstance(text := part.get("refusal" if kind == "refusal" else "text"), str):
            raise ValueError("Each part should have a string in `text`")
        return ContentPart(text, quoted=part.get("quoted") is True)  # as a stored response lists such a part
    return (_attachment(kind, part) or _record(kind, part))._replace(quoted=True)


def result_parts(value: object) -> object:
    """A tool's result, in which the client's own objects have become their JSON text."""
    if not isinstance(value, list):
        return _whole(value) if isinstance(value, dict) else value
    runs = groupby(value, _is_part)
    return [each for are_parts, run in runs for each in (run if are_parts else [_whole(list(run))])]


def joined(parts: Iterable[ContentPart]) -> str:
    return "\n".join(part.text for part in parts)


def mixed(parts: Sequence[ContentPart]) -> MixedContent:
    """The parts for a template, as the client divided them; nothing unless they hold an image.

    Templates put nothing between two texts, so a file or a record is joined to its neighbours here.
    """
    if not any(part.lines for part in parts):
        return ()
    runs: list[list[str] | MessageImage] = []
    was_quoted = False
    for part in parts:
        for line in part.lines or (part.text,):
            if isinstance(line, MessageImage):
                runs.append(line)
            elif runs and isinstance(runs[-1], list) and (part.quoted or was_quoted):
                runs[-1].append(line)
            else:
                runs.append([line])
        was_quoted = part.quoted
    return tuple("\n".join(run) if isinstance(run, list) else run for run in runs)


def as_one(parts: Sequence[ContentPart]) -> ContentPart:
    """Each on a line of its own."""
    media = [part for part in parts if part.unread]
    if other := next((part for part in media if not part.lines), None):
        return ContentPart(joined(parts), other.unread, True)
    lines = tuple(line for part in parts for line in part.lines or (part.text,)) if media else ()
    return ContentPart(joined(parts), media[0].unread if media else None, True, lines)


def placed(part: ContentPart, path: str, question: str = "", noun: str = "Parts") -> ContentPart:
    """With its images named by its `path`. `question` is its field, if it is in the newest user message.

    There it raises a 400 for what no model could read.
    """
    need = None
    if question and part.unread:
        refusal = (
            f"`{question}` is invalid. {noun} of type {quote(part.unread)} are not supported in the newest "
            "user message"
        )
        if not part.lines:
            advice = "Take it out, or send its text."
            raise ApiError(f"{refusal}, since the model cannot read them. {advice}", param=question)
        need = SightNeed(question, refusal)
    if not part.lines:
        return part
    lines = (each if isinstance(each, str) else replace(each, param=path, need=need) for each in part.lines)
    return part._replace(lines=tuple(lines))


def all_placed(parts: Iterable[ContentPart], param: str, is_question: bool) -> list[ContentPart]:
    """As `placed`, for the list in the field `param`."""
    return [placed(part, f"{param}[{index}]", param * is_question) for index, part in enumerate(parts)]


def image_list(images: Iterable[object], param: str, is_question: bool) -> list[ContentPart]:
    """Ollama's, which are beside the content."""
    parts = (read_part({"type": "image", "image": each}) for each in images)
    return all_placed(parts, param, is_question)


def quoted_spans(parts: Iterable[ContentPart], between: str = "\n") -> Spans:
    """Where the quoted parts lie, once all are joined."""
    spans, at = [], 0
    for part in parts:
        if part.quoted:
            spans.append((at, at + len(part.text)))
        at += len(part.text) + len(between)
    return tuple(spans)


def outline(kind: str, record: Mapping[str, Any]) -> str:
    """A record for which templates have no place, such as a search's results: its type, then its fields."""
    return _record(kind, record).text


def field_lines(record: Mapping[str, Any]) -> ContentPart:
    """A line for each value that can be read, at any depth."""
    return as_one(list(_record_lines(record)))


def without_binary(value: Any, key: str = "", *, own: bool = False) -> Any:
    """JSON with a marker for each encoded file. No object in a client's `own` JSON is taken for a part."""
    if isinstance(value, dict):
        if not own and value.get("type") in FILES and _is_part(value):
            return {"type": "input_text", "text": _file(value["type"], value).text}
        return {
            key: each if key in _VERBATIM else without_binary(each, key, own=own or key in _OWN)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [without_binary(each, key, own=own) for each in value]
    is_binary = isinstance(value, str) and key not in _PROSE and _BINARY.fullmatch(value)
    return left_out("data") if is_binary else value


def newest_question(roles: Sequence[str]) -> int | None:
    """The last user message's index, unless it has been answered. A prefill is no answer."""
    said = [index for index, role in enumerate(roles) if role not in ("system", "developer")]
    if said and roles[said[-1]] == "assistant":
        said.pop()
    return said[-1] if said and roles[said[-1]] == "user" else None


def is_prefill(role: str, fields: Mapping[str, object], path: str) -> bool:
    """Of a last message. A mark on an earlier one is left over from the turn that it began."""
    for mark in PREFILL_MARKS:
        if value := fields.get(mark):
            param = f"{path}.{mark}"
            if value is not True:
                raise ApiError(f"`{param}` must be true or false; got {quote(value)}.", param=param)
            if role != "assistant":
                message = f"`{param}` is on a {role} message. Only the assistant's can be continued."
                raise ApiError(message, param=param)
            return True
    return False


def _is_part(value: object) -> bool:
    """A client's own object may have a `type` too, as the entries of a folder do."""
    if not isinstance(value, dict):
        return isinstance(value, str)
    if (kind := value.get("type")) is None:
        return len(value) == 1 and next(iter(value)) in ("text", *FILES, *MEDIA)
    return kind in TEXTS or (kind in (*FILES, *MEDIA) and any(key in value for key in _PAYLOADS))


def _whole(value: object) -> str:
    return json.dumps(without_binary(value, own=True), ensure_ascii=False)


def _record(kind: str, record: Mapping[str, Any]) -> ContentPart:
    name, lines = kind.replace("_", " "), list(_record_lines(record))
    if not lines:
        return ContentPart(left_out(name), kind)
    unread = _ATTACHED.search(kind) or any(line.unread for line in lines)
    return ContentPart(f"[{name}]\n{joined(lines)}", kind if unread else None)


def _is_envelope(key: str, value: object) -> bool:
    """No API numbers its records, so such an `id` is the client's."""
    return (key, value) in _USUAL or (bool(_ENVELOPE.fullmatch(key)) and not isinstance(value, int))


def _record_lines(record: Mapping[str, Any]) -> Iterator[ContentPart]:
    return _fields({k: v for k, v in record.items() if not _is_envelope(k, v)})


def _fields(record: Mapping[str, Any]) -> Iterator[ContentPart]:
    for key, value in record.items():
        if key in _VERBATIM and value and not isinstance(value, str):
            yield ContentPart(f"{key}: {json.dumps(value, ensure_ascii=False)}")
        elif key in _OWN or (key in ("output", "result") and isinstance(value, dict) and not _is_part(value)):
            yield ContentPart(f"{key}: {_whole(value)}")
        elif not _OPAQUE.fullmatch(key):
            yield from _lines(key, value)


def _lines(key: str, value: object) -> Iterator[ContentPart]:
    key = key[:KEY_CHARS]
    if isinstance(value, list):
        for each in value:
            if isinstance(each, str | list | dict):
                yield from _lines(key, each)
        if numbers := [each for each in value if isinstance(each, int | float)]:
            yield ContentPart(f"{key}: {json.dumps(numbers)}")
    elif isinstance(value, dict):
        kind = value.get("type")
        if kind in TEXTS and isinstance(text := value.get("text"), str):
            yield ContentPart(text)
        elif isinstance(kind, str) and _is_part(value) and (part := _attachment(kind, value)):
            yield part
        else:
            yield from _fields(value)
    elif isinstance(value, str):
        if text := without_binary(value, key):
            yield ContentPart(f"{key}: {text}", None if text == value else key)
    elif value is not None:
        yield ContentPart(f"{key}: {json.dumps(value)}")


def _attachment(kind: str, part: Mapping[str, Any]) -> ContentPart | None:
    if kind in MEDIA:
        words = [each for key in ("transcript", "caption") if isinstance(each := part.get(key), str) and each]
        lines: MixedContent = (image_in(part), *words) if kind in IMAGE_TYPES else ()
        return ContentPart("\n".join((left_out(MEDIA[kind]), *words)), kind, lines=lines)
    return _file(kind, part) if kind in FILES else None


def _file(kind: str, part: Mapping[str, Any]) -> ContentPart:
    """Chat nests a file's fields under `file`, and Anthropic under `source`. Nothing is fetched."""
    fields = dict(part)
    for key in ("file", "source"):
        if isinstance(inner := part.get(key), dict):
            fields |= inner
    about = field_lines({key: fields.get(key) for key in ("filename", "title", "context", "url", "file_url")})
    if (content := _file_content(fields)) is None:
        return ContentPart("\n".join(filter(None, (left_out("file"), about.text))), kind)
    return as_one([part for part in (ContentPart("[file]"), ContentPart(about.text), content) if part.text])


def _file_content(fields: Mapping[str, Any]) -> ContentPart | None:
    """None if it has no text."""
    data, content = fields.get("file_data") or fields.get("data"), fields.get("content")
    if isinstance(content, list):
        return as_one(list(_lines("content", content)))
    if isinstance(content, str):
        return ContentPart(content)
    if not isinstance(data, str) or fields.get("media_type") == "application/pdf":
        return None
    text = data if fields.get("type") == "text" else _decoded(data)
    return None if text is None else ContentPart(text)


def _decoded(data: str) -> str | None:
    """The bytes decide whether a file is text, since clients label source code as anything."""
    prefix = _DATA_URL.match(data)
    if prefix and prefix[1].startswith(("image/", "audio/", "video/", "application/pdf")):
        return None
    try:
        text = base64.b64decode(data[prefix.end() if prefix else 0 :], validate=True).decode("utf-8-sig")
    except ValueError:
        return None
    return None if _NOT_TEXT.search(text) else text
