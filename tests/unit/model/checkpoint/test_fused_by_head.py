"""Projections that are stored head by head are parted into roles, which stay coded and read no more."""

import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from baton.model.checkpoint.reader import open_checkpoint
from baton.model.checkpoint.shard import StoredBytes, StoredTensor
from baton.model.weights import CodedTensor, widen
from tests.support.checkpoints.codings import TILE
from tests.support.tiny import tiny_checkpoint

QUERY, QKVZ = "model.layers.1.self_attn.q_proj", "model.layers.0.linear_attn.in_proj_qkvz.weight"
BA = "model.layers.0.linear_attn.in_proj_ba.weight"
# A tensor's layer and heads, and the rows that one head has of each role.
FUSED = {
    f"{QUERY}.weight": (1, 4, {"query": 32, "gate": 32}),
    f"{QUERY}.bias": (1, 4, {"query.bias": 32, "gate.bias": 32}),
    QKVZ: (0, 2, {"query": 32, "key": 32, "value": 72, "gate": 72}),
    BA: (0, 2, {"strength": 3, "step": 3}),
}


def by_role(whole, name):
    _, heads, sizes = FUSED[name]
    parts = whole.unflatten(0, (heads, -1)).split(list(sizes.values()), dim=1)
    return {role: part.flatten(0, 1).numpy() for role, part in zip(sizes, parts, strict=True)}


def opened(folder, name):
    return open_checkpoint(folder).layer(FUSED[name][0])[0].tensors


@pytest.mark.parametrize("name", FUSED)
def test_each_role_has_its_rows_of_every_head(tmp_path, name):
    tiny_checkpoint(tmp_path, "qwen3_next", attention_bias=True)
    tensors = opened(tmp_path, name)
    for role, expected in by_role(load_file(tmp_path / "model.safetensors")[name].float(), name).items():
        assert tensors[role].shape == expected.shape
        np.testing.assert_array_equal(widen(tensors[role].read()), expected)
        for first, stop in ((1, 2), (2, len(expected) - 1), (len(expected) // 2, len(expected))):
            np.testing.assert_array_equal(
                widen(tensors[role].rows(first, stop - first).read()), expected[first:stop]
            )


@pytest.mark.parametrize("name", [f"{QUERY}.weight", QKVZ, BA])
def test_a_role_of_a_coded_matrix_has_its_own_codes_and_scales(tmp_path, name):
    file = tiny_checkpoint(tmp_path, "qwen3_next", coding="fp8-block") / "model.safetensors"
    stored = {key: each.clone() for key, each in load_file(file).items()}
    # Published checkpoints leave this one unrounded, but a quantiser need not.
    stored |= {BA: stored[BA].to(torch.float8_e4m3fn), f"{BA}_scale_inv": torch.tensor([[0.5, 3.0]])}
    save_file(stored, file)
    scales = stored[f"{name}_scale_inv"].repeat_interleave(TILE[0], dim=0)[: len(stored[name])]
    values = stored[name].float() * scales.repeat_interleave(TILE[1], dim=1)
    codes, scales, values = (by_role(each, name) for each in (stored[name].view(torch.uint8), scales, values))
    for role, whole in ((role, opened(tmp_path, name)[role]) for role in codes):
        for view, rows in ((whole, slice(None)), (whole.rows(1, whole.shape[0] - 2), slice(1, -1))):
            assert isinstance(view, CodedTensor) and (view.coding, view.group) == ("fp8", TILE[1])
            np.testing.assert_array_equal(view.codes(), codes[role][rows])
            np.testing.assert_array_equal(view.scales(), scales[role][rows])
            np.testing.assert_array_equal(view.read(), values[role][rows])


@pytest.mark.parametrize("coding", [None, "fp8-block"])
def test_reading_a_role_a_few_rows_at_a_time_reads_each_weight_once(tmp_path, monkeypatch, coding):
    value = opened(tiny_checkpoint(tmp_path, "qwen3_next", coding=coding), QKVZ)["value"]
    kind, counts = StoredBytes if coding else StoredTensor, []
    read = kind.read

    def counted(*arguments):
        counts.append((array := read(*arguments)).size)
        return array

    monkeypatch.setattr(kind, "read", counted)
    for first in range(0, value.shape[0], 16):
        value.rows(first, 16).read()
    assert sum(counts) == math.prod(value.shape)
