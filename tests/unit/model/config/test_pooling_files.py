"""What a model's sentence-transformers files say is honoured and fingerprinted, or refused by name."""

import json
import shutil

import numpy as np
import pytest

from baton.backends.interface import Runtime
from baton.backends.load import load_head, load_layers, load_pooler
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.describe import describe
from baton.model.encoder import Dense, Pooling
from baton.model.errors import ModelError
from baton.model.spec import weights_of
from tests.support.checkpoints.encoder_tensors import bert_tensors
from tests.support.checkpoints.shards import write_shard
from tests.support.embedders import NOMIC, embed_directly, tiny_embedder, write_modules
from tests.support.tiny import edit_json, tiny_checkpoint

POOLING, DENSE = "1_Pooling/config.json", "2_Dense/config.json"
TEXT, MODEL = "sentence_bert_config.json", "config_sentence_transformers.json"
# nomic-embed-text-v1.5, by the keys of its remote code alone.
PUBLISHED_NOMIC = NOMIC | {"n_embd": 768, "n_head": 12, "n_inner": 3072, "n_layer": 12, "n_positions": 8192}


def test_the_files_become_the_pooling(tmp_path):
    tiny_embedder(tmp_path, "gemma")
    edit_json(tmp_path / TEXT, max_seq_length=100, do_lower_case=True, model_args={"trust_remote_code": True})
    edit_json(tmp_path / MODEL, default_prompt_name="query", truncate_dim=32)
    checkpoint = open_checkpoint(tmp_path)
    assert checkpoint.pooling == Pooling(
        "embedding",
        ("mean",),
        max_tokens=100,
        dense=(Dense(64, 128, biased=False), Dense(128, 64, biased=False)),
        normalises=True,
        lower_case=True,
        prompts=(("document", ""), ("query", "Query: ")),
        default_prompt="Query: ",
        default_dimensions=32,
    )
    assert (checkpoint.spec.context, checkpoint.spec.causal, checkpoint.spec.window) == (100, False, 0)
    assert checkpoint.weight_bytes().head == 2 * 64 * 128 * 4


def test_an_encoder_with_no_such_files_takes_the_mean_and_its_tokenizers_length(tmp_path):
    tiny_embedder(tmp_path, "xlm-roberta")
    for name in ("modules.json", TEXT):
        (tmp_path / name).unlink()
    for given, longest in ((90, 90), (int(1e30), 128)):
        edit_json(tmp_path / "tokenizer_config.json", model_max_length=given)
        assert open_checkpoint(tmp_path).pooling == Pooling("embedding", ("mean",), longest)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_files_may_be_saved_as_windows_saves_them(tmp_path, encoding):
    before = open_checkpoint(tiny_embedder(tmp_path, "gemma")).pooling
    for name in ("modules.json", POOLING, DENSE, TEXT, MODEL):
        (tmp_path / name).write_text((tmp_path / name).read_text(), encoding, newline="\r\n")
    assert open_checkpoint(tmp_path).pooling == before


@pytest.mark.parametrize("kind", ["bert", "qwen3"])
def test_all_that_changes_a_vector_changes_the_fingerprint(tmp_path, kind):
    def dense(seed):
        return lambda: write_modules(tmp_path, dense=[(8, True, "activation.Tanh")], seed=seed)

    def edit(name, **keys):
        return lambda: edit_json(tmp_path / name, **keys)

    changes = [
        lambda: write_modules(tiny_embedder(tmp_path, kind)),
        lambda: write_modules(tmp_path, normalise=False),
        dense(seed=0),
        dense(seed=1),
        edit(DENSE, activation_function="torch.nn.Identity"),
        edit(POOLING, pooling_mode="max"),
        edit(POOLING, include_prompt=False),
        edit(TEXT, max_seq_length=64),
        edit(TEXT, do_lower_case=True),
        edit(MODEL, prompts={"a": "b"}),
        edit(MODEL, default_prompt_name="a"),
        edit(MODEL, truncate_dim=4),
    ]
    assert len({change() or open_checkpoint(tmp_path).fingerprint for change in changes}) == len(changes)


def test_a_decoder_whose_modules_do_not_pool_generates_as_before(tmp_path):
    before = open_checkpoint(tiny_checkpoint(tmp_path, "qwen3"))
    identity = before.fingerprint, before.text_digest
    modules = [{"type": f"sentence_transformers.modules.{name}"} for name in ("Transformer", "LogitScore")]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    after = open_checkpoint(tmp_path)
    assert after.pooling is None and (after.fingerprint, after.text_digest) == identity
    with pytest.raises(ModelError, match="has no pooling"):
        load_pooler(after, Runtime())


