"""transformers' processors and towers as the reference, and a prompt with images for the plain run."""

import io
import json

import numpy as np
import torch
from PIL import Image
from transformers.models.gemma4.image_processing_pil_gemma4 import Gemma4ImageProcessorPil
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from baton.gateway.images.decoding import cut
from baton.gateway.images.layout import lay_out
from tests.support.reference import reference_model


def mottled(width, height, seed=0):
    """Blotches of colour with fine noise on them, so that no two patches are alike."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 200, (5, 5, 3), np.uint8)).resize((width, height))
    return Image.fromarray(np.asarray(coarse) + rng.integers(0, 56, (height, width, 3), np.uint8))


def as_png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def laid_out(tower, tokenize, pieces, max_tokens=None):
    """The tokens of texts and images in turn, and each tile's pixels by its position. `tower` is a spec."""
    tokens, pixels = [], {}
    for piece in pieces:
        if isinstance(piece, str):
            tokens += tokenize(piece)
            continue
        layout = lay_out(tower, piece.size, max_tokens)
        tiles = iter(cut(as_png(piece), layout.cuts))
        for part in layout.parts:
            if not isinstance(part, str):
                pixels[len(tokens)] = np.frombuffer(next(tiles), np.uint8).reshape(part.height, part.width, 3)
            tokens += tokenize(part) if isinstance(part, str) else [tower.image_token] * part.tokens
    return tokens, pixels


def processed(folder, images, **options):
    """What transformers' image processor gives its model."""
    kind = reference_model(folder).config.model_type
    options |= {"return_tensors": "pt"}
    if kind.startswith("qwen"):
        return dict(Qwen2VLImageProcessorPil.from_pretrained(folder)(images, **options))
    if not kind.startswith("gemma"):
        return dict(Idefics3ImageProcessorPil.from_pretrained(folder)([images], **options))
    settings = json.loads((folder / "processor_config.json").read_text())["image_processor"]
    if kind == "gemma4_unified":  # whose own processor needs torchvision, and makes patches of whole tokens
        side = settings["patch_size"] * settings["pooling_kernel_size"]
        settings |= {"patch_size": side, "pooling_kernel_size": 1}
    inputs = Gemma4ImageProcessorPil(**settings)(images, **options)
    return {key: inputs[key] for key in ("pixel_values", "image_position_ids")}


def reference_rows(folder, images):
    """The rows of all the images' tiles, in order."""
    with torch.inference_mode():
        encoded = reference_model(folder).model.get_image_features(
            **processed(folder, images), return_dict=True
        )
    return torch.cat(list(encoded.pooler_output)).numpy()


def logprobs_with_images(folder, tokens, prompt_length, images, **options):
    """The options are the image processor's. Only the prompt may have the image token."""
    model, ids = reference_model(folder), torch.tensor([tokens])
    inputs, kinds = processed(folder, images, **options), (ids == model.config.image_token_id).long()
    assert not kinds[0, prompt_length:].any()
    if model.config.model_type.startswith(("qwen", "gemma")):
        inputs["mm_token_type_ids"] = kinds
    if model.config.model_type == "gemma4_unified":
        # Left to itself it lets full layers see whole tiles too, unlike its own masks for generating.
        empty = torch.empty(1, len(tokens), 0)
        inputs["attention_mask"] = model.create_masks_for_generate(
            model.config, empty, None, None, None, kinds
        )
    with torch.inference_mode():
        return model(ids, **inputs, use_cache=False).logits[0].log_softmax(-1).numpy()
