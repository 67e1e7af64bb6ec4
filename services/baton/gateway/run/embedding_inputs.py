"""From texts to the mesh's pooled jobs, with the tokens that sentence-transformers gives them.

Pure and blocking. A text that spells a special token has that token, as it does there, or its vector would
differ from those in people's indexes. It cannot move a pair's boundary, since each text is tokenized alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from baton.gateway.chat.model import ServedModel
from baton.gateway.chat.vocabulary import SLICE_CHARS
from baton.gateway.errors import ApiError, quote
from baton.gateway.limits import MAX_REQUEST_TOKENS
from baton.gateway.mesh.interface import Job, PooledRows
from baton.model.encoder import Pooling
from baton.model.tokenizer.frames import Frame, longest_first
from baton.protocol.sampling import Sampling

NO_SAMPLING = Sampling(max_tokens=0)
BATCH_TEXTS = 32  # in one call of the tokenizer, which holds about 100 bytes for each of their tokens
UNSETTLED_TOKENS = 128  # at the end of a text's first part, which the rest of it may change
MOST_READ_CHARS = 2**20  # of one text, since the tokenizer holds about 50 bytes for each

T = TypeVar("T")
Input = str | tuple[int, ...]
TextRole = Literal["query", "document"]
Side = Literal["left", "right"]
PROMPT_NAMES: dict[TextRole, tuple[str, ...]] = {
    "query": ("query",),
    "document": ("document", "passage", "corpus"),
}


@dataclass(frozen=True, slots=True)
class Truncation:
    """A request's leave to cut its texts."""

    tokens: int | None = None  # with the special ones; None: as many as the model takes
    side: Side | None = None  # which end goes; None: as the tokenizer says
    document_tokens: int | None = None  # of a document that is ranked, even if more would fit


def prompt_for(pooling: Pooling, name: str | None = None, role: TextRole | None = None) -> str:
    """What goes before a text: the prompt of that name, or the model's for that role, or its default."""
    prompts = dict(pooling.prompts)
    if name is not None and name not in prompts:
        known = ", ".join(map(quote, prompts)) or "none"
        raise ApiError(f"This model has no prompt named {quote(name)}. It has: {known}.", param="prompt_name")
    names = (name,) if name is not None else PROMPT_NAMES[role] if role else ()
    return next((prompts[each] for each in names if each in prompts), pooling.default_prompt)


def _indexed(param: str, inputs: Sequence[T]) -> dict[str, T]:
    return {f"{param}[{index}]": each for index, each in enumerate(inputs)}


