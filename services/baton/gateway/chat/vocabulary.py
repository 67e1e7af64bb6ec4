"""Text to token ids, and each id back to its bytes.

A *control token* is an added token that is marked special, marks reasoning, or is written as markup
(`<tool_call>`, `[INST]`). Markup that a model's chats never use, such as Gemma's `<table>`, can be exempt.

`shield` puts a secret mark inside any that a client wrote, in whole or in part. The mark rides through the
chat template, and `encode_shielded` spells a marked token out as ordinary text. With nothing to spell out,
the result is the tokenizer's own.

Encoding releases the GIL and may run on any thread.
"""

import itertools
import os.path
import re
import secrets
from collections.abc import Collection, Iterable, Sequence

from tokenizers import AddedToken

from baton.gateway.chat.reasoning_markers import is_marker
from baton.model.tokenizer.reader import Tokenizer
from baton.model.tokenizer.spelling import Spelling

SLICE_CHARS = 32_768
SEAM_TOKENS = 16  # allowance for the tokens that cutting a text in two can add
NESTING = 32  # of groups in a pattern, whose compiler recurses

_MARKUP = re.compile(r"<.+>|\[.+\]|\uff5c.+\uff5c")
_CLOSING = re.compile(r"[>\]]")


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, used: str | None = None) -> None:
        """With `used`, markup that is not special is a control token only if that text holds it."""
        self.tokenizer, self._used = tokenizer, used
        self._added = tokenizer.added
        self.added: dict[str, int] = {t.content: i for i, t in self._added.items()}
        self.special: dict[str, int] = {t.content: i for i, t in self._added.items() if t.special}
        self.special_ids = frozenset(self.special.values())

        self._bytes: dict[int, bytes] = {}
        self._spelling = Spelling(tokenizer)
        self.pads_start = self._spelling.pads_start

        control = {i: t for i, t in self._added.items() if _is_control(t, used)}
        texts = {t.content for t in control.values()}
        self._control = _any_of(texts)
        self._openings = {text[:end] for text in texts for end in range(1, len(text))}
        self._insides = {inside for text in texts for inside in _insides(text)}
        self._longest = max(map(len, texts), default=0)
        # The unknown token also stands for characters that the vocabulary lacks.
        unknown = self.special.get(tokenizer.unknown)
        self.control_ids = frozenset(control.keys() - {unknown})

        # Digits pass unchanged through a template's filters.
        self._mark = _secret_digits()
        # A twin that shares the model but knows control tokens only by secret names.
        secret = _secret_digits()
        self._names = {t.content: f"<{secret}:{i}>" for i, t in control.items()}
        renamed = {
            i: AddedToken(self._names[t.content], lstrip=t.lstrip, rstrip=t.rstrip, normalized=False)
            if i in control
            else t
            for i, t in self._added.items()
        }
        self._twin = tokenizer.with_added(renamed.values())
        self._from_twin = {self._twin.id_of(t.content): i for i, t in renamed.items()}

    def reserving(self, pattern: str) -> "Vocabulary":
        """One in which all markup that matches is a control token too."""
        more = [
            text
            for text, i in self.added.items()
            if i not in self.control_ids and re.fullmatch(pattern, text)
        ]
        return Vocabulary(self.tokenizer, "\n".join([self._used, *more])) if more and self._used else self

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens)

    def far_exceeds(self, text: str, limit: int) -> bool:
        """Whether `text` is well past `limit` tokens, at a cost bounded by the limit and not the text."""
        if len(text) <= max(SLICE_CHARS, 4 * limit):
            return False
        count = 0
        for start in range(0, len(text), SLICE_CHARS):
            count += len(self.encode(text[start : start + SLICE_CHARS])) - SEAM_TOKENS
            if count > 2 * limit:
                return True
        return False

    def shield(self, text: str, allowed: Collection[str] = ()) -> str:
        """Mark the control tokens in a client's text, and any that the next field could complete."""
        cuts = set()
        match = self._control.search(text)
        while match:
            if match[0] not in allowed:
                cuts.add(match.start() + 1)
            match = self._control.search(text, match.start() + 1)
        end = len(text.rstrip())  # templates often trim
        cuts.update(i + 1 for i in range(max(0, end - self._longest), end) if text[i:end] in self._openings)
        edges = [0, *sorted(cuts), len(text)]
        return self._mark.join(text[a:b] for a, b in itertools.pairwise(edges))

    def shield_name(self, text: str) -> str:
        """As `shield`, for a key or a name, which a template may put in brackets to make a tag."""
        shielded = self.shield(text)
        start = len(text) - len(text.lstrip())
        if _CLOSING.split(text.strip(), maxsplit=1)[0] in self._insides:
            return shielded[: start + 1] + self._mark + shielded[start + 1 :]
        return shielded

    def shield_words(self, text: str, words: Iterable[str]) -> str:
        """As `shield`, and a template finds none of `words`, even those that are no token."""
        text = self.shield(text)
        for word in words:
            text = text.replace(word, word[:1] + self._mark + word[1:])
        return text

    def unshield(self, text: str) -> str:
        return text.replace(self._mark, "")

    def encode_shielded(self, rendered: str) -> list[int]:
        parts = rendered.split(self._mark)
        text = "".join(parts)
        marks = set(itertools.accumulate(map(len, parts[:-1])))

        def is_marked(match: re.Match[str]) -> bool:
            return not marks.isdisjoint(range(match.start() + 1, match.end()))

        marked = list(map(is_marked, self._control.finditer(text)))
        if not any(marked):
            ids = self.encode(text)
            # A normalizer can turn look-alike characters into a control token.
            if sum(i in self.control_ids for i in ids) <= len(marked):
                return ids
        renamed = self._control.sub(lambda m: m[0] if is_marked(m) else self._names[m[0]], text)
        ids = []
        for i in self._twin.encode(renamed):
            if i in self._from_twin:
                ids.append(self._from_twin[i])
            elif i in self.control_ids:  # the model itself can spell this control token
                ids.extend(t for c in self._added[i].content for t in self._spell_out(c))
            else:
                ids.append(i)
        return ids

    def _spell_out(self, character: str) -> list[int]:
        """As one token, or else as its bytes, or else as the unknown token."""
        for pieces in ([character], [f"<0x{b:02X}>" for b in character.encode()], [self.tokenizer.unknown]):
            ids = [i for i in map(self.tokenizer.id_of, pieces) if i is not None]
            if len(ids) == len(pieces):
                return ids
        return []

    def piece(self, token: int) -> str:
        """The token as the tokenizer's file writes it; empty for an id that only the model has."""
        return self.tokenizer.piece(token)

    def bytes_of(self, token: int) -> bytes:
        """The bytes that a token adds in the middle of a text."""
        data = self._bytes.get(token)
        if data is None:
            data = self._bytes[token] = self._spelling.spell(token)
        return data

    def decode(self, tokens: Sequence[int]) -> str:
        """A whole text, special tokens included."""
        text = b"".join(map(self.bytes_of, tokens)).decode(errors="replace")
        return text.removeprefix(" ") if self.pads_start else text


