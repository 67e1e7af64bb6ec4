"""The one reader of a model's tokenizer, so that every service gives each id the same meaning.

Releases 0.x and 1.x of the tokenizers library share the file's format and little of their editing API, so
edits are made to the JSON before the library reads it. Only `Tokenizer.__init__` tells them apart. Encoding
releases the GIL and may run on any thread.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Protocol

import orjson
import tokenizers
from tokenizers import AddedToken

from baton.model.errors import ModelError
from baton.model.tokenizer.declared import CONFIG, DeclaredTokens, read_declared
from baton.model.tokenizer.frames import Frame
from baton.model.tokenizer.overrides import lower_casing, overruled_steps
from baton.model.tokenizer.ranks import CLASS, RANKS, ranks_document, takes_ranks
from baton.model.tokenizer.tekken import ROLE_TOKENS, TEKKEN, tekken_document
from baton.model.tokenizer.word_pieces import WORD_PIECES, word_pieces_document

TOKENIZER = "tokenizer.json"


class ModelFiles(Protocol):
    """A model's small files, as a `Checkpoint` gives them. A file that the model lacks is None."""

    name: str

    def read(self, name: str) -> bytes | None: ...

    def read_object(self, name: str) -> dict[str, Any] | None: ...


class Tokenizer:
    def __init__(self, loaded: Any, steps: dict[str, Any], unknown: str) -> None:
        """`loaded` is the library's tokenizer, and `steps` its JSON less the model and the added tokens."""
        self.unknown = unknown  # the token for characters that the vocabulary lacks
        self.truncation_side: Literal["left", "right"] = "right"  # where its callers cut a text
        self._model, self._steps = loaded.model, steps
        self.added: Mapping[int, AddedToken]
        if hasattr(loaded, "compile"):  # 1.x, where a tokenizer only describes the one that does the work
            # Its pool would compete with the kernels' threads, and does not heed TOKENIZERS_PARALLELISM.
            tokenizers.set_max_threads(1)  # type: ignore[attr-defined, unused-ignore]
            self._ready = loaded.compile()
            self._encode, self.added = self._ready.encode_batch, self._ready.added_tokens
        else:
            self._ready = loaded
            self._encode, self.added = loaded.encode_batch_fast, loaded.get_added_tokens_decoder()
        self._added_ids = {token.content: i for i, token in self.added.items()}

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        # In 0.x only the batch calls release the GIL.
        ids: list[int] = self._encode([text], add_special_tokens=add_special_tokens)[0].ids
        return ids

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        """With no special tokens."""
        return [each.ids for each in self._encode(texts, add_special_tokens=False)]

    @cached_property
    def single_frame(self) -> Frame:
        return self._frame("a")

    @cached_property
    def pair_frame(self) -> Frame:
        return self._frame("a", "b c")

    def _frame(self, *texts: str) -> Frame:
        (whole,) = self._encode([texts if texts[1:] else texts[0]], add_special_tokens=True)
        return Frame.found_in(whole.ids, whole.type_ids, self.encode_all(texts))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._ready.decode(tokens, skip_special_tokens=False))

    def piece(self, token: int) -> str:
        """The token as the vocabulary writes it; empty for an id that it lacks."""
        return self._ready.id_to_token(token) or ""

    def id_of(self, piece: str) -> int | None:
        # 1.x knows an added token by its normalized text alone.
        token: int | None = self._added_ids.get(piece, self._ready.token_to_id(piece))
        return token

    def with_added(self, tokens: Iterable[AddedToken]) -> "Tokenizer":
        """One with these added tokens in place of its own. The two share the model, which is the bulk."""
        loaded = _load(self._steps | {"model": {"type": "BPE", "vocab": {}, "merges": []}})
        loaded.model = self._model
        loaded.add_tokens(list(tokens))
        return Tokenizer(loaded, self._steps, self.unknown)

    def join(self, pieces: Sequence[str]) -> str:
        """What the decoder makes of some pieces, whether or not the vocabulary has them."""
        vocab = {piece: i for i, piece in enumerate(dict.fromkeys(pieces))}
        model = {"type": "WordLevel", "vocab": vocab, "unk_token": pieces[0]}
        steps = {key: value for key, value in self._steps.items() if key in ("version", "decoder")}
        probe = Tokenizer(_load(steps | {"model": model}), steps, pieces[0])
        return probe.decode([vocab[piece] for piece in pieces])


