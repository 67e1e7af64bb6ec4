"""`baton chat` on a pseudo-terminal, against a scripted server that can drop, stall and misbehave."""

import asyncio
import base64
import os
import pty
import sys
from contextlib import suppress

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.servers import BATON, SMOL, Endpoint, environment, free_port, is_alive
from tests.support.tiny import tiny_checkpoint

# As a shell starts a foreground job: the terminal is the child's controlling one, or Ctrl-C would send it no
# signal, and SIGINT is not ignored, as it is when the tests themselves run in the background.
ON_TERMINAL = """
import os, signal, sys
os.login_tty(0)
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""
# The default port is the developer's, so this makes another the default.
ON_PORT = """
import sys, baton.gateway.options
baton.gateway.options.DEFAULT_PORT = int(sys.argv.pop(1))
from baton.cli.main import main
main()
"""
TASKS = {"encoder": "embedding", "scripted": "generate", "other": None}
CARDS = {name: {"id": name, "task": task} for name, task in TASKS.items()}
CARDS["other"]["vision"] = False
USAGE = {"prompt_tokens": 40, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 32}}


class Scripted:
    """Replies with the user's line in capitals. A few lines ask for something else."""

    def __init__(self):
        self.frames, self.sockets = [], []

    def said(self, kind):
        return [[m["content"] for m in f["request"]["messages"]] for f in self.frames if f["type"] == kind]

    async def models(self, _):
        return web.json_response({"data": list(CARDS.values())})

    async def model(self, request):
        if card := CARDS.get(request.match_info["name"]):
            return web.json_response(card)
        return web.json_response({"error": {"message": "not served here"}}, status=404)

    async def live(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        self.sockets.append(socket)
        async for message in socket:
            self.frames.append(frame := message.json())
            line = frame["request"]["messages"][-1]["content"]
            line = line if isinstance(line, str) else "seen"
            if frame["type"] == "draft" or line == "refuse":
                error = {"message": "no\x1b[5m thanks", "draft": frame["type"] == "draft"}
                await socket.send_json({"type": "error", "error": error})
                continue
            for thought in ("let me", "\x1b[5m see") if line == "ponder" else ():
                await socket.send_json({"choices": [{"delta": {"reasoning_content": thought}}]})
            text = f"\x1b]0;title\x07\x9b{line.upper()}"
            await socket.send_json({"choices": [{"delta": {"content": text}}]})
            if line == "drop":
                await socket.close()
            elif line != "stall":
                await socket.send_json({"choices": [], "usage": USAGE})
                await socket.send_json({"type": "done"})
        return socket


@pytest.fixture
async def server():
    scripted, app = Scripted(), web.Application()
    app.add_routes([web.get("/v1/models", scripted.models), web.get("/v1/chat/live", scripted.live)])
    app.router.add_get("/v1/models/{name}", scripted.model)
    async with TestServer(app) as running:
        scripted.url = str(running.make_url(""))
        yield scripted


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


class Terminal:
    def __init__(self):
        self.near, self.far = pty.openpty()
        os.set_blocking(self.near, False)
        self.shown, self._seen = b"", 0

    def _read(self):
        with suppress(BlockingIOError):
            self.shown += os.read(self.near, 1 << 16)
        return self.shown[self._seen :]

    async def type(self, keys, *expected):
        os.write(self.near, keys.encode())
        for text in map(str.encode, expected):
            await until(lambda text=text: text in self._read())
            self._seen = self.shown.index(text, self._seen) + len(text)


@pytest.fixture
async def terminal(server):
    terminal = Terminal()
    argv = [sys.executable, "-c", ON_TERMINAL, *BATON, "chat", server.url, "--fast"]
    env = environment({"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": 1})
    terminal.process = await asyncio.create_subprocess_exec(*argv, stdin=terminal.far, env=env)
    yield terminal
    with suppress(ProcessLookupError):
        terminal.process.kill()
    await terminal.process.wait()
    os.close(terminal.near)
    os.close(terminal.far)


async def test_a_terminal_sends_drafts_and_outlives_interrupts_and_drops(server, terminal):
    await terminal.type("", "Ctrl-D leaves", ">")
    await terminal.type("hllo")
    await until(lambda: ["hllo"] in server.said("draft"))
    await terminal.type("\x1b[D" * 3 + "e")
    await until(lambda: ["hello"] in server.said("draft"))
    assert not server.said("submit")
    await terminal.type("\r", "HELLO", "32 of 40 prompt tokens cached", ">")
    assert {frame["request"]["service_tier"] for frame in server.frames} == {"priority"}

    await terminal.type("stall\r", "STALL")
    assert len(server.sockets) == 1
    await terminal.type("\x03", "[stopped]", ">")
    await until(lambda: server.sockets[0].closed)
    await terminal.type("drop\r", "DROP", "[the reply was cut off.]", ">")
    await terminal.type("refuse\r", "[no[5m thanks]", ">")
    await terminal.type("never mind\x03", "never mind", ">")
    await terminal.type("again\r", "AGAIN", "cached", ">")
    assert server.said("submit")[-1][::2] == ["hello", "stall", "drop", "again"]

    await server.sockets[-1].close()
    await terminal.type("/new\rafresh\r", "AFRESH", "cached", ">")
    assert server.said("submit")[-1] == ["afresh"]
    await terminal.type("\x04")
    assert await terminal.process.wait() == 0
    assert not any(bad in terminal.shown for bad in (b"\x1b]0;", b"\xc2\x9b", b"\x1b[5m", b"Traceback"))


async def test_commands_change_the_request_and_never_reach_the_model(server, terminal):
    await terminal.type("", "Ctrl-D leaves", ">")
    await terminal.type("/help\r", "/system [TEXT]", ">")
    await terminal.type("/modle other\r", "/modle", "is not a command", ">")
    await terminal.type("/model nobody\r", "not served here", ">")
    await terminal.type("/model encoder\r", "cannot chat", ">")
    await terminal.type('/system """be\rbrief"""\rone\x1b\rtwo\r', "ONE", "cached", ">")
    await terminal.type("/model other\r/model\r", "  scripted", ">")
    await terminal.type('/system default\r"""/help\r  me"""\r', "/HELP", "cached", ">")
    await terminal.type("/bye\r")
    assert await terminal.process.wait() == 0
    first, second = (frame["request"] for frame in server.frames if frame["type"] == "submit")
    assert (first["model"], second["model"]) == ("scripted", "other")
    assert first["messages"][0] == {"role": "system", "content": "be\nbrief"}
    assert [each["content"] for each in second["messages"][::2]] == ["one\ntwo", "/help\n  me"]
    assert not any(texts[-1].startswith(("/m", "/s", "/b")) for texts in server.said("draft"))


@pytest.fixture
def photo(tmp_path):
    """A file, and the part of a message that holds it."""
    (path := tmp_path / "my photo.png").write_bytes(data := b"\xff\xd8\xff as it is")
    url = f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"
    return path, {"type": "image_url", "image_url": {"url": url}}


async def test_an_image_is_sent_only_when_it_is_meant_and_then_on_every_turn(server, terminal, photo):
    path, image = photo
    await terminal.type("", "Ctrl-D leaves", ">")
    await terminal.type(f'"""rename {path}"""\r', "sent as text", "cached", ">")
    await terminal.type(f"\x1b[200~a log:\n{path}\x1b[201~\r", "sent as text", "cached", ">")
    await terminal.type(f"/model other\rcrop {path}\r", "does not read images]", "cached", ">")
    await terminal.type(f"/image {path}\r", "[other does not read images.]", ">")
    await terminal.type(f"/model scripted\r/image {path}\r/new\r/image {path}x\r", "cannot read", ">")
    await terminal.type(f"Is '{path}' red?", "[1 image]")
    await until(lambda: [f"Is '{path}' red?"] in server.said("draft"))
    assert "image_url" not in str(server.frames)
    await terminal.type("\r", f"[sending {path}]", "SEEN", "cached", ">")
    path.write_bytes(b"GIF89a")
    await terminal.type(f"/image {path}\rand this?\r", "SEEN", "cached", ">")
    first, _, second = server.said("submit")[-1]
    assert first == [{"type": "text", "text": "Is"}, image, {"type": "text", "text": "red?"}]
    assert second[0]["image_url"]["url"] == "data:image/gif;base64,R0lGODlh"
    assert "image_url" not in str(server.said("draft"))


async def test_a_pipe_sends_the_image_of_the_flag_and_none_that_its_text_names(server, photo):
    path, image = photo
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    argv = [*BATON, "chat", server.url, "--image", path]
    process = await asyncio.create_subprocess_exec(*argv, env=environment(), **pipes)
    _, errors = await process.communicate(f"What is it?\n{path}\n/image {path}\n".encode())
    assert server.said("submit")[-1][::2] == [[image, {"type": "text", "text": "What is it?"}], str(path)]
    assert b"is sent as text" in errors
    assert errors.endswith(b"error: the input has no message to send the images with.\n")


async def test_a_pipe_takes_several_lines_as_one_and_fails_on_an_unknown_command(server):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*BATON, "chat", server.url, env=environment(), **pipes)
    _, errors = await process.communicate(b'"""\na\n\nb\n"""\n/nwe\nc\n')
    assert (process.returncode, server.said("submit")) == (1, [["a\n\nb"]])
    assert b"/nwe is not a command" in errors


