"""Baton's torch back end through the whole mesh, beside transformers' `generate` on the same device.

    python -m ops.bench.gpu 1b 8b

The weights are random, in the shapes of Llama 3.2 1B and Llama 3.1 8B, so nothing is downloaded. Each side
has the device to itself, and runs every load once before it is timed.
"""

import argparse
import json
import random
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from baton.cli.bench.load import FIRST_ID, SAMPLING, TargetServer, Workload
from baton.cli.serve.private_redis import find_redis
from baton.protocol.errors import SetupError
from ops.bench.suite.servers import Side
from ops.bench.support.pages import median_and_range, table
from tests.support.servers import serve
from tests.support.tiny import tiny_checkpoint

LLAMA3 = {
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
    "max_position_embeddings": 131_072,
    "rope_theta": 500_000.0,
}
SHAPES: dict[str, dict[str, Any]] = {
    "tiny": {"vocab_size": 30_000, "max_position_embeddings": 4096},  # tries this program out on a CPU
    "1b": LLAMA3
    | {"num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192, "tie_word_embeddings": True},
    "8b": LLAMA3 | {"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14_336, "shards": 4},
}
ALONE, CROWD, PREFILL = Workload(1, 128, 128), Workload(32, 128, 128), Workload(1, 2048, 1)
SCORED = random.Random(0).choices(range(FIRST_ID, 30_000), k=256)


@dataclass(frozen=True)
class Figures:
    rates: list[list[float]]  # tokens a second in each round: one stream, the crowd, prefill
    logprobs: list[float]  # of SCORED, from its second token


def write_model(folder: Path, shape: str) -> Path:
    """Every token gets a text, since a client cannot time one that has none."""
    tiny_checkpoint(folder, **SHAPES[shape])  # type: ignore[no-untyped-call]
    path = folder / "tokenizer.json"
    tokenizer = json.loads(path.read_text("utf-8"))
    vocab = tokenizer["model"]["vocab"]
    vocab |= {f"Ġ{token}": token for token in range(len(vocab), SHAPES[shape]["vocab_size"])}
    path.write_text(json.dumps(tokenizer), "utf-8")
    return folder


def repeat(timers: Sequence[Callable[[], float]], rounds: int) -> list[list[float]]:
    return [[timer() for _ in range(1 + rounds)][1:] for timer in timers]


def measure_baton(model: Path, device: str, flags: Sequence[str], rounds: int) -> Figures:
    fixed = "--backend", "torch", "--device", device, "--speculate", "off", "--draft", "off"
    with serve(model, *fixed, *flags) as server:
        side = Side("Baton", shlex.join(flags), TargetServer(server.url, server.model))

        def prefill() -> float:
            first = side.time(PREFILL).first_token_seconds
            assert first is not None
            return PREFILL.prompt_tokens / first.p50

        timers = [
            lambda: side.time(ALONE).user_tokens_per_second or 0.0,
            lambda: side.time(CROWD).total_tokens_per_second or 0.0,
            prefill,
        ]
        rates = repeat(timers, rounds)
        body = {"model": server.model, "prompt": SCORED, "max_tokens": 0, "echo": True, "logprobs": 0}
        status, reply = server.request("/v1/completions", body)
        if status != 200:
            raise SetupError(f"Baton answered {status}: {reply}")
        return Figures(rates, reply["choices"][0]["logprobs"]["token_logprobs"][1:])


def score(model: Any) -> list[float]:
    tokens = torch.tensor(SCORED, device=model.device)
    with torch.inference_mode():
        logprobs = model(tokens[None]).logits[0, :-1].float().log_softmax(-1)
    return list(logprobs.gather(1, tokens[1:, None])[:, 0].tolist())


def measure_transformers(folder: Path, device: str, rounds: int) -> tuple[Figures, list[float]]:
    """Its figures in bf16, and the log-probabilities in float32 that both sides are held to."""
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    model.to(device)
    model.generation_config.eos_token_id = None

    def seconds(load: Workload) -> float:
        prompts = torch.randint(FIRST_ID, 30_000, (load.clients, load.prompt_tokens), device=device)
        began = time.perf_counter()
        tokens = model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            max_new_tokens=load.max_tokens,
            do_sample=True,
            temperature=SAMPLING["temperature"],
            top_k=SAMPLING["top_k"],
        ).cpu()  # waits for the device
        taken = time.perf_counter() - began
        if (made := tokens.shape[1] - load.prompt_tokens) != load.max_tokens:
            raise SetupError(f"transformers made {made} tokens of {load.max_tokens}")
        return taken

    timers = [
        lambda: (ALONE.max_tokens - 1) / (seconds(ALONE) - seconds(Workload(1, ALONE.prompt_tokens, 1))),
        lambda: CROWD.clients * CROWD.max_tokens / seconds(CROWD),
        lambda: PREFILL.prompt_tokens / seconds(PREFILL),
    ]
    return Figures(repeat(timers, rounds), score(model)), score(model.float())


def row(shape: str, name: str, figures: Figures, exact: Sequence[float]) -> list[str]:
    error = (torch.tensor(figures.logprobs) - torch.tensor(exact)).abs().mean()
    return [shape.upper(), name, *map(median_and_range, figures.rates), f"{error:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shapes", nargs="+", choices=SHAPES)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--flags", type=shlex.split, default=[], help="for baton serve: --flags='--stages 2'")
    parser.add_argument("--models", type=Path, help="a folder that keeps the checkpoints for the next run")
    options = parser.parse_args()
    if find_redis() is None:
        raise SetupError("the benchmark runs on the Redis mesh: install redis-server.")

    print(f"torch {torch.__version__}, transformers {transformers.__version__}\n")
    header = ["Shape", "Program", "One stream", "32 streams", "Prefill", "Error"]
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.models or Path(scratch)) / shape
            if not (folder / "tokenizer_config.json").exists():
                write_model(folder, shape)
            ours = measure_baton(folder, options.device, options.flags, options.rounds)
            theirs, exact = measure_transformers(folder, options.device, options.rounds)
        torch.cuda.empty_cache()  # for the next shape's server
        rows = [row(shape, "Baton", ours, exact), row(shape, "transformers", theirs, exact)]
        print(table(header, rows), end="\n\n", flush=True)


if __name__ == "__main__":
    try:
        main()
    except SetupError as error:
        sys.exit(str(error))
