"""The comparison on other families: its files, its check that both servers agree, and its cache cases."""

import json

import pytest
from jinja2 import Template
from tokenizers import Tokenizer

from baton.model.checkpoint.reader import open_checkpoint
from baton.model.spec import PAGE_TOKENS
from baton.protocol.errors import SetupError
from ops.bench.families import chat_format, shapes, snapshots
from ops.bench.families.__main__ import TABLES
from ops.bench.families.agreement import LEAST_SHARED, shared_share, top_tokens
from ops.bench.families.files import FamilyPeer, make_files
from ops.bench.suite.results import Result, Series
from ops.bench.suite.streams import Stream
from ops.bench.suite.tables import regions


class CountingPeer(FamilyPeer):
    """Notes each file that it would have llama.cpp write, and leaves it empty."""

    def __init__(self, cache):
        super().__init__(cache)
        self.source.mkdir(parents=True)
        self.steps = []

    def program(self, name):
        return self.source / name

    def run(self, what, argv):
        self.steps.append(what.rpartition("-")[2])
        next(part for part in argv if str(part).endswith(".partial")).touch()


def test_files_are_kept_until_their_shape_changes(tmp_path, monkeypatch):
    peer = CountingPeer(tmp_path)
    int8, int4 = (shapes.FamilyModel("deepseek", format, tmp_path) for format in ("int8", "int4"))
    monkeypatch.setitem(shapes.SHAPES, "deepseek", {"vocab_size": 1000})
    make_files([int8, int4], peer)
    make_files([int8, int4], peer)
    assert peer.steps == ["BF16.gguf", "Q8_0.gguf", "Q4_0.gguf"]

    monkeypatch.setitem(shapes.SHAPES, "deepseek", {"vocab_size": 2000})
    make_files([int8], peer)
    assert peer.steps[3:] == ["BF16.gguf", "Q8_0.gguf"]
    assert [path.name for path in (tmp_path / "gguf").iterdir()] == ["deepseek-Q8_0.gguf"]
    assert open_checkpoint(int8.checkpoint).spec.vocab == 2000


def test_servers_that_name_other_tokens_are_not_compared():
    ours = top_tokens({"top_logprobs": [dict.fromkeys("abcdefghij", -2.3)]})
    near, far = (
        top_tokens({"content": [{"top_logprobs": [{"token": token} for token in tokens]}]})
        for tokens in ("abcdefghyz", "abqrstuvwx")
    )
    assert shared_share([ours, ours], [near, ours], LEAST_SHARED) == pytest.approx(0.9)
    with pytest.raises(SetupError, match="share 20% of their 10 likeliest"):
        shared_share([ours], [far], LEAST_SHARED)


@pytest.mark.parametrize("is_thinking", [False, True])
def test_a_chat_has_the_tokens_that_are_counted_for_it(is_thinking, tmp_path, monkeypatch):
    monkeypatch.setitem(shapes.SHAPES, "qwen35", {"vocab_size": 1000})
    make_files([shapes.FamilyModel("qwen35", "int8", tmp_path)], CountingPeer(tmp_path))
    folder = tmp_path / "random/qwen35"
    template = Template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    messages = [chat_format.random_message(role, 30) for role in ("system", "user", "assistant", "user")]

    def tokens(messages):
        text = template.render(messages=messages, add_generation_prompt=True, enable_thinking=is_thinking)
        return tokenizer.encode(text).ids

    first, second = tokens(messages[:2]), tokens(messages)
    assert len(second) == chat_format.prompt_tokens(messages, is_thinking)
    shared = len(first) - chat_format.OPENER_TOKENS * is_thinking
    assert second[:shared] == first[:shared]
    assert tokenizer.decode(second[shared : shared + 30]) == messages[2]["content"]
    assert tokenizer.decode(list(map(int, chat_format.ONLY_DIGITS["logit_bias"]))) == "0123456789"
    assert tokenizer.get_vocab_size() == 1000


def test_some_turn_drops_tokens_from_before_the_edge_of_a_page():
    messages, ends = [chat_format.random_message("system", snapshots.SYSTEM_TOKENS)], []
    for _ in range(snapshots.TURNS - 1):
        messages.append(chat_format.random_message("user", snapshots.QUESTION_TOKENS))
        ends.append(chat_format.prompt_tokens(messages, is_thinking=True) % PAGE_TOKENS)
        messages.append(chat_format.random_message("assistant", snapshots.REPLY_TOKENS))
    assert {0, 1} <= set(ends)


def test_a_turn_repeats_what_it_shares_with_the_last_and_did_not_find_cached():
    turns = [Stream(prompt_tokens=100, tokens=20), Stream(prompt_tokens=150, cached_tokens=96)]
    assert snapshots.repeated_tokens(turns, is_thinking=False) == [24]
    assert snapshots.repeated_tokens(turns, is_thinking=True) == [2]


def test_only_the_tables_that_have_results_are_written():
    run = {"cpu": "A CPU", "threads": 2, "kernel_set": "avx2", "peer": "def", "foreign_cores": 0.5}
    waits = {"together_ms": [[1100], [2400]], "alone_ms": [[1000], [2000]], "computed": [[2200], [2300]]}
    results = {
        "chat": Result("snapshots", "Q", "A chat", "tokens", Series("a", [15]), Series("b", [0]), {}, run),
        "many": Result("snapshots", "Q", "Many", "times", Series("a", [1.1]), Series("b", [1.2]), waits, run),
    }
    assert "a 15, b 0 tokens" in str(results["chat"])
    ((name, text),) = regions(results, TABLES).items()
    rows = " ".join(text.split())
    assert name == "snapshots"
    assert "| A chat | The most tokens computed again | 15 | 0 |" in rows
    assert "| 1.10× (**disturbed: other programs used 0.50 cores**) | 1.20× (" in rows
    assert "| The wait for one, ms | 1,000 | 2,000 |" in rows
