"""Where transformers and sentence-transformers overrule an encoder's `tokenizer.json`, as edits to it."""

from collections.abc import Mapping
from typing import Any


def overruled_steps(config: Mapping[str, Any]) -> dict[str, Any]:
    """The steps that the class in `tokenizer_config.json` builds for itself, whatever the file has."""
    match str(config.get("tokenizer_class")).removesuffix("Fast"):
        case "BertTokenizer":
            return {"normalizer": bert_normalizer(config)}
        case "XLMRobertaTokenizer":
            scheme = "always" if config.get("add_prefix_space", True) else "never"
            marks = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": True}
            steps = [{"type": "WhitespaceSplit"}, marks]
            return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    return {}


def bert_normalizer(config: Mapping[str, Any]) -> dict[str, Any]:
    accents = config.get("strip_accents")
    return {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": bool(config.get("tokenize_chinese_chars", True)),
        "strip_accents": None if accents is None else bool(accents),
        "lowercase": bool(config.get("do_lower_case", True)),
    }


def lower_casing(normalizer: Mapping[str, Any] | None) -> dict[str, Any]:
    """The normalizer, for `do_lower_case` in `sentence_bert_config.json`."""
    steps = normalizer.get("normalizers", [normalizer]) if normalizer else []
    lowers = any(step["type"] == "Lowercase" for step in steps)
    return {"type": "Sequence", "normalizers": steps if lowers else [{"type": "Lowercase"}, *steps]}