def declared_tokens(files: ModelFiles) -> DeclaredTokens:
    """Those of the model's files, and the roles that go without saying in a `tekken.json`."""
    declared = read_declared(files.read_object)
    if not _is_tekken(files):
        return declared
    return replace(declared, named={**read_declared({CONFIG: ROLE_TOKENS}.get).named, **declared.named})


def read_tokenizer(
    files: ModelFiles, vocab: int, declared: DeclaredTokens | None = None, *, lower_case: bool = False
) -> Tokenizer:
    """It never truncates or pads. `declared` replaces the tokens that the model's other files declare."""
    config = files.read_object(CONFIG) or {}
    with _document(files, vocab, declared) as document:
        side = config.get("truncation_side") or (document.get("truncation") or {}).get("direction")
        document |= {"truncation": None, "padding": None, **overruled_steps(config)}
        if lower_case:
            document["normalizer"] = lower_casing(document.get("normalizer"))
        steps = {key: value for key, value in document.items() if key not in ("model", "added_tokens")}
        unknown = document["model"].get("unk_token") or "<unk>"
        text = orjson.dumps(document).decode()
        document.clear()  # so that the library can reuse its memory
        tokenizer = Tokenizer(tokenizers.Tokenizer.from_str(text), steps, unknown)
    tokenizer.truncation_side = "left" if side in ("left", "Left") else "right"
    return tokenizer


def read_pieces(files: ModelFiles, vocab: int) -> dict[int, str]:
    """Each id's piece, added tokens included, without the cost of building the tokenizer."""
    with _document(files, vocab) as document:
        added = {int(token["id"]): token["content"] for token in document["added_tokens"]}
        return {int(token): piece for piece, token in _model_pieces(document).items()} | added


@contextmanager
def _document(
    files: ModelFiles, vocab: int, declared: DeclaredTokens | None = None
) -> Iterator[dict[str, Any]]:
    """The JSON, with the declared tokens that fit in `vocab` ids. A failure in its use blames the file."""
    declared = declared or declared_tokens(files)
    document, file = files.read_object(TOKENIZER), TOKENIZER
    if _is_tekken(files):
        document, file = (
            tekken_document(files.read_object(TEKKEN) or {}, vocab, f"{files.name}: {TEKKEN}"),
            TEKKEN,
        )
    elif document is None and (listed := files.read(WORD_PIECES)) is not None:
        config, file = files.read_object(CONFIG) or {}, WORD_PIECES
        document = word_pieces_document(listed, config, declared, f"{files.name}: {file}")
    elif document is None:
        document, file = _from_ranks(files, vocab, declared), RANKS
    try:
        own = document.get("added_tokens") or ()
        document["added_tokens"] = declared.added_to(own, _model_pieces(document), vocab)
        yield document
    except Exception as error:  # the library raises nothing narrower
        cause = f"it has no {error}." if isinstance(error, KeyError) else error
        raise ModelError(f"{files.name}: {file} is not a valid tokenizer: {cause}") from error


def _is_tekken(files: ModelFiles) -> bool:
    return files.read(TOKENIZER) is None and files.read(TEKKEN) is not None


def _from_ranks(files: ModelFiles, vocab: int, declared: DeclaredTokens) -> dict[str, Any]:
    lack = f"{files.name} has no {TOKENIZER}. transformers' `save_pretrained` writes one."
    if (data := files.read(RANKS)) is None:
        raise ModelError(lack)
    if not takes_ranks(config := files.read_object(CONFIG) or {}):
        raise ModelError(f"{lack} Baton reads {RANKS} only for {CLASS}, not {config['tokenizer_class']!r}.")
    return ranks_document(data, declared, vocab, f"{files.name}: {RANKS}")


def _model_pieces(document: Mapping[str, Any]) -> dict[str, int]:
    listed = document["model"]["vocab"]  # a Unigram model has a list of pieces and their scores
    return listed if isinstance(listed, dict) else {entry[0]: i for i, entry in enumerate(listed)}


def _load(document: Mapping[str, Any]) -> Any:
    return tokenizers.Tokenizer.from_str(orjson.dumps(document).decode())
