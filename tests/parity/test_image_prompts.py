"""A prompt with images has the tokens that transformers' processor and chat template give it."""

import json

import pytest
import transformers
from PIL import Image

from baton.model.checkpoint.reader import open_checkpoint
from tests.support.gateway.histories import REPLY, text, user
from tests.support.gateway.rig import CHAT, serve
from tests.support.gateway.seeing import image, opened, png
from tests.support.tiny import tiny_vision_checkpoint

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
# Each model's processor, and its image processor that needs no torchvision.
CLASSES = {
    SMOL_VLM: ("Idefics3Processor", "Idefics3ImageProcessorPil"),
    "qwen3_5": ("Qwen3VLProcessor", "Qwen2VLImageProcessorPil"),
    "gemma4": ("Gemma4Processor", "Gemma4ImageProcessorPil"),
}
SIZES = ((300, 40), (33, 90))


def conversations(first, second):
    yield [user(first, text("What is it?"))]
    yield [{"role": "system", "content": "Be brief."}, user(text("Is "), first, text(" like\n"), second)]
    yield [user(text("Look."), text(" Here:"), first), REPLY, user(second), REPLY, user(text("Why?"))]


def reference(name, kind, monkeypatch):
    whole, images = (getattr(transformers, each) for each in CLASSES[kind])
    monkeypatch.setattr(whole, "check_argument_for_proper_class", lambda *_: None)  # it has no video or audio
    checkpoint, tokenizer = open_checkpoint(name), transformers.AutoTokenizer.from_pretrained(name)
    settings = checkpoint.read_object("processor_config.json") or {}
    template = tokenizer.chat_template or json.loads(checkpoint.read("chat_template.json"))["chat_template"]
    parts = dict.fromkeys(whole.get_attributes()) | {"tokenizer": tokenizer, "chat_template": template}
    parts |= {key: settings[key] for key in settings.keys() & {"image_seq_len"}}
    processor = whole(**parts | {"image_processor": images.from_pretrained(name)})
    if kind == "gemma4":  # which insists on them
        processor.audio_token = processor.boa_token = processor.eoa_token = "<audio>"
    return processor


@pytest.mark.parametrize("kind", CLASSES)
async def test_the_prompt_is_transformers(kind, tmp_path, monkeypatch):
    name = kind if kind == SMOL_VLM else str(tiny_vision_checkpoint(tmp_path, kind))
    processor, pictures = reference(name, kind, monkeypatch), [Image.new("RGB", size) for size in SIZES]
    sent = conversations(*(image(CHAT, png(0, size)) for size in SIZES))
    async with serve(model := opened(name)) as gateway:
        for messages, same in zip(sent, conversations(*[{"type": "image"}] * 2), strict=True):
            written = processor.apply_chat_template(same, add_generation_prompt=True)
            shown = pictures[: written.count(model.tower.processor.placeholder)]
            [expected] = processor(text=[written], images=[shown], add_special_tokens=False, padding=False)[
                "input_ids"
            ]
            await gateway.post(CHAT, messages=messages)
            job = gateway.mesh.jobs[0]
            assert list(job.prompt) == list(expected)
            tiled = [at for each in job.images for at in range(each.tile.position, each.tile.end)]
            assert tiled == [at for at, token in enumerate(expected) if token == model.tower.image_token]
