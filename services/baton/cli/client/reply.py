"""What `baton chat` prints. Replies go to standard output, and all else to standard error."""

import sys
import time
from dataclasses import dataclass, field

from baton.cli.client.http import printable
from baton.cli.client.live import Json


def note(text: str, end: str = "\n") -> None:
    print(f"\x1b[2m{text}\x1b[0m" if sys.stderr.isatty() else text, end=end, file=sys.stderr, flush=True)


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
            note(printable(reasoning) if self.first else f"Thinking: {printable(reasoning)}", end="")
            self.first = self.first or self.last
        if text := delta.get("content"):
            if self.first and not self.text:  # the reasoning has just ended
                note("\n")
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
