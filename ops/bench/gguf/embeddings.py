"""Compares Baton's vectors and scores with llama.cpp's: `python -m ops.bench.gguf.embeddings`.

llama.cpp's converter makes an F16 and a Q8_0 file of each model, and with --ollama, Ollama converts those
that it can. Each file is served by each program, and given the same texts. The original is served by Baton.
The exit status is 1 if Baton and llama.cpp disagree.
"""

import argparse
import base64
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baton.host.cache import user_cache_folder
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.model.gguf.text.unigram import CHARSMAP
from baton.model.tokenizer.reader import read_tokenizer
from baton.protocol.errors import SetupError
from ops.bench.gguf.families import convert
from ops.bench.gguf.from_ollama import GEMMA3, vocabulary_of
from ops.bench.gguf.ollama_server import OllamaServer, ollama_server
from ops.bench.gguf.tokenizers.texts import varied_texts
from ops.bench.suite.cases.quality import TEXT
from ops.bench.suite.peer import VERSION, Peer
from ops.bench.support.pages import publish, table
from tests.support.embedders import tiny_embedder
from tests.support.servers import Endpoint, Program, free_port, serve, wait_for
from tests.support.tiny import edit_json

MODELS = {
    "all-MiniLM-L6-v2": "sentence-transformers/all-MiniLM-L6-v2",
    "e5-small-v2": "intfloat/e5-small-v2",
    "paraphrase-multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "ms-marco-MiniLM-L6-v2": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
TINY = {f"tiny {kind}": kind for kind in ("xlm-roberta", "nomic", "gemma", "qwen3", "xlm-roberta-score")}
# The converter or a peer takes these for granted.
AS_PUBLISHED: dict[str, dict[str, Any]] = {
    "nomic": {"n_positions": 8192, "max_trained_positions": 2048, "rotary_emb_scale_base": None},
    "gemma": GEMMA3 | {"num_hidden_layers": 7, "query_pre_attn_scalar": 16, "rope_scaling": None},
}
LEAST_COSINE = {"F16": 0.9999, "Q8_0": 0.998}
LEAST_CORRELATION = {
    "F16": 0.9999,
    "Q8_0": 0.99,
}  # scores vary little about their mean, so rounding shows more
ODD_TEXTS, QUERY = 64, "What happens when a worker fails?"
DENSE_FLAG = "--sentence-transformers-dense-modules"
BY_OLLAMA = ("all-MiniLM-L6-v2", "e5-small-v2")  # its converter takes none of the others
REFUSED = ("ms-marco-MiniLM-L6-v2",)  # whose pooler llama.cpp's converter drops
QUIET = "--bus", "memory", "--threads", 1  # neither changes a bit
Results = NDArray[np.float64]  # a row for each text: its vector, or its score


@dataclass(frozen=True)
class Workload:
    prose: Sequence[str]
    odd: Sequence[str]  # every kind of character
    scores: bool

    @classmethod
    def fitting(cls, original: Path) -> "Workload":
        checkpoint = open_checkpoint(original)
        assert checkpoint.pooling
        scores, tokenizer = (
            checkpoint.pooling.kind == "score",
            read_tokenizer(checkpoint, checkpoint.spec.vocab),
        )
        room = min(checkpoint.spec.context, 512) - 8 - scores * len(tokenizer.encode(QUERY))
        page = TEXT.read_text("utf-8")
        prose = dict.fromkeys([*page.split("\n\n"), *page.splitlines()])
        # llama.cpp spells out some words that are one unknown token in the original.
        odd = [each for each in varied_texts(8 * ODD_TEXTS, 0) if len(each.encode()) < room]
        kept = [each for each in prose if 0 < len(tokenizer.encode(each.strip())) < room]
        return cls(kept, [each for each in odd if tokenizer.encode(each.strip())][:ODD_TEXTS], scores)

    @property
    def texts(self) -> list[str]:
        return [*self.prose, *self.odd]

    def results(self, server: Endpoint) -> Results:
        if self.scores:
            ranked = _ask(server, "/v1/rerank", query=QUERY, documents=self.texts)["results"]
            return np.array([[each["relevance_score"]] for each in sorted(ranked, key=lambda r: r["index"])])
        return np.array(
            [each["embedding"] for each in _ask(server, "/v1/embeddings", input=self.texts)["data"]]
        )

    def likeness(self, first: Results, second: Results, *, of_prose: bool = False) -> float:
        """The least cosine of a text's two vectors, or the correlation of the scores."""
        first, second = (each[: len(self.prose) if of_prose else None] for each in (first, second))
        if self.scores:
            return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])
        lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        return float(((first * second).sum(1) / lengths).min())


