"""How the keys and tensors of Ollama's files differ from llama.cpp's, for each architecture.

Each edit goes by what the file shows, so one of llama.cpp's passes through unchanged. Where Ollama's
converter leaves out what the model needs, the published models' value stands in. What no edit covers is
refused by name, as in any file.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from baton.model.gguf.architectures.base import LONG_DIVISORS, SHORT_DIVISORS
from baton.model.gguf.architectures.lfm import LFM2_FINAL_NORM
from baton.model.gguf.architectures.namings import CHOICE_BIAS
from baton.model.gguf.header import GgufEntry
from baton.model.gguf.ollama.translation import TensorOrigin, Translation

# How the names begin of the tensors for images and audio, which llama.cpp keeps in a file of their own.
TOWERS = ("v.", "a.", "mm.", "vision_tower.", "model.vision_tower.")
PREDICTORS = "mtp."
# The vocabulary tells which tokens stand for images, and the architecture how rope takes an image's axes.
IMAGE_KEYS = (
    *("image_token_id", "image_token_index", "vision_start_token_id", "vision_end_token_id"),
    *("spatial_merge_size", "mrope_interleaved", "rope.mrope_interleaved"),
)
KEY_NAMES = {
    **dict.fromkeys(("mrope_sections", "rope.mrope_section"), "rope.dimension_sections"),
    "norm_top_k_prob": "expert_weights_norm",
    "rope.global.freq_base": "rope.freq_base",
    "rope.local.freq_base": "rope.freq_base_swa",
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.extrapolation_factor": "rope.scaling.yarn_ext_factor",
    "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
    "rope.scaling_beta": "attention.temperature_scale",
}
# Ollama writes these even where the config lacks them.
EMPTY_VALUES = {
    "rope.scaling.type": ("", "default"),
    "rope.scaling.yarn_beta_fast": (0,),
    "rope.scaling.yarn_beta_slow": (0,),
    "rope.scaling.mscale": (1,),
}
TENSOR_NAMES = {
    "attn_out.weight": "attn_output.weight",
    "attn_out.bias": "attn_output.bias",
    "attn_sinks": "attn_sinks.weight",
    "exp_probs_b": CHOICE_BIAS,
    "ssm_dt": "ssm_dt.bias",
    "ffn_latent_in.weight": "ffn_latent_down.weight",
    "ffn_latent_out.weight": "ffn_latent_up.weight",
}
GEMMA4_NAMES = {
    "attn_post_norm.weight": "post_attention_norm.weight",
    "ffn_pre_norm.weight": "ffn_norm.weight",
    "ffn_pre_norm_2.weight": "pre_ffw_norm_2.weight",
    **{f"ffn_post_norm{end}.weight": f"post_ffw_norm{end}.weight" for end in ("", "_1", "_2")},
    "ffn_gate_inp.per_expert_scale": "ffn_down_exps.scale",
    "layer_scalar": "layer_output_scale.weight",
}
GEMMA3_SMALL_LAYERS, GEMMA3_SCALED_LAYERS = 26, (34, 48, 62)  # of the 1B; of the 4B, 12B and 27B
DEEPSEEK_EXPERTS, DEEPSEEK_GROUPS, DEEPSEEK_KEPT_GROUPS = 256, 8, 4  # of V3, R1 and V3.1


def translated(metadata: Mapping[str, Any], tensors: Mapping[str, GgufEntry]) -> Translation:
    file = Translation(metadata, tensors)
    file.has_towers = file.hide(*TOWERS)
    file.hide(PREDICTORS)
    if edit := EDITS.get(file.architecture):
        edit(file)
    file.drop(*IMAGE_KEYS)
    for old, new in KEY_NAMES.items():
        file.move(old, new)
    file.drop(*(key for key, empty in EMPTY_VALUES.items() if file.get(key) in empty))
    for old, new in TENSOR_NAMES.items():
        file.rename(old, new)
    return file


def _fill_expert_width(file: Translation) -> None:
    file.fill("expert_feed_forward_length", file.size("ffn_down_exps.weight", -1))


def _llama(file: Translation) -> None:
    if width := file.count("attention.head_dim"):  # rope's width was then worked out as if there were none
        file.drop("attention.head_dim")
        file.set("rope.dimension_count", width)
    if not file.by_ollama:
        return
    # Mixtral's two last matrices have each other's names.
    hidden = file.count("embedding_length")
    if file.size("ffn_up_exps.weight", -2) == hidden != file.size("ffn_down_exps.weight", -2):
        for old, new in (("up", "exchanged"), ("down", "up"), ("exchanged", "down")):
            file.rename(f"ffn_{old}_exps.weight", f"ffn_{new}_exps.weight")
    # The rows of queries and keys are reordered for rope, and their biases are not.
    pairs = file.count("rope.dimension_count") // 2
    for entry in (*file.named("attn_q.bias"), *file.named("attn_k.bias")):
        if pairs > 0 and entry.shape[-1] % (2 * pairs) == 0:
            order = np.arange(entry.shape[-1]).reshape(-1, 2, pairs).swapaxes(1, 2)
            file.origins[entry.name] = TensorOrigin(entry.name, order.ravel().tolist())


def _phi3(file: Translation) -> None:
    """A model with no LongRoPE has empty factors. With it, only they show how much of a head turns."""
    if pairs := file.size(LONG_DIVISORS, -1):
        if file.by_ollama:
            file.set("rope.dimension_count", 2 * pairs)
    elif not file.size(SHORT_DIVISORS, -1):
        file.hide(LONG_DIVISORS, SHORT_DIVISORS)


def _gemma3(file: Translation) -> None:
    if file.named("dense.0.weight"):
        _embedding_gemma(file)
        return
    own_keys = file.get("rope.local.freq_base") or file.get("rope.global.freq_base")
    if not (file.by_ollama or file.has_towers or own_keys):
        return
    file.move("rope.global.freq_base", "rope.freq_base")
    file.fill("rope.freq_base", 1e6)
    file.fill("attention.layer_norm_rms_epsilon", 1e-6)
    layers = file.count("block_count")
    if file.count("attention.sliding_window") < file.count("context_length"):  # unlike in rnj-1
        if layers == GEMMA3_SMALL_LAYERS:  # whose first files have Gemma 2's cap
            file.drop("final_logit_softcapping")
        if layers in GEMMA3_SCALED_LAYERS and file.get("rope.scaling.type") != "yarn":
            file.set("rope.scaling.type", "linear")
            file.set("rope.scaling.factor", 8.0)


def _embedding_gemma(file: Translation) -> None:
    file.become("gemma-embedding")
    file.rename("norm.weight", "output_norm.weight")
    file.rename("dense.0.weight", "dense_2.weight")
    file.rename("dense.1.weight", "dense_3.weight")


def _gemma4(file: Translation) -> None:
    for old, new in GEMMA4_NAMES.items():
        file.rename(old, new)
    _fill_expert_width(file)
    slides, heads = file.get("attention.sliding_window_pattern"), file.count("attention.head_count_kv")
    if (full := file.count("attention.global_head_count_kv")) and heads and isinstance(slides, list):
        file.drop("attention.global_head_count_kv")
        file.set("attention.head_count_kv", [heads if each else full for each in slides])


def _gpt_oss(file: Translation) -> None:
    file.become("gpt-oss")
    file.rename("ffn_norm.weight", "post_attention_norm.weight")
    for kind in ("weight", "bias"):
        file.unweave(*(f"ffn_{role}_exps.{kind}" for role in ("gate_up", "gate", "up")))
    _fill_expert_width(file)
    file.fill("rope.scaling.type", "yarn")
    if isinstance(factor := file.get("rope.scaling.factor"), float) and factor >= 1:
        file.fill("rope.scaling.original_context_length", int(file.count("context_length") / factor))


def _qwen_hybrid(file: Translation) -> None:
    """Qwen3-Next goes under Qwen3.5's name. A layer with no KV heads is recurrent."""
    if file.named("ssm_ba.weight") and not file.get("ssm.v_head_reordered"):
        file.become("qwen3next")
    if isinstance(heads := file.get("attention.head_count_kv"), list) and 0 in heads:
        file.fill("attention.recurrent_layers", [each == 0 for each in heads])


