"""`baton chat`: a conversation in the terminal, with a running server or with one of its own."""

import asyncio
import signal
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from baton.cli.client import attachments
from baton.cli.client.attachments import AttachedImage, NamedFile
from baton.cli.client.entries import ChatEntry, read_piped, terminal_reader
from baton.cli.client.http import call, generating_models, printable
from baton.cli.client.live import Json, LiveClient
from baton.cli.client.private_server import needs_private_server, private_server
from baton.cli.client.reply import PrintedReply, note
from baton.cli.client.settings import ChatSettings
from baton.protocol.errors import SetupError

HELP = '''\
/new             forget the conversation
/image PATH...   send images with the next message; or drop them on a one-line message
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
    sees: bool | None = None  # whether it reads images, if the server knows yet
    system: str | None = None
    turns: list[Json] = field(default_factory=list)
    waiting: list[AttachedImage] = field(default_factory=list)  # for the next message

    async def choose_model(self, name: str | None) -> None:
        """A wrong name fails here, before anything is typed."""
        if name:
            if not generating_models({"data": [card := await self._card(name)]}):
                raise SetupError(f"{printable(name)} embeds or scores texts, and cannot chat.")
        elif names := generating_models(listing := await self._listing()):
            name, card = next((names[0], each) for each in listing["data"] if str(each["id"]) == names[0])
        else:
            raise SetupError("the server has no chat model. `baton pull MODEL` fetches one.")
        self.model, self.sees = name, card.get("vision")

    def attach(self, paths: Sequence[str]) -> None:
        if paths and self.sees is False:
            raise SetupError(f"{printable(self.model)} does not read images.")
        self.waiting += [AttachedImage.read(path) for path in paths]

    def prompt(self, typed: str) -> str:
        """It shows how many images Enter would send."""
        count = len(self.waiting) + len(self._meant(typed))
        return f"[{count} image{'s' * (count > 1)}] > " if count else "> "

    def draft(self, typed: str) -> None:
        """None has an image: it would be sent again at each key, and before the user has decided to."""
        entry = ChatEntry.parse(typed)
        if entry.text and not entry.command and not self._has_images:
            self.live.draft(self._request(entry.text))

    async def say(self, typed: str) -> None:
        """What has come of a reply is kept, however it ends."""
        content = await self._content(typed)
        reply = PrintedReply()
        try:
            await self.live.submit(self._request(content), reply.take)
        except BaseException:
            if sys.stdin.isatty():
                print(flush=True)
            raise
        finally:
            if reply.text:
                self.turns.append({"role": "user", "content": content})
                self.turns.append({"role": "assistant", "content": reply.text})
        print(flush=True)
        note(reply.speed(asked_fast=self.settings.fast))

    async def obey(self, command: str, text: str) -> None:
        match command, text:
            case "/help" | "/?", "":
                note(HELP)
            case "/new", "":
                self.turns, self.waiting = [], []
            case "/image", "":
                raise SetupError("/image takes the paths of images.")
            case "/image", _:
                self.attach(attachments.paths_of(text))
            case "/model", "":
                note(f"* {printable(self.model)}")
                for name in generating_models(await self._listing()):
                    if self.model not in (name, name.removesuffix(":latest")):
                        note(f"  {printable(name)}")
            case "/model", _:
                await self.choose_model(text)
                if self.sees is False and self._has_images:
                    note(f"[{printable(self.model)} does not read images, so it will not see this chat's]")
            case "/system", "":
                note(printable(self.system or "[the model's own]"))
            case "/system", _:
                self.system = None if text == "default" else text
            case "/help" | "/?" | "/new" | "/bye", _:
                raise SetupError(f"{command} takes nothing after it.")
            case _:
                raise SetupError(f'{command[:40]} is not a command; see /help. To send it, wrap it in """.')

    @property
    def _has_images(self) -> bool:
        return bool(self.waiting) or any(isinstance(turn["content"], list) for turn in self.turns)

    def _meant(self, typed: str) -> list[NamedFile]:
        """A path in a pipe, among several lines or between quotes may be anyone's, so there it is text."""
        is_own_line = (
            sys.stdin.isatty() and "\n" not in typed and ChatEntry.parse(typed).text == typed.strip()
        )
        return attachments.named_files(typed.strip()) if is_own_line and self.sees is not False else []

    async def _content(self, typed: str) -> str | list[Json]:
        """Reads the images that are meant, and says which those are and which are not."""
        text = ChatEntry.parse(typed).text
        named = attachments.named_files(text)
        if named and self.sees is None:
            self.sees = (await self._card(self.model)).get("vision")
        meant = self._meant(typed)
        pieces = [*self.waiting, *attachments.read_named(text, meant)]
        self.waiting = []
        remarks = [f"sending {each.path}" for each in pieces if isinstance(each, AttachedImage)]
        if self.sees is not False:
            remarks += attachments.missed_names(text, named)
        if named and not meant:
            why = "the model does not read images" if self.sees is False else "/image or --image sends one"
            remarks.append(f"{named[0].path} is sent as text, not as an image: {why}")
        for remark in remarks:
            note(printable(f"[{remark}]"))
        return attachments.content_of(pieces)

    async def _card(self, name: str) -> Any:
        async with call(self.settings, "/v1/models/" + quote(name, safe="")) as response:
            return await response.json()

    async def _listing(self) -> Any:
        async with call(self.settings, "/v1/models") as response:
            return await response.json()

    def _request(self, content: str | list[Json]) -> Json:
        opening = [{"role": "system", "content": self.system}] if self.system else []
        return {
            "model": self.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            **({"service_tier": "priority"} if self.settings.fast else {}),
            **self.settings.model_dump(include={"temperature", "max_tokens", "seed"}, exclude_none=True),
            "messages": [*opening, *self.turns, {"role": "user", "content": content}],
        }


def _converse(session: ChatSession, runner: asyncio.Runner) -> None:
    interactive = sys.stdin.isatty()
    read = terminal_reader(runner, session.prompt, session.draft) if interactive else read_piped
    if interactive:
        note(f"{printable(session.model)}. /help lists the commands, and Ctrl-D leaves.")
    while True:
        try:
            command, text, _ = ChatEntry.parse(typed := read())
        except EOFError:
            if session.waiting and not interactive:
                raise SetupError("the input has no message to send the images with.") from None
            return
        except UnicodeDecodeError:
            raise SetupError(f"the input is not {sys.stdin.encoding} text.") from None
        if (command, text) == ("/bye", ""):
            return
        try:
            if command or text:
                runner.run(session.obey(command, text) if command else session.say(typed))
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
            session.attach([attachments.expand(path) for path in settings.image])
            _converse(session, runner)
        finally:
            runner.run(stack.aclose())
    return 0
