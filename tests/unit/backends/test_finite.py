"""Values that are not finite are an error, never an answer: at load for weights, and else for one row."""

import hashlib

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from baton import kernels
from baton.backends.interface import Pick, Span
from baton.bus import connect
from baton.gateway.errors import NotFiniteError
from baton.gateway.mesh.interface import Job
from baton.model.checkpoint import shard
from baton.model.errors import ModelError
from baton.protocol.sampling import Sampling
from tests.support.direct import forward, load
from tests.support.mesh import empty_mesh, running_mesh
from tests.support.tiny import tiny_checkpoint

pytestmark = pytest.mark.usefixtures("empty_cache")
RUNTIMES = [
    *({"quant": quant} for quant in ("none", "int8", "int4", "mxfp4")),
    *({"quant": "int8", "isa": isa} for isa in kernels.kernel_sets()[1:]),
    *({"kv_quant": "int8", "isa": isa} for isa in kernels.kernel_sets()),
    *({"backend": "torch", "quant": quant} for quant in ("none", "int8")),
]
POISON = 300  # the one token whose embedding has a first element
EMBEDDING = "model.embed_tokens.weight"


def edited(folder, edit, family="llama", dtype="f32"):
    tiny_checkpoint(folder, family, dtype=dtype, num_hidden_layers=2)
    tensors = {name: array.copy() for name, array in load_file(folder / "model.safetensors").items()}
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    "runtime", [{}, {"quant": "int4"}, {"quant": "q4k"}, {"backend": "torch", "quant": "int8"}], ids=str
)
@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("llama", EMBEDDING),
        ("llama", "model.layers.1.mlp.down_proj.weight"),
        ("llama", "model.norm.weight"),
        ("llama", "lm_head.weight"),
        ("qwen2", "model.layers.0.self_attn.k_proj.bias"),
        ("mixtral", "model.layers.0.block_sparse_moe.gate.weight"),
        ("granitemoe", "model.layers.1.block_sparse_moe.output_linear.weight"),
    ],
)
def test_a_weight_that_is_not_finite_is_refused_by_name(tmp_path, family, name, runtime):
    folder = edited(tmp_path / "model", lambda tensors: tensors[name].put(-1, np.nan), family)
    with pytest.raises(ModelError, match=f"{name} holds a value that is not finite"):
        load(folder, **runtime)


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
@pytest.mark.parametrize("sign", [1, -1])
def test_every_dtype_is_judged_by_its_own_bits(dtype, sign):
    def stored(value):
        values = np.array([-1, sign * value, 1], np.float32)
        return (
            (values.view("<u4") >> 16).astype("<u2")
            if dtype == "bf16"
            else values.astype(f"<f{int(dtype[1:]) // 8}")
        )

    largest = np.finfo(np.float16 if dtype == "f16" else np.float32).max
    assert [shard._is_finite(stored(x), dtype) for x in (largest, np.inf, np.nan)] == [True, False, False]


def test_such_a_weight_is_refused_though_it_was_packed_before(tmp_path, monkeypatch):
    name = "model.layers.1.mlp.down_proj.weight"
    folder = edited(tmp_path / "model", lambda tensors: tensors[name].put(7, np.inf))
    with monkeypatch.context() as patch:
        patch.setattr(shard, "_is_finite", lambda *_: True)
        load(folder, quant="int8")
    for mark in list(tmp_path.glob("cache/packed/*/*.checked")):
        mark.unlink()
    with pytest.raises(ModelError, match=name):
        load(folder, quant="int8")


def poisoned(*changes):
    """Only `POISON` lights the residual's first element, and each named tensor then blows it up."""

    def edit(tensors):
        tensors[EMBEDDING][:, 0] = 0
        tensors[EMBEDDING][POISON, 0] = 8
        for name, array in tensors.items():
            if name.endswith(("o_proj.weight", "down_proj.weight", "w2.weight")):
                array[0] = 0
        for name, value in changes:
            array = tensors[name if name in tensors else f"model.layers.{name}.weight"]
            array[(POISON, 0) if name == EMBEDDING else (..., 0)] = value

    return edit


