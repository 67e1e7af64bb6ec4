"""The names that a GGUF's chat templates use for tokens, and its defaults for generation."""

import math
from typing import Any

from baton.model.fields import BadField
from baton.model.gguf.text.keys import PREFIX, Metadata, read_list, read_value
from baton.model.gguf.text.tokens import GgufTokens
from baton.model.tokenizer.declared import CHAT_BOS, DECODER

TEMPLATE_KEY = "tokenizer.chat_template"
_SAMPLING = "general.sampling."
_TOKEN_NAMES = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}
_SETTING_NAMES = {"temp": "temperature", "penalty_repeat": "repetition_penalty"}


def tokenizer_config(metadata: Metadata, tokens: GgufTokens) -> dict[str, Any]:
    """A token that has a name here is matched whole, so an ordinary one has it only if a template asks."""
    used = read_value(metadata, TEMPLATE_KEY, str) or ""
    config: dict[str, Any] = {
        name: tokens.pieces[token]
        for role, name in _TOKEN_NAMES.items()
        if (token := tokens.roles.get(role)) is not None
        and (token in tokens.matched or (name in used and f"{PREFIX}{role}_token_id" in metadata))
    }
    if tokens.adds_bos:
        config[CHAT_BOS] = tokens.roles["bos"]
    return config | {DECODER: {}}


def generation_config(metadata: Metadata, tokens: GgufTokens) -> dict[str, Any]:
    """Settings that Baton lacks are there too if they have an effect, so that the gateway logs them."""
    config: dict[str, Any] = {"eos_token_id": tokens.ends}
    if suppressed := read_list(metadata, PREFIX + "suppress_tokens", int):
        config["suppress_tokens"] = suppressed
    if (top_k := read_value(metadata, _SAMPLING + "top_k", int)) is not None:
        config["top_k"] = max(top_k, 0)
    for name, most in (("temp", math.inf), ("top_p", 1.0), ("min_p", 1.0), ("penalty_repeat", math.inf)):
        if (value := _read_number(metadata, name)) is not None:
            config[_SETTING_NAMES.get(name, name)] = min(max(value, 0.0), most)
    if config.get("repetition_penalty") == 0:
        raise BadField.wrong(key := _SAMPLING + "penalty_repeat", metadata[key], "more than 0")

    window = read_value(metadata, _SAMPLING + "penalty_last_n", int)
    if window == 0:
        config.pop("repetition_penalty", None)
    unapplied = {
        "penalty_last_n": config.get("repetition_penalty", 1) != 1 and window != -1 and window,
        "xtc_probability": _read_number(metadata, "xtc_probability"),
        "mirostat": read_value(metadata, _SAMPLING + "mirostat", int),
        "sequence": read_value(metadata, _SAMPLING + "sequence", str),
    }
    return config | {_SAMPLING + name: value for name, value in unapplied.items() if value}


def _read_number(metadata: Metadata, name: str) -> float | None:
    """To the six digits that a float32 keeps, so that 0.6 is the 0.6 of a request."""
    value = read_value(metadata, _SAMPLING + name, float)
    if value is not None and not math.isfinite(value):
        raise BadField.wrong(_SAMPLING + name, value, "a finite number")
    return None if value is None else float(f"{value:.6g}")
