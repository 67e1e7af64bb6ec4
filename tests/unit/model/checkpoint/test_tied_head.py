"""A config that ties the head to the embedding, over files that store both, or one that does not say."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoModelForCausalLM

from baton.backends.interface import Runtime
from baton.backends.load import load_head
from baton.model.checkpoint.file_names import INDEX
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.checkpoint.safetensors import SafetensorsCheckpoint
from baton.model.errors import ModelError
from baton.model.weights import same_values
from tests.support.tiny import edit_json, tiny_checkpoint

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
pytestmark = pytest.mark.usefixtures("empty_cache")
RESIDUAL = np.random.default_rng(0).standard_normal((3, 64), np.float32)


def tied(folder, head=None, **options):
    """`head` makes the stored head from the embedding."""
    tiny_checkpoint(folder, dtype="f16", tokenizer=False, **options)
    edit_json(folder / "config.json", tie_word_embeddings=True)
    if head:
        tensors = {name: array.copy() for name, array in load_file(folder / "model.safetensors").items()}
        save_file(tensors | {HEAD: head(tensors[EMBEDDING].copy())}, folder / "model.safetensors")
    return folder


def logits(folder, **runtime):
    return load_head(open_checkpoint(folder), Runtime(**runtime)).logits(RESIDUAL)


def last_weight_changed(embedding):
    embedding[-1, -1] += 1
    return embedding


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("head", [None, np.zeros_like, np.copy, last_weight_changed])
def test_the_head_is_the_one_that_transformers_uses(tmp_path, monkeypatch, backend, head):
    monkeypatch.setattr("baton.model.weights.WEIGHTS_AT_ONCE", 64 * 100)
    model = AutoModelForCausalLM.from_pretrained(tied(tmp_path / "model", head), dtype=torch.float32)
    with torch.no_grad():
        expected = model.lm_head(model.model.norm(torch.tensor(RESIDUAL))).numpy()
    np.testing.assert_allclose(logits(tmp_path / "model", backend=backend), expected, atol=1e-4)


@pytest.mark.parametrize("shards", [1, 3])
def test_a_trained_head_gives_the_fingerprint_of_the_corrected_config(tmp_path, shards):
    untied = tiny_checkpoint(tmp_path / "untied", dtype="f16", tokenizer=False, shards=shards)
    flagged = tied(tmp_path / "tied", shards=shards)
    assert open_checkpoint(flagged).fingerprint == open_checkpoint(untied).fingerprint


def test_a_head_packed_from_the_embedding_is_not_taken_for_the_trained_one(tmp_path, monkeypatch):
    folder = tied(tmp_path / "model", np.zeros_like)
    with monkeypatch.context() as patch:
        patch.setattr(SafetensorsCheckpoint, "ties_head", True)
        assert logits(folder, quant="int8").any()
    assert not logits(folder, quant="int8").any()


@pytest.mark.parametrize("head", [np.copy, lambda embedding: embedding.astype(np.float32)])
def test_a_copy_of_the_embedding_changes_neither_fingerprint_nor_head(tmp_path, monkeypatch, head):
    folder = tied(tmp_path / "model", head)
    checkpoint = open_checkpoint(folder)
    fingerprint = checkpoint.fingerprint
    assert checkpoint.head() == checkpoint.embedding()
    monkeypatch.setattr(SafetensorsCheckpoint, "ties_head", True)
    assert open_checkpoint(folder).fingerprint == fingerprint


def test_an_index_may_list_a_tied_head_that_was_dropped(tmp_path):
    folder = tiny_checkpoint(tmp_path / "model", tokenizer=False, shards=2, tie_word_embeddings=True)
    before = open_checkpoint(folder)
    shards = before.read_object(INDEX)["weight_map"]
    expected = before.fingerprint
    edit_json(folder / INDEX, weight_map=shards | {HEAD: shards[EMBEDDING]})
    assert open_checkpoint(folder).fingerprint == expected


def test_a_head_of_another_shape_is_refused_by_name(tmp_path):
    with pytest.raises(ModelError, match=r"lm_head\.weight has shape \[300, 64\]"):
        open_checkpoint(tied(tmp_path / "model", lambda embedding: embedding[:300])).head()


@pytest.mark.parametrize("family", ["mistral3", "kimi_k25", "gemma3"])
@pytest.mark.parametrize("text_says", [None, False])
@pytest.mark.parametrize("stores_head", [False, True])
def test_a_multimodal_model_is_tied_by_default_unless_it_stores_a_head(
    tmp_path, family, text_says, stores_head
):
    path = (
        tiny_checkpoint(tmp_path, family, tokenizer=False, tie_word_embeddings=not stores_head)
        / "config.json"
    )
    stated = open_checkpoint(tmp_path).fingerprint
    text = json.loads(path.read_text())["text_config"] | {"tie_word_embeddings": text_says}
    edit_json(path, tie_word_embeddings=None, text_config=text)
    checkpoint = open_checkpoint(tmp_path)
    assert same_values(checkpoint.head(), checkpoint.embedding()) != stores_head
    assert checkpoint.fingerprint == stated
    edit_json(path, tie_word_embeddings=False)
    assert not open_checkpoint(tmp_path).ties_head
