"""The three programs that are compared, each as a call from texts to their vectors or scores."""

import base64
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baton.cli.serve.private_redis import find_redis
from baton.host.hardware import usable_cores
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.errors import SetupError
from ops.bench.embeddings.texts import QUERY
from ops.bench.suite.peer import Peer, checkpoint_folder
from ops.bench.suite.servers import wait_healthy
from tests.support.servers import BATON, Endpoint, Program, free_port

Results = NDArray[np.float32]  # [texts, dimensions], or [texts] of scores
Run = Callable[[Sequence[str]], Results]

BATCH_SIZES = (8, 16, 32, 64)
# Slots, and the tokens of a batch. Attention covers all of a batch's texts, so larger may be slower.
PEER_SETTINGS = tuple(
    f"-np {slots} -c {512 * slots} -b {batch} -ub {batch} -fa {flash}"
    for slots, batch in ((1, 256), (4, 256), (16, 256), (16, 512))
    for flash in ("on", "off")
)


@dataclass(frozen=True)
class Embedder:
    name: str

    @property
    def title(self) -> str:
        return self.name.rpartition("/")[2]

    @cached_property
    def scores(self) -> bool:
        pooling = open_checkpoint(self.name).pooling
        return pooling is not None and pooling.kind == "score"

    @cached_property
    def reference(self) -> Any:
        import sentence_transformers
        import torch

        torch.set_num_threads(usable_cores())
        kind = (
            sentence_transformers.CrossEncoder if self.scores else sentence_transformers.SentenceTransformer
        )
        return kind(self.name, device="cpu")

    def tokens_in(self, text: str) -> int:
        return len(self.reference.tokenizer(text, verbose=False)["input_ids"])

    def run_reference(self, batch_size: int, texts: Sequence[str]) -> Results:
        if self.scores:
            return np.asarray(
                self.reference.predict([(QUERY, text) for text in texts], batch_size=batch_size)
            )
        return np.asarray(self.reference.encode(list(texts), batch_size=batch_size))

    def gguf(self, peer: Peer) -> Path:
        """In float32, as the checkpoint is."""
        peer.program("llama-server")  # which fetches the converter too
        path = peer.cache / "gguf" / f"{self.title}-F32.gguf"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            open_checkpoint(self.name).find_tensors()
            argv: list[str | Path] = [
                sys.executable,
                peer.source / "convert_hf_to_gguf.py",
                checkpoint_folder(self.name),
            ]
            unfinished = path.with_suffix(".partial")
            peer.run(f"writing {path.name}", [*argv, "--outtype", "f32", "--outfile", unfinished])
            unfinished.replace(path)
        return path

    def _ask(self, server: Endpoint, texts: Sequence[str]) -> Results:
        """In one request."""
        if self.scores:
            path, body = "/v1/rerank", {"query": QUERY, "documents": list(texts), "top_n": len(texts)}
        else:
            path, body = "/v1/embeddings", {"input": list(texts), "encoding_format": "base64"}
        status, reply = server.request(path, {"model": self.name, **body}, timeout=1800)
        if status != 200:
            raise SetupError(f"{path} answered {status}: {reply}")
        items = sorted(reply["results" if self.scores else "data"], key=lambda each: each["index"])
        if self.scores:
            return np.array([each["relevance_score"] for each in items], np.float32)
        return np.array([np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in items])

    @contextmanager
    def _served(self, name: str, argv: Sequence[str | Path], env: dict[str, str]) -> Iterator[Run]:
        server = Endpoint(free_port(), self.name)
        with Program([*argv, "--port", server.port], env) as program:
            wait_healthy(name, server, [program])
            yield partial(self._ask, server)

    @contextmanager
    def on_baton(self, flags: Sequence[str]) -> Iterator[Run]:
        if find_redis() is None:
            raise SetupError("the comparison runs on the Redis mesh: install redis-server.")
        with (
            tempfile.TemporaryDirectory() as cache,
            self._served("Baton", [*BATON, "serve", self.name, *flags], {"BATON_CACHE": cache}) as run,
        ):
            yield run

    @contextmanager
    def on_llama(self, peer: Peer, flags: Sequence[str]) -> Iterator[Run]:
        argv: list[str | Path] = [peer.program("llama-server"), "--host", "127.0.0.1", "-m", self.gguf(peer)]
        argv += [
            "--reranking" if self.scores else "--embeddings",
            "-t",
            str(usable_cores()),
            "--cache-ram",
            "0",
        ]
        with self._served("llama.cpp", [*argv, *flags], {}) as run:
            yield run
