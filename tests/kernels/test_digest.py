"""A seeded model's output, pinned. If this fails on one machine, exactness is broken there. If a change
moves it on purpose, raise ARITHMETIC_VERSION and rewrite docs/internals/arithmetic.md and the digests."""

import hashlib

import pytest

from baton.kernels import ARITHMETIC_VERSION, kernel_sets
from baton.protocol.sampling import Sampling
from tests.support.checkpoints.codings import CODINGS
from tests.support.direct import generate, load
from tests.support.tiny import tiny_checkpoint

DIGESTS = {
    1: {
        ("llama", "bf16", "none"): "f002013561387030",
        ("qwen2", "f16", "none"): "750483974226ec78",
        ("qwen3", "f32", "none"): "071acfcef0d58280",
        ("llama", "bf16", "int8"): "d02e9352923a38fb",
        ("qwen2", "f16", "int4"): "2fad7a403467fdfb",
        ("granitemoe", "bf16", "mxfp4"): "0a09f33c4e215eb2",
        ("mixtral", "f16", "none"): "b0c2d55ece9b5c0c",
        ("qwen3_moe", "bf16", "int8"): "3227bbfb0c9df42e",
        ("mistral", "bf16", "none"): "22fc70b8dc3e13d1",
        ("granite", "f16", "int8"): "878025e3ca1a06f6",
        ("smollm3", "bf16", "int8"): "a2437391b6fc536b",
        ("gemma3_text", "bf16", "none"): "fc0c79f49ca5f520",
        ("gemma4_text", "bf16", "int8"): "4e139a90e9887638",
        ("gemma4_unified", "f16", "none"): "1a945841f21ecceb",
        ("gpt_oss", "mxfp4", "none"): "b7aeaf37160c4343",
        ("gpt_oss", "mxfp4", "int4"): "ca90029f0dc8424e",
        ("glm4_moe", "fp8-channel", "none"): "6c9deb7e4e679aa0",
        ("deepseek_v3", "fp8-block", "none"): "5a278fc633cd5fc8",
        ("deepseek_v32", "bf16", "int8"): "443b99a1e565155a",
        ("glm_moe_dsa", "bf16", "none"): "16d0a1eac735483c",
        ("phi3", "bf16", "none"): "6cc415bc41afad9e",
        ("ministral3", "fp8-tensor", "int8"): "a850d5313b73a820",
        ("qwen3_5_text", "bf16", "none"): "78ba7b930c95d6db",
        ("qwen3_5_moe_text", "fp8-block", "none"): "4b34e79f0e90ed62",
        ("qwen3_next", "bf16", "int4"): "33eb0a04e83bbf60",
        ("lfm2", "bf16", "int8"): "ea6823aefdf9737b",
        ("lfm2_moe", "f16", "none"): "317a111f3832483f",
        ("lfm3", "bf16", "none"): "b753a0b008eeb709",
        ("granitemoehybrid", "bf16", "int8"): "e02a024c3e4be005",
        ("nemotron_h", "bf16", "none"): "ff22e8b4a46e13d4",
    }
}[ARITHMETIC_VERSION]
OPTIONS = {
    "gemma4_text": {
        "enable_moe_block": True,
        "num_experts": 6,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
    },
    "nemotron_h": {"moe_latent_size": 40},
}

PROMPT = [(11 * i * i + 3) % 317 for i in range(270)]
SAMPLINGS = [
    Sampling(max_tokens=16, logprobs=3, score_prompt=True),
    Sampling(max_tokens=16, logprobs=0, temperature=0.8, seed=2**63 + 5, choice=1, top_p=0.9, min_p=0.01),
    Sampling(
        max_tokens=16,
        logprobs=0,
        temperature=1.5,
        top_k=40,
        repetition_penalty=1.2,
        presence_penalty=0.3,
        frequency_penalty=0.2,
        logit_bias=((5, 1.5),),
    ),
]


@pytest.mark.parametrize(("family", "dtype", "quant"), DIGESTS)
def test_a_seeded_model_gives_the_committed_bits(tmp_path, family, dtype, quant):
    stored = {"coding" if dtype in CODINGS else "dtype": dtype}
    model = tiny_checkpoint(tmp_path, family=family, seed=1, **stored, **OPTIONS.get(family, {}))
    for isa in kernel_sets():
        stages, head = load(model, isa=isa, quant=quant)
        digest = hashlib.sha256()
        for sampling in SAMPLINGS:
            for token in generate(stages, head, PROMPT, sampling):
                for each, logprob in [(token.id, token.logprob), *token.top]:
                    digest.update(f"{each} {logprob.hex()};".encode())
        assert digest.hexdigest()[:16] == DIGESTS[family, dtype, quant], isa
