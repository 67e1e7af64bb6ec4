"""An Ollama server of our own, with its own port and store, which converts checkpoints and pulls nothing."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from baton.protocol.errors import SetupError
from tests.support.servers import free_port

START_SECONDS = 60
MODEL_LAYER = "application/vnd.ollama.image.model"


@dataclass(frozen=True)
class OllamaServer:
    program: str
    home: Path
    port: int

    def environment(self) -> dict[str, str]:
        own = {
            "HOME": self.home,
            "OLLAMA_MODELS": self.home / "models",
            "OLLAMA_HOST": f"127.0.0.1:{self.port}",
        }
        return {"PATH": os.environ["PATH"], "OLLAMA_NO_CLOUD": "1"} | {key: str(own[key]) for key in own}

    def run(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        command = [self.program, *arguments]
        return subprocess.run(command, env=self.environment(), capture_output=True, text=True)

    def version(self) -> str:
        return f"Ollama {self.run('--version').stdout.split()[-1]}"

    def create(self, name: str, original: Path) -> Path:
        """The GGUF that it makes of a checkpoint's folder, or takes of a GGUF."""
        (modelfile := self.home / "Modelfile").write_text(
            f"FROM {original.absolute()}\nPARAMETER num_thread 1\n"
        )
        if (done := self.run("create", name, "--file", modelfile)).returncode:
            raise SetupError(f"Ollama cannot convert it: {done.stderr.strip().splitlines()[-1]}")
        store = self.home / "models"
        manifest = json.loads((store / "manifests/registry.ollama.ai/library" / name / "latest").read_text())
        digest: str = next(each["digest"] for each in manifest["layers"] if each["mediaType"] == MODEL_LAYER)
        return store / "blobs" / digest.replace(":", "-")


@contextmanager
def ollama_server(program: str, home: Path) -> Iterator[OllamaServer]:
    home.mkdir(parents=True, exist_ok=True)
    server = OllamaServer(program, home, free_port())
    with (home / "server.log").open("w") as log:
        try:
            process = subprocess.Popen([program, "serve"], env=server.environment(), stdout=log, stderr=log)
        except OSError as error:
            raise SetupError(f"Cannot run {program}: {error.strerror}. Name it with --ollama.") from None
    with process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while server.run("list").returncode:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SetupError(f"Ollama did not start: {(home / 'server.log').read_text()[-300:]}")
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()
