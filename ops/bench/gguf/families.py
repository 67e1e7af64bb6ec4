"""Checks every GGUF architecture against llama.cpp's own converter: `python -m ops.bench.gguf.families`.

A tiny random model of each family and notable option is converted to BF16, and Baton's logits on that file
are compared with its logits on the original. A wider one is also rounded to Q4_K_M by llama-quantize, and
must run with every large matrix still in its blocks.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from baton.host.cache import user_cache_folder
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from ops.bench.suite.peer import Peer
from tests.support.checkpoints.configs import FULL, MULTIMODAL, SLIDING, YARN
from tests.support.gguf.compare import logits, outside_blocks
from tests.support.gguf.conversion import GGUF_ARCHITECTURES, PUBLISHED_OPTIONS
from tests.support.tiny import tiny_checkpoint

# Of logits that spread by about 2.5. Rope's factors and the decays are rounded to float32 in the file, and
# that can tip the rounding of a key to fp16.
MOST_ERROR = 0.01
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
GEMMA_EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32}
# What the converter needs of a family's tiny model.
CONVERTIBLE: dict[str, dict[str, Any]] = {
    "gemma3_text": {"sliding_window_pattern": 6, "num_hidden_layers": 7},
    "gemma4_unified_text": {"num_kv_shared_layers": 0},
    "qwen3_next": {"mtp_num_hidden_layers": 1},
    "nemotron_h": {
        "hybrid_override_pattern": "M*EME",
        "n_shared_experts": 1,
        "norm_topk_prob": True,
        "mamba_head_dim": 32,
    },
}
# Each has the options of `tiny_checkpoint`, and `flags` for the converter.
CASES: dict[str, dict[str, Any]] = {
    # The converter does not know the architectures that the two other configs name.
    **{family: {"family": family} for family in GGUF_ARCHITECTURES if family != "gemma4_unified_text"},
    **{family: {"family": family} for family in MULTIMODAL if family != "lfm2_vl"},
    "llama-biases-tied": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "llama-3": {"rope_scaling": LLAMA3 | {"rope_type": "llama3"}, "head_dim": 32},
    "llama-linear": {"rope_scaling": {"rope_type": "linear", "factor": 4.0}},
    "llama-yarn-gain": {"rope_scaling": YARN | {"attention_factor": 1.3}},
    "llama-fused": {"attention_bias": True, "flags": ["--fuse-qkv"]},
    "mistral-small-3": {"family": "mistral3", "model_type": "mistral"},
    "granite4-dense": {"family": "granitemoehybrid", "num_local_experts": 0, "num_experts_per_tok": 0},
    "granite4-no-mamba": {
        "family": "granitemoehybrid",
        "layer_types": ["attention"] * 4,
        "position_embedding_type": "rope",
    },
    "granite4-groups-biases": {
        "family": "granitemoehybrid",
        "mamba_n_groups": 4,
        "mamba_proj_bias": True,
        "mamba_conv_bias": False,
    },
    "qwen2-yarn": {"family": "qwen2", "rope_scaling": YARN},
    "qwen3_5-equal-heads": {"family": "qwen3_5_text", "linear_num_key_heads": 6},
    "qwen3_5-fused": {"family": "qwen3_5_moe_text", "flags": ["--fuse-qkv", "--fuse-gate-up-exps"]},
    "gemma3-27b": {"family": "gemma3_text", "num_hidden_layers": 62, "head_dim": 8},
    "gemma4-experts": GEMMA_EXPERTS
    | {
        "family": "gemma4",
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "num_kv_shared_layers": 0,
        "hidden_size_per_layer_input": 0,
    },
    "gemma4-three-borrowers": {
        "family": "gemma4_text",
        "num_kv_shared_layers": 3,
        "layer_types": [SLIDING, SLIDING, FULL] * 2,
    },
    "gemma4-fused": {"family": "gemma4_text", "flags": ["--fuse-qkv"]},
    "gpt_oss-mxfp4": {"family": "gpt_oss", "coding": "mxfp4"},
    "phi3-short-factors": {"family": "phi3", "original_max_position_embeddings": 512},
    "phi3-plain-rope": {"family": "phi3", "partial_rotary_factor": 1.0, "rope_scaling": None},
    "glm4_moe-bare": {"family": "glm4_moe", "attention_bias": False, "use_qk_norm": False},
    "glm4_moe-groups-yarn": {"family": "glm4_moe", "n_group": 2, "rope_scaling": YARN},
    # llama.cpp takes a model with no such rank only at the depths of published ones.
    "deepseek_v3-no-query-rank": {"family": "deepseek_v3", "q_lora_rank": None, "num_hidden_layers": 26},
    "deepseek_v3-mscale": {
        "family": "deepseek_v3",
        "rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7},
    },
    "deepseek_v3-unnormalised": {"family": "deepseek_v3", "norm_topk_prob": False, "n_shared_experts": 2},
    "lfm3-bare": {"family": "lfm3", "use_sandwich_norm": False, "use_attention_gate": False},
    "nemotron_h-dense": {"family": "nemotron_h", "hybrid_override_pattern": "M*-M-", "mlp_bias": True},
    "nemotron_h-latent": {"family": "nemotron_h", "moe_latent_size": 32},
}
# For Q4_K_M: each of these that a config has becomes a size that blocks divide.
WIDE_SIZES = {
    **dict.fromkeys(("hidden_size", "intermediate_size", "moe_intermediate_size", "q_lora_rank"), 256),
    **dict.fromkeys(("shared_intermediate_size", "shared_expert_intermediate_size", "kv_lora_rank"), 256),
    **dict.fromkeys(("moe_shared_expert_intermediate_size", "block_multiple_of"), 256),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim", "qk_nope_head_dim"), 128),
    **dict.fromkeys(("v_head_dim", "mamba_head_dim"), 128),
}


def write_original(folder: Path, case: dict[str, Any], *, wide: bool) -> Path:
    family = case.get("family", "llama")
    text_family = case.get("model_type", MULTIMODAL[family][0] if family in MULTIMODAL else family)
    options = PUBLISHED_OPTIONS.get(text_family, {}) | CONVERTIBLE.get(text_family, {}) | case
    options.pop("flags", None)
    config = json.loads((tiny_checkpoint(folder, **options) / "config.json").read_text())
    if wide:
        sizes = config.get("text_config", config)
        tiny_checkpoint(folder, **options | {key: size for key, size in WIDE_SIZES.items() if sizes.get(key)})
    if family == "nemotron_h" and "E" not in options["hybrid_override_pattern"]:
        config = json.loads((folder / "config.json").read_text())
        # To the converter, keys for experts mean that there are some. Given the type, transformers adds them.
        dense = {
            key: config[key]
            for key in config
            if not re.search("expert|moe|_group$|routed|topk|model_type", key)
        }
        (folder / "config.json").write_text(json.dumps(dense))
    return folder


def convert(peer: Peer, jobs: Iterable[Sequence[str]], *flags: str) -> Path:
    """Each job has the arguments of llama.cpp's converter. Gives the file with its output."""
    command = [sys.executable, str(Path(__file__).with_name("convert_all.py")), str(peer.source), *flags]
    with (log := peer.cache / "families.log").open("w") as output:
        lines = "\n".join(map(json.dumps, jobs))
        subprocess.run(command, input=lines, text=True, stdout=output, stderr=output, check=True)
    return log


