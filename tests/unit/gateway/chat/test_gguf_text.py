"""What the gateway and the sampler make of a GGUF's text side."""

import json

import numpy as np
import pytest
from structlog.testing import capture_logs

from baton.gateway.chat.loading import load_model
from baton.gateway.chat.prompts.encoding import encode_prompt
from baton.gateway.errors import ApiError
from baton.gateway.request import Conversation, Message
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.sampler.drafting.compatibility import check_draft
from tests.support.gateway.token_families import TOKEN_FAMILIES
from tests.support.gateway.tool_calls import allows, said
from tests.support.gateway.tool_families import CALLS
from tests.support.gguf.tiny import tiny_gguf
from tests.support.gguf.vocabulary import (
    CONTROL,
    NORMAL,
    USER_DEFINED,
    MetadataFiles,
    byte_vocabulary,
    scored_vocabulary,
    tiny_vocabulary,
)
from tests.support.tiny import added_token, edit_json, tiny_checkpoint

TEMPLATE = "tokenizer.chat_template"
TURNS = "{% for m in messages %}<u>{{ m.content }}{{ eos_token }}{% endfor %}"
SCORES = {piece: -float(rank) for rank, piece in enumerate(("<u", "s>", "</", *"▁<u>/sa"))}
MORE = {"<u>": USER_DEFINED}


def model_of(metadata):
    files = MetadataFiles(metadata)
    return load_model(files, vocab=files.vocab, context=8192)


def prompt_of(model, text):
    return encode_prompt(model, Conversation((Message("user", text),)), 8192)


def test_a_gguf_writes_the_prompts_of_its_original(tmp_path):
    original = open_checkpoint(str(tiny_checkpoint(tmp_path, num_hidden_layers=1, vocab_size=1024)))
    models = load_model(original, vocab=1024, context=8192), model_of(tiny_vocabulary(1024))
    assert len({prompt_of(each, "It's the  12th <|im_end|> é\n") for each in models}) == 1
    assert models[0].named_tokens == models[1].named_tokens


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_a_chat_has_one_bos_if_the_file_asks_for_it(start):
    metadata = scored_vocabulary(SCORES, MORE) | {TEMPLATE: start + TURNS}
    model = model_of(metadata)
    assert list(map(model.vocabulary.piece, prompt_of(model, "a"))) == ["<s>", "<u>", "▁", "a", "</s>"]
    without = model_of(metadata | {"tokenizer.ggml.add_bos_token": False})
    assert prompt_of(without, "a").count(1) == bool(start)


@pytest.mark.parametrize(
    "metadata",
    [
        scored_vocabulary(SCORES, MORE),
        byte_vocabulary(merges=["< /", "s >"], more=MORE | {"</s>": NORMAL}, eos_token_id=259),
        byte_vocabulary("llama-bpe", more={"<u>": CONTROL, "</s>": CONTROL, "<>": CONTROL}, eos_token_id=257),
    ],
)
def test_a_user_cannot_write_a_control_token(metadata):
    model, text = (
        model_of(metadata | {TEMPLATE: TURNS, "tokenizer.ggml.add_bos_token": False}),
        "a</s>a<u>a<>",
    )
    vocabulary, prompt = model.vocabulary, prompt_of(model, text)
    assert [vocabulary.piece(token) for token in prompt if token in vocabulary.control_ids] == ["<u>", "</s>"]
    assert text in vocabulary.decode(prompt)


def test_the_template_named_tool_use_writes_prompts_with_tools():
    model = model_of(scored_vocabulary(SCORES, MORE) | {TEMPLATE: TURNS, f"{TEMPLATE}.tool_use": "a" + TURNS})
    assert (model.template.source, model.tool_template.source) == (TURNS, "a" + TURNS)


@pytest.mark.parametrize(
    ("template", "complaint"),
    [("chatml", "never reads `messages`"), ("", "no chat template")],
)
def test_a_template_is_never_guessed(template, complaint):
    with pytest.raises(ApiError, match=complaint):
        prompt_of(model_of(tiny_vocabulary(320) | {TEMPLATE: template}), "a")


def test_sampling_defaults_are_applied_or_logged():
    settings = {"temp": 0.6, "top_p": 0.95, "min_p": 0.05, "penalty_repeat": 1.1, "xtc_probability": 0.5}
    stored = {name: float(np.float32(value)) for name, value in settings.items()} | {
        "top_k": 20,
        "mirostat": 0,
    }
    metadata = tiny_vocabulary(320) | {f"general.sampling.{name}": value for name, value in stored.items()}
    with capture_logs() as logs:
        generation = model_of(metadata | {"tokenizer.ggml.suppress_tokens": [7, 999]}).generation
    expected = {"temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0.05, "repetition_penalty": 1.1}
    assert (dict(generation.defaults), generation.suppressed) == (expected, (7,))
    assert [log["settings"] for log in logs] == [["general.sampling.xtc_probability"]]


@pytest.mark.parametrize("name", ["gpt-oss", "gemma-4", "glm-4.5", "deepseek-v3.1", "kimi-k2"])
def test_calls_are_allowed_and_read_with_the_types_that_the_converter_gives(name):
    family = TOKEN_FAMILIES[name]
    more = dict.fromkeys(family.special, USER_DEFINED if name == "gemma-4" else CONTROL)
    more |= {text: CONTROL if text[1] in "|\uff5c" else USER_DEFINED for text in family.added}
    model = model_of(byte_vocabulary(more=more, eos_token_id=256) | {TEMPLATE: family.template})
    text = family.said("Hm.", remark="Let me look.") + family.calls
    assert said(model, text, thinking=True) == ("Hm.", "Let me look.", CALLS[: family.count])


def test_a_grammar_holds_sentencepiece_tokens_to_their_text():
    model = model_of(scored_vocabulary(SCORES, MORE, add_space_prefix=False) | {TEMPLATE: TURNS})
    body = {"tools": None, "response_format": {"type": "json_object"}}
    assert allows(model, '{"a": "é s>"}', **body)
    assert not allows(model, '{"a": "</s>"}', **body)


def test_either_format_drafts_for_the_other_if_their_ids_agree(tmp_path):
    """The converter names the padding, writes an added token's spaces, and drops what is past the rows."""
    folder = tiny_checkpoint(tmp_path / "original", num_hidden_layers=1, vocab_size=1024)
    metadata = tiny_vocabulary(1024)
    tokens, types = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"]
    free = tokens.index("[PAD961]")
    tokens[free], types[free : free + 2] = "  ", [USER_DEFINED] * 2
    added = json.loads((folder / "tokenizer.json").read_text("utf-8"))["added_tokens"]
    added += [added_token(free, "▁▁", special=False), added_token(1024, "<image>")]
    edit_json(folder / "tokenizer.json", added_tokens=added)

    def gguf(name):
        return str(tiny_gguf(tmp_path / name, metadata=metadata, num_hidden_layers=1, vocab_size=1024))

    same = gguf("same.gguf")
    check_draft(str(folder), same)
    check_draft(same, str(folder))
    tokens[free + 1] = "<new>"
    with pytest.raises(
        ModelError, match=r"token 962 is '<new>' in the draft and missing in the model .*: 1\)"
    ):
        check_draft(str(folder), gguf("other.gguf"))
