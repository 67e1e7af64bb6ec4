"""A GGUF's tokens: their pieces, which of them are matched whole in a text, and which have a role.

Files often leave roles out or mistype a token, so llama.cpp also knows many tokens by their text. The same
texts count here, or prompts would be cut and replies would end elsewhere than they do there.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from baton.model.fields import BadField
from baton.model.gguf.header import ARCHITECTURE
from baton.model.gguf.text.keys import PREFIX, Metadata, Value, read_flag, read_list, read_value
from baton.model.gguf.text.rules import GEMMA4, SENTENCEPIECE, UNIGRAM, WORDPIECE, TextRule, read_rule

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED = 1, 2, 3, 4, 5  # of `token_type`

_ENDS = (
    "</s> <eos> [EOS] <EOT> _<EOT> [EOT] [e~[ <end_of_turn> <end_of_utterance> <turn|> <|tool_response> "
    "<|endoftext|> <|end_of_text|> <|im_end|> <|ifm|im_end|> <|end|> <|eot|> <|eot_id|> <|eom_id|> "
    "<|return|> <|call|> <|calls|> <|flush|> <\uff5cend▁of▁sentence\uff5c>"
)
# For each role in filling the middle of a text: the keys that may give it, and else the texts that have it.
_INFILL = {
    "fim_pre prefix": "<|fim_prefix|> <fim-prefix> <fim_prefix> <\uff5cfim▁begin\uff5c> <PRE> ▁<PRE> "
    "<|code_prefix|> <|prefix|>",
    "fim_suf suffix": "<|fim_suffix|> <fim-suffix> <fim_suffix> <\uff5cfim▁hole\uff5c> <SUF> ▁<SUF> "
    "<|code_suffix|> <|suffix|>",
    "fim_mid middle": "<|fim_middle|> <fim-middle> <fim_middle> <\uff5cfim▁end\uff5c> <MID> ▁<MID> "
    "<|code_middle|> <|middle|>",
    "fim_pad": "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]",
    "fim_rep": "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>",
    "fim_sep": "<|file_sep|>",
}
_ENDING_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
# Special in the originals of gpt-oss and Gemma 4. llama.cpp makes them user-defined, only to print them.
_HARMONY = "<|start|> <|channel|> <|constrain|> <|message|>"
_GEMMA4_MARKERS = '<|channel> <channel|> <|tool_call> <tool_call|> <tool_response|> <|"|>'
SEPARATOR = "seperator"  # as the key spells it
# llama.cpp's, for a file that names none.
_WORDPIECE_ROLES = {"unknown": 100, "bos": 101, SEPARATOR: 102}
_UNIGRAM_ROLES = {"eos": 1, "unknown": 2}
_BPE_BOS = 11  # llama.cpp's start and end for a byte-level vocabulary that names none


@dataclass(frozen=True)
class GgufTokens:
    rule: TextRule
    pieces: Sequence[str]  # by id, less the rows at the end that only pad the model
    ids: dict[str, int]
    matched: dict[int, bool]  # those that are found whole in a text, and whether each is a control token
    roles: dict[str, int]  # by the word in the key, such as `bos`
    ends: list[int]  # a reply stops at any of them
    single: tuple[str, ...]  # what a plain text becomes: roles, and `A` for the text
    pair: tuple[str, ...]  # the same for two, of which `B` is the second

    @property
    def adds_bos(self) -> bool:
        return "bos" in self.single


def read_tokens(metadata: Metadata) -> GgufTokens:
    rule = read_rule(metadata)
    pieces = _read_pieces(metadata)
    types = read_by_token(metadata, "token_type", int, len(pieces)) or [NORMAL] * len(pieces)
    roles = _read_roles(metadata, len(pieces))
    count = len(pieces)
    while count and types[count - 1] == UNUSED and pieces[count - 1].startswith("[PAD"):
        count -= 1
    pieces = pieces[: max(count, max(roles.values(), default=0) + 1)]
    ids = _numbered(pieces)
    kinds = (UNKNOWN, CONTROL, USER_DEFINED)
    matched = {i: kind != USER_DEFINED for i, kind in enumerate(types[: len(pieces)]) if kind in kinds}

    def having(texts: str) -> list[int]:
        return [ids[text] for text in texts.split() if text in ids]

    if rule is WORDPIECE and "cls" in roles:  # which is all that Ollama writes
        roles.setdefault("bos", roles["cls"])
    roles = _default_roles(rule, len(pieces), matched) | roles
    for keys, texts in _INFILL.items():
        if roles.keys().isdisjoint(keys.split()) and (found := having(texts)):
            roles[keys.split()[0]], matched[found[0]] = found[0], True
    matched |= dict.fromkeys(having(f"{_ENDS} {_HARMONY}"), True)
    matched |= dict.fromkeys(matched.keys() & having(_GEMMA4_MARKERS), True)
    ends = {*having(_ENDS), *(roles[role] for role in _ENDING_ROLES if role in roles)}
    ends |= {each for each in read_list(metadata, PREFIX + "eos_token_ids", int) or () if 0 <= each < count}
    if having("<|return|> <|flush|>") and having("<|call|> <|calls|>"):
        ends -= {*having("<|end|>")}  # in gpt-oss it ends one message of a reply
    if "<|tool_response>" in ids and "</s>" in ids:  # in Gemma 4 it is a tag of HTML
        ends.discard(ids["</s>"])
        del matched[ids["</s>"]]

    single, pair = _frames(metadata, rule, roles)
    for role in (*single, *["unknown"] * (rule in (WORDPIECE, UNIGRAM))):
        if role not in (*roles, "A"):
            raise BadField(f"{PREFIX}{role}_token_id names no token, and every prompt needs that token.")
    return GgufTokens(rule, pieces, ids, dict(sorted(matched.items())), roles, sorted(ends), single, pair)


def _frames(
    metadata: Metadata, rule: TextRule, roles: dict[str, int]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Around one text, and around two. Only the models that score a pair have a separator."""
    bos = ("bos",) * (read_flag(metadata, PREFIX + "add_bos_token", rule.adds_bos) or rule is GEMMA4)
    eos = ("eos",) * read_flag(metadata, PREFIX + "add_eos_token", rule.adds_eos)
    if rule is WORDPIECE:
        return ("bos", "A", SEPARATOR), ("bos", "A", SEPARATOR, "B", SEPARATOR)
    if not (rule is UNIGRAM or rule.adds_separator or metadata.get(ARCHITECTURE) == "bert"):
        return (*bos, "A", *eos), (*bos, "A", *eos, *bos, "B", *eos)
    between = (SEPARATOR,) * read_flag(metadata, PREFIX + "add_sep_token", rule.adds_separator)
    return (*bos, "A", *eos), (*bos, "A", *eos, *(between if SEPARATOR in roles else ()), "B", *eos)


