"""An adapter's folder: how its base is found, what identifies it, its text files, and what is refused."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from baton.gateway.chat.loading import load_model
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelChanged, ModelError
from tests.support.adapters import factors, noise, write_adapter
from tests.support.hub import small_hub
from tests.support.tiny import CHAT_TEMPLATE, edit_json, tiny_checkpoint

QUERY, EXPERTS = "model.layers.1.self_attn.q_proj", "model.layers.1.mlp.experts"
PAIR = factors(QUERY, (64, 64))[0]
A, B = PAIR


@pytest.fixture(scope="module")
def shared_base(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("base"), num_hidden_layers=2, vocab_size=300)


@pytest.fixture
def base(shared_base, tmp_path):
    return shutil.copytree(shared_base, tmp_path / "base")


def read_all(folder):
    checkpoint = open_checkpoint(folder)
    for tensor in (checkpoint.embedding(), checkpoint.head(), *checkpoint.layer(1)[0].tensors.values()):
        tensor.read()


def test_a_base_is_found_beside_the_adapter_or_from_the_working_folder(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adapters = [
        write_adapter(tmp_path / "runs" / str(number), name, PAIR, revision="main")
        for number, name in enumerate((base, "../../base", "base"))
    ]
    assert len({open_checkpoint(each).fingerprint for each in adapters}) == 1


@pytest.mark.parametrize(
    ("named", "cause"),
    [
        ("/gone/model", "neither a folder"),
        ("", "names no base"),
        (".", "an adapter too"),
        ("../b", "adapter too"),
    ],
)
def test_a_base_that_cannot_be_used_says_what_to_edit(named, cause, tmp_path):
    write_adapter(tmp_path / "b", "../a", PAIR)
    with pytest.raises(ModelError, match=f"{cause}.*Set base_model_name_or_path in its adapter_config.json"):
        open_checkpoint(write_adapter(tmp_path / "a", named, PAIR))


def test_a_hub_adapter_finds_its_base_at_its_revision_and_then_needs_no_hub(shared_base, tmp_path):
    local = open_checkpoint(write_adapter(tmp_path / "local", shared_base, PAIR))
    adapter = write_adapter(tmp_path / "adapter", "owner/base", PAIR, revision="v2")
    script = (
        "from baton.model.checkpoint.reader import open_checkpoint\n"
        "model = open_checkpoint('owner/lora')\n"
        "model.layer(1)[0].tensors['query'].read()\n"
        "print(model.fingerprint, model.text_digest)"
    )
    with small_hub() as hub:
        hub.files, hub.newer_files = (
            {path.name: path.read_bytes() for path in each.iterdir()} for each in (adapter, shared_base)
        )
        variables = {
            key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGING"))
        }
        variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "127.0.0.1"}
        variables["HF_HUB_DISABLE_TELEMETRY"] = "1"
        variables |= {"HF_HOME": str(tmp_path / "home"), "BATON_CACHE": str(tmp_path / "cache")}
        for _ in range(2):
            hub.requests.clear()
            done = subprocess.run(
                [sys.executable, "-c", script], env=variables, capture_output=True, text=True
            )
            assert done.stdout.split()[-2:] == [local.fingerprint, local.text_digest], done.stderr
        assert not hub.requests


def test_a_bitsandbytes_base_asks_for_the_unquantised_model(base, tmp_path):
    edit_json(
        base / "config.json", quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True}
    )
    with pytest.raises(ModelError, match=r"bitsandbytes.*to the unquantised model"):
        open_checkpoint(write_adapter(tmp_path / "adapter", base, PAIR))


def test_the_fingerprint_follows_the_base_the_weights_and_the_scale_and_nothing_else(base, tmp_path):
    def fingerprint(model=base, tensors=PAIR, **options):
        return open_checkpoint(write_adapter(tmp_path / "adapter", model, tensors, **options)).fingerprint

    usual, other = fingerprint(), tiny_checkpoint(tmp_path / "other", seed=1, num_hidden_layers=2)
    different = {
        open_checkpoint(base).fingerprint,
        fingerprint(other),
        fingerprint(tensors=PAIR | {B: -PAIR[B]}),
        fingerprint(lora_alpha=7),
        fingerprint(use_rslora=True),
    }
    assert len(different - {usual}) == 5
    unused = {"lora_dropout": 0.1, "fan_in_fan_out": True, "lorap_lr_ratio": 16, "use_future": False}
    assert fingerprint(target_modules=["q_proj"], init_lora_weights="gaussian", **unused) == usual


def test_files_that_change_after_opening_are_noticed(base, tmp_path):
    adapter = write_adapter(tmp_path / "adapter", base, PAIR)
    changes = [
        lambda: edit_json(adapter / "adapter_config.json", lora_alpha=1),
        lambda: (adapter / "chat_template.jinja").write_text("new"),
        lambda: edit_json(base / "generation_config.json", temperature=0.5),
    ]
    for change in changes:
        checkpoint = open_checkpoint(adapter)
        assert checkpoint.text_digest
        change()
        with pytest.raises(ModelChanged):
            checkpoint.check_unchanged()
    query = open_checkpoint(adapter).layer(1)[0].tensors["query"]
    write_adapter(adapter, base, PAIR | {B: -PAIR[B]})
    with pytest.raises(ModelChanged, match=r"adapter_model\.safetensors"):
        query.read()


def test_the_adapters_text_files_outrank_the_bases_whichever_file_holds_them(base, tmp_path):
    adapter = write_adapter(tmp_path / "adapter", base, PAIR)

    def served():
        model = load_model(open_checkpoint(adapter), vocab=300, context=64)
        return model.template.source, model.named_tokens["eos_token"]

    (adapter / "config.json").write_text("{}")
    assert open_checkpoint(adapter).text_digest == open_checkpoint(base).text_digest
    edit_json(base / "special_tokens_map.json", eos_token="<|im_end|>")
    edit_json(adapter / "tokenizer_config.json", eos_token="<|endoftext|>")
    assert served() == (CHAT_TEMPLATE, "<|endoftext|>")
    (base / "chat_template.jinja").write_text(CHAT_TEMPLATE + "base")
    assert served()[0].endswith("base")
    edit_json(adapter / "tokenizer_config.json", chat_template=CHAT_TEMPLATE + "config")
    assert served()[0].endswith("config")
    (adapter / "chat_template.jinja").write_text(CHAT_TEMPLATE + "file")
    assert served()[0].endswith("file")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("peft_type", "IA3"),
        ("peft_type", None),
        ("task_type", "SEQ_CLS"),
        *(("init_lora_weights", each) for each in ("pissa_niter_4", "olora", "loftq", "corda", "lora_ga")),
        ("layer_replication", [[0, 2], [1, 2]]),
        ("alora_invocation_tokens", [5, 6]),
        ("use_qalora", True),
        ("arrow_config", {"top_k": 3}),
        ("future_config", {"rank": 1}),
        ("r", 0),
        ("lora_alpha", "16"),
        ("lora_alpha", float("nan")),
        ("rank_pattern", {"q_proj": 8}),
        ("alpha_pattern", {"(": 8}),
        ("use_dora", True),
        ("target_modules", ["v_proj", "proj"]),
        ("target_modules", "q_proj"),
        ("target_modules", 7),
        ("exclude_modules", r".*\.1\..*"),
        ("layers_to_transform", 0),
        ("layers_to_transform", "1"),
    ],
    ids=str,
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(key, value, shared_base, tmp_path):
    options = {"target_modules": ["q_proj"], key: value}
    with pytest.raises(ModelError) as refusal:
        open_checkpoint(write_adapter(tmp_path, shared_base, PAIR, **options))
    assert key in str(refusal.value).replace(str(tmp_path), "")


TOKENS = {"model.embed_tokens.token_adapter.trainable_tokens_delta": noise("rows", 1, 64)}
FAULTS = {
    "has no tensor": ({}, {}),
    "needs one lora_A and one lora_B": ({A: PAIR[A]}, {}),
    "weights gathered": (PAIR | {A: np.empty(0)}, {}),
    "not a linear layer": (PAIR | {A: PAIR[A][..., None]}, {}),
    r"shape \[64, 64\] in the base model, and \[96, 64\]": (factors(QUERY, (96, 64))[0], {}),
    r"changes the tensor score\.weight": (PAIR | {"score.weight": PAIR[A]}, {}),
    r"changes the tensor model\.layers\.2": (factors(QUERY.replace("1", "2"), (64, 64))[0], {}),
    r"changes the tensor .*lora_E": (PAIR | {f"{QUERY}.lora_E": PAIR[A]}, {}),
    r"changes the tensor .*experts": (factors(EXPERTS, (64, 64))[0], {}),
    "must have no lora_magnitude_vector": (PAIR | {f"{QUERY}.lora_magnitude_vector": noise("", 64)}, {}),
    "use_dora is not supported for an embedding": (
        factors("model.embed_tokens", (300, 64))[0],
        {"use_dora": True},
    ),
    "lora_bias is not true": (PAIR | {f"{QUERY}.lora_B.bias": noise("", 64)}, {}),
    "lora_bias cannot be merged": (PAIR | {f"{QUERY}.lora_B.bias": noise("", 64)}, {"lora_bias": True}),
    "must save both": ({"lm_head.weight": noise("", 310, 64)}, {"modules_to_save": ["lm_head"]}),
    "trainable_token_indices lists 2": (TOKENS, {"trainable_token_indices": [1, 2]}),
    r"and \[301, 64\] in the adapter": (TOKENS, {"trainable_token_indices": [300]}),
    r"lora_B\.weight holds a value that is not finite": (PAIR | {B: PAIR[B] * np.inf}, {}),
    "merged weight is not finite": ({name: each * 1e25 for name, each in PAIR.items()}, {}),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_tensors_that_do_not_fit_are_refused(cause, shared_base, tmp_path):
    tensors, options = FAULTS[cause]
    with pytest.raises(ModelError, match=cause):
        read_all(write_adapter(tmp_path, shared_base, tensors, **options))


def test_stacked_factors_must_fit_their_parameter_and_be_laid_out_as_now(tmp_path):
    base = tiny_checkpoint(tmp_path / "base", "mixtral", num_hidden_layers=2, tokenizer=False)
    tensors = factors(EXPERTS, (64, 96), rank=16)[0]
    read_all(write_adapter(tmp_path / "adapter", base, tensors, target_parameters=["down_proj"]))
    for options, cause in (
        ({"target_parameters": ["gate_up_proj"]}, "do not fit exactly one of target_parameters"),
        ({"target_parameters": ["down_proj"], "peft_version": "0.18.1"}, r"peft_version of 0\.19\.1"),
    ):
        with pytest.raises(ModelError, match=cause):
            read_all(write_adapter(tmp_path / "adapter", base, tensors, **options))


def test_pickled_or_missing_weights_are_refused(shared_base, tmp_path):
    weights = write_adapter(tmp_path, shared_base, PAIR) / "adapter_model.safetensors"
    pickled = weights.rename(weights.with_suffix(".bin"))
    with pytest.raises(ModelError, match="pickle file"):
        open_checkpoint(tmp_path)
    pickled.unlink()
    with pytest.raises(ModelError, match=r"has no adapter_model\.safetensors"):
        open_checkpoint(tmp_path)


def test_a_config_saved_on_windows_is_the_same_adapter(shared_base, tmp_path):
    path = write_adapter(tmp_path, shared_base, PAIR) / "adapter_config.json"
    usual = open_checkpoint(tmp_path).fingerprint
    text = json.dumps(json.loads(path.read_text()) | {"r": 4.0, "lora_alpha": 6.0}, indent=2)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert open_checkpoint(tmp_path).fingerprint == usual
