"""Checks the towers that llama.cpp's converter and Ollama write: `python -m ops.bench.gguf.towers`.

A tiny random model of each kind is converted, and its tower's rows and its logits for a prompt with two
images are compared with the original's. With --ollama, that program converts the models that it knows too.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from baton.host.cache import user_cache_folder
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.model.fields import read_object
from baton.protocol.errors import SetupError
from ops.bench.gguf.families import CONVERTIBLE, MOST_ERROR, convert
from ops.bench.gguf.ollama_server import ollama_server
from ops.bench.suite.peer import Peer
from tests.support.checkpoints.towers import KINDS
from tests.support.gguf.compare import image_outputs
from tests.support.gguf.towers import published_original, vocabulary_of
from tests.support.gguf.writer import read_gguf, write_gguf
from tests.support.tiny import edit_json

# For each type, the most relative error of the rows. The originals are BF16.
TYPES = {"f32": 1e-5, "bf16": 0.0, "f16": 1e-4, "q8_0": 0.05}
# Sizes that Q8_0's blocks divide.
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "head_dim": 32}
UNIFIED_SIZES = {"mm_embed_dim": 64, "output_proj_dims": 64}
BY_OLLAMA = ("qwen3_5", "qwen3_5_moe", "gemma4", "gemma4_large")


def original_of(folder: Path, kind: str, dtype: str = "bf16") -> Path:
    """With the keys that the converter demands, and the published configs have."""
    if kind == "gemma4_unified":
        published_original(folder, kind, vision=UNIFIED_SIZES, **CONVERTIBLE["gemma4_unified_text"])
        edit_json(folder / "config.json", audio_config={"audio_embed_dim": 8})
        return folder
    published_original(folder, kind, vision=SIZES, dtype=dtype)
    if (text := read_object(folder / "config.json")["text_config"])["model_type"] == "llama":
        edit_json(folder / "config.json", text_config=text | {"architectures": ["VLlama3ForCausalLM"]})
    return folder


def agreement(original: Path, model: Path, most: float) -> tuple[str, bool]:
    """Logits are compared only where the rows must be the same."""
    if (tower := (checkpoint := open_checkpoint(model)).tower) is None:
        raise ModelError(checkpoint.why_no_tower)
    wanted = open_checkpoint(original)
    if (
        not wanted.tower
        or tower.spec != wanted.tower.spec
        or checkpoint.spec.tile_rules != wanted.spec.tile_rules
    ):
        return "another description", False
    (rows, logits), (wanted_rows, wanted_logits) = image_outputs(model), image_outputs(original)
    error = float(np.linalg.norm(rows - wanted_rows) / np.linalg.norm(wanted_rows))
    if error:
        return f"{error:.1e}", error <= most
    apart = float(np.abs(logits - wanted_logits).max())
    return f"same bits; logits {f'{apart:.1e}' if apart else 'too'}", apart <= MOST_ERROR


def by_llama_cpp(peer: Peer, scratch: Path) -> dict[str, list[tuple[str, bool]]]:
    originals, jobs, results = {kind: original_of(scratch / kind, kind) for kind in KINDS}, [], {}
    for original in originals.values():
        jobs.append([str(original), "--outtype", "bf16", "--outfile", f"{original}.gguf"])
        for each in TYPES:
            (folder := Path(f"{original}-{each}")).mkdir()
            jobs.append([str(original), "--mmproj", "--outtype", each, "--outfile", f"{folder}/mmproj.gguf"])
    log = convert(peer, jobs)
    for kind, original in originals.items():
        try:
            metadata, tensors = read_gguf(f"{original}.gguf")
            metadata |= vocabulary_of(original)  # the converter knows only published ones
            models = {each: write_gguf(f"{original}-{each}/model.gguf", metadata, tensors) for each in TYPES}
            results[kind] = [agreement(original, models[each], most) for each, most in TYPES.items()]
        except (ModelError, OSError) as error:
            results[kind] = [(f"{error} The converter's output is in {log}.", False)]
    return results


def by_ollama(program: str, scratch: Path) -> dict[str, tuple[str, bool]]:
    """It writes F16, so the originals are F16 too."""
    results = {}
    with ollama_server(program, scratch / "ollama") as ollama:
        for number, kind in enumerate(BY_OLLAMA):
            original = original_of(scratch / f"f16-{kind}", kind, "f16")
            try:
                results[kind] = agreement(original, ollama.create(f"model-{number}", original), TYPES["f16"])
            except (ModelError, SetupError) as error:
                results[kind] = str(error), False
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ollama", help="its program")
    parser.add_argument(
        "--cache", type=Path, default=user_cache_folder() / "baton-bench", help="where llama.cpp is kept"
    )
    arguments = parser.parse_args()
    (peer := Peer(arguments.cache)).fetch()
    with tempfile.TemporaryDirectory() as scratch:
        results = by_llama_cpp(peer, Path(scratch))
        for kind, result in by_ollama(arguments.ollama, Path(scratch)).items() if arguments.ollama else ():
            results[kind].append(result)
    print(f"| Kind | {' | '.join(map(str.upper, TYPES))} | Ollama |\n|{'---|' * (len(TYPES) + 2)}")
    for kind, row in results.items():
        print("|", " | ".join([kind, *(text + " FAILED" * (not ok) for text, ok in row)]), "|")
    return int(not all(ok for row in results.values() for _, ok in row))


if __name__ == "__main__":
    sys.exit(main())
