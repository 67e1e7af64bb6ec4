"""Where each pre-tokenizer cuts. `python -m ops.bench.gguf.tokenizers` compares the rules with llama.cpp."""

from itertools import combinations
from types import SimpleNamespace

import pytest

from baton.model.errors import ModelError
from baton.model.gguf.text.rules import RULES
from baton.model.tokenizer.reader import TOKENIZER, read_tokenizer
from tests.support.gguf.vocabulary import NORMAL, MetadataFiles, byte_vocabulary
from tests.support.tiny import byte_alphabet

WORDS = {
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2": (
        "I|'LL| goOn|'s| | |123|45| e|\u0301É中a|=b|/\n|/| \n"
    ),
    "glm4 glm5": "I|'LL| goOn|'s| | |123|45| e|\u0301É中a|=b|/\n|/| \n",
    "dbrx smaug-bpe chatglm-bpe": "I|'LL| goOn|'s| | |123|45| e|\u0301É中a|=b|/\n|/| \n",
    "qwen2 deepseek-r1-qwen kormo f2llmv2 domyn-edge megrez stablelm2 hunyuan solar-open grok-2": (
        "I|'LL| goOn|'s| | |1|2|3|4|5| e|\u0301É中a|=b|/\n|/| \n"
    ),
    "qwen35": "I|'LL| goOn|'s| | |1|2|3|4|5| e\u0301É中a|=b|/\n|/| \n",
    "gpt-2 roberta-bpe phi-2 gigachat a.x-4.0 mellum exaone4 mpt olmo jais trillion granite-docling": (
        "I|'|LL| goOn|'s| | 12345| e|\u0301|É中a|=|b|/|\n|/| \n"
    ),
    "smollm refact starcoder command-r codeshell exaone minerva-7b mellum2": (
        "I|'|LL| goOn|'s|  |1|2|3|4|5| e|\u0301|É中a|=|b|/|\n|/| \n"
    ),
    "gpt-4o llama4 kanana2 talkie minimax-m2": "I'LL| go|On's| | |123|45| e\u0301É中a|=b|/\n/| \n",
    "tekken pixtral": "I|'LL| go|On|'s| | |1|2|3|4|5| e\u0301É中a|=b|/\n/| \n",
    "tekken-num3": "I|'LL| go|On|'s| | |12|345| e\u0301É中a|=b|/\n/| \n",
    "kimi-k2": "I'LL| goOn's| | |123|45| e|\u0301É|中|a|=b|/\n|/| \n",
    "deepseek-v3 joyai-llm hunyuan-dense": "I|'LL| goOn|'s|  |123|45| e\u0301É|中|a|=b|/\n|/| \n",
    "deepseek-coder": "I|'|LL| goOn|'|s|  |1|2|3|4|5| e|\u0301|É|中|a|=|b|/|\n|/| |\n",
    "deepseek-llm": "I|'|LL| goOn|'|s|  |12345| e|\u0301|É|中|a|=|b|/|\n|/| |\n",
    "minicpm5": "I|'LL| goOn|'s|  |123|45| e|\u0301É中a|=b|/\n|/| \n",
    "seed-coder": "I|'LL| goOn|'s| | |1|2|3|4|5| e|\u0301É中a|=b|/|\n|/| \n",
    "ufakzeka": "I|'LL| goOn|'s| | |1|2|3|4|5| e|\u0301É中a|=b|/\n|/| \n",
    "youtu": "I'LL| goOn's| | |1|2|3|4|5| e\u0301É|中|a|=b|/\n/| \n",
    "bloom poro-chat gpt3-finnish": "I'LL| goOn's| | 12345| e\u0301É中a=b/|\n|/| \n",
    "viking": "I'LL| goOn's| | |1|2|3|4|5| e\u0301É中a=b/|\n|/| \n",
    "falcon": "I|'|LL| goOn|'|s| | |123|45| e|\u0301|É中a|=|b|/|\n|/| \n",
    "default": "I|'|LL| goOn|'|s| | |123|45| e|\u0301|É中a|=|b|/|\n|/| \n",
}
ADD_BOS = "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 tekken pixtral tekken-num3"
WHOLE_WORDS = f"{ADD_BOS} glm4 glm5 minicpm5 youtu"


def words_of(name, text):
    """With a token for every part of the text, each word is one token."""
    letters = text.encode().decode("latin-1").translate(byte_alphabet())
    parts = (letters[start:end] for start, end in combinations(range(len(letters) + 1), 2))
    document = MetadataFiles(byte_vocabulary(name, more=dict.fromkeys(parts, NORMAL))).read_object(TOKENIZER)
    document["model"]["ignore_merges"] = True
    files = SimpleNamespace(name=name, read={TOKENIZER: b"{}"}.get, read_object={TOKENIZER: document}.get)
    tokenizer = read_tokenizer(files, 9999)
    return "|".join(tokenizer.decode([token]) for token in tokenizer.encode(text))


def test_each_rule_cuts_where_llama_cpp_does():
    expected = {name: words for names, words in WORDS.items() for name in names.split()}
    assert expected.keys() == RULES.keys() - {"gemma4"}
    assert {name: words_of(name, words.replace("|", "")) for name, words in expected.items()} == expected


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("llama-bpe", "it|'\u017fa"),  # a long s ends no contraction
        ("gpt-4o", "éÉ| a|B"),  # only ASCII letters have a case
        ("kimi-k2", "中|々a"),
        ("deepseek-coder", "中|\u3000|中"),
        ("deepseek-llm", "a|\u10d0|a"),
    ],
)
def test_llama_cpp_is_followed_where_the_original_pattern_would_differ(name, words):
    assert words_of(name, words.replace("|", "")) == words


def test_the_name_says_whether_words_skip_the_merges_and_prompts_have_a_bos():
    for name in RULES.keys() - {"gemma4"}:
        files = MetadataFiles(byte_vocabulary(name, more={"ab": NORMAL}, bos_token_id=0))
        start = [0] if name in ADD_BOS.split() else []
        word = [256] if name in WHOLE_WORDS.split() else [97, 98]
        assert read_tokenizer(files, files.vocab).encode("ab", True) == start + word, name


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"pre": "brand-new"}, "pre-tokenizer 'brand-new', which is not supported"),
        ({"pre": None}, "tokenizer.ggml.pre is missing"),
        ({"pre": ""}, "tokenizer.ggml.pre is missing"),
        ({"model": "rwkv"}, "tokenizer.ggml.model = 'rwkv' is not supported"),
        ({"model": None}, "tokenizer.ggml.model is missing"),
        ({"metaspace.prepend_scheme": "first"}, "prepend_scheme = 'first' is not supported"),
    ],
)
def test_an_unknown_tokenizer_is_refused_by_name(keys, complaint):
    with pytest.raises(ModelError, match=rf"^model\.gguf: .*{complaint}"):
        MetadataFiles(byte_vocabulary(**keys)).read("tokenizer.json")