def test_a_decoder_that_pools_may_keep_its_prefix_and_its_head(tmp_path):
    bare, whole = (
        tiny_embedder(tmp_path / "bare", "qwen3"),
        tiny_checkpoint(tmp_path / "whole", "qwen3", dtype="f32"),
    )
    shutil.copytree(bare, whole, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model.safetensors"))
    edit_json(whole / "config.json", architectures=["Qwen3Model"])
    assert np.isfinite(embed_directly(whole, [[5, 6, 7]])).all()
    with pytest.raises(ModelError, match="no output head"):
        load_head(open_checkpoint(whole), Runtime())


def test_norms_may_have_their_old_names(tmp_path):
    config = json.loads((tiny_embedder(tmp_path) / "config.json").read_text())
    old = [
        each._replace(
            name="bert." + each.name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        )
        for each in bert_tensors(config, scores=False)
    ]
    write_shard(tmp_path / "model.safetensors", old, 0, "f32")
    assert open_checkpoint(tmp_path).layer(1)[0].tensors["sum_norm.bias"].name.endswith("LayerNorm.beta")


def test_the_published_nomic_config_needs_no_remote_code():
    spec = describe(PUBLISHED_NOMIC, "config.json")[1]
    weights = sum(np.prod(each.shape) for layer in spec.layers for each in weights_of(layer))
    assert (spec.context, weights + spec.vocab * spec.hidden) == (8192, 136_731_648)
    assert spec.layers[1][0].body.rope.frequencies[16] == pytest.approx(1000**-0.5)
    for scaled in (
        {"rotary_scaling_factor": 2},
        {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}},
    ):
        own = describe(PUBLISHED_NOMIC | scaled, "config.json")[1]
        assert (own.context, own.layers) == (2048, spec.layers)


@pytest.mark.parametrize(
    ("kind", "name", "keys", "complaint"),
    [
        ("bert", POOLING, {"pooling_mode": "attention"}, "pooling_mode = 'attention'"),
        ("bert", POOLING, {"pooling_mode": []}, "pooling_mode = "),
        ("bert", TEXT, {"max_seq_length": 0}, "max_seq_length is 0"),
        ("bert", TEXT, {"transformer_task": "fill-mask"}, "transformer_task is 'fill-mask'"),
        ("bert", TEXT, {"query_length": 32}, "query_length = 32"),
        ("qwen3", TEXT, {"modality_config": {"message": {}}}, "modality_config.message"),
        ("bert", MODEL, {"default_prompt_name": "x"}, "default_prompt_name is 'x'"),
        (
            "gemma",
            DENSE,
            {"activation_function": "torch.nn.ReLU"},
            "2_Dense/config.json: activation_function",
        ),
        ("gemma", DENSE, {"use_residual": True}, "use_residual is True"),
        ("gemma", DENSE, {"module_input_name": "token_embeddings"}, "module_input_name"),
        ("gemma", DENSE, {"in_features": 32}, "in_features is 32; it must be 64"),
        ("bert", "config.json", {"hidden_act": "relu"}, "hidden_act is 'relu'"),
        ("bert", "config.json", {"position_embedding_type": "alibi"}, "position_embedding_type = 'alibi'"),
        ("bert", "config.json", {"is_decoder": True}, "is_decoder = True"),
        ("bert", "config.json", {"num_attention_heads": 5}, "num_attention_heads is 5"),
        ("bert", "config.json", {"auto_map": {"AutoModel": "own.Model"}}, "remote code"),
        ("qwen3", "config.json", {"auto_map": {"AutoModel": "own.Model"}}, "remote code"),
        ("qwen3", "config.json", {"is_causal": False}, "is_causal = False"),
        ("bert-score", "config.json", {"id2label": {"0": "a", "1": "b"}}, "classifier with 2 labels"),
        ("bert-score", MODEL, {"activation_fn": "own.Sigmoid"}, "activation_fn = 'own.Sigmoid'"),
        ("nomic", "config.json", {"moe_every_n_layers": 2}, "moe_every_n_layers = 2"),
        ("nomic", "config.json", {"prenorm": True}, "prenorm = True"),
        ("roberta", "config.json", {"max_position_embeddings": 2}, "max_position_embeddings is 2"),
    ],
)
def test_an_option_that_is_not_run_is_refused_by_name(tmp_path, kind, name, keys, complaint):
    edit_json(tiny_embedder(tmp_path, kind, num_hidden_layers=1) / name, **keys)
    with pytest.raises(ModelError, match=complaint):
        open_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda each: [*each, {"type": "own.Pooling"}], "'own.Pooling' in '' is not supported"),
        (lambda each: [*each, each[2]], "Dense' in '2_Dense' is not supported there"),
        (lambda each: [each[0] | {"path": "0_T"}, *each[1:]], "'0_T' is not supported"),
        (lambda each: [each[0], each[1] | {"path": "../1_Pooling"}], "path is '../1_Pooling'"),
        (lambda each: [each[0], each[1] | {"path": "gone"}], "lacks gone/config.json"),
        (lambda each: {"modules": each}, "modules.json: modules is"),
        (lambda each: [*each, 5], "modules.json: modules.5 is 5"),
    ],
)
def test_a_list_of_modules_that_is_not_run_is_refused(tmp_path, change, complaint):
    path = tiny_embedder(tmp_path, "gemma", num_hidden_layers=1) / "modules.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
    with pytest.raises(ModelError, match=complaint):
        open_checkpoint(tmp_path)


def test_a_dense_layer_with_only_a_pickle_is_refused(tmp_path):
    folder = tiny_embedder(tmp_path, "gemma") / "2_Dense"
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(ModelError, match=r"2_Dense/model\.safetensors is missing\. Baton reads no pickle"):
        open_checkpoint(tmp_path).find_tensors()


@pytest.mark.parametrize(
    ("option", "flag"), [({"kv_quant": "int8"}, "--kv-quant"), ({"sparse": 128}, "--sparse")]
)
def test_an_encoder_refuses_the_options_of_a_cache(tmp_path, option, flag):
    with pytest.raises(ModelError, match=flag):
        load_layers(open_checkpoint(tiny_embedder(tmp_path)), range(1), Runtime(**option))