def _ask(server: Endpoint, path: str, **body: Any) -> Any:
    status, reply = server.request(path, {"model": server.model} | body, timeout=600)
    if status != 200:
        raise SetupError(f"{path} of {server.model} gave {status}: {reply}")
    return reply


@contextmanager
def llama_server(peer: Peer, file: Path, scores: bool) -> Iterator[Endpoint]:
    server = Endpoint(free_port(), file)
    flags = (
        f"--{'reranking' if scores else 'embeddings'} --port {server.port} -np 1 -c 512 -ub 512 -t 1".split()
    )
    with Program([peer.program("llama-server"), "-m", file, *flags]) as program:
        wait_for(lambda: server.is_healthy() or program.process.poll() is not None, 120, "llama-server")
        if program.process.poll() is not None:
            raise SetupError(f"llama-server cannot serve {file}: {program.log()[-500:]}")
        yield server


def write_original(name: str, folder: Path, peer: Peer) -> Path:
    """A cross-encoder gives its logit, as from a GGUF."""
    if kind := TINY.get(name):
        tiny_embedder(folder, kind, **AS_PUBLISHED.get(kind, {}))
        if kind == "qwen3":
            edit_json(folder / "tokenizer_config.json", add_bos_token=False)
        if "roberta" in kind:
            edit_json(folder / "tokenizer_config.json", clean_up_tokenization_spaces=True)
            charsmap = base64.b64encode(bytes(vocabulary_of("nomic-bert-moe", peer)[CHARSMAP])).decode()
            edit_json(
                folder / "tokenizer.json",
                normalizer={"type": "Precompiled", "precompiled_charsmap": charsmap},
            )
    else:
        from huggingface_hub import snapshot_download

        wanted = ["*.json", "model.safetensors", "*.model", "vocab.txt"]
        shutil.copytree(
            snapshot_download(MODELS[name], allow_patterns=wanted, ignore_patterns="onnx/*"), folder
        )
    edit_json(folder / "config.json", sbert_ce_default_activation_function="torch.nn.Identity")
    return folder


def convertible(original: Path) -> Path:
    """A copy. The converter takes a unigram tokenizer only as XLM-RoBERTa's."""
    copy = Path(shutil.copytree(original, original.with_name(f"{original.name}-copy")))
    tokenizer, config = (
        json.loads((copy / f"{each}.json").read_text("utf-8")) for each in ("tokenizer", "config")
    )
    if (
        tokenizer["model"].get("type") == "Unigram" and config["model_type"] == "bert"
    ):  # positions count from 0
        edit_json(copy / "config.json", architectures=["XLMRobertaModel"], pad_token_id=None)
    return copy


def flattened(original: Path) -> Path:
    """A copy with the pooling's keys in the model's config, since `ollama create` mixes the two files up."""
    copy = Path(shutil.copytree(original, f"{original}-flat", ignore=shutil.ignore_patterns("1_Pooling")))
    edit_json(copy / "config.json", **json.loads((original / "1_Pooling/config.json").read_text()))
    (copy / "modules.json").write_text((copy / "modules.json").read_text().replace("1_Pooling", "."))
    return copy