def _is_control(token: AddedToken, used: str | None) -> bool:
    if token.special or is_marker(token.content):
        return True
    return bool(_MARKUP.fullmatch(token.content)) and (used is None or token.content in used)


def _insides(token: str) -> set[str]:
    """What is left of a token without its brackets, and without any slash or bars next to them."""
    inside = token[1:-1]
    return {inside, inside.removeprefix("/"), inside.removeprefix("|"), inside.strip("|")}


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """It matches the longest, at a cost that grows with their length and not their number."""
    return re.compile(_trie(sorted(texts), NESTING) or "(?!)")


def _trie(texts: Sequence[str], nesting: int) -> str:
    """A pattern for some sorted texts, in which each shared start is written once."""
    start = os.path.commonprefix(texts)  # noqa: RUF071
    rests = [text[len(start) :] for text in texts]
    if len(rests) < 2:
        return re.escape(start)
    if nesting:
        groups = itertools.groupby(rests, key=lambda rest: rest[:1])
        ways = [_trie(list(group), nesting - 1) for _, group in groups]
    else:
        ways = list(map(re.escape, rests))
    return f"{re.escape(start)}(?:{'|'.join(reversed(ways))})"  # reversed, a text comes before its own start


def _secret_digits() -> str:
    return str(10**19 + secrets.randbelow(9 * 10**19))