class JobWriter:
    """Makes one request's jobs. Raises a 400 that names the text at fault."""

    def __init__(
        self, model: ServedModel, pooling: Pooling, context: int, truncation: Truncation | None
    ) -> None:
        self.jobs: list[Job] = []
        self.tokens = 0
        self._model, self._pooling, self._tokenizer = model, pooling, model.vocabulary.tokenizer
        self._may_cut, truncation = truncation is not None, truncation or Truncation()
        self._limit = min(context, truncation.tokens or context)
        self._side = truncation.side or self._tokenizer.truncation_side
        self._document_tokens = truncation.document_tokens
        self._ids: dict[int, int] = {}  # one object for each id takes a quarter of the memory

    def add_inputs(
        self, inputs: Sequence[Input], param: str, prompt: str, *, framed: bool = True, ranked: bool = False
    ) -> None:
        """Ids are taken as they are, with no prompt and no special tokens added."""
        frame = self._tokenizer.single_frame if framed else Frame(((), ()))
        room, skipped = self._room(frame, 1), self._skipped(prompt, frame)
        if ranked and self._document_tokens:
            room = min(room, len(self._tokenizer.encode(prompt)) + self._document_tokens)
        named = _indexed(param, inputs) if len(inputs) != 1 or ranked else {param: inputs[0]}
        texts = self._tokenized({where: t for where, t in named.items() if isinstance(t, str)}, prompt)
        for where, given in named.items():
            if isinstance(given, str):
                tokens, is_whole = next(texts)
                self._check_fit(len(tokens) + frame.size, is_whole, f"`{where}`", where)
                self._add(frame.around(self._cut(tokens, room)), where, skipped=skipped)
            else:
                self._check_fit(len(given), True, f"`{where}`", where)
                self._add(self._cut_ids(given), where)

    def add_pairs(self, query: str, documents: Sequence[str], prompt: str) -> None:
        frame = self._tokenizer.pair_frame
        room = self._room(frame, 2)
        ((asked, is_query_whole),) = self._tokenized({"query": query}, prompt)
        self._check_fit(len(asked) + frame.size, is_query_whole, "`query`", "query")
        named = _indexed("documents", documents)
        for where, (tokens, is_whole) in zip(named, self._tokenized(named, ""), strict=True):
            self._check_fit(len(asked) + len(tokens) + frame.size, is_whole, f"`query` with `{where}`", where)
            first, second = longest_first(
                len(asked), min(len(tokens), self._document_tokens or len(tokens)), room
            )
            pair = frame.around(self._cut(asked, first), self._cut(tokens, second))
            self._add(pair, where, second=frame.second(first))

    def _add(self, tokens: tuple[int, ...], where: str, *, skipped: int = 0, second: int = 0) -> None:
        if len(tokens) <= skipped:
            raise ApiError(
                f"`{where}` is empty, and this model makes no token of an empty text.", param=where
            )
        self._check_ids(tokens, where)
        self.tokens += len(tokens)
        if self.tokens > MAX_REQUEST_TOKENS:
            raise ApiError(
                f"At `{where}`, the request passes the limit of {MAX_REQUEST_TOKENS} tokens. Split it.",
                param=where,
                code="request_too_costly",
            )
        wanted = self._pooling.wanted(len(tokens), causal=self._model.causal)
        pooled = PooledRows(wanted, skipped if wanted > 1 else 0, second if second < len(tokens) else 0)
        self.jobs.append(Job(tuple(map(self._ids.setdefault, tokens, tokens)), NO_SAMPLING, pooled=pooled))

    def _room(self, frame: Frame, texts: int) -> int:
        if self._limit < frame.size + texts:
            raise ApiError(
                f"A limit of {self._limit} tokens leaves no room for text beside this model's "
                f"{frame.size} special tokens.",
                param="truncate_prompt_tokens",
            )
        return self._limit - frame.size

    def _skipped(self, prompt: str, frame: Frame) -> int:
        """The first tokens of a text, which are its prompt's, where the model does not pool those."""
        if self._pooling.include_prompt or not prompt:
            return 0
        tokens = frame.around(self._cut(self._tokenizer.encode(prompt), self._limit - frame.size))
        return len(tokens) - (bool(tokens) and tokens[-1] in self._model.vocabulary.special_ids)

    def _tokenized(self, named: Mapping[str, str], prompt: str) -> Iterator[tuple[list[int], bool]]:
        """Each text's own tokens, and whether they are all of them."""
        texts = list(named.items())
        for start in range(0, len(texts), BATCH_TEXTS):
            batch = texts[start : start + BATCH_TEXTS]
            short = iter(self._tokenizer.encode_all([prompt + t for _, t in batch if len(t) <= SLICE_CHARS]))
            for where, text in batch:
                is_short = len(text) <= SLICE_CHARS
                yield (next(short), True) if is_short else self._enough_of(prompt + text, where)

    def _enough_of(self, text: str, where: str) -> tuple[list[int], bool]:
        """Well over the limit's tokens from the end that stays, at a cost that the rest does not add to."""
        size = SLICE_CHARS
        while True:
            tokens = self._tokenizer.encode(text[-size:] if self._side == "left" else text[:size])
            if size >= len(text) or len(tokens) > 2 * self._limit + UNSETTLED_TOKENS:
                return tokens, size >= len(text)
            if size >= MOST_READ_CHARS:
                raise ApiError(
                    f"`{where}` has only {len(tokens)} tokens in {size} characters, and no more of a text is "
                    "read. Remove its padding or encoded data, or shorten it.",
                    param=where,
                    code="request_too_costly",
                )
            size *= 2

    def _cut(self, tokens: Sequence[int], length: int) -> Sequence[int]:
        return tokens[max(0, len(tokens) - length) :] if self._side == "left" else tokens[:length]

    def _cut_ids(self, ids: tuple[int, ...]) -> tuple[int, ...]:
        """Ids that have the model's special tokens around them keep those."""
        frame = self._tokenizer.single_frame
        inside = ids[len(frame.gaps[0]) : len(ids) - len(frame.gaps[1])]
        if len(ids) > self._limit > frame.size and frame.around(inside) == ids:
            return frame.around(self._cut(inside, self._limit - frame.size))
        return tuple(self._cut(ids, self._limit))

    def _check_fit(self, tokens: int, is_whole: bool, subject: str, param: str) -> None:
        if tokens > self._limit and not self._may_cut:
            size = tokens if is_whole else f"more than {self._limit}"
            raise ApiError(
                f"This model's maximum context length is {self._limit} tokens. However, {subject} has "
                f"{size} tokens, so the input is too long. Shorten it, or ask for it to be cut: with "
                '`"truncate_prompt_tokens": -1` on /v1, or on /api/embed with `"truncate": true`.',
                param=param,
                code="context_length_exceeded",
            )

    def _check_ids(self, ids: Sequence[int], where: str) -> None:
        for token in (min(ids, default=0), max(ids, default=0)):
            if not 0 <= token < self._model.vocab:
                raise ApiError(
                    f"`{where}` holds the token id {token}; this model's ids run from 0 to "
                    f"{self._model.vocab - 1}. LangChain's OpenAIEmbeddings sends another model's ids "
                    "unless it has `check_embedding_ctx_length=False`.",
                    param=where,
                )
