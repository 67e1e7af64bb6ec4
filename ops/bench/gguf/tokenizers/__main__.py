"""Compares the tokenizers that Baton makes of GGUF metadata with llama.cpp's.

It takes llama.cpp's vocabulary files, a vocabulary built for each pre-tokenizer, and any models that are
named. Each line counts agreements: with llama.cpp's recorded cases, on seeded texts, in the bytes of each
token, and in the tokens that end a reply. The exit status is 1 if any of those differ.
"""

import argparse
import re
import sys
import tempfile
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from gguf import GGUFValueType

from baton.gateway.chat.loading import load_model
from baton.gateway.chat.model import ServedModel
from baton.gateway.chat.prompts.encoding import encode_prompt
from baton.gateway.request import Conversation, Message
from baton.host.cache import user_cache_folder
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.model.gguf.header import read_header
from baton.model.gguf.text.keys import PREFIX, Metadata
from baton.model.gguf.text.rules import RULES
from baton.model.gguf.text.unigram import CHARSMAP
from baton.model.tokenizer.reader import Tokenizer, read_pieces, read_tokenizer
from baton.model.tokenizer.spelling import Spelling
from ops.bench.gguf.tokenizers import built
from ops.bench.gguf.tokenizers.llama import LlamaTokenizer
from ops.bench.gguf.tokenizers.texts import CHARACTERS, in_contexts, varied_texts
from ops.bench.suite.peer import Peer
from tests.support.gguf.vocabulary import MetadataFiles
from tests.support.gguf.writer import write_gguf

CASE_END = "\n__ggml_vocab_test__\n"
UNSPELT = re.compile(rb"\Z|.*\[UNK_BYTE_0x", re.DOTALL)  # padding, and pieces that llama.cpp cannot decode
WIDE_SPACE = r"[ \t-\r]*[^\S\0-\x7f]"
PARTED_MARK = re.compile("[\0-\x1f\x7f]\u0301")
SWEPT_TOGETHER = 64
Encode = Callable[[str], object]


