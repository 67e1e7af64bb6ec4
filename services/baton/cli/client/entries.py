"""What a user enters in `baton chat`: a message or a command, on one line or between triple quotes."""

import asyncio
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

QUOTES = '"""'
COMMAND = re.compile(r"(/[\w?-]*)(?:\s+|\Z)")  # a path, such as /etc/hosts, is text


class ChatEntry(NamedTuple):
    command: str | None
    text: str
    is_open: bool  # its quotes have yet to close

    @classmethod
    def parse(cls, typed: str) -> "ChatEntry":
        text, command = typed.strip(), None
        if match := COMMAND.match(text):
            text, command = text[match.end() :], match[1].lower()
        if (quoted := text.removeprefix(QUOTES)) == text:
            return cls(command, text, False)
        if quoted.endswith(QUOTES):
            return cls(command, quoted.removesuffix(QUOTES).strip("\n"), False)
        if QUOTES in quoted.partition("\n")[0]:  # the line only begins with a quotation
            return cls(command, text, False)
        return cls(command, quoted.strip("\n"), True)


def read_piped() -> str:
    """One entry. The end of the input closes its quotes."""
    typed = input()
    with suppress(EOFError):
        while ChatEntry.parse(typed).is_open:
            typed += "\n" + input()
    return typed


def terminal_reader(
    runner: asyncio.Runner, prompt: Callable[[str], str], on_edit: Callable[[str], None]
) -> Callable[[], str]:
    """Like `read_piped`, but the event loop runs while it waits. Both functions get what has been typed."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
    from prompt_toolkit.output import create_output

    keys = KeyBindings()

    @keys.add("escape", "enter")
    def break_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("enter")
    def enter(event: KeyPressEvent) -> None:
        if ChatEntry.parse(event.current_buffer.text).is_open:
            event.current_buffer.insert_text("\n")
        else:
            event.current_buffer.validate_and_handle()

    session: PromptSession[str] = PromptSession(
        lambda: prompt(session.default_buffer.text),
        multiline=True,
        key_bindings=keys,
        output=create_output(sys.stderr),
    )
    session.default_buffer.on_text_changed += lambda buffer: on_edit(buffer.text)

    async def read() -> str:
        try:
            return await session.prompt_async(handle_sigint=False)
        except KeyboardInterrupt:
            return ""

    return lambda: runner.run(read())
