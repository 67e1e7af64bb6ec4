"""Each family's tiny tower, processor and template, laid out as published. None comes from Baton's code.

Scores spread by about 2 and positions weigh as much as pixels, so a patch in the wrong place shows.
"""

import math
from typing import ClassVar

from tests.support.checkpoints.shards import RandomTensor
from tests.support.checkpoints.tensors import random_linear, random_matrix, random_norm


def template(image):
    """ChatML, for content that is a text or a list of parts."""
    return (
        "{% for message in messages %}<|im_start|>{{ message['role'] }}\n"
        "{% if message['content'] is string %}{{ message['content'] }}{% else %}"
        "{% for part in message['content'] %}{% if part['type'] == 'image' %}"
        + image
        + "{% else %}{{ part['text'] }}{% endif %}{% endfor %}{% endif %}<|im_end|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def layer_norm(name, size):
    return [random_norm(name, size), RandomTensor(f"{name}.bias", (size,), 0, 0.3)]


def convolution(name, shape):
    spread = 1.5 / math.sqrt(math.prod(shape[1:]))
    return [RandomTensor(f"{name}.weight", shape, 0, spread), RandomTensor(f"{name}.bias", shape[:1], 0, 0.3)]


class TinyTower:
    def __init__(self, vision):
        self.vision = vision

    def config(self, text):
        """The keys that it adds to `config.json`."""
        return {"vision_config": self.vision, "image_token_id": text["vocab_size"] - 1}


class TinyQwenTower(TinyTower):
    """A token is 8 pixels square, and an image has from 4 to 64."""

    VISION: ClassVar = {
        "depth": 2,
        "hidden_size": 48,
        "intermediate_size": 72,
        "num_heads": 2,
        "hidden_act": "gelu_pytorch_tanh",
        "in_channels": 3,
        "patch_size": 4,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
        "num_position_embeddings": 25,
        "deepstack_visual_indexes": [],
    }
    markers = ("<|vision_start|>", "<|vision_end|>", "<|video_pad|>", "<|image_pad|>")

    def config(self, text):
        names = ("vision_start_token_id", "vision_end_token_id", "video_token_id", "image_token_id")
        ids = {name: number for number, name in enumerate(names, text["vocab_size"] - len(names))}
        return ids | {"vision_config": {"out_hidden_size": text["hidden_size"]} | self.vision}

    def processor(self):
        token = (self.vision["patch_size"] * self.vision["spatial_merge_size"]) ** 2
        return {
            "size": {"shortest_edge": 4 * token, "longest_edge": 64 * token},
            "patch_size": self.vision["patch_size"],
            "temporal_patch_size": self.vision["temporal_patch_size"],
            "merge_size": self.vision["spatial_merge_size"],
            "image_mean": [0.5, 0.4, 0.6],
            "image_std": [0.5, 0.3, 0.4],
            "processor_class": "Qwen3VLProcessor",
            "image_processor_type": "Qwen2VLImageProcessorFast",
        }

    def files(self, processor):
        chat = {"chat_template": template("<|vision_start|><|image_pad|><|vision_end|>")}
        return {"preprocessor_config.json": processor, "tokenizer_config.json": chat}

    def tensors(self, text):
        hidden, width, patch = (
            self.vision[key] for key in ("hidden_size", "intermediate_size", "patch_size")
        )
        frames, joined = self.vision["temporal_patch_size"], hidden * self.vision["spatial_merge_size"] ** 2
        yield from convolution("model.visual.patch_embed.proj", (hidden, 3, frames, patch, patch))
        yield RandomTensor(
            "model.visual.pos_embed.weight", (self.vision["num_position_embeddings"], hidden), 0, 1
        )
        for layer in range(self.vision["depth"]):
            stem = f"model.visual.blocks.{layer}"
            yield from layer_norm(f"{stem}.norm1", hidden) + layer_norm(f"{stem}.norm2", hidden)
            yield from random_linear(f"{stem}.attn.qkv", 3 * hidden, hidden, 1.3, True)
            yield from random_linear(f"{stem}.attn.proj", hidden, hidden, 1, True)
            yield from random_linear(f"{stem}.mlp.linear_fc1", width, hidden, 1, True)
            yield from random_linear(f"{stem}.mlp.linear_fc2", hidden, width, 1, True)
        yield from layer_norm("model.visual.merger.norm", hidden)
        yield from random_linear("model.visual.merger.linear_fc1", joined, joined, 1, True)
        yield from random_linear("model.visual.merger.linear_fc2", text["hidden_size"], joined, 1.25, True)


class TinySmolTower(TinyTower):
    """A tile is 24 pixels square and has 9 tokens. An image has up to 3 x 3 of them, and one more."""

    VISION: ClassVar = {
        "num_hidden_layers": 2,
        "hidden_size": 48,
        "intermediate_size": 72,
        "num_attention_heads": 3,
        "hidden_act": "gelu_pytorch_tanh",
        "layer_norm_eps": 1e-6,
        "image_size": 24,
        "patch_size": 4,
    }
    SCALE = 2
    markers = (
        *(f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)),
        *("<end_of_utterance>", "<global-img>", "<fake_token_around_image>", "<image>"),
    )

    def config(self, text):
        return super().config(text) | {"scale_factor": self.SCALE}

    def processor(self):
        return {
            "size": {"longest_edge": 3 * self.vision["image_size"]},
            "max_image_size": {"longest_edge": self.vision["image_size"]},
            "do_image_splitting": True,
            "resample": 1,
            "image_mean": [0.5] * 3,
            "image_std": [0.5] * 3,
            "processor_class": "Idefics3Processor",
            "image_processor_type": "Idefics3ImageProcessor",
        }

    def files(self, processor):
        tokens = (self.vision["image_size"] // self.vision["patch_size"] // self.SCALE) ** 2
        return {
            "preprocessor_config.json": processor,
            "processor_config.json": {"image_seq_len": tokens, "processor_class": "Idefics3Processor"},
            "tokenizer_config.json": {"chat_template": None},
            "chat_template.json": {"chat_template": template("<image>")},
        }

    def tensors(self, text):
        hidden, width, patch = (
            self.vision[key] for key in ("hidden_size", "intermediate_size", "patch_size")
        )
        stem, side = "model.vision_model", self.vision["image_size"] // patch
        yield from convolution(f"{stem}.embeddings.patch_embedding", (hidden, 3, patch, patch))
        yield RandomTensor(f"{stem}.embeddings.position_embedding.weight", (side**2, hidden), 0, 1)
        for layer in range(self.vision["num_hidden_layers"]):
            own = f"{stem}.encoder.layers.{layer}"
            yield from layer_norm(f"{own}.layer_norm1", hidden) + layer_norm(f"{own}.layer_norm2", hidden)
            for name in ("q", "k", "v", "out"):
                yield from random_linear(f"{own}.self_attn.{name}_proj", hidden, hidden, 1.3, True)
            yield from random_linear(f"{own}.mlp.fc1", width, hidden, 1, True)
            yield from random_linear(f"{own}.mlp.fc2", hidden, width, 1, True)
        yield from layer_norm(f"{stem}.post_layernorm", hidden)
        yield random_matrix(
            "model.connector.modality_projection.proj", text["hidden_size"], hidden * self.SCALE**2
        )


class TinyGemmaTower(TinyTower):
    """A token is 6 pixels square, and an image has nearly 70."""

    VISION: ClassVar = {
        "model_type": "gemma4_vision",
        "num_hidden_layers": 2,
        "hidden_size": 48,
        "intermediate_size": 72,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 24,
        "hidden_activation": "gelu_pytorch_tanh",
        "rms_norm_eps": 1e-6,
        "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
        "patch_size": 2,
        "pooling_kernel_size": 3,
        "position_embedding_size": 210,
        "use_clipped_linears": True,
        "standardize": False,
    }
    NAME = "Gemma4"
    markers = ("<|image>", "<image|>", "<|image|>")

    def config(self, text):
        ids = {"boi_token_id": text["vocab_size"] - 3, "eoi_token_id": text["vocab_size"] - 2}
        return super().config(text) | ids

    def processor(self):
        return {
            "image_processor_type": f"{self.NAME}ImageProcessor",
            "do_normalize": False,
            "max_soft_tokens": 70,
            "resample": 3,
            **{key: self.vision[key] for key in ("patch_size", "pooling_kernel_size")},
        }

    def files(self, processor):
        tokens = dict(zip(("boi_token", "eoi_token", "image_token"), self.markers, strict=True))
        return {
            "processor_config.json": {
                "processor_class": f"{self.NAME}Processor",
                "image_processor": processor,
            },
            "tokenizer_config.json": tokens | {"chat_template": template("<|image|>")},
        }

    def tensors(self, text):
        vision, stem = self.vision, "model.vision_tower"
        hidden, width, dim = vision["hidden_size"], vision["intermediate_size"], vision["head_dim"]
        queries, keys = vision["num_attention_heads"] * dim, vision["num_key_value_heads"] * dim
        yield random_matrix(f"{stem}.patch_embedder.input_proj", hidden, 3 * vision["patch_size"] ** 2, 2)
        table = 2, vision["position_embedding_size"], hidden
        yield RandomTensor(f"{stem}.patch_embedder.position_embedding_table", table, 0, 0.7)
        shapes = {
            "self_attn.q": (queries, hidden),
            "self_attn.k": (keys, hidden),
            "self_attn.v": (keys, hidden),
            "self_attn.o": (hidden, queries),
            "mlp.gate": (width, hidden),
            "mlp.up": (width, hidden),
            "mlp.down": (hidden, width),
        }
        bounds = {"input_min": -1.5, "input_max": 1.75, "output_min": -2, "output_max": 1.25}
        for layer in range(vision["num_hidden_layers"]):
            own, size = f"{stem}.encoder.layers.{layer}", 1.375 / math.sqrt(math.sqrt(dim))
            for name in ("input", "post_attention", "pre_feedforward", "post_feedforward"):
                yield random_norm(f"{own}.{name}_layernorm", hidden)
            for name in ("q_norm", "k_norm"):
                yield RandomTensor(f"{own}.self_attn.{name}.weight", (dim,), size, size / 6)
            for name, shape in shapes.items():
                yield random_matrix(f"{own}.{name}_proj.linear", *shape)
                for bound, value in bounds.items() if vision["use_clipped_linears"] else ():
                    yield RandomTensor(f"{own}.{name}_proj.{bound}", (), value, 0.2)
        if vision["standardize"]:
            yield RandomTensor(f"{stem}.std_bias", (hidden,), 0, 4)
            yield RandomTensor(f"{stem}.std_scale", (hidden,), 0.2, 0.05)
        yield random_matrix("model.embed_vision.embedding_projection", text["hidden_size"], hidden)


class TinyUnifiedTower(TinyGemmaTower):
    VISION: ClassVar = {
        "model_type": "gemma4_unified_vision",
        "patch_size": 2,
        "pooling_kernel_size": 3,
        "mm_embed_dim": 48,
        "output_proj_dims": 48,
        "mm_posemb_size": 70,
    }
    NAME = "Gemma4Unified"

    def tensors(self, text):
        hidden, stem = self.vision["mm_embed_dim"], "model.vision_embedder"
        inputs = 3 * (self.vision["patch_size"] * self.vision["pooling_kernel_size"]) ** 2
        yield from layer_norm(f"{stem}.patch_ln1", inputs)
        yield from random_linear(f"{stem}.patch_dense", hidden, inputs, 1, True)
        yield from layer_norm(f"{stem}.patch_ln2", hidden) + layer_norm(f"{stem}.pos_norm", hidden)
        yield RandomTensor(f"{stem}.pos_embedding", (self.vision["mm_posemb_size"], 2, hidden), 0, 0.7)
        yield random_matrix("model.embed_vision.embedding_projection", text["hidden_size"], hidden)


# As the 26B and the 31B are: an image's tokens see each other, and no layer has embeddings of its own.
LARGE_GEMMA = {
    "use_bidirectional_attention": "vision",
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
    "num_hidden_layers": 4,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "vision": {"use_clipped_linears": False, "standardize": True, "num_key_value_heads": 1},
}
# Each kind's `model_type`, its tower, and its overrides of the text model's config.
KINDS = {
    "smolvlm": ("smolvlm", TinySmolTower, {}),
    "idefics3": ("idefics3", TinySmolTower, {}),
    "qwen3_5": ("qwen3_5", TinyQwenTower, {}),
    "qwen3_5_moe": ("qwen3_5_moe", TinyQwenTower, {}),
    "gemma4": ("gemma4", TinyGemmaTower, {}),  # as E2B and E4B are
    "gemma4_large": ("gemma4", TinyGemmaTower, LARGE_GEMMA),
    "gemma4_unified": ("gemma4_unified", TinyUnifiedTower, {}),
}