@dataclass
class Comparison:
    library: Path
    scratch: Path
    texts: int
    failed: bool = False

    def of_file(self, name: str, file: Path) -> None:
        files = MetadataFiles(_metadata(file))
        start = time.process_time()
        try:
            files.read("tokenizer.json")
        except ModelError as error:
            print(f"{name:22} refused: {str(error).partition('. ')[0]}")
            return
        seconds = time.process_time() - start
        ours = read_tokenizer(files, files.vocab)
        with closing(LlamaTokenizer(self.library, file)) as theirs:
            counts = {"recorded": self._count(*_recorded(file, ours))} if Path(f"{file}.out").exists() else {}
            texts = self._texts(ours, files.metadata)
            counts["texts"] = self._count(
                texts, lambda text: ours.encode(text, True), lambda text: theirs.encode(text, True)
            )
            spelt = [token for token in range(theirs.size) if not UNSPELT.match(theirs.spell(token))]
            counts["spellings"] = self._count(spelt, Spelling(ours).spell, theirs.spell)
            ends = orjson.loads(files.read("generation_config.json"))["eos_token_id"]
            either = sorted({*ends, *(their_ends := theirs.ends())})
            counts["ends"] = self._count(either, ends.__contains__, their_ends.__contains__)
        print(
            f"{name:22}", *(f"{what} {count}," for what, count in counts.items()), f"made in {seconds:.2f} s"
        )

    def of_metadata(self, name: str, metadata: Metadata) -> None:
        self.of_file(name, self._written(metadata))

    def _written(self, metadata: Metadata) -> Path:
        """llama.cpp takes a token's id only as an unsigned number."""
        ids = {key: (value, GGUFValueType.UINT32) for key, value in metadata.items() if key.endswith("_id")}
        kept = {key: value for key, value in metadata.items() if key.startswith((PREFIX, "general.name"))}
        return write_gguf(self.scratch / "built.gguf", {"general.architecture": "llama"} | kept | ids, {})

    def with_original(self, file: Path, model: str) -> None:
        """Differences here are llama.cpp's own, and are shown and not counted as failures."""
        sides = MetadataFiles(_metadata(file)), open_checkpoint(model)
        vocab = sides[0].vocab
        ours, original = (read_tokenizer(each, vocab) for each in sides)
        texts = self._texts(ours, sides[0].metadata)
        plain = _agreeing(
            texts, lambda text: ours.encode(text, True), lambda text: original.encode(text, True)
        )
        pieces = _agreeing(range(vocab), *(read_pieces(each, vocab).get for each in sides))
        models = [load_model(each, vocab=vocab, context=1 << 20) for each in sides]
        chats = [_chat(texts, index) for index in range(len(texts) // 10)]
        prompts = _agreeing(chats, *(partial(_prompt_text, each) for each in models))
        print(
            f"{'':22} against {model}: texts {plain}/{len(texts)}, pieces {pieces}/{vocab}, "
            f"text of chat prompts {prompts}/{len(chats)}, ends {models[0].eos} and {models[1].eos}"
        )

    def sweep(self, name: str, metadata: Metadata) -> None:
        """Only characters that are newer than one side's Unicode tables may differ."""
        files = MetadataFiles(metadata)
        ours, differing = read_tokenizer(files, files.vocab), []
        with closing(LlamaTokenizer(self.library, self._written(metadata))) as theirs:

            def agree(characters: Sequence[str]) -> bool:
                text = "".join(map(in_contexts, characters))
                return ours.encode(text) == theirs.encode(text)

            for start in range(0, len(CHARACTERS), SWEPT_TOGETHER):
                if not agree(some := CHARACTERS[start : start + SWEPT_TOGETHER]):
                    differing += [each for each in some if not agree(each)]
        known = [f"U+{ord(each):04X}" for each in differing if unicodedata.category(each) != "Cn"]
        self.failed |= bool(known)
        print(
            f"{name:22} characters {len(CHARACTERS) - len(differing)}/{len(CHARACTERS)}; "
            f"{len(known)} of the others are in Unicode {unicodedata.unidata_version}",
            *known[:8],
        )

    def _texts(self, tokenizer: Tokenizer, metadata: Metadata) -> list[str]:
        """Leaves out the known differences: in the spaces after a token of Phi-3's, and in a charsmap."""
        added = [token for _, token in sorted(tokenizer.added.items())]
        used = added[:200] + added[-20:]  # of thousands, the rest are reserved
        stripping = "|".join(re.escape(token.content) + WIDE_SPACE for token in used if token.rstrip)
        texts = varied_texts(self.texts, len(metadata[PREFIX + "tokens"]), [each.content for each in used])
        if CHARSMAP in metadata:
            return [text for text in texts if not PARTED_MARK.search(text)]
        return [text for text in texts if not (stripping and re.search(stripping, text))]

    def _count(
        self, cases: Sequence[Any], ours: Callable[[Any], object], theirs: Callable[[Any], object]
    ) -> str:
        same = _agreeing(cases, ours, theirs)
        self.failed |= same < len(cases)
        return f"{same}/{len(cases)}"


def _agreeing(cases: Sequence[Any], ours: Callable[[Any], object], theirs: Callable[[Any], object]) -> int:
    """Shows the shortest case that differs."""
    differing = [case for case in cases if ours(case) != theirs(case)]
    if differing:
        case = min(differing, key=lambda case: len(repr(case)))
        print(f"    {case!r}: {ours(case)!r:.200} is not {theirs(case)!r:.200}")
    return len(cases) - len(differing)


def _metadata(file: Path) -> Metadata:
    with file.open("rb") as opened:
        return read_header(opened, str(file)).metadata


def _recorded(file: Path, tokenizer: Tokenizer) -> tuple[list[str], Encode, Encode]:
    texts = Path(f"{file}.inp").read_bytes().decode().split(CASE_END)
    lines = Path(f"{file}.out").read_text().splitlines()
    expected = {text: list(map(int, line.split())) for text, line in zip(texts, lines, strict=False)}
    return list(expected), tokenizer.encode, expected.get


def _chat(texts: Sequence[str], index: int) -> Conversation:
    roles = ("system", "user", "assistant", "user")[index % 2 :]
    return Conversation(tuple(Message(role, texts[4 * index + i]) for i, role in enumerate(roles)))


def _prompt_text(model: ServedModel, chat: Conversation) -> str:
    return model.vocabulary.decode(encode_prompt(model, chat, model.context) or ())


def _variants(models: Path) -> Iterator[tuple[str, Metadata]]:
    llama2, phi3 = (dict(_metadata(models / f"ggml-vocab-{name}.gguf")) for name in ("llama-spm", "phi-3"))
    yield "like Gemma 3", built.like_gemma3(_metadata(models / "ggml-vocab-gemma-4.gguf"))
    yield (
        "llama-spm, no prefix",
        llama2 | {PREFIX + "add_space_prefix": False, PREFIX + "add_eos_token": True},
    )
    yield "phi-3, renamed", phi3 | {"general.name": "Other"}


def main() -> int:
    parser = argparse.ArgumentParser("python -m ops.bench.gguf.tokenizers", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="FILE[=MODEL]", help="a GGUF file, and the model that it was made from")
    add("--cache", type=Path, default=user_cache_folder() / "baton-bench", help="where llama.cpp is built")
    add("--texts", type=int, default=2000, help="seeded texts for each vocabulary")
    add("--sweep", action="store_true", help="also try each rule on every character (some minutes)")
    options = parser.parse_args()
    peer = Peer(options.cache)
    library, models = peer.program("llama-server").with_name("libllama.so"), peer.source / "models"
    with tempfile.TemporaryDirectory() as scratch:
        compare = Comparison(library, Path(scratch), options.texts)
        for file in sorted(models.glob("ggml-vocab-*.gguf")):
            compare.of_file(file.name.removeprefix("ggml-vocab-"), file)
        for name, metadata in _variants(models):
            compare.of_metadata(name, metadata)
        trained = built.trained()
        rules = {name: rule for name, rule in RULES.items() if rule.in_bytes}
        for name in rules:
            compare.of_metadata(name, trained | {PREFIX + "pre": name})
        for file, _, model in (each.partition("=") for each in options.models):
            compare.of_file(Path(file).name, Path(file))
            if model:
                compare.with_original(Path(file), model)
        if options.sweep:
            for name in {rule.patterns: name for name, rule in reversed(rules.items())}.values():
                compare.sweep(name, built.telling_classes() | {PREFIX + "pre": name})
    return int(compare.failed)


if __name__ == "__main__":
    sys.exit(main())
