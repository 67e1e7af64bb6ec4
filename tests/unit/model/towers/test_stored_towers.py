"""A tower is read from safetensors however it was saved, and one that cannot run never stops text."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from baton.model.checkpoint.reader import open_checkpoint
from baton.model.weights import CodedTensor, widen
from tests.support.adapters import SCALE, factors, stored_tensors, write_adapter, write_merged
from tests.support.direct import encode
from tests.support.hub import published, small_hub, use_hub
from tests.support.image_reference import laid_out, mottled, reference_rows
from tests.support.reference import reference_model
from tests.support.tiny import edit_json, tiny_checkpoint, tiny_vision_checkpoint

IMAGE = mottled(40, 30)


def tensors_of(model):
    checkpoint = open_checkpoint(model)
    tower = checkpoint.tower
    assert tower, checkpoint.why_no_tower
    layers = (block for index in range(len(tower.spec.layers)) for block in tower.layer(index))
    blocks = enumerate([tower.embedding(), *layers, tower.merger()])
    return {(number, role): each for number, block in blocks for role, each in block.tensors.items()}


def values_of(model):
    return {key: widen(each.read()) for key, each in tensors_of(model).items()}


def rows_of(folder, **runtime):
    _, pixels = laid_out(open_checkpoint(folder).tower.spec, lambda _: [0], [IMAGE])
    return np.concatenate(list(encode(folder, pixels, **runtime).values()))


def edit_tensors(folder, edit):
    save_file(edit(load_file(folder / "model.safetensors")), folder / "edited", {"format": "pt"})
    (folder / "edited").replace(folder / "model.safetensors")


def edit_within(path, part, **changes):
    edit_json(path, **{part: json.loads(path.read_text())[part] | changes})


def why_not(folder):
    checkpoint = open_checkpoint(folder)
    checkpoint.find_tensors()
    assert checkpoint.fingerprint and checkpoint.tower is None
    return checkpoint.why_no_tower


@pytest.mark.parametrize("kind", ["smolvlm", "qwen3_5", "gemma4", "gemma4_unified"])
def test_a_tower_that_transformers_saves_again_is_the_same(tmp_path, kind):
    folder = tiny_vision_checkpoint(tmp_path / "model", kind)
    for is_original in (True, False):
        copy = shutil.copytree(folder, tmp_path / str(is_original))
        reference_model(folder).save_pretrained(copy, save_original_format=is_original)
        assert open_checkpoint(copy).tower.spec.layers == open_checkpoint(folder).tower.spec.layers
        np.testing.assert_equal(values_of(copy), values_of(folder))


def test_qwens_tower_may_be_saved_within_the_language_model(tmp_path):
    expected = values_of(folder := tiny_vision_checkpoint(tmp_path))
    moved = "model.visual", "model.language_model.visual"
    edit_tensors(folder, lambda tensors: {name.replace(*moved): each for name, each in tensors.items()})
    np.testing.assert_equal(values_of(folder), expected)


def test_the_newer_processor_file_outranks_the_older(tmp_path):
    expected = open_checkpoint(tiny_vision_checkpoint(tmp_path)).tower.fingerprint
    settings = json.loads((tmp_path / "preprocessor_config.json").read_text())
    edit_json(tmp_path / "preprocessor_config.json", image_mean=0.1)
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": settings}), "utf-8-sig")
    assert open_checkpoint(tmp_path).tower.fingerprint == expected


def test_min_pixels_and_max_pixels_outrank_qwens_size(tmp_path):
    folder = tiny_vision_checkpoint(tmp_path, processor={"min_pixels": 128, "max_pixels": 640})
    np.testing.assert_allclose(rows_of(folder), reference_rows(folder, [IMAGE]), atol=1e-3)
    assert open_checkpoint(folder).tower.spec.max_tokens == 10


def test_a_towers_fingerprint_covers_all_that_decides_an_images_rows_and_the_models_none_of_it(tmp_path):
    def fingerprints(name, edit=lambda _: None, **options):
        edit(folder := tiny_vision_checkpoint(tmp_path / name, "gemma4", **options))
        return (checkpoint := open_checkpoint(folder)).fingerprint, checkpoint.tower.fingerprint

    text, tower = fingerprints("plain")
    assert fingerprints("elsewhere") == (text, tower)
    others = [
        fingerprints("filter", processor={"resample": 2}),
        fingerprints("budget", processor={"max_soft_tokens": 35}),
        fingerprints("levels", processor={"rescale_factor": 0.004}),
        fingerprints("rope", vision={"rope_parameters": {"rope_theta": 50}}),
        fingerprints("mask", use_bidirectional_attention="vision"),
        fingerprints("token", lambda folder: edit_json(folder / "config.json", image_token_id=7)),
    ]
    assert {each for each, _ in others} == {text}
    towers = [tower, fingerprints("weights", seed=1)[1], *(each for _, each in others)]
    assert len(set(towers)) == len(towers)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_tower_in_fp8_is_read_at_its_stored_values(tmp_path, backend):
    folder = tiny_vision_checkpoint(tmp_path, "smolvlm", coding="fp8-block")
    assert isinstance(tensors_of(folder)[1, "query"], CodedTensor)
    np.testing.assert_allclose(rows_of(folder, backend=backend), reference_rows(folder, [IMAGE]), atol=1e-3)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_infinite_bounds_clip_nothing(tmp_path, backend):
    def unbound(tensors):
        bounds = {name for name in tensors if name.endswith(("put_min", "put_max"))}
        return tensors | {name: tensors[name] * torch.inf for name in bounds}

    edit_tensors(folder := tiny_vision_checkpoint(tmp_path / "clipped", "gemma4"), unbound)
    plain = tiny_vision_checkpoint(tmp_path / "plain", "gemma4", {"use_clipped_linears": False})
    np.testing.assert_allclose(rows_of(folder, backend=backend), rows_of(plain, backend=backend), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "changes", "cause"),
    [
        ("qwen3_5", {"depth": 1}, "has the tensor model.visual.blocks.1."),
        ("qwen3_5", {"depth": 3}, "lacks the tower's tensor visual.blocks.2."),
        ("qwen3_5", {"intermediate_size": 8}, "linear_fc1.weight has shape [72, 48]"),
        ("qwen3_5", {"deepstack_visual_indexes": [1]}, "deepstack_visual_indexes = [1] is not supported"),
        ("qwen3_5", {"hidden_act": "silu"}, "vision_config in config.json: hidden_act is 'silu'"),
        ("qwen3_5", {"out_hidden_size": 32}, "out_hidden_size is 32"),
        ("qwen3_5", {"num_heads": 5}, "a multiple of the number of heads"),
        ("qwen3_5", {"num_heads": 8}, "the width of a head is 6"),
        ("qwen3_5", {"num_position_embeddings": 24}, "it must be a square"),
        ("qwen3_5", {"patch_size": 2}, "preprocessor_config.json: patch_size is 4"),
        ("gemma4", {"use_clipped_linears": False}, "input_max, which config.json does not call for"),
        ("gemma4", {"rope_parameters": {"rope_type": "yarn"}}, "rope_parameters.rope_type is 'yarn'"),
        ("gemma4", {"num_key_value_heads": 3}, "num_key_value_heads is 3"),
        ("gemma4_large", {"standardize": False}, "has the tensor model.vision_tower.std_"),
        ("gemma4_unified", {"output_proj_dims": 8}, "output_proj_dims is 8"),
        ("smolvlm", {"num_channels": 1}, "num_channels is 1"),
        ("smolvlm", {"image_size": 20}, "scale_factor is 2"),
    ],
)
def test_a_config_that_does_not_fit_the_tower_refuses_only_images(tmp_path, kind, changes, cause):
    edit_within(tiny_vision_checkpoint(tmp_path, kind) / "config.json", "vision_config", **changes)
    assert cause in why_not(tmp_path)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("qwen3_5", {"processor": {"do_resize": False}}, "do_resize = False is not supported"),
        ("qwen3_5", {"processor": {"max_pixels": 63}}, "size is {"),
        (
            "qwen3_5",
            {"processor": {"image_std": [1, 1]}},
            "preprocessor_config.json: image_std is [1.0, 1.0]",
        ),
        ("qwen3_5", {"processor": {"image_std": 0}}, "preprocessor_config.json: image_std"),
        ("qwen3_5", {"rope_parameters": {"mrope_section": [4]}}, "mrope_section is [4]"),
        ("gemma4", {"processor": {"image_processor_type": "SiglipImageProcessor"}}, "'SiglipImageProcessor'"),
        ("gemma4", {"processor": {"resample": 9}}, ": processor_config.json: resample is 9"),
        ("gemma4", {"pad_token_id": -1}, "pad_token_id is -1"),
        ("smolvlm", {"processor": {"max_image_size": {"longest_edge": 48}}}, "longest_edge is 48"),
    ],
)
def test_a_setting_that_would_not_be_honoured_refuses_only_images(tmp_path, kind, options, cause):
    assert cause in why_not(tiny_vision_checkpoint(tmp_path, kind, **options))


def test_a_model_with_no_tower_that_baton_runs_says_why(tmp_path):
    assert why_not(tiny_checkpoint(tmp_path / "llama")).endswith("reads only text.")
    assert "of the type 'gemma3', which Baton does not run" in why_not(
        tiny_checkpoint(tmp_path / "g", "gemma3")
    )
    folder = tiny_vision_checkpoint(tmp_path / "qwen")
    edit_tensors(
        folder, lambda tensors: {name: each for name, each in tensors.items() if "visual" not in name}
    )
    assert "only the text model's weights" in why_not(folder)
    (folder / "preprocessor_config.json").write_text("{")
    assert "preprocessor_config.json is not valid JSON" in why_not(folder)
    folder = tiny_vision_checkpoint(tmp_path / "sharded", shards=4)
    (folder / "model-00004-of-00004.safetensors").unlink()
    assert "the tower's shard model-00004-of-00004.safetensors is missing" in why_not(folder)


def test_a_hub_models_tower_has_a_fingerprint_before_any_shard_is_downloaded(
    tmp_path, monkeypatch, empty_cache
):
    folder = tiny_vision_checkpoint(tmp_path / "model", shards=4)
    with small_hub() as hub:
        hub.files = published(folder)
        use_hub(monkeypatch, hub, tmp_path / "hub")

        def downloaded():
            return sorted(each.name[:11] for each in (tmp_path / "hub").rglob("*.safetensors"))

        checkpoint = open_checkpoint("o/m")
        assert (checkpoint.tower.fingerprint, downloaded()) == (open_checkpoint(folder).tower.fingerprint, [])
        checkpoint.find_tensors()
        assert downloaded() == ["model-00001", "model-00002", "model-00003"]
        np.testing.assert_equal(values_of("o/m"), values_of(folder))


@pytest.mark.parametrize(
    ("kind", "modules"),
    [
        ("qwen3_5", ["visual.blocks.1.attn.qkv", "visual.merger.linear_fc2"]),
        ("smolvlm", ["vision_model.encoder.layers.0.mlp.fc1", "text_model.layers.0.self_attn.q_proj"]),
        (
            "gemma4_large",
            ["vision_tower.encoder.layers.0.mlp.up_proj.linear", "language_model.layers.0.mlp.up_proj"],
        ),
    ],
)
def test_an_adapter_is_merged_into_the_tower_too(tmp_path, kind, modules):
    base = tiny_vision_checkpoint(tmp_path / "base", kind)
    weights, tensors = stored_tensors(base), {}
    for module in modules:
        pair, product = factors(f"model.{module}", weights[f"model.{module}.weight"].shape)
        weights[f"model.{module}.weight"] += SCALE * product
        tensors |= pair
    adapter, merged = write_adapter(tmp_path / "adapter", base, tensors), tmp_path / "merged"
    write_merged(merged, base, weights)
    np.testing.assert_allclose(rows_of(adapter), rows_of(merged), atol=1e-4)
    assert np.abs(rows_of(adapter) - rows_of(base)).max() > 0.01
    stronger = write_adapter(tmp_path / "stronger", base, tensors, lora_alpha=7)
    assert len({open_checkpoint(each).tower.fingerprint for each in (base, adapter, stronger)}) == 3
    open_checkpoint(adapter).find_tensors()


def test_an_adapter_of_the_text_model_keeps_the_tower_and_may_bring_a_processor(tmp_path):
    base = tiny_vision_checkpoint(tmp_path / "base", "gemma4")
    tensors = factors("model.language_model.layers.0.mlp.up_proj", (160, 64))[0]
    adapter = write_adapter(tmp_path / "adapter", base, tensors | factors("model.audio_tower.own", (8, 8))[0])
    (adapter / "chat_template.jinja").write_text("{{ messages }}")
    assert open_checkpoint(adapter).tower.fingerprint == open_checkpoint(base).tower.fingerprint
    edit_json(adapter / "preprocessor_config.json", max_soft_tokens=35)
    assert open_checkpoint(adapter).tower.spec.max_tokens == 35
    write_adapter(adapter, base, tensors | factors("model.vision_tower.other", (8, 8))[0])
    assert "changes the tensor model.vision_tower.other.weight" in why_not(adapter)
