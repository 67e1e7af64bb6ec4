"""The blocks beyond Llama's on the native engine: nothing but the request decides a bit."""

import re
from pathlib import Path

import numpy as np
import pytest

from baton.backends.interface import Span
from baton.backends.native.fused import fuse
from baton.kernels import _native, kernel_sets
from baton.kernels.engine import start_engine
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.model.spec import PAGE_TOKENS
from baton.model.tensor_views import Transposed
from baton.model.weights import CodedTensor, Linear
from baton.protocol.sampling import Sampling
from tests.support.direct import forward, generate, load
from tests.support.tiny import tiny_checkpoint

EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 40}
# The indexers' budgets end in the second segment, and in the middle of a page.
MODELS = {
    "gemma4": ({"family": "gemma4_text", "global_head_dim": 512, **EXPERTS}, {}),
    "gemma4, sparse": ({"family": "gemma4_text"}, {"sparse": 128, "quant": "int4"}),
    "gemma4, int8 cache": ({"family": "gemma4_text", "global_head_dim": 512}, {"kv_quant": "int8"}),
    "gpt-oss, int8 cache": ({"family": "gpt_oss"}, {"kv_quant": "int8"}),
    "gpt-oss": ({"family": "gpt_oss", "coding": "mxfp4"}, {}),
    "gpt-oss, rounded": ({"family": "gpt_oss", "coding": "mxfp4"}, {"quant": "int8"}),
    "deepseek": ({"family": "deepseek_v3", "num_attention_heads": 66, "num_key_value_heads": 66}, {}),
    "deepseek, no query rank": ({"family": "deepseek_v3", "q_lora_rank": None}, {"quant": "mxfp4"}),
    "deepseek, indexed": ({"family": "deepseek_v32", "index_topk": 270, "coding": "fp8-block"}, {}),
    "glm, shared indexers": (
        {"family": "glm_moe_dsa", "num_hidden_layers": 3, "index_topk": 261},
        {"quant": "int8"},
    ),
    "ministral": ({"family": "ministral3", "coding": "fp8-channel"}, {}),
}
# Each has another kind of layer as its last with state, where the unwanted rows are dropped.
RECURRENT_MODELS = {
    "qwen3.5": ({"family": "qwen3_5_moe_text", "linear_value_head_dim": 88}, {"quant": "int4"}),
    "qwen3-next": ({"family": "qwen3_next", "num_hidden_layers": 3, "coding": "fp8-block"}, {}),
    "qwen3.5, sparse": ({"family": "qwen3_5_text", "num_hidden_layers": 4}, {"sparse": 128}),
    "lfm3": ({"family": "lfm3", "num_hidden_layers": 3}, {"quant": "int8"}),
    "nemotron": ({"family": "nemotron_h", "moe_latent_size": 40}, {"quant": "mxfp4"}),
}
PROMPT = [(7 * i * i + i) % 300 for i in range(300)]
PAGES = range(-(-len(PROMPT) // PAGE_TOKENS))
SAMPLING = Sampling(max_tokens=3, temperature=1, logprobs=2, score_prompt=True)


@pytest.fixture(scope="module", params=MODELS | RECURRENT_MODELS)
def model(request, tmp_path_factory):
    options, runtime = (MODELS | RECURRENT_MODELS)[request.param]
    return tiny_checkpoint(tmp_path_factory.mktemp("tiny"), tokenizer=False, **options), runtime


def test_chunks_threads_stages_and_unwanted_rows_change_no_bit(model):
    folder, runtime = model
    expected = generate(*load(folder, **runtime), PROMPT, SAMPLING)
    stages, head = load(folder, open_checkpoint(folder).spec.cuts[1:], threads=3, **runtime)
    for chunk in (1, 2, 37):
        assert generate(stages, head, PROMPT, SAMPLING, chunk) == expected
    unscored = SAMPLING.model_copy(update={"score_prompt": False})
    assert generate(stages, head, PROMPT, unscored, 140) == expected[-3:]


@pytest.mark.parametrize("model", MODELS, indirect=True)
def test_sequences_that_share_a_prefix_in_one_step_get_their_own_bits(model):
    folder, runtime = model
    stages, _ = load(folder, threads=2, **runtime)
    stages[0].reserve(len(PAGES) + 3)
    prefix, endings = PROMPT[:288], [[5], [6, 7, 8], [9, 10]]
    alone = [forward(stages, [Span(0, 288 + len(each), PAGES, 1)], prefix + each) for each in endings]
    spans = [Span(288, len(each), [*PAGES[:18], 19 + i], 1) for i, each in enumerate(endings)]
    together = forward(stages, [Span(0, 288, PAGES, 0), *spans], [*prefix, 5, 6, 7, 8, 9, 10])
    assert together.tobytes() == np.concatenate(alone).tobytes()


@pytest.mark.parametrize("family", ["gemma4_text", "gpt_oss", "mistral"])
def test_a_few_recycled_window_pages_give_the_bits_of_a_whole_table(tmp_path, family):
    stages, _ = load(tiny_checkpoint(tmp_path, family, tokenizer=False), threads=2)
    stages[0].reserve(len(PAGES))
    expected = forward(stages, [Span(0, len(PROMPT), PAGES, len(PROMPT))], PROMPT)
    stages[0].reserve(len(PAGES), 4)
    for position in range(0, len(PROMPT), 20):
        start = max(0, position + 1 - 24) // PAGE_TOKENS
        ring = [page % 4 for page in range(start, (position + 19) // PAGE_TOKENS + 1)]
        rows = forward(stages, [Span(position, 20, PAGES, 20, ring, start)], PROMPT[position : position + 20])
        assert rows.tobytes() == expected[position : position + 20].tobytes()
    with pytest.raises(ValueError, match="cannot hold positions 77 to 100"):
        forward(stages, [Span(100, 1, PAGES, 1, [0, 1], 5)], [3])


@pytest.mark.parametrize("family", ["gemma4_text", "gpt_oss", "deepseek_v32"])
def test_a_row_that_overflows_spoils_its_own_sequence_and_no_other(tmp_path, family):
    (first, second), _ = load(tiny_checkpoint(tmp_path, family, tokenizer=False), cuts=(1,))
    spans = [Span(0, 40, [0, 1, 2], 40), Span(0, 40, [3, 4, 5], 40)]
    for stage in (first, second):
        stage.reserve(6)
    rows = forward([first], spans, PROMPT[:80])
    clean = second.forward(spans, rows)
    rows[30, 0] = np.inf
    found = second.forward(spans, rows)
    assert np.flatnonzero(~np.isfinite(found).all(1)).tolist() == list(range(30, 40))
    assert np.delete(found, range(30, 40), 0).tobytes() == np.delete(clean, range(30, 40), 0).tobytes()


def test_a_stage_cannot_begin_between_a_layer_and_the_one_that_it_borrows_from(tmp_path):
    with pytest.raises(ModelError, match=r"Layer 4 of .* shares the work of an earlier layer"):
        load(tiny_checkpoint(tmp_path, "gemma4_text", tokenizer=False), cuts=(4,))


@pytest.mark.parametrize(
    ("family", "coding", "quant", "bits"),
    [
        ("gpt_oss", "mxfp4", "none", 4.25),
        ("gpt_oss", "mxfp4", "int8", 4.25),
        *(
            ("qwen3", coding, "none", 8.0625)
            for coding in ("fp8-block", "fp8-ue8m0", "fp8-channel", "fp8-tensor")
        ),
    ],
)
def test_stored_codes_keep_their_values_and_their_size(tmp_path, family, coding, quant, bits):
    checkpoint = open_checkpoint(tiny_checkpoint(tmp_path, family, coding=coding, tokenizer=False))
    weights = [each for each in checkpoint.layer(0)[1].tensors.values() if isinstance(each, CodedTensor)]
    assert len(weights) >= 3
    if coding == "fp8-tensor":
        weights.append(Transposed.of(weights[0]))
    for weight in weights:
        (fused,) = fuse(quant, [Linear(weight)])
        assert 8 * fused.size == bits * np.prod(weight.shape)
        packed = _native.allocate(fused.size)
        fused.pack(start_engine(1, kernel_sets()[0]), packed)
        matrix = fused.matrix(packed, None)
        assert np.array_equal([matrix.row(each) for each in range(weight.shape[0])], weight.read())


def test_fp8_key_rows_of_latent_attention_stay_coded_where_their_tiles_allow(tmp_path):
    sizes = {"kv_lora_rank": 96, "qk_nope_head_dim": 64, "v_head_dim": 32}
    folder = tiny_checkpoint(tmp_path, "deepseek_v3", coding="fp8-block", tokenizer=False, **sizes)
    up = open_checkpoint(folder).layer(0)[0].tensors["kv_up"]
    for rows, expected in ((range(16, 80), "fp8"), (range(64), "f32")):  # tiles are 48 high
        weight = Transposed.of(up.rows(rows.start, len(rows)))
        (fused,) = fuse("none", [Linear(weight)])
        matrix = fused.matrix(fused.pack(start_engine(1), _native.allocate(fused.size)), None)
        assert fused.format.name == expected
        assert np.array_equal([matrix.row(each) for each in range(96)], up.read()[rows].T)


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="reads Linux's account of mappings")
def test_experts_take_memory_only_once_they_are_used(tmp_path, monkeypatch):
    monkeypatch.setenv("BATON_CACHE", str(tmp_path / "cache"))
    sizes = {
        "num_hidden_layers": 1,
        "intermediate_size": 4096,
        "num_local_experts": 32,
        "num_experts_per_tok": 1,
    }
    folder = tiny_checkpoint(tmp_path / "model", "mixtral", tokenizer=False, **sizes)
    mapped = sum(open_checkpoint(folder).spec.weight_bytes().mapped)

    def resident():
        pattern = rf"{re.escape(str(tmp_path))}.*layer-0\.none\n(?:.*\n)*?Rss: +(\d+) kB"
        return 1024 * int(re.search(pattern, Path("/proc/self/smaps").read_text())[1])

    stages, _ = load(folder)
    stages[0].reserve(1)
    assert resident() == 0
    forward(stages, [Span(0, 1, [0], 1)], [5])
    (file,) = tmp_path.glob("cache/packed/*/layer-0.none")  # in which bf16 is packed smaller
    assert file.stat().st_size / 32 <= resident() < mapped / 4
