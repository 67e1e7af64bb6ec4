"""What `--draft auto` chooses, from the models that are on a machine."""

import json
import os
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from baton import kernels
from baton.backends.footprint import page_bytes
from baton.backends.interface import Runtime
from baton.model.checkpoint.hub import HubRepository
from baton.model.checkpoint.reader import open_checkpoint
from baton.sampler.drafting import choice, compatibility
from baton.sampler.drafting.choice import choose_draft
from baton.sampler.drafting.siblings import family_words
from baton.sampler.drafting.weights import DraftWeights
from baton.sampler.options import SamplerOptions
from tests.support.drafts import LARGE, SMALL, cached, tiny_auto
from tests.support.gguf.tiny import tiny_gguf
from tests.support.hardware import hardware
from tests.support.tiny import tiny_checkpoint

pytestmark = pytest.mark.skipif(not kernels.available(), reason="auto drafts only on the native back end")


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    asked = Mock()
    monkeypatch.setattr(HubRepository, "_explained", asked)
    with tiny_auto(tmp_path / "hub"):
        yield tmp_path / "hub"
    asked.assert_not_called()


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return str(tiny_checkpoint(tmp_path_factory.mktemp("models") / "Tiny-1B-Chat", **LARGE))


def choose(model, backend="native", **options):
    options = SamplerOptions(model=str(model), **options)
    return choose_draft(open_checkpoint(model), options, Runtime(backend=backend, quant=options.quant))


def test_a_sibling_comes_before_a_copy_and_one_of_the_same_name_before_others(target, hub):
    copy = choose(target)
    assert (copy.name, copy.runtime.quant, copy.optional) == (target, "int4", True)
    cached(hub, "owner/Tiny-50M", **SMALL)
    assert choose(target).name == "owner/Tiny-50M"
    cached(hub, "owner/Tiny-60M-Chat", **SMALL)
    cached(hub, "owner/Tiny-900M-Chat", num_hidden_layers=14)
    assert choose(target).name == "owner/Tiny-60M-Chat"
    assert choose(target, draft_quant="q6k").runtime.quant == "q6k"


def test_a_copy_is_expected_to_be_right_more_often_than_a_sibling_whether_or_not_it_is_named(target, hub):
    assert choose(target).acceptance == choose(target, draft=target, draft_quant="int4").acceptance > 0.85
    cached(hub, "owner/Tiny-60M-Chat", **SMALL)
    assert 0.5 < choose(target).acceptance < 0.8


def test_a_folder_or_a_gguf_file_beside_the_model_is_found(tmp_path):
    model = tiny_checkpoint(tmp_path / "large", **LARGE)
    file = tiny_gguf(tmp_path / "small-Q8_0.gguf", types="Q8_0", **SMALL)
    assert choose(model).name == str(file)
    file.unlink()
    folder = tiny_checkpoint(tmp_path / "small", **SMALL)
    assert choose(model).name == str(folder)


def test_a_folder_whose_name_is_not_text_is_passed_over(tmp_path):
    model = tiny_checkpoint(tmp_path / "large", **LARGE)
    tiny_checkpoint(tmp_path / "small", **SMALL).rename(tmp_path / os.fsdecode(b"petit-mod\xe8le"))
    assert choose(model).name == str(model)


@pytest.mark.parametrize(("pages", "kept"), [(1, 128), (500, 500), (5000, 1024)])
def test_its_kv_cache_is_bounded_in_bytes_and_counted(target, monkeypatch, pages, kept):
    page = sum(page_bytes(open_checkpoint(target).spec))
    monkeypatch.setattr(choice, "AUTO_CACHE_BYTES", pages * page)
    chosen = choose(target)
    assert (chosen.pages(10**6), chosen.pages(7)) == (kept, 7)
    assert chosen.bytes > replace(chosen, optional=False).bytes + kept * page


