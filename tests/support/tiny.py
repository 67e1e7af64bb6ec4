"""Random checkpoints that can be served, of any family and size. Their bits are the same on every machine."""

import json
from pathlib import Path

from tests.support.checkpoints.codings import coded, quantization_config
from tests.support.checkpoints.configs import HYBRIDS, MULTIMODAL, multimodal_config, text_config
from tests.support.checkpoints.hybrid_tensors import hybrid_tensors
from tests.support.checkpoints.shards import write_shard
from tests.support.checkpoints.tensors import beside_tower, text_tensors
from tests.support.checkpoints.towers import KINDS

# Ids 0 to 2 are these, 3 to 258 the bytes in order, and the rest pairs of letters.
CONTROL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tiny_checkpoint(
    folder,
    family="llama",
    seed=0,
    dtype="bf16",
    shards=1,
    tokenizer=True,
    coding=None,
    tower=None,
    **config_overrides,
):
    """Write a model into `folder` and return its path. Overrides are keys of the text model's config.

    `family` is a `model_type`. In a multimodal one, the override `model_type` chooses the text model.
    `coding` is one of `codings.CODINGS`. `tower` is a `TinyTower`, which `tiny_vision_checkpoint` gives.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    is_multimodal = family in MULTIMODAL
    text_family = config_overrides.get("model_type", MULTIMODAL[family][0]) if is_multimodal else family
    config = text_config(text_family, dtype, config_overrides)
    whole = multimodal_config(family, config) if is_multimodal else config
    is_hybrid = text_family in HYBRIDS
    tensors = list(
        hybrid_tensors(text_family, config, bool(coding)) if is_hybrid else text_tensors(text_family, config)
    )
    if coding:
        whole = {"quantization_config": quantization_config(coding, tensors)} | whole
        tensors = list(coded(coding, tensors, whole["quantization_config"]))
    if is_multimodal:
        tensors = beside_tower(family, tensors)
    if tower:
        whole |= tower.config(config)
        own = tower.tensors(config)
        tensors[-1:] = coded(coding, own, whole["quantization_config"]) if coding else own
    _write_json(folder / "config.json", whole)
    _write_json(
        folder / "generation_config.json", {"bos_token_id": 1, "eos_token_id": config["eos_token_id"]}
    )

    index = {}
    for shard in range(shards):
        name = "model.safetensors" if shards == 1 else f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        own = tensors[shard * len(tensors) // shards : (shard + 1) * len(tensors) // shards]
        write_shard(folder / name, own, seed, dtype)
        index |= {tensor[0]: name for tensor in own}
    if shards > 1:
        _write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": index})
    if tokenizer:
        write_tokenizer(folder, config["vocab_size"], tower.markers if tower else ())
    return folder


def tiny_vision_checkpoint(folder, kind="qwen3_5", vision=None, processor=None, **options):
    """One that reads images. `kind` is one of `towers.KINDS`, and the options are `tiny_checkpoint`'s.

    `vision` overrides keys of `vision_config`, and `processor` the image processor's. The tower's markers
    are the last tokens, and the very last is the image token.
    """
    family, tower, text = KINDS[kind]
    tower = tower(tower.VISION | text.get("vision", {}) | (vision or {}))
    options = {key: value for key, value in text.items() if key != "vision"} | options
    folder = tiny_checkpoint(folder, family, tower=tower, **options)
    for name, values in tower.files(tower.processor() | (processor or {})).items():
        edit_json(folder / name, **values)
    return folder


def edit_json(path, **changes):
    """Sets keys of a JSON file, which need not exist."""
    _write_json(path, (json.loads(path.read_text("utf-8")) if path.exists() else {}) | changes)


def _write_json(path, value):
    path.write_text(json.dumps(value, indent=2))


def byte_alphabet():
    """Byte-level tokenizers show a printable byte as itself, and number the others from U+0100."""
    stand_ins = iter(range(256, 512))
    return [chr(b) if chr(b).isprintable() and b != 32 else chr(next(stand_ins)) for b in range(256)]


def byte_level(add_prefix_space=False):
    return {
        "type": "ByteLevel",
        "add_prefix_space": add_prefix_space,
        "trim_offsets": True,
        "use_regex": True,
    }


def bpe(pieces, merges=(), **changes):
    options = dict.fromkeys(("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix"))
    options |= dict.fromkeys(("fuse_unk", "byte_fallback", "ignore_merges"), False) | changes
    return {"type": "BPE", **options, "vocab": {piece: i for i, piece in enumerate(pieces)}, "merges": merges}


def added_token(number, content, special=True, **changes):
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not special}
    return {"id": number, "content": content, **flags, "special": special} | changes


def tokenizer_json(model, added_tokens, **steps):
    """A `tokenizer.json` as published models have it. Release 1.x of the library writes a later format."""
    empty = dict.fromkeys(("normalizer", "pre_tokenizer", "post_processor", "decoder"))
    start = {"version": "1.0", "truncation": None, "padding": None, "added_tokens": added_tokens}
    return start | empty | steps | {"model": model}


def write_tokenizer(folder, vocab_size, markers=()):
    """`markers` are further control tokens, which come last."""
    tokens, vocab_size = [*CONTROL_TOKENS, *byte_alphabet()], vocab_size - len(markers)
    if vocab_size < len(tokens):
        raise ValueError(f"the tokenizer needs a vocab_size of {len(tokens)}; pass tokenizer=False")
    letters = "etaoinshrdlcumwfgypbvkjxqz"
    merges = [(first, second) for second in letters for first in "Ġ" + letters][: vocab_size - len(tokens)]
    tokens += ["".join(pair) for pair in merges]
    added = [added_token(*each) for each in enumerate(CONTROL_TOKENS)]
    if markers:
        tokens += [*(f"<unused{each}>" for each in range(len(tokens), vocab_size)), *markers]
        added += [added_token(*each) for each in enumerate(markers, vocab_size)]
    tokenizer = tokenizer_json(
        bpe(tokens, merges), added, pre_tokenizer=byte_level(), decoder=byte_level(True)
    )
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, indent=2, ensure_ascii=False), "utf-8")
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|im_start|>",
        "eos_token": "<|im_end|>",
        "chat_template": CHAT_TEMPLATE,
    }
    _write_json(folder / "tokenizer_config.json", settings)