@dataclass
class Comparison:
    peer: Peer
    ollama: OllamaServer | None
    failed: bool = False

    def rows(self, name: str, original: Path) -> Iterator[list[str]]:
        load = Workload.fitting(original)
        with serve(original, *QUIET) as server:
            exact = load.results(server)
        files = {kind: Path(f"{original}-{kind}.gguf") for kind in LEAST_COSINE}
        if self.ollama and name in BY_OLLAMA:
            files["F16, by Ollama"] = self.ollama.create(original.name, flattened(original))
        for kind, file in files.items():
            with llama_server(self.peer, file, load.scores) as server:
                theirs = load.results(server)
                tokens = [
                    _ask(server, "/tokenize", content=each, add_special=True)["tokens"] for each in load.texts
                ]
            from_theirs = f"{load.likeness(theirs, exact, of_prose=True):.6f}"
            try:
                checkpoint = open_checkpoint(file)
            except ModelError:
                self.failed |= name not in REFUSED
                yield [name, kind, "", "refused", "", from_theirs, ""]
                continue
            with serve(file, *QUIET) as server:
                ours = load.results(server)
            tokenizer = read_tokenizer(checkpoint, checkpoint.spec.vocab)
            same = sum(
                tokenizer.encode(text, True) == ids for text, ids in zip(load.texts, tokens, strict=True)
            )
            likeness = load.likeness(ours, theirs)
            least = (LEAST_CORRELATION if load.scores else LEAST_COSINE)[kind.partition(",")[0]]
            self.failed |= same < len(tokens) or not likeness >= least
            yield [
                *(name, kind, f"{same}/{len(tokens)}", f"{likeness:.6f}"),
                *(f"{load.likeness(ours, exact, of_prose=True):.6f}", from_theirs),
                self._with_ollama(load, file, ours, least),
            ]

    def _with_ollama(self, load: Workload, file: Path, ours: Results, least: float) -> str:
        """How many texts of the prose agree. Its own tokenizer cuts some elsewhere."""
        if not self.ollama or load.scores:
            return ""
        self.ollama.create("compared", file)
        try:
            theirs = load.results(Endpoint(self.ollama.port, "compared"))
        except SetupError:
            return "fails"
        finally:
            self.ollama.run("stop", "compared")
        each = [load.likeness(ours[[row]], theirs[[row]]) for row in range(len(load.prose))]
        return f"{sum(cosine >= least for cosine in each)}/{len(each)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"all by default: {', '.join([*MODELS, *TINY])}")
    add("--cache", type=Path, default=user_cache_folder() / "baton-bench", help="where llama.cpp is built")
    add("--ollama", metavar="PROGRAM", help="also compare with this Ollama")
    add("--write", action="store_true", help="rewrite the table in docs/results/gguf.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - {*MODELS, *TINY}:
        parser.error(f"there is no case {min(unknown)}")
    peer, names, rows = Peer(arguments.cache), arguments.cases or [*MODELS, *TINY], []
    peer.program("llama-server")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ollama = arguments.ollama and stack.enter_context(ollama_server(arguments.ollama, scratch / "ollama"))
        originals = {name: write_original(name, scratch / f"model-{i}", peer) for i, name in enumerate(names)}
        jobs = [
            [str(copy), "--outtype", kind.lower(), "--outfile", f"{original}-{kind}.gguf", DENSE_FLAG]
            for original, copy in zip(originals.values(), map(convertible, originals.values()), strict=True)
            for kind in LEAST_COSINE
        ]
        convert(peer, jobs, "--tokenizers")
        comparison = Comparison(peer, ollama)
        for name, original in originals.items():
            for row in comparison.rows(name, original):
                print(*row, sep=" | ", file=sys.stderr, flush=True)
                rows.append(row)
        peers = VERSION + (f", and {ollama.version()}" if ollama else "")
    header = ["Model", "File", "Same tokens", "Baton and llama.cpp", "Baton and the original"]
    header += ["llama.cpp and the original", "Baton and Ollama"]
    publish("gguf.md", "gguf-embeddings", f"{table(header, rows)}\n\nWith {peers}.", write=arguments.write)
    return int(comparison.failed)


if __name__ == "__main__":
    sys.exit(main())