def agreement(original: Path, backend: str) -> tuple[str, bool]:
    # Natively, GGUF's MXFP4 takes the integer product, which that of safetensors takes only under --quant.
    quant = "mxfp4" if backend == "native" and open_checkpoint(original).spec.coding else "none"
    error = np.abs(
        logits(original, backend=backend, quant=quant)
        - logits(f"{original}.gguf", backend=backend, quant=quant)
    ).max()
    return f"{error:.1e}" if error else "same bits", bool(error <= MOST_ERROR)


def rounding(quantize: Path, original: Path) -> tuple[str, bool]:
    rounded = f"{original}-Q4_K_M.gguf"
    done = subprocess.run(
        [quantize, "--allow-requantize", f"{original}.gguf", rounded, "Q4_K_M", "1"],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        return f"llama-quantize failed: {done.stderr.splitlines()[-2]}", False
    # llama-quantize leaves Gemma 4's projection for per-layer embeddings unrounded.
    widened = [each for each in outside_blocks(open_checkpoint(rounded)) if not each.endswith(".projection")]
    likeness = np.corrcoef(logits(original).flat, logits(rounded).flat)[0, 1]
    return f"{likeness:.3f}" + (f"; not in blocks: {' '.join(widened)}" if widened else ""), not widened


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="all by default")
    parser.add_argument(
        "--cache", type=Path, default=user_cache_folder() / "baton-bench", help="where llama.cpp is built"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}; there are {', '.join(CASES)}")
    peer, names = Peer(arguments.cache), arguments.cases or list(CASES)
    quantize, passed = peer.program("llama-quantize"), True
    with tempfile.TemporaryDirectory() as scratch:
        originals = {
            name: [
                write_original(Path(scratch, f"{name}-{wide}"), CASES[name], wide=wide)
                for wide in (False, True)
            ]
            for name in names
        }
        jobs = [
            [str(each), "--outtype", "bf16", "--outfile", f"{each}.gguf", *CASES[name].get("flags", ())]
            for name in names
            for each in originals[name]
        ]
        log = convert(peer, jobs)
        print("| Case | Largest error, native | Largest error, torch | Q4_K_M: correlation of the logits |")
        print("|---|---|---|---|")
        for name, (narrow, wide) in originals.items():
            try:
                results = [agreement(narrow, "native"), agreement(narrow, "torch"), rounding(quantize, wide)]
            except ModelError as error:
                results = [(f"{error} The converter's output is in {log}.", False)]
            print(
                "|",
                " | ".join([name, *(text + " FAILED" * (not ok) for text, ok in results)]),
                "|",
                flush=True,
            )
            passed &= all(ok for _, ok in results)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
