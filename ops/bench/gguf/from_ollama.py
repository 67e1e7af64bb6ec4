"""Checks Ollama's own GGUF files: `python -m ops.bench.gguf.from_ollama`.

`ollama create` converts a tiny random model of each family that it knows. Baton's logits and tokens on that
file are compared with those on the original. Models that are named are converted and compared as well.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from baton.host.cache import user_cache_folder
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.model.gguf.header import read_header
from baton.model.gguf.text.keys import PREFIX, Metadata
from baton.model.tokenizer.reader import read_tokenizer
from baton.protocol.errors import SetupError
from ops.bench.gguf.families import GEMMA_EXPERTS, LLAMA3, MOST_ERROR, write_original
from ops.bench.gguf.ollama_server import ollama_server
from ops.bench.gguf.tokenizers import built
from ops.bench.gguf.tokenizers.texts import varied_texts
from ops.bench.suite.peer import Peer, checkpoint_folder
from tests.support.checkpoints.configs import YARN
from tests.support.gguf.compare import logits
from tests.support.gguf.vocabulary import MetadataFiles
from tests.support.tiny import CONTROL_TOKENS, bpe, byte_alphabet, edit_json

TEXTS, PADDING = 500, 5
# Ollama writes F16, so the originals are F16 too. Each has the options of `tiny_checkpoint`, and in `outer`
# the keys that Ollama reads beside a text model's config. It drops the keys that the published models all
# share, so these have the published values.
GEMMA3 = {"sliding_window_pattern": 6, "rope_local_base_freq": 1e4, "rms_norm_eps": 1e-6, "rope_theta": 1e6}
NEMOTRON = {"family": "nemotron_h", "intermediate_size": 32}
CASES: dict[str, dict[str, Any]] = {
    "llama": {},
    "llama-3": {"rope_scaling": LLAMA3 | {"rope_type": "llama3"}, "head_dim": 16},
    "llama-wide-heads": {"head_dim": 32},
    "llama-biases-tied": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "mixtral": {"family": "mixtral"},
    "ministral3": {"family": "ministral3"},
    "mistral3": {"family": "mistral3", "outer": {"image_token_index": 10, "spatial_merge_size": 2}},
    "mistral-small-3": {"family": "mistral3", "model_type": "mistral", "head_dim": 16},
    "phi3": {"family": "phi3"},
    "phi3-plain-rope": {"family": "phi3", "partial_rotary_factor": 1.0, "rope_scaling": None},
    "qwen2": {"family": "qwen2"},
    "qwen3_next": {"family": "qwen3_next"},
    "qwen3_5": {"family": "qwen3_5"},
    "qwen3_5_moe": {"family": "qwen3_5_moe"},
    "gemma3-1b": GEMMA3 | {"family": "gemma3_text", "num_hidden_layers": 26, "rope_scaling": None},
    "gemma3-4b": GEMMA3
    | {"family": "gemma3", "num_hidden_layers": 34, "num_attention_heads": 8, "num_key_value_heads": 4},
    "gemma3-yarn": {"family": "gemma3_text", "rope_scaling": YARN | {"rope_type": "yarn"}},
    "gemma4": {"family": "gemma4"},
    "gemma4-experts": GEMMA_EXPERTS
    | {"family": "gemma4", "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "gpt_oss": {
        "family": "gpt_oss",
        "coding": "mxfp4",
        "experts_per_token": 3,
        "rope_scaling": YARN | {"beta_fast": 32.0, "truncate": False},
    },
    "deepseek_v3": {
        "family": "deepseek_v3",
        "n_routed_experts": 256,
        "n_group": 8,
        "topk_group": 4,
        "num_hidden_layers": 2,
        "rope_scaling": YARN | {"beta_fast": 32.0, "mscale": 1.0, "mscale_all_dim": 1.0},
    },
    "glm4_moe_lite": {"family": "glm4_moe_lite"},
    "lfm2": {"family": "lfm2"},
    "lfm2_moe": {"family": "lfm2_moe"},
    "lfm2_vl": {"family": "lfm2_vl"},
    "nemotron_h": NEMOTRON,
    "nemotron_h-dense": NEMOTRON | {"hybrid_override_pattern": "M*-M-"},
    "nemotron_h-latent": NEMOTRON | {"moe_latent_size": 32},
}
# The other cases have a token for each byte, and one merge.
VOCABULARIES = {
    "llama-3": "llama-bpe",
    "mistral3": "tekken",
    "qwen2": "qwen2",
    "qwen3_next": "qwen2",
    "qwen3_5": "qwen35",
    "gemma4": "gemma-4",
    "gemma4-experts": "gemma-4",
    "gpt_oss": "gpt-4o",
    "deepseek_v3": "deepseek-v3",
    "glm4_moe_lite": "glm4",
    "lfm2": "lfm2",
    "nemotron_h": "pixtral",
}
OWN_KEYS = {"pixtral": {PREFIX + "add_bos_token": False}}  # as Nemotron has it


def vocabulary_of(name: str, peer: Peer) -> Metadata:
    """llama.cpp's copy of a published one, or else a made-up one under the pre-tokenizer of that name."""
    peer.fetch()
    if not (path := peer.source / "models" / f"ggml-vocab-{name}.gguf").exists():
        return built.trained() | {PREFIX + "pre": name} | OWN_KEYS.get(name, {})
    with path.open("rb") as file:
        return read_header(file, str(path)).metadata


