"""The rule that each `tokenizer.ggml.pre` names: how text is cut into words, which merges never cross.

A GGUF holds only the name. The patterns cut where llama.cpp does, also where the model's original tokenizer
cuts elsewhere. Each is applied to the words that the one before it left, and drops nothing.
"""

from dataclasses import dataclass, replace

from baton.model.fields import BadField
from baton.model.gguf.text.keys import PREFIX, Metadata, read_value


@dataclass(frozen=True)
class TextRule:
    patterns: tuple[str, ...]
    whole_words: bool = False  # a word that is in the vocabulary is one token, whatever the merges say
    adds_bos: bool = False  # unless the file says otherwise
    in_bytes: bool = True  # else pieces are characters, with U+2581 for a space and <0xNN> for the rest
    adds_eos: bool = False
    adds_separator: bool = False  # between the texts of a pair


def _either(*ways: str) -> str:
    return "|".join(ways)


_ENDING = "'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"  # not (?i), under which a long s is an s
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = _either("'(?:[stmd]|[rv]e|ll)", r" ?\p{L}+", r" ?\p{N}+", _SIGNS, r"\s+(?!\S)", r"\s+")


def _by_letters(digits: str) -> str:
    return _either(_ENDING, _LEAD + r"\p{L}+", digits, _SIGNS + r"[\r\n]*", _SPACES)


def _by_case(digits: str, ending: str = "") -> str:
    """A word ends where a capital follows a small letter. llama.cpp knows the case of ASCII letters only."""
    capital, small = r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]"
    words = f"{_LEAD}{capital}*{small}+{ending}", f"{_LEAD}{capital}+{small}*{ending}"
    return _either(*words, digits, _SIGNS + r"[\r\n/]*", _SPACES)


_QWEN35 = _either(_ENDING, _LEAD + r"[\p{L}\p{M}]+", _DIGIT, r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", _SPACES)

_HAN = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ebef\U0002f800-\U0002fa1f"
)
_KIMI = _either(
    f"[{_HAN}]+", rf"{_LEAD}[\p{{L}}&&[^{_HAN}]]+(?:{_ENDING})?", _THREE_DIGITS, _SIGNS + r"[\r\n]*", _SPACES
)

_DEEPSEEK_V3 = (
    _THREE_DIGITS,
    "[\u3040-\u30ff\u4e00-\u9fa5]+",
    _either(
        r"[!-/:-@\[-`{-~][A-Za-z]+",
        r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
        r" ?[\p{P}\p{S}]+[\r\n]*",
        _SPACES,
    ),
)
_EASTERN = "[\u0800-\u9fa5\uac00-\ud7ff&&\\S]+"
_DEEPSEEK_CODER = (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _EASTERN, _DIGIT)
# Letters with a case that DeepSeek's first tokenizer does not list.
_UNLISTED = (
    "\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c8f\u2d00-\u2d2d\ua790-\ua7ff\uab30-\uab6f"
    "\U00010570-\U000105bf\U00010d40-\U00010d8f\U00016e40-\U0001dfff"
)
_DEEPSEEK_LLM = (
    r"[\r\n]",
    rf"\s?[\p{{Lu}}\p{{Ll}}\p{{Lt}}&&[^{_UNLISTED}]]+",
    "\\s?[!-/:-~\u2018-\u201f\u3001\u3002\uff01-\uff0f\uff1a-\uff5e]+",
    r"\s+\z",
    _EASTERN,
    r"\p{N}+",
)
_BLOOM = " ?[^\\s()|.,!?\u060c\u06d4\u0964\u2026\u3001\u3002\uff0c]+"

_LLAMA3 = TextRule((_by_letters(_THREE_DIGITS),))
_TEKKEN = TextRule((_by_case(_DIGIT),), whole_words=True, adds_bos=True)
SENTENCEPIECE = TextRule((), adds_bos=True, in_bytes=False)
GEMMA4 = TextRule((r"\n+",), adds_bos=True, in_bytes=False)
WORDPIECE = TextRule((), adds_bos=True, in_bytes=False, adds_separator=True)
UNIGRAM = TextRule((), in_bytes=False, adds_eos=True)
_MODELS = {"llama": SENTENCEPIECE, "gemma4": GEMMA4, "bert": WORDPIECE, "t5": UNIGRAM}