@pytest.mark.parametrize("whole", [True, False])
def test_a_sampler_apart_from_the_stages_makes_a_copy_only_of_weights_that_it_has(tmp_path, whole):
    model = tiny_checkpoint(tmp_path / "model", shards=2, **LARGE)
    if not whole:
        max(model.glob("*.safetensors")).unlink()
    source = open_checkpoint(model)
    source.layer = Mock(wraps=source.layer)  # which would download a hub model's shard
    weights = DraftWeights(source, SamplerOptions(model=str(model)), Runtime())
    model = weights.begin(SimpleNamespace(drafts=True, one_host=False, pages=4))
    assert bool(model) == source.layer.called == bool(weights.offer(hardware()).draft) == whole


def swap_tokens(path):
    document = json.loads(path.read_text())
    vocab = document["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    path.write_text(json.dumps(document))


def dangle(path):
    path.unlink()
    path.symlink_to("../../blobs/not-downloaded")


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("tokenizer.json", swap_tokens),
        ("tokenizer.json", os.unlink),
        ("config.json", lambda path: path.write_text("{")),
        ("config.json", lambda path: path.write_text('{"model_type": "bert"}')),
        ("*2.safetensors", dangle),
        ("*1-of*.safetensors", os.unlink),
        ("*2.safetensors", lambda path: os.truncate(path, path.stat().st_size // 2)),
        ("*.index.json", os.unlink),
    ],
)
def test_a_model_that_is_broken_or_half_downloaded_is_passed_over(target, hub, name, damage):
    snapshot = cached(hub, "owner/Tiny-60M-Chat", shards=2, **SMALL)
    damage(max(snapshot.glob(name)))
    (snapshot / "other.gguf").write_bytes(b"GGUF and no more")
    (hub / "models--owner--empty").mkdir()
    assert choose(target).name == target


def test_a_large_cache_is_not_read_and_tokenizers_are_compared_once(target, hub, monkeypatch, empty_cache):
    for number in range(200):
        snapshot = hub / f"models--owner--other-{number}" / "snapshots" / ("c" * 40)
        snapshot.mkdir(parents=True)
        (snapshot / "config.json").write_text(json.dumps({"vocab_size": 320 if number % 2 else 50_000}))
        for name in (
            "model.safetensors",
            "tokenizer.json",
            "tokenizer_config.json",
            "special_tokens_map.json",
        ):
            (snapshot / name).write_bytes(b"0")
        (snapshot / "generation_config.json").write_text("{}")
    cached(hub, "owner/Tiny-60M-Chat", **SMALL)
    monkeypatch.setattr(choice, "open_checkpoint", opened := Mock(wraps=open_checkpoint))
    monkeypatch.setattr(compatibility, "read_pieces", read := Mock(wraps=compatibility.read_pieces))
    for _ in range(2):
        assert choose(target).name == "owner/Tiny-60M-Chat"
    assert (opened.call_count, read.call_count) == (2 * choice.MOST_OPENED, 2)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"draft": "off"}, "--draft is off"),
        ({"speculate": "off"}, "--speculate is off"),
        ({"backend": "torch"}, "on torch"),
        ({"quant": "int8"}, "would not repay"),
        ({"quant": "int4"}, "would not repay"),
    ],
)
def test_it_says_why_it_chose_none(target, options, reason):
    assert reason in choose(target, **options)


def test_a_small_model_has_no_draft_model_and_a_sparse_mixture_no_copy(target, tmp_path, monkeypatch):
    mixture = tiny_checkpoint(tmp_path / "moe", "mixtral", num_local_experts=16, num_experts_per_tok=2)
    assert "would not repay" in choose(mixture)
    monkeypatch.setattr(choice, "SMALLEST_TARGET", 300e6)
    assert "reads only" in choose(target)


@pytest.mark.parametrize(
    "names",
    [
        ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "/models/smollm2-135m-instruct-q8_0.gguf"),
        ("Qwen/Qwen3-30B-A3B", "unsloth/Qwen3-0.6B-GGUF:Q4_K_M"),
        ("Llama-8x7B-Chat-IQ4_XS-00001-of-00002.gguf", "owner/Llama-E2B-Chat"),
    ],
)
def test_a_family_is_a_name_less_its_size_and_precision(names):
    assert family_words(names[0]) == family_words(names[1]) != family_words("owner/SmolLM2-135M")
