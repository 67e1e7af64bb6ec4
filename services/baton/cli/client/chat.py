"""`baton chat`: a conversation in the terminal, with a running server or with one of its own."""

import asyncio
import signal
import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from urllib.parse import quote

from baton.cli.client.entries import ChatEntry, read_piped, terminal_reader
from baton.cli.client.http import call, generating_models, printable
from baton.cli.client.live import Json, LiveClient
from baton.cli.client.private_server import needs_private_server, private_server
from baton.cli.client.reply import PrintedReply, note
from baton.cli.client.settings import ChatSettings
from baton.protocol.errors import SetupError

HELP = '''\
/new             forget the conversation
/model [NAME]    go on with another model, or list them
/system [TEXT]   set the system message, or show it; /system default gives back the model's own
/bye             leave, as Ctrl-D does
"""              begin and end an entry of several lines; Alt-Enter also breaks a line
Ctrl-C           stop a reply, or clear the line'''


@dataclass
class ChatSession:
    settings: ChatSettings
    live: LiveClient
    model: str = ""
    system: str | None = None
    turns: list[Json] = field(default_factory=list)

    async def choose_model(self, name: str | None) -> None:
        """A wrong name fails here, before anything is typed."""
        if name:
            async with call(self.settings, "/v1/models/" + quote(name, safe="")) as response:
                if not generating_models({"data": [await response.json()]}):
                    raise SetupError(f"{printable(name)} embeds or scores texts, and cannot chat.")
            self.model = name
        elif names := await self._models():
            self.model = names[0]
        else:
            raise SetupError("the server has no chat model. `baton pull MODEL` fetches one.")

    def draft(self, typed: str) -> None:
        entry = ChatEntry.parse(typed)
        if entry.text and not entry.command:
            self.live.draft(self._request(entry.text))

    async def say(self, text: str) -> None:
        """What has come of a reply is kept, however it ends."""
        reply = PrintedReply()
        try:
            await self.live.submit(self._request(text), reply.take)
        except BaseException:
            if sys.stdin.isatty():
                print(flush=True)
            raise
        finally:
            if reply.text:
                self.turns.append({"role": "user", "content": text})
                self.turns.append({"role": "assistant", "content": reply.text})
        print(flush=True)
        note(reply.speed(asked_fast=self.settings.fast))

    async def obey(self, command: str, text: str) -> None:
        match command, text:
            case "/help" | "/?", "":
                note(HELP)
            case "/new", "":
                self.turns = []
            case "/model", "":
                note(f"* {printable(self.model)}")
                for name in await self._models():
                    if self.model not in (name, name.removesuffix(":latest")):
                        note(f"  {printable(name)}")
            case "/model", _:
                await self.choose_model(text)
            case "/system", "":
                note(printable(self.system or "[the model's own]"))
            case "/system", _:
                self.system = None if text == "default" else text
            case "/help" | "/?" | "/new" | "/bye", _:
                raise SetupError(f"{command} takes nothing after it.")
            case _:
                raise SetupError(f'{command[:40]} is not a command; see /help. To send it, wrap it in """.')

    async def _models(self) -> list[str]:
        async with call(self.settings, "/v1/models") as response:
            return generating_models(await response.json())

    def _request(self, text: str) -> Json:
        opening = [{"role": "system", "content": self.system}] if self.system else []
        return {
            "model": self.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            **({"service_tier": "priority"} if self.settings.fast else {}),
            **self.settings.model_dump(include={"temperature", "max_tokens", "seed"}, exclude_none=True),
            "messages": [*opening, *self.turns, {"role": "user", "content": text}],
        }


def _converse(session: ChatSession, runner: asyncio.Runner) -> None:
    interactive = sys.stdin.isatty()
    read = terminal_reader(runner, session.draft) if interactive else read_piped
    if interactive:
        note(f"{printable(session.model)}. /help lists the commands, and Ctrl-D leaves.")
    while True:
        try:
            command, text, _ = ChatEntry.parse(read())
        except EOFError:
            return
        except UnicodeDecodeError:
            raise SetupError(f"the input is not {sys.stdin.encoding} text.") from None
        if (command, text) == ("/bye", ""):
            return
        try:
            if command or text:
                runner.run(session.obey(command, text) if command else session.say(text))
        except (KeyboardInterrupt, SetupError) as error:
            if not interactive:
                raise
            note(f"[{str(error) or 'stopped'}]")


def chat(settings: ChatSettings) -> int:
    stack = AsyncExitStack()
    with asyncio.Runner() as runner:
        # While the loop handles some signal, every signal wakes it. Otherwise a Ctrl-C that comes just as the
        # loop goes to sleep is not seen until the server next sends something.
        runner.get_loop().add_signal_handler(signal.SIGURG, lambda: None)
        try:
            if needs_private_server(settings):
                settings = runner.run(stack.enter_async_context(private_server(settings)))
            session = ChatSession(settings, LiveClient(settings), system=settings.system)
            stack.push_async_callback(session.live.close)
            runner.run(session.choose_model(settings.model))
            _converse(session, runner)
        finally:
            runner.run(stack.aclose())
    return 0
