"""The server that `baton chat MODEL` starts for itself when none is running.

It listens on loopback with a key that only this chat has, and it ends with the chat, however that ends.
"""

import os
import secrets
import socket
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import SecretStr

from baton.cli.client.http import printable
from baton.cli.client.reply import note
from baton.cli.client.settings import ChatSettings
from baton.cli.config.address import check_port
from baton.cli.config.settings import variable
from baton.cli.serve.children import PYTHON, ChildCommand, open_process_group
from baton.model.checkpoint.model_name import ModelName
from baton.model.checkpoint.stores.local import find_local
from baton.protocol.errors import SetupError

# These would join it to another deployment, or give it that one's models and keys.
WITHHELD = ("model", "config", "bus", "namespace", "api_key", "no_api_key", "keys_file", "response_store")


def needs_private_server(settings: ChatSettings) -> bool:
    """Never where the user has said which server to talk to."""
    if not settings.model or settings.model_fields_set & {"url", "host", "port"}:
        return False
    try:
        socket.create_connection((settings.host, settings.port), timeout=5).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


@asynccontextmanager
async def private_server(settings: ChatSettings) -> AsyncIterator[ChatSettings]:
    """Gives the settings that reach it."""
    assert settings.model
    note(f"No server is running, so this chat starts its own for {printable(settings.model)}.")
    key, port = secrets.token_urlsafe(32), check_port(settings.host, 0)
    arguments = ["serve", "--on-demand", "--keep-alive=-1", "--log-level=error", f"--port={port}"]
    async with open_process_group() as group:
        # No request may name a path, a revision or a tower.
        names_files = any(os.environ.get(variable(name)) for name in ("revision", "mmproj"))
        if ModelName.parse(settings.model).path or names_files:
            arguments.append(f"--model={settings.model}")
        elif not find_local(settings.model):
            pull = await group.start(_command(["pull", "--", settings.model], key), sys.stderr.fileno())
            if await pull.process.wait():
                raise SetupError("there is no model to chat with.")
        server = await group.start(_command(arguments, key), PIPE)
        assert server.process.stdout
        if not await server.process.stdout.readline():  # its only line says that it is ready
            await server.ended()
            raise SetupError("the chat's own server did not start.")
        yield settings.model_copy(update={"port": port, "api_key": SecretStr(key)})


def _command(arguments: list[str], key: str) -> ChildCommand:
    withheld = set(map(variable, WITHHELD))
    environment = {name: value for name, value in os.environ.items() if name.upper() not in withheld}
    argv = [*PYTHON, "baton.cli", *arguments]
    return ChildCommand(f"baton {arguments[0]}", argv, environment | {variable("api_key"): key})
