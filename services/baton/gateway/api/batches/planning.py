"""Reads a batch's input once: which lines are bad, which model each other one means, and their order.

That is done when the batch is created and then stored, so no later gateway can judge a line otherwise.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

from baton.gateway.api.batches.jsonl import RawLine, as_utf8, encoding_of, split_lines
from baton.gateway.api.batches.ordering import run_order
from baton.gateway.errors import ApiError, quote
from baton.gateway.http.request_body import MAX_TEXT_BYTES, parse_json
from baton.gateway.json_body import Json
from baton.gateway.run.catalog import ModelCatalog
from baton.gateway.stored.batches.files import BYTES_A_CALL, UploadReader
from baton.gateway.stored.batches.layout import BatchFault, BatchPlan, PlannedLine

MAX_REQUESTS = 50_000
MAX_LINES = 1_000_000  # with the blank ones
MAX_CUSTOM_ID_CHARS = 512
KEPT_NAMES, KEPT_NAME_CHARS = 256, 1024  # of models, which are then not resolved again
EXAMPLE = '{"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": {...}}'

T = TypeVar("T")


class UnusableInput(Exception):
    """A file that no batch can be made of."""

    def __init__(self, code: str, message: str) -> None:
        self.fault = BatchFault(code, message, "input_file_id")


async def read_plan(
    reader: UploadReader, size: int, endpoint: str, catalog: ModelCatalog, thread: Executor
) -> BatchPlan:
    """Raises `UnusableInput`, `ContentLost` or `MeshError`. Cancelling it stops its thread."""
    loop, abandoned = asyncio.get_running_loop(), threading.Event()

    def on_loop(call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if abandoned.is_set():
            raise asyncio.CancelledError
        calling = asyncio.run_coroutine_threadsafe(call(), loop)
        while True:
            try:
                return calling.result(timeout=1)
            except TimeoutError:
                if abandoned.is_set():  # the loop may have stopped
                    raise asyncio.CancelledError from None

    def piece(start: int) -> bytes:
        return on_loop(lambda: reader.read(start, min(BYTES_A_CALL, size - start)))

    async def resolve(asked: str | None) -> str:
        if (name := catalog.resolve(asked)) not in catalog.names():
            message = f"The model {quote(name)} is incomplete or cannot be loaded; `baton list` says why."
            raise ApiError(message, 404, "model", "model_not_found")
        return name

    await catalog.refresh()
    planner = BatchPlanner(endpoint, lambda asked: on_loop(lambda: resolve(asked)))
    try:
        return await loop.run_in_executor(thread, planner.plan, map(piece, range(0, size, BYTES_A_CALL)))
    finally:
        abandoned.set()


class BatchPlanner:
    """Blocks, and keeps no line's text. `resolve` is as `ModelCatalog.resolve`."""

    def __init__(self, endpoint: str, resolve: Callable[[str | None], str]) -> None:
        self._endpoint, self._resolve = endpoint, resolve
        self._good: list[PlannedLine] = []
        self._bad: list[PlannedLine] = []
        self._first_uses: dict[str, int] = {}  # the line, by custom id
        self._models: dict[str | None, str | ApiError] = {}

    def plan(self, pieces: Iterator[bytes]) -> BatchPlan:
        head = next(pieces, b"")
        encoding = encoding_of(head)
        lines = split_lines(chain([head], pieces), encoding, MAX_TEXT_BYTES)
        order = run_order(self._bodies(lines, encoding))
        if not (self._good or self._bad):
            raise UnusableInput("empty_file", f"The file has no requests. Each line is one: {EXAMPLE}")
        return BatchPlan(encoding=encoding, lines=(*self._bad, *map(self._good.__getitem__, order)))

    def _bodies(self, lines: Iterable[RawLine], encoding: str) -> Iterator[Json]:
        for line in lines:
            custom_id = None
            try:
                if (request := _parsed(line.data, encoding)) is not None:
                    custom_id = _custom_id(request)
                    body = self._body(request, custom_id, line.number)
                    model = self._model(body.get("model"))
                    self._good.append(PlannedLine(*line[:3], custom_id, model, None))
                    yield body | {"model": model}
            except ApiError as error:
                self._bad.append(PlannedLine(*line[:3], custom_id, "", BatchFault.of(error)))
            if len(self._good) + len(self._bad) > MAX_REQUESTS or line.number > MAX_LINES:
                raise UnusableInput(
                    "too_many_lines",
                    f"The file has more than {MAX_REQUESTS} requests, or {MAX_LINES} lines with the blank "
                    "ones. Split it.",
                )

    def _body(self, request: Json, custom_id: str, number: int) -> Json:
        if (first := self._first_uses.setdefault(custom_id, number)) != number:
            message = f"`custom_id` is {quote(custom_id)}, as on line {first}. Each line needs its own."
            raise ApiError(message, param="custom_id", code="duplicate_custom_id")
        if (method := request.get("method")) not in (None, "POST", "post"):
            raise ApiError(f'`method` must be "POST"; got {quote(method)}.', 400, "method", "invalid_method")
        if (url := request.get("url")) not in (None, self._endpoint):
            message = f"`url` must be the batch's endpoint, {self._endpoint}; got {quote(url)}."
            raise ApiError(message, param="url", code="invalid_url")
        if not isinstance(body := request.get("body"), dict):
            raise ApiError(f"`body` must be the request, as an object; got {quote(body)}.", param="body")
        if body.get("stream"):
            raise _unsupported("stream", "since a batch stores whole replies")
        if isinstance(options := body.get("stream_options"), dict) and options.get("include_draft_stats"):
            raise _unsupported("stream_options.include_draft_stats", "since those counts depend on load")
        return body

    def _model(self, asked: object) -> str:
        if not (asked is None or isinstance(asked, str)):
            raise ApiError(f"`model` must be a string; got {quote(asked)}.", param="model")
        if (found := self._models.get(asked)) is None:
            try:
                found = self._resolve(asked)
            except ApiError as error:
                found = error
            if len(self._models) < KEPT_NAMES and len(asked or "") <= KEPT_NAME_CHARS:
                self._models[asked] = found
        if isinstance(found, ApiError):
            raise replace(found)  # the same one, raised again, would keep every line in its traceback
        return found


def _parsed(data: bytes | None, encoding: str) -> Json | None:
    """None for a blank line."""
    if data is None:
        message = f"The line is over the limit of {MAX_TEXT_BYTES // 2**20} MiB."
        raise ApiError(message, status=413, code="request_too_large")
    if not (text := as_utf8(data, encoding)):
        return None
    try:
        request = parse_json(text)
    except ApiError as error:  # the parser has seen one line, and calls it the first
        message = error.message.replace("The request body", "The line").replace("line 1 column", "column")
        raise ApiError(message, code="invalid_json_line") from None
    if not isinstance(request, dict):
        raise ApiError(f"The line must be one JSON object: {EXAMPLE}", code="invalid_json_line")
    return request


def _custom_id(request: Json) -> str:
    custom_id = request.get("custom_id")
    if not (isinstance(custom_id, str) and 0 < len(custom_id) <= MAX_CUSTOM_ID_CHARS):
        got = "it is missing" if custom_id is None else f"got {quote(custom_id)}"
        message = f"`custom_id` must be a string of 1 to {MAX_CUSTOM_ID_CHARS} characters; {got}."
        raise ApiError(message, param="custom_id", code="invalid_custom_id")
    return custom_id


def _unsupported(param: str, reason: str) -> ApiError:
    return ApiError(f"`{param}` cannot be set, {reason}. Leave it out.", 400, param, "unsupported_parameter")