def _deepseek(file: Translation) -> None:
    if file.by_ollama and file.count("expert_count") == DEEPSEEK_EXPERTS:
        file.fill("expert_group_count", DEEPSEEK_GROUPS)
        file.fill("expert_group_used_count", DEEPSEEK_KEPT_GROUPS)


def _glm_lite(file: Translation) -> None:
    """The heads' widths are in the plain keys, and the latent's in those that should have the heads'."""
    file.become("deepseek2")
    file.drop("attention.key_length_mla", "attention.value_length_mla")


def _lfm2(file: Translation) -> None:
    """Some files give the MLP's width as it is before the config's adjustment."""
    if file.named("output_norm.weight"):
        file.rename("output_norm.weight", LFM2_FINAL_NORM)
        if width := file.size("ffn_down.weight", -1):
            file.set("feed_forward_length", width)


def _nemotron(file: Translation) -> None:
    if file.architecture == "nemotron_h_omni":
        file.become("nemotron_h_moe" if file.count("expert_count") else "nemotron_h")
    file.fill("moe_latent_size", file.size("ffn_latent_in.weight", -2))


EDITS: dict[str, Callable[[Translation], None]] = {
    "llama": _llama,
    "phi3": _phi3,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "gptoss": _gpt_oss,
    "qwen3moe": _fill_expert_width,
    **dict.fromkeys(("qwen35", "qwen35moe", "qwen3next"), _qwen_hybrid),
    "deepseek2": _deepseek,
    "glm4moelite": _glm_lite,
    **dict.fromkeys(("lfm2", "lfm2moe"), _lfm2),
    **dict.fromkeys(("nemotron_h_moe", "nemotron_h_omni"), _nemotron),
}
