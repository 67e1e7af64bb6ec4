"""Towers in GGUF, against the safetensors that they were converted from."""

from functools import cache

import numpy as np
import pytest

from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelChanged, ModelError
from baton.model.fields import reading
from baton.model.gguf.header import read_header
from baton.model.gguf.mmproj.contents import tower_contents
from baton.model.gguf.mmproj.describe import describe_mmproj
from baton.model.weights import GgmlTensor
from tests.support.checkpoints.towers import KINDS
from tests.support.gguf.compare import image_outputs
from tests.support.gguf.towers import convert_text, convert_tower, embed_tower, published_original
from tests.support.gguf.writer import read_gguf
from tests.support.stores import ollama_model, use_stores

BLOCKS = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}  # sizes that Q8_0 takes


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A kind's safetensors and its text model in GGUF, which has no mmproj beside it."""

    @cache
    def make(kind):
        folder = tmp_path_factory.mktemp(kind)
        original = published_original(folder / "original", kind)
        return original, convert_text(original, folder / "Tiny-BF16.gguf")

    return make


def beside(folder, original, model, **options):
    """The model, in a folder with its mmproj."""
    convert_tower(original, folder / "mmproj-BF16.gguf", **options)
    (folder / model.name).symlink_to(model)
    return folder / model.name


def assert_agrees(model, original):
    converted, wanted = open_checkpoint(model), open_checkpoint(original)
    assert converted.why_no_tower == ""
    assert converted.spec.tile_rules == wanted.spec.tile_rules
    assert converted.tower.spec == wanted.tower.spec
    (rows, logits), (wanted_rows, wanted_logits) = image_outputs(model), image_outputs(original)
    assert np.array_equal(rows, wanted_rows)
    assert np.abs(logits - wanted_logits).max() < 0.01  # the text model's constants are rounded in the file


@pytest.mark.parametrize("kind", KINDS)
def test_an_mmproj_gives_the_rows_and_the_logits_of_the_original(made, tmp_path, kind):
    assert_agrees(beside(tmp_path, *made(kind)), made(kind)[0])


@pytest.mark.parametrize("kind", ["qwen3_5", "gemma4"])
def test_so_does_a_tower_within_ollamas_file(made, tmp_path, kind):
    original, model = made(kind)
    assert_agrees(embed_tower(model, original, tmp_path / "blob"), original)


def test_so_does_an_early_mmproj_whose_mlps_have_their_names_exchanged(made, tmp_path):
    def exchange(tensors):
        for up in [name for name in tensors if "ffn_up" in name]:
            down = up.replace("ffn_up", "ffn_down")
            tensors[up], tensors[down] = tensors[down], tensors[up]

    assert_agrees(beside(tmp_path, *made("smolvlm"), edit=exchange), made("smolvlm")[0])


@pytest.mark.parametrize(("types", "most"), [("F32", 1e-6), ("F16", 1e-5), ("Q8_0", 0.05)])
def test_other_types_are_served_as_they_are_stored(tmp_path, types, most):
    original = published_original(tmp_path / "original", "smolvlm", vision=BLOCKS)
    model = convert_text(original, tmp_path / "m.gguf")
    mmproj = convert_tower(original, tmp_path / "mmproj.gguf", types)
    rows, wanted = image_outputs(model)[0], image_outputs(original)[0]
    assert np.linalg.norm(rows - wanted) <= most * np.linalg.norm(wanted)
    tower = open_checkpoint(model).tower
    assert isinstance(tower.layer(0)[1].tensors["up"], GgmlTensor) == (types == "Q8_0")
    assert 0.97 < tower.weight_bytes() / mmproj.stat().st_size < 1


def test_a_tower_has_its_own_fingerprint_and_changes_nothing_of_the_texts(made, tmp_path):
    original, model = made("qwen3_5")
    other = convert_tower(original, tmp_path / "other/tower.gguf", "F16")
    plain, found = open_checkpoint(model), open_checkpoint(beside(tmp_path, original, model))
    named = open_checkpoint(tmp_path / model.name, mmproj=other)
    assert len({(each.fingerprint, each.text_digest) for each in (plain, found, named)}) == 1
    assert "has no mmproj file" in plain.why_no_tower
    assert found.tower.fingerprint != named.tower.fingerprint
    convert_tower(original, other, "F32")
    with pytest.raises(ModelChanged):
        named.tower.merger().tensors["output"].read()


def test_a_processors_limits_come_from_the_file_or_else_from_the_published_models(made, tmp_path):
    def sizing(kind, **keys):
        metadata = {f"clip.vision.{key}": value for key, value in keys.items()}
        mmproj = convert_tower(made(kind)[0], tmp_path / "mmproj.gguf", metadata=metadata)
        return open_checkpoint(made(kind)[1], mmproj=mmproj).tower.spec.processor.sizing

    assert vars(sizing("qwen3_5", image_max_pixels=10**6)) == {"min_pixels": 65536, "max_pixels": 10**6}
    assert sizing("smolvlm", preproc_image_size=None).longest_edge == 4 * 24