def tiny_original(folder: Path, name: str, peer: Peer) -> None:
    options = {"dtype": "f16"} | CASES[name]
    outer, files = options.pop("outer", {}), None
    if name in VOCABULARIES:
        files = MetadataFiles(vocabulary_of(VOCABULARIES[name], peer))
        options["vocab_size"] = files.vocab + PADDING
    edit_json(write_original(folder, options, wide=False) / "config.json", **outer)
    if files:
        for each in ("tokenizer.json", "tokenizer_config.json"):
            (folder / each).write_bytes(files.read(each))
    else:
        edit_json(folder / "tokenizer.json", model=bpe([*CONTROL_TOKENS, *byte_alphabet(), "ee"], ["e e"]))


def agreement(original: Path, converted: Path) -> tuple[str, bool]:
    sides = open_checkpoint(original), open_checkpoint(converted)
    quant = "mxfp4" if sides[0].spec.coding else "none"
    error = np.abs(logits(original, quant=quant) - logits(converted, quant=quant)).max()
    first, second = (read_tokenizer(each, each.spec.vocab) for each in sides)
    texts = varied_texts(TEXTS, 0, ["[PAD0]", *(each.content for each in first.added.values())])
    same = sum(first.encode(text, True) == second.encode(text, True) for text in texts)
    return (
        f"{f'{error:.1e}' if error else 'same bits'} | {same}/{TEXTS}",
        error <= MOST_ERROR and same == TEXTS,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="a case or a model; all cases by default")
    parser.add_argument("--ollama", default="ollama", help="its program")
    parser.add_argument(
        "--cache", type=Path, default=user_cache_folder() / "baton-bench", help="where llama.cpp is built"
    )
    arguments, passed = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch, ollama_server(arguments.ollama, Path(scratch)) as ollama:
        print("| Case | Largest error of the logits | Texts with the same tokens |\n|---|---|---|")
        for number, name in enumerate(arguments.cases or CASES):
            original = Path(scratch, f"model-{number}")
            try:
                if name in CASES:
                    tiny_original(original, name, Peer(arguments.cache))
                else:  # Ollama follows no links
                    shutil.copytree(checkpoint_folder(name), original)
                text, ok = agreement(original, ollama.create(original.name, original))
            except (ModelError, SetupError) as error:
                text, ok = str(error), False
            print(f"| {name} | {text}{' FAILED' * (not ok)} |", flush=True)
            passed &= ok
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
