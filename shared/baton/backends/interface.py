"""What a stage and a sampler ask of a back end.

Calls block, release the GIL while they compute, and come from one thread at a time. Input that does not
fit the model or the KV cache raises `ValueError` before anything is read or written.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from baton.model.blocks import Body
from baton.model.errors import ModelError
from baton.protocol.images import ImageTile
from baton.protocol.sampling import Sampling, Token
from baton.protocol.state import StateUse

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
Code = TypeVar("Code")

FIRST_SLOT = StateUse()  # for a lone sequence that takes no row back


@dataclass(frozen=True)
class Runtime:
    """How a worker computes."""

    backend: str = "native"
    device: str = "cpu"
    threads: int = 1
    quant: str = "none"
    isa: str | None = None  # a kernel set; None is the fastest that the CPU has
    sparse: int = 0  # how many tokens a row attends to; 0 is all
    kv_quant: str = "none"
    keep_packed: bool = True  # the native back end stores the weights that it packs, and maps them
    keep_plain: bool = False  # and those that are not quantised too


@dataclass(frozen=True, slots=True)
class Span:
    """One sequence's rows in a step: positions `position` to `position + count - 1`.

    In a model that is not causal it is the whole sequence, needs no pages, and wants its *first* rows.
    """

    position: int
    count: int
    pages: Sequence[int]  # the sequence's pages from position 0, enough to hold the last row
    wanted: int  # how many of the last rows go on to the sampler
    # Sliding layers number their pages apart, and let go of those behind the window. These are the sequence's
    # from its page `window_start` on, enough for all that the rows see. None: they are numbered as `pages`.
    window_pages: Sequence[int] | None = None
    window_start: int = 0
    state: StateUse = FIRST_SLOT  # only recurrent layers read it
    second_text: int = 0  # the position at which a pair's token type becomes 1, or 0 if it never does
    images: Sequence[ImageTile] = ()  # all of the sequence's tiles, in order

    @property
    def window_table(self) -> tuple[Sequence[int], int]:
        """The sliding layers' pages, and how many of the sequence's come before the first of them."""
        return (self.pages, 0) if self.window_pages is None else (self.window_pages, self.window_start)


@dataclass(frozen=True, slots=True)
class Pick:
    """One row's question: which token follows `history`? Its position is `len(history)`."""

    sampling: Sampling
    history: Ints
    prompt_length: int
    given: int | None = None  # score this token rather than choose one
    mask: bytes | None = None  # a bit for each token that may be chosen, lowest first

    def penalised(self) -> tuple[Ints, int]:
        """The history and the prompt's length, as the penalties are to see them.

        Within a window, every token counts as generated. Those before it become a prompt of the last token
        alone, which adds nothing to any penalty and keeps the position.
        """
        if not (window := self.sampling.penalty_window):
            return self.history, self.prompt_length
        history, start = self.history.copy(), max(0, len(self.history) - window)
        history[:start] = history[-1:]
        return history, start


class Layers(Protocol):
    """A range of layers and its KV cache."""

    def reserve(self, pages: int, window_pages: int | None = None, state_slots: int = 1) -> None:
        """Replace the KV cache with an empty one of `pages` pages. Memory is taken as pages are used.

        Sliding layers get `window_pages` instead, if that is given. Recurrent layers get `state_slots` slots.
        """
        ...

    def forward(
        self,
        spans: Sequence[Span],
        inputs: Ints | Floats,
        image_rows: Floats | None = None,
        part: range | None = None,
    ) -> Floats:
        """Run the spans' rows, in order.

        `inputs` is token ids [rows] where the range starts at layer 0, else [rows, spec.carried]. So is the
        result, unless the range ends the model: then it is the residual [wanted rows, hidden].
        At layer 0, `image_rows` is [the rows that lie in tiles, hidden], in order, as a tower made them.
        A row that overflows, or follows one that did in its sequence, is not finite. No other is affected.
        A row may run again into the slot that holds it, and leaves the later slots of its page as they are.
        Recurrent layers can run it again only from a snapshot, or if it was tentative.
        With `part`, only those of the layers run, as if they were the range. It lies between `spec.cuts`.
        """
        ...


class Head(Protocol):
    """The final norm, the output head and sampling."""

    def pick(self, residual: Floats, picks: Sequence[Pick]) -> list[Token | None]:
        """One token for each row of `residual` [rows, hidden], or None where its logits are not finite."""
        ...

    def logits(self, residual: Floats) -> Floats:
        """Raw logits [rows, vocab], for tests and measurements."""
        ...


class Pooler(Protocol):
    """Any final norm, the pooling and the dense layers of a model that embeds or scores."""

    def pool(self, rows: Floats, counts: Sequence[int], skipped: Sequence[int] = ()) -> Floats:
        """[texts, dimensions], not yet normalised. A text that overflowed is NaN, and no other is affected.

        `rows` has each text's wanted rows in turn, and `counts` their numbers. `skipped` has the rows of each
        one's prompt, where those are left out. A text's last row never is.
        """
        ...


class TileEncoding(Protocol):
    """One tile on its way through a tower. It has its own state, so several may be under way."""

    def advance(self, stop: int) -> None:
        """Runs the tower rows that are left before `stop`, which is a multiple of `TowerSpec.granule`."""
        ...

    @property
    def rows(self) -> Floats:
        """[tokens, the text model's hidden], once all of `TowerSpec.work` is done."""
        ...


class Tower(Protocol):
    def start(self, pixels: NDArray[np.uint8]) -> TileEncoding:
        """`pixels` is RGB [height, width, 3]. Nothing is computed yet."""
        ...


def code_for(body: Body, table: Mapping[type[Body], Code], backend: str) -> Code:
    """Looks a kind of block up in a back end's table."""
    if type(body) not in table:
        raise ModelError(f"The {backend} back end cannot run this model's {type(body).__name__} blocks.")
    return table[type(body)]