def read_scores(metadata: Metadata, tokens: GgufTokens) -> list[float]:
    scores = read_by_token(metadata, "scores", float, len(tokens.pieces)) or [0.0] * len(tokens.pieces)
    if any(map(math.isnan, scores)):
        raise BadField(f"{PREFIX}scores has a value that is not a number. The file is damaged.")
    return scores


def read_by_token(metadata: Metadata, name: str, kind: type[Value], count: int) -> list[Value] | None:
    """An array with a value for each of `count` tokens."""
    values = read_list(metadata, PREFIX + name, kind)
    if values is not None and len(values) < count:
        raise BadField(f"{PREFIX}{name} has {len(values)} entries for {count} tokens. The file is damaged.")
    return values


def _read_pieces(metadata: Metadata) -> list[str]:
    pieces = read_list(metadata, PREFIX + "tokens", str)
    if not pieces:
        raise BadField.wrong(PREFIX + "tokens", pieces, "an array with the text of each token")
    return [piece or f"[EMPTY_{i}]" for i, piece in enumerate(pieces)] if "" in pieces else pieces


def _numbered(pieces: Sequence[str]) -> dict[str, int]:
    ids = dict(zip(pieces, range(len(pieces)), strict=True))
    if len(ids) < len(pieces):
        piece = Counter(pieces).most_common(1)[0][0]
        raise BadField(
            f"{PREFIX}tokens has {piece[:40]!r} as both token {pieces.index(piece)} and token {ids[piece]}. "
            "Convert the model again."
        )
    return ids


def _read_roles(metadata: Metadata, count: int) -> dict[str, int]:
    """An id that no token has counts as absent: some converters write -1 for none."""
    roles = ("bos", "eos", "eot", "eom", "unknown", "padding", "cls", SEPARATOR, *" ".join(_INFILL).split())
    given = {role: read_value(metadata, f"{PREFIX}{role}_token_id", int) for role in roles}
    return {role: token for role, token in given.items() if token is not None and 0 <= token < count}


def _default_roles(rule: TextRule, count: int, matched: dict[int, bool]) -> dict[str, int]:
    if rule is SENTENCEPIECE:
        return {role: token for token, role in enumerate(("unknown", "bos", "eos")) if token < count}
    if rule in (WORDPIECE, UNIGRAM):
        usual = _WORDPIECE_ROLES if rule is WORDPIECE else _UNIGRAM_ROLES
        return {role: token for role, token in usual.items() if token < count}
    if rule is GEMMA4 or count <= _BPE_BOS:
        return {}
    # In most vocabularies that token is a comma, at which no reply should end.
    return dict.fromkeys(("bos", "eos") if _BPE_BOS in matched else ("bos",), _BPE_BOS)
