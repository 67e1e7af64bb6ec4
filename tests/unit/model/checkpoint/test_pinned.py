"""Fingerprints and packed files, which receipts and users' caches depend on.

The values for the families of release aa8af4e are those that it gave.
"""

import hashlib

import pytest

from baton.model.checkpoint.reader import open_checkpoint
from baton.model.quants import QUANTS
from tests.support.direct import load
from tests.support.tiny import tiny_checkpoint

pytestmark = pytest.mark.usefixtures("empty_cache")
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SLIDING = {"use_sliding_window": True, "sliding_window": 24}
CONFIGS = {
    "llama": {},
    "llama, tied": {"tie_word_embeddings": True, "rope_scaling": LLAMA3},
    "llama, with biases": {"attention_bias": True, "mlp_bias": True, "head_dim": 24},
    "llama, with some biases": {"mlp_bias": True, "num_key_value_heads": None},
    "mistral": {},
    "mistral, with no window": {"sliding_window": None},
    "mistral, with layer types": {"layer_types": ["full_attention", "sliding_attention"] * 2},
    "qwen2": {},
    "qwen2, sliding": SLIDING | {"max_window_layers": 3, "rope_scaling": YARN},
    "qwen3": {"attention_bias": True},
    "granite": {},
    "granite, with gains of one": dict.fromkeys(
        ("attention_multiplier", "embedding_multiplier", "residual_multiplier", "logits_scaling"), 1
    ),
    "granitemoe": {"tie_word_embeddings": True},
    "mixtral": {"sliding_window": 24},
    "qwen3_moe": {},
    "qwen3_moe, renormalised": SLIDING | {"norm_topk_prob": True, "decoder_sparse_step": 2},
    "qwen3_moe, with no experts": {"num_experts": 0},
    "qwen3_moe, with only dense layers": {"mlp_only_layers": [0, 1, 2, 3]},
    "smollm3": {},
    "smollm3, with other layers roped": {"no_rope_layers": [1, 1, 1, 0]},
    "gemma3": {},
    "gemma4": {},
    "gemma4_unified": {},
    "gpt_oss": {},
    "glm4_moe": {},
    "glm4_moe_lite": {},
    "glm_moe_dsa": {},
    "deepseek_v3": {},
    "deepseek_v32": {},
    "kimi_k2": {},
    "phi3": {},
    "ministral": {},
    "mistral3": {},
    "gemma4, with experts": {
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 16,
    },
    "gpt_oss, in mxfp4": {"coding": "mxfp4"},
    "deepseek_v3, in fp8": {"coding": "fp8-block"},
    "qwen3, in fp8": {"coding": "fp8-block"},
    "llama, in fp8": {"coding": "fp8-channel"},
    "qwen3_5": {},
    "qwen3_5_moe": {},
    "qwen3_next": {},
    "lfm2": {},
    "lfm2_moe": {},
    "lfm3": {},
    "granitemoehybrid": {},
    "nemotron_h": {},
}
FINGERPRINTS = {
    "llama": "ac88f249e67623941f6c08b66c56add7",
    "llama, tied": "64031b6b3a511f9e69cfded1abfdeeff",
    "llama, with biases": "1473578e25df96bc41a47d77bbd2544a",
    "llama, with some biases": "1e094070f3103ceb3174c12c319ddd3d",
    "mistral": "b1202fa10d5e3073a8bd5193b3da66c4",
    "mistral, with no window": "ab00bb882858e9684fc66fb631f03a37",
    "mistral, with layer types": "79070d914398d853673538a072abb4c9",
    "qwen2": "9672d02ad675de6da1c9250963ee831e",
    "qwen2, sliding": "10ad298b1e536cbce93366b8a60bf1c2",
    "qwen3": "53306443844926c14fff1925b85b5223",
    "granite": "98230e300551befeb932d7f1edc1e1f9",
    "granite, with gains of one": "b0a8a18f95523bb0f04fecfe3434a9da",
    "granitemoe": "14bdedfa75d4b0420c59b6a6c6c7b4d0",
    "mixtral": "21f0ec9101e4b2053ec360c8abce1a02",
    "qwen3_moe": "c79a1c1d71fb0dc2cd3bbd0e7a2417fd",
    "qwen3_moe, renormalised": "86c4036719aad83b94e371f754c84d43",
    "qwen3_moe, with no experts": "de3e3b9b3b92e41db8b937d9bfeb3432",
    "qwen3_moe, with only dense layers": "de3e3b9b3b92e41db8b937d9bfeb3432",
    "smollm3": "d75c2c74ad70906e5924430121585814",
    "smollm3, with other layers roped": "667a62b0be23046c77e2148c65518cd0",
    "gemma3": "61d1aca4119401cecf8a91ee9e7915e1",
    "gemma4": "2e1e8bbdd3994236e0104badb3777c84",
    "gemma4_unified": "48bef3c573be6ce5635ad81143fd79ed",
    "gpt_oss": "cb8271748081e200ca3408be51f8e674",
    "glm4_moe": "f499e31e01c05a2bd8cc9082c5e9afc3",
    "glm4_moe_lite": "d06468ad76b8211b26cdaa85badec661",
    "glm_moe_dsa": "c00c5474acedeae367b6e54ee05eafa6",
    "deepseek_v3": "a5bfa84eb7ca98d0fa9f2317b6de7c74",
    "deepseek_v32": "8108141bb5bf1239c18a636cdd505a0b",
    "kimi_k2": "847ddde1ae0fdcd5b37f107d5eefecbc",
    "phi3": "250c28152029aa0de270205bce80bea7",
    "ministral": "0fbb3ef9c6fc9e0b38ba60df885fccaa",
    "mistral3": "8e1b5ce19d6dbd6995c1bd0c0fd8f74d",
    "gemma4, with experts": "991346ac5bc918e9b0522218d690ecdb",
    "gpt_oss, in mxfp4": "41c25644f04d2704a11a372596a0dfc2",
    "deepseek_v3, in fp8": "792232befc8ab780cd03e2d7aa46a306",
    "qwen3, in fp8": "8656f2b70331173de249e1b6f1d2734b",
    "llama, in fp8": "56129c2ec5e7d8317ff4a65981a594d4",
    "qwen3_5": "c1665501e6c34d07fd55f596cdc89caf",
    "qwen3_5_moe": "c4396dcd5372a4c931a96b67646d6995",
    "qwen3_next": "7ac860f607b260cb92262fc079be4391",
    "lfm2": "a8d3e69d62dc2be38a82aed2b9caf62f",
    "lfm2_moe": "76f2d9f8ceeda51c5d6920406d92d361",
    "lfm3": "ab59f44bbfeddf816625b0aa8ed85806",
    "granitemoehybrid": "fea7d6661654948f5588446000561e61",
    "nemotron_h": "edc1034e7e184565e38c505d4544d523",
}
PACKED = {
    ("llama, with biases", "int8"): "e7b79eb730b509fd",
    ("qwen3", "int4"): "3a76c6ba80737f65",
    ("granitemoe", "mxfp4"): "824dda52f90fc618",
    ("mixtral", "int8"): "81bde3b06c98da81",
    ("qwen3_moe, renormalised", "int4"): "6ac23dd9e5fd8fbd",
}


def write(folder, name):
    return tiny_checkpoint(folder, name.partition(",")[0], tokenizer=False, **CONFIGS[name])


def packed_digest(cache):
    """Of every packed file's name and bytes. A seal does not cover the order of a file's matrices."""
    files = sorted(path for path in cache.glob("packed/*/*") if path.suffix[1:] in QUANTS)
    assert files
    contents = (f"{path.parent.name}/{path.name}".encode() + path.read_bytes() for path in files)
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


@pytest.mark.parametrize("name", CONFIGS)
def test_a_model_keeps_its_fingerprint(tmp_path, name):
    assert open_checkpoint(write(tmp_path / "model", name)).fingerprint[:32] == FINGERPRINTS[name]


@pytest.mark.parametrize(("name", "quant"), PACKED)
def test_a_model_packs_to_the_same_files(tmp_path, name, quant):
    load(write(tmp_path / "model", name), quant=quant)
    assert packed_digest(tmp_path / "cache") == PACKED[name, quant]