async def test_a_pipe_sends_no_drafts_reconnects_and_fails_on_an_error(server):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*BATON, "chat", server.url, env=environment(), **pipes)
    process.stdin.write(b"one\n")
    assert await process.stdout.readline() == b"]0;titleONE\n"
    dropping = asyncio.create_task(server.sockets[0].close())
    await until(lambda: server.sockets[0].closed)
    output, errors = await process.communicate(b"two\nrefuse\nthree\n")
    await dropping
    assert (process.returncode, output) == (1, b"]0;titleTWO\n")
    assert errors.endswith(b"baton: error: no[5m thanks\n")
    assert [frame["type"] for frame in server.frames] == ["submit"] * 3


async def test_reasoning_is_shown_apart_from_the_reply_and_is_not_sent_back(server):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*BATON, "chat", server.url, env=environment(), **pipes)
    output, errors = await process.communicate(b"ponder\nnext\n")
    assert output == b"]0;titlePONDER\n]0;titleNEXT\n"
    assert errors.startswith(b"Thinking: let me[5m see\n\n[1 token")
    assert errors.count(b"Thinking") == 1
    assert not any("let me" in text for text in server.said("submit")[-1])


@pytest.mark.parametrize("ending", ["the input ends", "it is killed"])
async def test_with_no_server_it_starts_its_own_which_needs_a_key_and_ends_with_it(
    ending, tmp_path, smol_folder
):
    model = SMOL if ending == "the input ends" else tiny_checkpoint(tmp_path)
    argv = [
        sys.executable,
        "-c",
        ON_PORT,
        str(free_port()),
        "chat",
        model,
        "--temperature=0",
        "--max-tokens=12",
    ]
    pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
    env = environment({"BATON_DRAFT": "off", "BATON_NO_API_KEY": 1})
    process = await asyncio.create_subprocess_exec(*argv, env=env, **pipes)
    process.stdin.write(b"What is the capital of France?\n")
    reply = await process.stdout.readline()
    family = psutil.Process(process.pid).children(recursive=True)
    [port] = {
        each.laddr.port for child in family for each in child.net_connections() if each.status == "LISTEN"
    }
    assert Endpoint(port, model).request("/v1/models")[0] == 401
    if ending == "the input ends":
        assert b"Paris" in reply
        process.stdin.close()
    else:
        process.kill()
    await until(lambda: not any(map(is_alive, family)))
    assert await process.wait() == (0 if ending == "the input ends" else -9)
