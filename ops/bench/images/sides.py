"""SmolVLM's GGUF files, and the two servers on them."""

import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from baton.cli.bench.load import TargetServer
from baton.cli.serve.private_redis import find_redis
from baton.host.hardware import usable_cores
from baton.model.checkpoint.sources import open_source
from baton.protocol.errors import SetupError
from ops.bench.suite.peer import Peer, checkpoint_folder
from ops.bench.suite.servers import PEER_NO_CACHE, Launch, Side, wait_healthy
from ops.bench.suite.streams import ask_together
from tests.support.servers import BATON, Endpoint, free_port

CHECKPOINT = "HuggingFaceTB/SmolVLM-256M-Instruct"
NAME = CHECKPOINT.rpartition("/")[2]
FORMATS = ("F16", "Q8_0")
PROMPT_VOCAB = 30_000
# The tower's attention, and how many tiles it takes at once: as many as it likes, or one.
PEER_SETTINGS = tuple(
    f"-fa {flash}{batch}" for flash in ("on", "off") for batch in ("", " --mtmd-batch-max-tokens 64")
)


@dataclass(frozen=True)
class VisionFiles:
    peer: Peer
    format: str  # of the text model and of the tower

    def gguf(self, *, tower: bool) -> Path:
        path = self.peer.cache / "gguf/smolvlm" / f"{'mmproj-' * tower}{NAME}-{self.format}.gguf"
        if not path.exists():
            self.peer.fetch()
            path.parent.mkdir(parents=True, exist_ok=True)
            open_source(CHECKPOINT).file("chat_template.json")
            argv: list[str | Path] = [sys.executable, self.peer.source / "convert_hf_to_gguf.py"]
            argv += [checkpoint_folder(CHECKPOINT), *["--mmproj"] * tower, "--model-name", NAME]
            argv += [
                "--outtype",
                self.format.lower(),
                "--outfile",
                unfinished := path.with_suffix(".partial"),
            ]
            self.peer.run(f"writing {path.name}", argv)
            unfinished.replace(path)
        return path

    @contextmanager
    def on_baton(self, more: Sequence[str]) -> Iterator[Side]:
        """With an empty cache folder, so its first image also packs the tower."""
        if find_redis() is None:
            raise SetupError("the comparison runs on the Redis mesh: install redis-server.")
        flags = ["--threads", str(usable_cores()), "--speculate", "off", "--draft", "off", *more]
        argv = [*BATON, "serve", *self.paths(), "--alias", NAME, *flags]
        with (
            tempfile.TemporaryDirectory(dir=self.peer.cache, prefix="packed-") as cache,
            _served(Launch("Baton", shlex.join(flags), argv, {"BATON_CACHE": cache})) as side,
        ):
            yield side

    @contextmanager
    def on_llama(self, more: Sequence[str]) -> Iterator[Side]:
        flags = ["-t", str(usable_cores()), "-np", "1", "-c", "2048", *PEER_NO_CACHE.split(), *more]
        argv = [str(self.peer.program("llama-server")), "--host", "127.0.0.1", "-m", *self.paths(), *flags]
        with _served(Launch("llama.cpp", shlex.join(more), argv, {})) as side:
            yield side

    def paths(self) -> list[str]:
        """As both servers take them. Each file is made if it is not there."""
        return [str(self.gguf(tower=False)), "--mmproj", str(self.gguf(tower=True))]


@contextmanager
def _served(launch: Launch) -> Iterator[Side]:
    """It has answered a text prompt, and no image."""
    endpoint = Endpoint(free_port(), NAME)
    with launch.start(endpoint.port) as program:
        wait_healthy(launch.name, endpoint, [program])
        side = Side(
            launch.name, launch.flags, TargetServer(endpoint.url, NAME, vocab=PROMPT_VOCAB), [program]
        )
        ask_together(side, [{"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4}])
        yield side