_NAMED = {
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2": replace(
        _LLAMA3, whole_words=True, adds_bos=True
    ),
    "glm4 glm5": replace(_LLAMA3, whole_words=True),
    "dbrx smaug-bpe chatglm-bpe": _LLAMA3,
    "qwen2 deepseek-r1-qwen kormo f2llmv2 domyn-edge megrez stablelm2 hunyuan solar-open grok-2": TextRule(
        (_by_letters(_DIGIT),)
    ),
    "qwen35": TextRule((_QWEN35,)),
    "roberta-bpe": TextRule((_GPT2,), adds_separator=True),
    "gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4 mpt olmo jais trillion granite-docling": TextRule((_GPT2,)),
    "smollm refact starcoder command-r codeshell exaone minerva-7b mellum2": TextRule((_DIGIT, _GPT2)),
    "gpt-4o llama4 kanana2 talkie minimax-m2": TextRule((_by_case(_THREE_DIGITS, f"(?:{_ENDING})?"),)),
    "tekken pixtral": _TEKKEN,
    "tekken-num3": replace(_TEKKEN, patterns=(_by_case(r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}"),)),
    "kimi-k2": TextRule((_KIMI,)),
    "deepseek-v3 joyai-llm hunyuan-dense": TextRule(_DEEPSEEK_V3),
    "deepseek-coder": TextRule(_DEEPSEEK_CODER),
    "deepseek-llm": TextRule(_DEEPSEEK_LLM),
    "minicpm5": TextRule((_THREE_DIGITS, _by_letters(r"\p{N}+")), whole_words=True),
    "seed-coder": TextRule((_either(_ENDING, _LEAD + r"\p{L}+", _DIGIT, _SIGNS, _SPACES),)),
    "ufakzeka": TextRule((_either(_LEAD + r"\p{L}+", _DIGIT, _SIGNS + r"[\r\n]*", _SPACES),)),
    "youtu": TextRule(
        (
            _either(
                "[\u3131-\u318e\uac00-\ud7a3]+",
                "[\u2014\u2018\u2019\u201c\u201d\u2026\u3001-\u303f\ufe30-\ufe4f\uff01\uff0c\uff1a\uff1b]+",
                "[\u3105-\u312f]+",
                "[\u3040-\u30ff\u4e00-\u9fa5]+",
            ),
            _either(_LEAD + rf"[\p{{L}}\p{{M}}]+(?:{_ENDING})?", _DIGIT, _SIGNS + r"[\r\n/]*", _SPACES),
        ),
        whole_words=True,
    ),
    "bloom poro-chat gpt3-finnish": TextRule((_BLOOM,)),
    "viking": TextRule((_BLOOM, _DIGIT)),
    "falcon": TextRule((r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}")),
    "default": TextRule((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
    "gemma4": GEMMA4,
}
RULES = {name: rule for names, rule in _NAMED.items() for name in names.split()}
_ADVICE = "Serve the model's safetensors, which come with their own tokenizer."


def read_rule(metadata: Metadata) -> TextRule:
    """Refuses a tokenizer that it does not know, since another would give other tokens."""
    model = read_value(metadata, PREFIX + "model", str)
    if model is None:
        raise BadField(f"{PREFIX}model is missing, so the file has no tokenizer. {_ADVICE}")
    if model in _MODELS:
        return _MODELS[model]
    if model != "gpt2":
        advice = f"Baton reads {', '.join(_MODELS)} and gpt2. {_ADVICE}"
        raise BadField.unsupported(PREFIX + "model", model, advice)
    if not (name := read_value(metadata, PREFIX + "pre", str)):
        raise BadField(
            f"{PREFIX}pre is missing, so the file does not say which pre-tokenizer cuts its text into words. "
            "Convert the model again with a newer llama.cpp, or serve its safetensors."
        )
    if name not in RULES:
        raise BadField(
            f"{PREFIX}pre names the pre-tokenizer {name[:80]!r}, which is not supported. {_ADVICE}"
        )
    return RULES[name]
