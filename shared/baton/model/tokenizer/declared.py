"""The tokens that a model declares beside `tokenizer.json`, taken in the order that transformers takes them.

Where `tokenizer_config.json` has `added_tokens_decoder`, that lists them. Otherwise `added_tokens.json` does,
and `special_tokens_map.json` outranks the configuration.
"""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import structlog

from baton.model.errors import ModelError

CONFIG, SPECIAL_MAP, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
DECODER = "added_tokens_decoder"
CHAT_BOS = "baton_chat_bos_id"  # in a GGUF's configuration: starts a chat's prompt if its template does not
ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")

Entry = dict[str, Any]  # as in the `added_tokens` of `tokenizer.json`


@dataclass(frozen=True)
class DeclaredTokens:
    named: Mapping[str, Entry] = field(default_factory=dict)  # the roles, then the model's own names
    extra: Sequence[Entry] = ()  # special tokens with no name
    numbered: Sequence[Entry] = ()  # those with an id, in its order
    overrules: bool = False  # `numbered` outranks the added tokens of `tokenizer.json`

    @property
    def names(self) -> dict[str, str]:
        """`bos_token` and its like, as a chat template sees them."""
        return {name: entry["content"] for name, entry in self.named.items()}

    def added_to(self, own: Sequence[Entry], pieces: Mapping[str, int], limit: int) -> list[Entry]:
        """The added tokens, given the `own` of `tokenizer.json`, its model's pieces, and the model's size."""
        added = {entry["content"]: dict(entry) for entry in own}
        free = max([len(pieces), *(entry["id"] + 1 for entry in own)])
        roles = [self.named[role]["content"] for role in ROLES if role in self.named]
        unnumbered = [*self.named.values(), *self.extra]
        taken = set() if self.overrules else {entry["id"] for entry in own}
        numbered = [entry for entry in self.numbered if entry["id"] not in taken]
        known = {*added, *(entry["content"] for entry in numbered)}
        # A role that has no id is a default of the tokenizer's class, which the model never saw. It takes an
        # id only where later tokens count on that.
        if {entry["content"] for entry in unnumbered if entry["content"] not in pieces} <= {*known, *roles}:
            unnumbered = [entry for entry in unnumbered if entry["content"] in pieces]

        left_out, moved = [], []
        for entry in (*numbered, *unnumbered):
            text = entry["content"]
            if text in added:
                if self.overrules and "id" in entry:
                    added[text] = entry | {"id": added[text]["id"]}
                continue
            token = pieces.get(text, free)
            if token >= limit:
                left_out.append(text)
                continue
            added[text], free = entry | {"id": token}, max(free, token + 1)
            if entry.get("id", token) != token:
                moved.append(text)
        _warn("the model has no row for some declared tokens, so they are read as text", left_out)
        _warn("some declared tokens get another id than their file states, as in transformers", moved)
        for text in added.keys() & roles:
            added[text]["special"] = True
        return list(added.values())


def read_declared(read: Callable[[str], Mapping[str, Any] | None]) -> DeclaredTokens:
    """`read` gives a JSON file of the model, or None."""
    config, special_map = read(CONFIG) or {}, read(SPECIAL_MAP) or {}
    modern = DECODER in config

    named: dict[str, Entry] = {}
    if modern:
        named |= {name: entry for name, entry in _named(special_map).items() if name in ROLES}
    for source in (config,) if modern else (config, special_map):
        named |= _named(source)
    named = {role: named[role] for role in ROLES if role in named} | named
    extra = _extra(config)
    if modern:
        numbered = _decoded(config[DECODER])
    else:
        special = {entry["content"] for entry in (*named.values(), *extra)}
        numbered = _listed(read(ADDED) or {}, special)
        extra += _extra(special_map)
    return DeclaredTokens(named, extra, sorted(numbered, key=lambda entry: entry["id"]), modern)


def _named(source: Mapping[str, Any]) -> dict[str, Entry]:
    values = {name: value for name, value in source.items() if name.endswith("_token")}
    if isinstance(own := source.get("extra_special_tokens"), dict):
        values |= own
    return {name: entry for name, value in values.items() if (entry := _entry(value, special=True))}


def _extra(source: Mapping[str, Any]) -> list[Entry]:
    for key in ("extra_special_tokens", "additional_special_tokens"):
        if isinstance(values := source.get(key), list) and values:
            return [entry for value in values if (entry := _entry(value, special=True))]
    return []


def _decoded(table: object) -> list[Entry]:
    if not isinstance(table, dict | None):
        raise _wrong(CONFIG, DECODER, table, "an object")
    entries = []
    for number, value in (table or {}).items():
        if not number.isdecimal() or not isinstance(value, dict) or not isinstance(value.get("content"), str):
            expected = f"a map from ids to tokens that have a `content`; see {number!r}"
            raise _wrong(CONFIG, DECODER, table, expected)
        if entry := _entry(value, special=bool(value.get("special"))):
            entries.append(entry | {"id": int(number)})
    return entries


def _listed(ids: Mapping[str, Any], special: set[str]) -> list[Entry]:
    entries = []
    for text, number in ids.items():
        if type(number) not in (int, float) or not 0 <= number < 2**31 or number % 1:
            raise _wrong(ADDED, text, number, f"a whole number from 0 to {2**31 - 1}")
        if entry := _entry(text, text in special):
            entries.append(entry | {"id": int(number)})
    return entries


def _wrong(file: str, key: str, value: object, expected: str) -> ModelError:
    return ModelError(f"{file}: {key} is {reprlib.repr(value)}; it must be {expected}.")


def _entry(value: object, special: bool) -> Entry | None:
    """From a token's text, or an object with its text and flags. None for anything else."""
    given = value if isinstance(value, dict) else {"content": value}
    text = given.get("content")
    if not text or not isinstance(text, str):
        return None
    usual = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not special}
    flags = {flag: bool(given.get(flag, default)) for flag, default in usual.items()}
    return {"content": text, **flags, "special": special}


def _warn(event: str, tokens: Sequence[str]) -> None:
    if tokens := list(dict.fromkeys(tokens)):
        structlog.get_logger().warning(event, count=len(tokens), first=tokens[:5])
