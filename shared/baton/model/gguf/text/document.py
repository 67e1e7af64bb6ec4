"""A GGUF's tokenizer, as the `tokenizer.json` that gives the ids that llama.cpp gives."""

from baton.model.fields import BadField
from baton.model.gguf.text.keys import PREFIX, Metadata, read_flag, read_value
from baton.model.gguf.text.merges import listed_merges, scored_merges
from baton.model.gguf.text.rules import SENTENCEPIECE, UNIGRAM, WORDPIECE
from baton.model.gguf.text.steps import Json, character_decoder, replace_step, split_step
from baton.model.gguf.text.tokens import GgufTokens
from baton.model.gguf.text.unigram import unigram_steps
from baton.model.gguf.text.wordpiece import wordpiece_steps
from baton.model.tokenizer.alphabet import byte_alphabet

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_KEEP_SPACES = ("<unk>", "<s>", "<|endoftext|>")  # Phi-3's other tokens swallow the spaces after them


def tokenizer_document(metadata: Metadata, tokens: GgufTokens) -> Json:
    steps = {WORDPIECE: wordpiece_steps, UNIGRAM: unigram_steps}.get(tokens.rule, _merging_steps)(
        metadata, tokens
    )
    model = steps.pop("model")
    return {
        "version": "1.0",
        "added_tokens": _added_tokens(metadata, tokens),
        **steps,
        "post_processor": _post_processor(tokens),
        "model": model,
    }


def _merging_steps(metadata: Metadata, tokens: GgufTokens) -> Json:
    by_scores = tokens.rule is SENTENCEPIECE
    scheme = read_value(metadata, key := PREFIX + "metaspace.prepend_scheme", str)
    if not by_scores and scheme not in (None, "never"):
        raise BadField.unsupported(key, scheme, "Serve the model's safetensors.")
    pads_start = by_scores and read_flag(metadata, PREFIX + "add_space_prefix", True)
    merges = (scored_merges if by_scores else listed_merges)(metadata, tokens)
    # Lines are far quicker to read than pairs, but the library takes one that starts so for a comment.
    as_pairs = "\n#version" in "\n".join(["", *merges])
    model = {
        "type": "BPE",
        "byte_fallback": not tokens.rule.in_bytes,
        "ignore_merges": tokens.rule.whole_words,
        "vocab": tokens.ids,
        "merges": [merge.split(" ") for merge in merges] if as_pairs else merges,
    }
    if by_scores and tokens.matched.get(unknown := tokens.roles["unknown"]):
        model["unk_token"] = tokens.pieces[unknown]
    steps = _byte_steps(tokens) if tokens.rule.in_bytes else _character_steps(tokens, pads_start)
    return steps | {"model": model}


def _added_tokens(metadata: Metadata, tokens: GgufTokens) -> list[Json]:
    """The format has no flag for `rstrip`, so llama.cpp goes by the model's name."""
    name = (read_value(metadata, "general.name", str) or "").lower()
    strips = "phi-3" in name or "phi3" in name
    flags = {"single_word": False, "lstrip": False, "normalized": False}
    return [
        {"id": token, "content": text, "rstrip": strips and text not in _KEEP_SPACES, "special": special}
        | flags
        for token, special in tokens.matched.items()
        for text in (tokens.pieces[token],)
    ]


def _byte_steps(tokens: GgufTokens) -> Json:
    patterns = list(tokens.rule.patterns)
    # Some vocabularies lack a few control characters. One is dropped, and must still part its neighbours.
    if lacking := [
        byte for letter, byte in byte_alphabet().items() if byte < 128 and letter not in tokens.ids
    ]:
        patterns.append("[" + "".join(rf"\x{byte:02x}" for byte in lacking) + "]")
    steps = [*map(split_step, patterns), _BYTE_LEVEL]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "decoder": _BYTE_LEVEL}


def _character_steps(tokens: GgufTokens, pads_start: bool) -> Json:
    """With `pads_start`, a space goes before the text and after each token that was matched whole."""
    normalizers: list[Json] = [replace_step(" ", "▁")]
    if pads_start:
        normalizers.insert(0, {"type": "Prepend", "prepend": "▁"})
    splits = list(map(split_step, tokens.rule.patterns))
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits} if splits else None,
        "decoder": character_decoder(pads_start),
    }


def _post_processor(tokens: GgufTokens) -> Json | None:
    """What a plain text, or a pair, gets around it. Only BERT gives a second text another type."""
    if not (roles := [each for each in dict.fromkeys(tokens.single + tokens.pair) if each in tokens.roles]):
        return None

    def steps(frame: tuple[str, ...]) -> list[Json]:
        second = frame.index("B") if "B" in frame and tokens.rule is WORDPIECE else len(frame)
        return [
            {"SpecialToken" if each in roles else "Sequence": {"id": each, "type_id": int(place >= second)}}
            for place, each in enumerate(frame)
        ]

    return {
        "type": "TemplateProcessing",
        "single": steps(tokens.single),
        "pair": steps(tokens.pair),
        "special_tokens": {
            role: {"id": role, "ids": [tokens.roles[role]], "tokens": [tokens.pieces[tokens.roles[role]]]}
            for role in roles
        },
    }
