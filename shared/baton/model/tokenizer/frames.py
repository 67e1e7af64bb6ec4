"""The special tokens that a tokenizer puts around one text or a pair, and how a pair is cut to a length.

With a frame as plain data, a text is tokenized once, however many pairs it is in and wherever it is cut.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

from baton.model.errors import ModelError


@dataclass(frozen=True, slots=True)
class Frame:
    gaps: tuple[tuple[int, ...], ...]  # the tokens before each text, and after the last
    typed_from: int | None = None  # how many of those precede the first token of type 1, if there is one

    @classmethod
    def found_in(cls, ids: Sequence[int], types: Sequence[int], texts: Sequence[Sequence[int]]) -> "Frame":
        """From what a tokenizer made of some texts, and their own tokens."""
        for cuts in combinations_with_replacement(range(len(ids) - sum(map(len, texts)) + 1), len(texts)):
            gaps, at = [], 0
            for (start, stop), text in zip(pairwise((0, *cuts)), texts, strict=True):
                gaps.append(tuple(ids[at : at + stop - start]))
                at += stop - start + len(text)
            typed_from = types.index(1) - len(texts[0]) if len(texts) > 1 and 1 in types else None
            frame = cls((*gaps, tuple(ids[at:])), typed_from)
            if frame.around(*texts) == tuple(ids):
                return frame
        raise ModelError("The tokenizer's post-processor repeats, drops or reorders the texts that it joins.")

    @property
    def size(self) -> int:
        return sum(map(len, self.gaps))

    def around(self, *texts: Sequence[int]) -> tuple[int, ...]:
        tokens = list(self.gaps[0])
        for text, gap in zip(texts, self.gaps[1:], strict=True):
            tokens += text
            tokens += gap
        return tuple(tokens)

    def second(self, first_length: int) -> int:
        """The position at which a pair's tokens of type 1 begin, or 0 if it has none."""
        return 0 if self.typed_from is None else first_length + self.typed_from


def longest_first(first: int, second: int, room: int) -> tuple[int, int]:
    """The lengths that transformers leaves of a pair: the longer text gives way until they are level."""
    if first + second <= room:
        return first, second
    shorter = min(first, second, room // 2)
    return (room - shorter, shorter) if first > second else (shorter, room - shorter)
