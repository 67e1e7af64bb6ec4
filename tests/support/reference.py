"""transformers in float32 as the reference, and the check that a back end agrees with it."""

import functools
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from baton.backends.interface import Span
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.sampling import Sampling
from tests.support.direct import forward, generate, load

WORST, MEAN = 0.1, 0.02  # the errors allowed in log-probabilities
PROMPT = [(7 * i * i + 3 * i) % 317 for i in range(90)]
AWKWARD = {
    "hidden_size": 75,
    "intermediate_size": 101,
    "vocab_size": 331,
    "num_attention_heads": 5,
    "num_key_value_heads": 1,
    "head_dim": 24,
}
TOWER_WEIGHT = re.compile("vision|visual|projector")
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def _widened(tensors, quantization):
    """A quantised checkpoint's tensors as an unquantised one has them. This uses none of Baton's code."""
    for name, tensor in tensors.items():
        if name.endswith("_blocks"):
            stem = name.removesuffix("_blocks")
            values = E2M1[torch.stack([tensor % 16, tensor // 16], dim=-1).flatten(-2).long()]
            yield stem, (values * _numbers(tensors[f"{stem}_scales"])[..., None]).flatten(-2).mT.contiguous()
        elif tensor.dtype == torch.float8_e4m3fn:
            scales = _numbers(tensors.get(f"{name}_scale_inv", tensors.get(f"{name}_scale")))
            if tile := quantization.get("weight_block_size"):
                scales = torch.kron(scales, torch.ones(tile))[: tensor.shape[0], : tensor.shape[1]]
            yield name, tensor.float() * scales
        elif not name.endswith(("_scales", "weight_scale", "weight_scale_inv", "activation_scale")):
            yield name, tensor


def _numbers(scales):
    """A scale of one byte is an exponent."""
    return 2.0 ** (scales.view(torch.uint8).float() - 127) if scales.element_size() == 1 else scales.float()


def _from_pretrained(folder, **options):
    config = json.loads((Path(folder) / "config.json").read_text())
    quantization = config.pop("quantization_config", None)
    if is_kimi := config["model_type"] == "kimi_k2":  # which transformers knows as DeepSeek V3
        config["model_type"] = "deepseek_v3"
    if quantization or is_kimi:
        tensors = dict(_widened(load_file(Path(folder) / "model.safetensors"), quantization))
        folder = Path(tempfile.mkdtemp(dir=folder))
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        (folder / "config.json").write_text(json.dumps(config))
    kind = AutoModelForImageTextToText if "text_config" in config else AutoModelForCausalLM
    model, report = kind.from_pretrained(
        folder, experts_implementation="eager", trust_remote_code=False, output_loading_info=True, **options
    )
    # transformers makes up what it does not find, which only an image tower may leave it to do.
    assert not [name for name in report["missing_keys"] if not TOWER_WEIGHT.search(name)]
    return model


@functools.lru_cache(maxsize=1)
def reference_model(folder):
    return _from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def reference_logprobs(folder, tokens):
    with torch.inference_mode():
        # With a cache, transformers fails on a Nemotron-H that begins with an MLP or has no attention.
        logits = reference_model(folder)(torch.tensor([tokens]), use_cache=False).logits
        return logits[0].log_softmax(-1).numpy()


def _narrow_errors(folder, device, tokens, expected):
    """Transformers' own errors on the device, or None where Baton computes in float32 there."""
    if device == "cpu":
        return None
    model = _from_pretrained(folder, dtype="auto")
    if model.dtype == torch.float32:
        return None
    with torch.inference_mode():
        logits = model.to(device)(torch.tensor([tokens], device=device), use_cache=False).logits[0]
    return np.abs(logits.float().log_softmax(-1).cpu().numpy() - expected)


def whole_logprobs(stages, head, tokens):
    """Over the whole vocabulary, from one step."""
    pages = range(-(-len(tokens) // 16))
    for stage in stages:
        stage.reserve(len(pages))
    residual = forward(stages, [Span(0, len(tokens), pages, len(tokens))], tokens)
    return torch.tensor(head.logits(residual)).log_softmax(-1).numpy()


def is_close(errors):
    return errors.max() < WORST and errors.mean() < MEAN


def compare(folder, runtime, prompt, generated):
    """Asserts that the back end agrees with transformers, and returns its worst error."""
    spec = open_checkpoint(folder).spec
    stages, head = load(folder, cuts=spec.cuts[1:3], **runtime)
    sampling = Sampling(max_tokens=generated, logprobs=5, score_prompt=True)
    tokens = generate(stages, head, prompt, sampling, chunk=37)
    sequence = [prompt[0], *(token.id for token in tokens)]
    assert [token.position for token in tokens] == list(range(1, len(prompt) + generated))
    assert sequence[: len(prompt)] == prompt
    expected = reference_logprobs(folder, sequence[:-1])

    # What a client is told, from chunked prefill and decoding.
    told = np.array(
        [
            abs(value - row[i])
            for t, row in zip(tokens, expected, strict=True)
            for i, value in ((t.id, t.logprob), *t.top)
        ]
    )
    whole = np.abs(whole_logprobs(stages, head, sequence[:-1]) - expected)
    largest = max(told.max(), whole.max())
    summary = f"error: worst {largest:.4f} mean {max(told.mean(), whole.mean()):.5f}"
    print(f"\n{summary}")
    if (theirs := _narrow_errors(folder, runtime["device"], sequence[:-1], expected)) is not None:
        print(f"transformers in the same dtype: worst {theirs.max():.4f} mean {theirs.mean():.5f}")
        # Rounding tips near-ties between experts, at other rows in each program, and moves those rows far.
        sizes = spec.weight_bytes()
        worst = np.inf if sizes.active != sizes.layers else max(WORST, 2 * theirs.max())
        for errors in (told, whole):
            assert errors.max() < worst
            assert np.median(errors) < 1.5 * np.median(theirs)
        return largest
    assert is_close(told) and is_close(whole), summary

    second, best = np.sort(expected)[:, -2:].T
    clear = best - second > 0.2
    greedy = np.array([t.top[0][0] if t.position < len(prompt) else t.id for t in tokens])
    assert clear.mean() > 0.5
    assert (greedy == expected.argmax(-1))[clear].all()
    return largest
