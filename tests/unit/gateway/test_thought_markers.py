"""A model's reasoning markers are found in its template and its tokens."""

import pytest

from baton.gateway.request import Message
from baton.gateway.tools.history import turns
from tests.tiny import CHAT_TEMPLATE, edit_json, tiny_checkpoint
from tests.unit.gateway.rig import load

USUAL = "<think>", "</think>"
PAIRS = [
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("<thinking>", "</thinking>"),
    ("<reasoning>", "</reasoning>"),
    ("<thought>", "</thought>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|think_start|>", "<|think_end|>"),
    ("◁think▷", "◁/think▷"),
]


def model_with(folder, tokens, content="message['content']", **config):
    """`content` is what the template writes for a message."""
    listed = {str(number): {"content": text} for number, text in enumerate(tokens, 320)}
    template = CHAT_TEMPLATE.replace("message['content']", content)
    path = tiny_checkpoint(folder, num_hidden_layers=1) / "tokenizer_config.json"
    edit_json(path, added_tokens_decoder=listed, chat_template=template, **config)
    return load(folder)


@pytest.mark.parametrize("pair", PAIRS)
def test_the_tokens_that_the_template_uses_outrank_the_usual_ones(tmp_path, pair):
    habits = model_with(tmp_path, [*USUAL, *pair], f"message.content.split('{pair[1]}')[-1]").habits
    assert (habits.thought, habits.reasons) == (pair, True)


@pytest.mark.parametrize("pair", PAIRS)
def test_markers_are_tokens_only_in_the_models_own_turns(tmp_path, pair):
    model = model_with(tmp_path, pair)
    vocabulary, habits = model.vocabulary, model.habits
    assert (habits.thought, habits.reasons) == (pair, False)
    messages = [Message(role, "a".join(pair)) for role in ("user", "assistant")]
    asked, said = (vocabulary.encode_shielded(t["content"]) for t in turns(vocabulary, habits, messages, []))
    assert said == [320, *vocabulary.encode("a"), 321]
    assert max(asked) < 320 and vocabulary.decode(asked) == "a".join(pair)


@pytest.mark.parametrize(
    ("tokens", "content"),
    [
        (
            ("<|in|>", "<|out|>"),
            "'<|in|>' ~ message.reasoning_content ~ '<|out|>' if message.reasoning_content else ''",
        ),
        (("<scratch>", "</scratch>"), "message.content.split('</scratch>')[-1]"),
        ((), "message.content ~ 'Write <reasoning>why</reasoning> first'"),
    ],
)
def test_other_markers_are_known_by_what_the_template_does_with_them(tmp_path, tokens, content):
    habits = model_with(tmp_path, tokens, content).habits
    assert (habits.thought, habits.reasons) == (tokens or PAIRS[3], True)


def test_a_template_may_know_a_marker_by_a_name(tmp_path):
    content = "message.content.split(done_token)[-1]"
    habits = model_with(tmp_path, PAIRS[1], content, done_token="[/THINK]").habits
    assert (habits.thought, habits.reasons) == (PAIRS[1], True)


@pytest.mark.parametrize(
    ("tokens", "content"),
    [(("<b>", "</b>"), "'<b>' ~ message.content ~ '</b>'"), ((), "message.content ~ message[thinking]")],
)
def test_other_tags_and_subscripts_are_no_markers(tmp_path, tokens, content):
    habits = model_with(tmp_path, tokens, content).habits
    assert (habits.thought, habits.reasons) == (USUAL, False)