# Norms are never rounded, so these overflow at every precision. True: the rows after it fail too.
OVERFLOWS = {
    "keys and values of the last layer": ("llama", [("1.input_layernorm", 3e38)], True),
    "a norm's sum of squares": ("llama", [(EMBEDDING, 1e30)], True),
    "activations, before rounding": ("llama", [("0.post_attention_layernorm", 1e25)], True),
    "a router": ("mixtral", [("0.block_sparse_moe.gate", 3e38)], True),
    "logits": ("llama", [("model.norm.weight", 3e38)], False),
}


@pytest.mark.parametrize("runtime", RUNTIMES, ids=str)
@pytest.mark.parametrize("overflow", OVERFLOWS)
def test_a_row_that_overflows_gives_no_token_and_harms_no_other(tmp_path, overflow, runtime):
    family, changes, lasts = OVERFLOWS[overflow]
    stages, head = load(edited(tmp_path / "model", poisoned(*changes), family), cuts=(1,), **runtime)
    for stage in stages:
        stage.reserve(2)

    def step(spans, tokens):
        residual = forward(stages, spans, tokens)
        pick = Pick(Sampling(max_tokens=1, temperature=0), np.zeros(1, np.int32), 1)
        return head.pick(residual, [pick] * len(residual))

    spans = [Span(0, 4, [0], 4), Span(0, 3, [1], 3)]
    sound = step(spans, [5, 6, 7, 8, 9, 10, 11])
    assert None not in sound
    spoilt = step(spans, [5, 6, POISON, 8, 9, 10, 11])
    assert spoilt[:3] + spoilt[4:] == [*sound[:2], None, *sound[4:]]
    assert (spoilt[3] is None) == (step([Span(4, 1, [0], 1)], [12]) == [None]) == lasts
    # A rejected guess is written over, and then leaves no trace.
    assert step([Span(2, 2, [0], 2)], [7, 8]) == sound[2:4]


def test_finite_keys_and_values_past_fp16_are_clamped(tmp_path):
    stages, head = load(edited(tmp_path / "model", poisoned(("1.input_layernorm", 1e7))))
    stages[0].reserve(1)
    logits = head.logits(forward(stages, [Span(0, 4, [0], 4)], [5, 6, POISON, 8]))
    assert np.isfinite(logits).all()
    assert hashlib.sha256(logits.tobytes()).hexdigest()[:16] == "c9daa394bffeed71"  # arithmetic version 1


GOOD = Job((5, 6, 7), Sampling(max_tokens=30, logit_bias=((POISON, -100),), logprobs=1))
BAD = Job((5, POISON, *range(40)), Sampling(max_tokens=30))


async def test_the_mesh_fails_that_request_alone_and_again_from_the_prefix_cache(tmp_path):
    folder = edited(tmp_path / "model", poisoned(("1.input_layernorm", 3e38)))
    async with running_mesh(await connect("memory"), folder, stages=2) as mesh:
        epoch, alone = (await mesh.ready())["pipelines"][0]["epoch"], await mesh.generate([GOOD])

        async def intrude(_):
            with pytest.raises(NotFiniteError):
                await mesh.generate([BAD])

        assert await mesh.generate([GOOD], intrude) == alone
        await intrude(None)
        status = await mesh.until(lambda status: status["pipelines"][0]["cached_tokens"])
        assert status["pipelines"][0]["epoch"] == epoch


async def test_a_draft_model_that_overflows_only_stops_guessing(tmp_path):
    folder = tiny_checkpoint(tmp_path / "model")
    draft = edited(tmp_path / "draft", lambda tensors: tensors["model.norm.weight"].fill(3e38))
    async with running_mesh(await connect("memory"), folder) as mesh:
        expected = await mesh.generate([GOOD])
    async with empty_mesh(await connect("memory"), folder) as mesh:
        mesh.start("batcher"), mesh.start("stage"), mesh.start("sampler", draft=str(draft))
        epoch = (await mesh.ready())["pipelines"][0]["epoch"]
        assert await mesh.generate([GOOD]) == expected
        assert (await mesh.ready())["pipelines"][0]["epoch"] == epoch
