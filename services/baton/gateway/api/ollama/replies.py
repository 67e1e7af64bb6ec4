"""Ollama's replies, whole or as lines of JSON, from a running request's deltas."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic_core import from_json

from baton.gateway.api.anthropic.replies import call_input
from baton.gateway.api.common.logprobs import logprob_entries
from baton.gateway.chat.tools.parser import add_piece
from baton.gateway.json_body import Json
from baton.gateway.request import CallPiece, Delta
from baton.gateway.run.engine import RequestOutput


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def nanoseconds(seconds: float) -> int:
    """Never 0, since clients divide by it."""
    return max(1, round(seconds * 1e9))


@dataclass(frozen=True)
class OllamaReply(ABC):
    model: str  # as the client named it
    began: float  # by `time.monotonic`

    def empty(self) -> Json:
        """A line that says nothing, to break a silence."""
        return self._line("", "", ())

    def idle(self, reason: str) -> Json:
        """The whole reply to a request that only loads or unloads."""
        return self.empty() | {"done": True, "done_reason": reason}

    def whole(self, output: RequestOutput, choice: Delta) -> Json:
        """For `send_json`."""
        line = self._line(choice.text, choice.reasoning, list(_complete(choice.calls)))
        if choice.scores:
            line["logprobs"] = logprob_entries(output.model.vocabulary, choice.scores)
        return line | self._ending(output, choice)

    async def lines(self, output: RequestOutput) -> AsyncIterator[list[Json]]:
        """Batches of lines. A call is sent in one piece, once the next has begun or the reply has ended."""
        calls: list[CallPiece] = []
        async for deltas in output:
            lines = []
            for delta in deltas:
                for piece in delta.calls:
                    add_piece(calls, piece)
                ended = len(calls) if delta.finish else len(calls) - 1
                ready, calls = list(_complete(calls[:ended])), calls[ended:]
                if delta.text or delta.reasoning or ready or delta.scores:
                    lines.append(line := self._line(delta.text, delta.reasoning, ready))
                    if delta.scores:
                        line["logprobs"] = list(logprob_entries(output.model.vocabulary, delta.scores))
                if delta.finish:
                    lines.append(self.empty() | self._ending(output, delta))
            yield lines

    def _line(self, text: str, thinking: str, calls: Sequence[CallPiece]) -> Json:
        head = {"model": self.model, "created_at": timestamp(datetime.now(UTC))}
        return head | self._said(text, {"thinking": thinking} if thinking else {}, calls) | {"done": False}

    @abstractmethod
    def _said(self, text: str, thinking: Json, calls: Sequence[CallPiece]) -> Json: ...

    def _ending(self, output: RequestOutput, last: Delta) -> Json:
        """The three times add up to the whole. So the prompt's includes tokenizing, and any queue."""
        now, usage = time.monotonic(), output.usage
        first = output.first_token_at or now
        return {
            "done": True,
            "done_reason": "length" if last.finish == "length" else "stop",
            "total_duration": nanoseconds(now - self.began),
            "load_duration": nanoseconds(output.load_seconds),
            "prompt_eval_count": usage.prompt_tokens,
            "prompt_eval_duration": nanoseconds(first - self.began - output.load_seconds),
            "eval_count": usage.completion_tokens,
            "eval_duration": nanoseconds(now - first),
            "seed": output.prepared.seed,
            "system_fingerprint": output.stamp.fingerprint,
        } | ({"warnings": output.stamp.warnings} if output.stamp.warnings else {})


class OllamaChatReply(OllamaReply):
    def _said(self, text: str, thinking: Json, calls: Sequence[CallPiece]) -> Json:
        called = {"tool_calls": list(map(_tool_call, calls))} if calls else {}
        return {"message": {"role": "assistant", "content": text} | thinking | called}


class GenerateReply(OllamaReply):
    def _said(self, text: str, thinking: Json, calls: Sequence[CallPiece]) -> Json:
        return {"response": text} | thinking


class ContinuableReply(GenerateReply):
    """It ends with the `context` that continues it."""

    def _ending(self, output: RequestOutput, last: Delta) -> Json:
        context = [*output.prepared.jobs[0].prompt, *output.generated_ids(0)]
        return super()._ending(output, last) | {"context": context}


def _complete(calls: Iterable[CallPiece]) -> Iterator[CallPiece]:
    """Clients run every call that they get, so one that the length limit cut short is left out."""
    for call in calls:
        try:
            from_json(call.arguments)
        except ValueError:
            continue
        yield call


def _tool_call(call: CallPiece) -> Json:
    function = {"index": call.index, "name": call.name, "arguments": call_input(call.arguments)}
    return {"id": call.id, "function": function}