def test_bounds_that_clip_nothing_and_gains_of_one_are_taken(made, tmp_path):
    def edit(tensors):
        tensors["v.blk.0.attn_q.input_max"] = np.array([np.inf], "f4")
        tensors["v.blk.0.out_scale.weight"] = np.ones(1, "f4")

    assert np.isfinite(image_outputs(beside(tmp_path, *made("gemma4"), edit=edit))[0]).all()


def adding(name, shape, value=2):
    return {"edit": lambda tensors: tensors.update({name: np.full(shape, value, "f4")})}


@pytest.mark.parametrize(
    ("tower", "model", "options", "complaint"),
    [
        ("smolvlm", "smolvlm", {"metadata": {"clip.projector_type": "gemma3"}}, "of the type 'gemma3'"),
        ("qwen3_5", "gemma4", {}, "only with a qwen35 or qwen35moe model, and this one is gemma4"),
        ("qwen3_5", "qwen3_5", adding("mm.2.weight", (32, 192)), "another model, of width 32"),
        ("qwen3_5", "qwen3_5", adding("v.deepstack.1.fc1.bias", 8), "has the tensor v.deepstack.1.fc1.bias"),
        ("qwen3_5", "qwen3_5", adding("v.blk.1.ln2.bias", 8), r"v.blk.1.ln2.bias has shape \[8\]"),
        ("qwen3_5", "qwen3_5", {"metadata": {"clip.vision.block_count": 3}}, "lacks the tensor v.blk.2."),
        (
            "qwen3_5",
            "qwen3_5",
            {"metadata": {"clip.vision.patch_size": None}},
            "vision.patch_size is missing",
        ),
        ("gemma4", "gemma4", adding("v.blk.0.out_scale.weight", 1), "has the tensor v.blk.0.out_scale"),
        ("gemma4", "gemma4", adding("v.position_embd.weight", 8), "too few dimensions"),
        ("gemma4", "gemma4", {"edit": lambda tensors: tensors.clear()}, "holds no image tower"),
    ],
)
def test_a_bad_mmproj_stops_a_start_only_if_it_was_named(made, tmp_path, tower, model, options, complaint):
    found = open_checkpoint(beside(tmp_path, made(tower)[0], made(model)[1], **options))
    with pytest.raises(ModelError, match=complaint) as refusal:
        open_checkpoint(made(model)[1], mmproj=tmp_path / "mmproj-BF16.gguf")
    assert (found.tower, found.why_no_tower) == (None, str(refusal.value))
    found.find_tensors()


@pytest.mark.parametrize("kind", ["smolvlm", "qwen3_5", "gemma4", "gemma4_unified"])
def test_no_value_of_a_key_does_worse_than_to_leave_the_model_without_a_tower(made, tmp_path, kind):
    original, model = made(kind)
    with convert_tower(original, tmp_path / "whole.gguf").open("rb") as file:
        header = read_header(file, "whole")
    text, tokens = open_checkpoint(model).spec, ["<image>", "<|image|>", "<|image_pad|>"]
    architecture, refused = read_gguf(model)[0]["general.architecture"], 0
    for key in header.metadata:
        for value in (0, -1, 1, 2**31 - 1, 2**63, 1e-45, float("nan"), "x", True, [], [0.0] * 3, [[1]]):
            try:
                with reading("it"):
                    contents = tower_contents({**header.metadata, key: value}, header.tensors)
                describe_mmproj(contents, architecture, text, tokens, "it")
            except ModelError as error:
                assert "config.json" not in str(error)
                refused += 1
    assert 4 * len(header.metadata) < refused < 11 * len(header.metadata)


def test_mmproj_is_refused_for_safetensors(made, tmp_path):
    with pytest.raises(ModelError, match="--mmproj is for a GGUF model"):
        open_checkpoint(made("smolvlm")[0], mmproj=tmp_path)


def test_ollamas_projector_layer_is_the_tower_and_text_needs_none(made, tmp_path, monkeypatch):
    use_stores(monkeypatch, tmp_path)
    original, model = made("smolvlm")
    mmproj = convert_tower(original, tmp_path / "mmproj.gguf")
    ollama_model(tmp_path / "ollama", "seeing", model, projector=mmproj)
    ollama_model(tmp_path / "ollama", "plain", model)
    seeing, plain = open_checkpoint("seeing"), open_checkpoint("plain")
    assert seeing.tower.fingerprint == open_checkpoint(model, mmproj=mmproj).tower.fingerprint
    assert (plain.tower, plain.text_digest) == (None, seeing.text_digest)
    (tmp_path / "ollama/blobs" / f"sha256-{seeing.tower.digests()[-1]}").unlink()
    assert "projector layer of seeing is missing" in open_checkpoint("seeing").why_no_tower
