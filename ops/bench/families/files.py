"""Makes the random checkpoints and the GGUF files, and keeps them for later runs.

A checkpoint is stamped with its shape once it is whole. When the shape changes, it is made again, and so are
its GGUF files.
"""

import json
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice, product
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from numpy.typing import ArrayLike

from baton.model.weights import widen
from ops.bench.families import chat_format
from ops.bench.families.shapes import FamilyModel, all_models
from ops.bench.suite.models import Model
from ops.bench.suite.peer import Peer
from tests.support import tiny

TensorEdit = Callable[[np.ndarray], ArrayLike]
EDIT_BLOCK = 1 << 20  # values at a time
GAIN = 64


def _by_turns(first: float, second: float) -> TensorEdit:
    return lambda values: np.resize([first, second], len(values))


# Random layers magnify a small error, Gemma's nearly 40 times, until two servers that round differently have
# no output in common. These edits, each of the tensors whose names have that ending, steady the models. In a
# hybrid the embedding grows to about the size of what the layers add. The final norm takes that gain back,
# with signs that keep the tied head from always naming the last token.
LARGER_EMBEDDING = {"embed_tokens.weight": lambda values: values * GAIN}
STEADY: Mapping[str, Mapping[str, TensorEdit]] = {
    "gemma4": {"layer_scalar": lambda _: 1.0, "q_norm.weight": lambda _: 0.125},
    "qwen35": LARGER_EMBEDDING
    | {"model.norm.weight": _by_turns(1 / GAIN - 1, -1 / GAIN - 1)},  # used as 1 + w
    "lfm2": LARGER_EMBEDDING | {"embedding_norm.weight": _by_turns(1 / GAIN, -1 / GAIN)},
}


class FamilyPeer(Peer):
    """Rounds each matrix to the format that Baton gives it."""

    def converter(self, model: Model) -> list[str | Path]:
        if isinstance(model, FamilyModel):
            options = ["--no-mtp"] if "mtp_num_hidden_layers" in model.shape else []
            return [sys.executable, Path(__file__).with_name("convert.py"), self.source, *options]
        return super().converter(model)

    def rounding(self, model: Model) -> tuple[list[str], str]:
        # A tied head is the embedding. Experts that are named with their stored type are copied.
        options = ["--pure", "--output-tensor-type", "q8_0", "--token-embedding-type", "q8_0"]
        if isinstance(model, FamilyModel) and (coding := model.shape.get("coding")):
            options += ["--tensor-type", f"_exps={coding}"]
        return options, model.peer_format


def make_files(models: Sequence[FamilyModel], peer: Peer) -> None:
    """Makes what is missing. The unrounded GGUF file of a checkpoint is deleted once it has been used."""
    for whole in dict.fromkeys(replace(model, format="bf16") for model in models):
        _make_checkpoint(whole, peer)
        for model in models:
            if model.size == whole.size:
                peer.gguf(model)
        peer.gguf_path(whole).unlink(missing_ok=True)


def _make_checkpoint(whole: FamilyModel, peer: Peer) -> None:
    folder = Path(whole.checkpoint)
    stamp, wanted = folder.with_suffix(".stamp"), json.dumps(whole.shape)
    if folder.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"writing {folder} ...", file=sys.stderr)
    stamp.unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    for model in (whole, *all_models(whole.work)):
        if model.size == whole.size:
            peer.gguf_path(model).unlink(missing_ok=True)
    tiny.tiny_checkpoint(folder, **whole.shape)
    _write_vocabulary(folder, whole.shape["vocab_size"], chat_format.WORDS if whole.is_hybrid else ())
    if whole.is_hybrid:
        tiny.edit_json(folder / "tokenizer_config.json", chat_template=chat_format.TEMPLATE)
    _edit_tensors(folder / "model.safetensors", STEADY.get(whole.size, {}))
    stamp.write_text(wanted)


def _write_vocabulary(folder: Path, size: int, whole_words: Sequence[str]) -> None:
    """Gives each token a text of its own in ASCII, so that a server can send it as soon as it is sampled."""
    pieces = [*tiny.CONTROL_TOKENS, *tiny.byte_alphabet()[:128]]
    words = ("".join(word) for length in count(2) for word in product(ascii_lowercase, repeat=length))
    merges = [(word[:-1], word[-1]) for word in islice(words, size - len(pieces) - len(whole_words))]
    model = tiny.bpe([*pieces, *map("".join, merges), *whole_words], merges)
    added = [tiny.added_token(*each) for each in enumerate(tiny.CONTROL_TOKENS)]
    added += [tiny.added_token(model["vocab"][word], word, special=False) for word in whole_words]
    tiny.edit_json(folder / "tokenizer.json", model=model, added_tokens=added)


def _edit_tensors(path: Path, edits: Mapping[str, TensorEdit]) -> None:
    """The tensors are in bf16."""
    with path.open("r+b") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        body = file.tell()
        for name, (ending, edit) in product(header, edits.items()):
            if name.endswith(ending):
                start, end = header[name]["data_offsets"]
                stored = np.memmap(file, "<u2", "r+", body + start, (end - start) // 2)
                for block in np.split(stored, range(EDIT_BLOCK, len(stored), EDIT_BLOCK)):
                    block[:] = np.asarray(edit(widen(block)), np.float32).view(np.uint32) >> 16
