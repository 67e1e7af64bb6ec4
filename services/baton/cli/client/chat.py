"""`baton chat`: a conversation in the terminal. Replies go to standard output, all else to standard error."""

import asyncio
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import quote

from baton.cli.client.http import call, printable
from baton.cli.client.live import Json, LiveClient
from baton.cli.client.settings import ChatSettings
from baton.protocol.errors import SetupError


@dataclass
class PrintedReply:
    """A reply that is printed as it comes. What has come survives an interruption."""

    text: str = ""
    tokens: int = 0
    prompt: int = 0  # tokens
    cached: int = 0  # of those
    first: float | None = None  # seconds from the request to the first reasoning or text
    last: float = 0.0  # and to the end
    tier: str = "default"  # as the server names it
    asked_at: float = field(default_factory=time.perf_counter)

    def take(self, chunk: Json) -> None:
        self.last = time.perf_counter() - self.asked_at
        self.tier = chunk.get("service_tier") or self.tier
        if usage := chunk.get("usage"):
            self.tokens, self.prompt = int(usage["completion_tokens"]), int(usage["prompt_tokens"])
            self.cached = int(usage["prompt_tokens_details"]["cached_tokens"])
        delta = chunk["choices"][0]["delta"] if chunk["choices"] else {}
        if reasoning := delta.get("reasoning_content"):
            _note(printable(reasoning) if self.first else f"Thinking: {printable(reasoning)}", end="")
            self.first = self.first or self.last
        if text := delta.get("content"):
            if self.first and not self.text:  # the reasoning has just ended
                _note("\n")
            self.first = self.first or self.last
            self.text += text
            print(printable(text), end="", flush=True)

    def speed(self, *, asked_fast: bool = False) -> str:
        parts = [f"{self.tokens} token{'s' * (self.tokens != 1)}"]
        if self.first is not None:
            if self.tokens > 1 and self.last > self.first:
                parts.append(f"{(self.tokens - 1) / (self.last - self.first):.1f} tokens/s")
            parts.append(f"first after {self.first:.2f} s")
        parts.append(f"{self.cached:,} of {self.prompt:,} prompt tokens cached")
        if self.tier != "default":
            parts.append("fast" if self.tier == "priority" else printable(self.tier))
        elif asked_fast:
            parts.append("standard: no fast slot was free")
        return f"[{', '.join(parts)}]"


async def _served_model(settings: ChatSettings) -> str:
    async with call(settings, "/v1/models") as response:
        first = str((await response.json())["data"][0]["id"])
    if settings.model is None:
        return first
    # A wrong name fails here, before anything is typed.
    async with call(settings, "/v1/models/" + quote(settings.model, safe="")):
        return settings.model


def _note(text: str, end: str = "\n") -> None:
    print(f"\x1b[2m{text}\x1b[0m" if sys.stderr.isatty() else text, end=end, file=sys.stderr, flush=True)


def _terminal(runner: asyncio.Runner, on_edit: Callable[[str], None]) -> Callable[[], str]:
    """Like `input`, but it reports each edit, and the event loop runs while it waits."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    session: PromptSession[str] = PromptSession("> ", output=create_output(sys.stderr))
    session.default_buffer.on_text_changed += lambda buffer: on_edit(buffer.text.strip())

    async def read() -> str:
        try:
            return await session.prompt_async(handle_sigint=False)
        except KeyboardInterrupt:
            return ""

    return lambda: runner.run(read())


def _converse(settings: ChatSettings, runner: asyncio.Runner, live: LiveClient) -> None:
    model = runner.run(_served_model(settings))
    options = {
        "model": model,
        "stream": True,
        "stream_options": {"include_usage": True},
        **({"service_tier": "priority"} if settings.fast else {}),
        **settings.model_dump(include={"temperature", "max_tokens", "seed"}, exclude_none=True),
    }
    opening = [{"role": "system", "content": settings.system}] if settings.system else []
    history = list(opening)

    def request(line: str) -> Json:
        return {**options, "messages": [*history, {"role": "user", "content": line}]}

    def draft(line: str) -> None:
        if not "/new".startswith(line):
            live.draft(request(line))

    # While the loop handles some signal, every signal wakes it. Otherwise a Ctrl-C that comes just as the
    # loop goes to sleep is not seen until the server next sends something.
    runner.get_loop().add_signal_handler(signal.SIGURG, lambda: None)
    interactive = sys.stdin.isatty()
    read = _terminal(runner, draft) if interactive else input
    if interactive:
        _note(f"{printable(model)}. Ctrl-C stops a reply, /new starts afresh, Ctrl-D leaves.")

    while True:
        try:
            line = read().strip()
        except EOFError:
            return
        except UnicodeDecodeError:
            raise SetupError(f"the input is not {sys.stdin.encoding} text.") from None
        if line == "/new":
            history = list(opening)
        if line in ("", "/new"):
            continue

        asked, reply = request(line), PrintedReply()
        try:
            runner.run(live.submit(asked, reply.take))
            outcome = reply.speed(asked_fast=settings.fast)
        except (KeyboardInterrupt, SetupError) as error:
            if not interactive:
                raise
            outcome = f"[{str(error) or 'stopped'}]"
        print(flush=True)
        _note(outcome)
        if reply.text:
            history = [*asked["messages"], {"role": "assistant", "content": reply.text}]


def chat(settings: ChatSettings) -> int:
    live = LiveClient(settings)
    with asyncio.Runner() as runner:
        try:
            _converse(settings, runner, live)
        finally:
            runner.run(live.close())
    return 0
