"""Holds a real server's replies about images against those of transformers in float32.

From the repository's root: python -m ops.bench.image_parity
It exits 1 unless every image has transformers' prompt and greedy text, with log-probabilities within 0.1.
"""

import argparse
import base64
import io
import random
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageOps
from transformers import AutoModelForImageTextToText, AutoTokenizer, Idefics3Processor
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

from baton.model.checkpoint.reader import open_checkpoint
from ops.bench.support.pages import publish, table
from ops.bench.tool_calls import CHAT, post
from tests.support.reference import WORST
from tests.support.servers import Server, serve
from tests.support.tiny import byte_alphabet

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "Describe this image."
TOP = 5
# The thinnest come first, since they have the fewest tiles.
DRAWN = {
    "banner.png": (1600, 200),
    "column.jpeg": (180, 1100),
    "panorama.webp": (3001, 1203),
    "phone.png": (1170, 2532),
    "icon.gif": (37, 53),
    "screen.png": (1920, 1080),
    "landscape.jpeg": (640, 480),
    "portrait.webp": (481, 641),
    "square.png": (512, 512),
    "photo.jpeg": (4032, 3024),
}
COLOURS = ("red", "green", "blue", "yellow", "orange", "purple", "black")
WORDS = ("OPEN", "STOP", "HELLO", "EXIT", "SALE", "NORTH")
COLUMNS = (
    "Image",
    "Pixels",
    "Prompt tokens",
    "Same prompt",
    "Reply tokens",
    "Same text",
    "Worst error",
    "Mean error",
)


@dataclass(frozen=True)
class ServedReply:
    prompt: list[int]
    text: str
    logprobs: list[dict[str, Any]]  # one for each token, as the API gives them


@dataclass(frozen=True)
class Agreement:
    same_prompt: bool
    same_text: bool
    errors: list[float]  # of the likeliest tokens at each position, up to the first at which the replies part

    @property
    def passes(self) -> bool:
        return self.same_prompt and self.same_text and max(self.errors) < WORST


def drawn(name: str, size: tuple[int, int]) -> bytes:
    """Shapes and a word on a gradient."""
    rng, short = random.Random(name), min(size)
    image = ImageOps.colorize(Image.linear_gradient("L").resize(size), "lightblue", "white")
    pen = ImageDraw.Draw(image)
    for shape in rng.choices((pen.ellipse, pen.rectangle), k=3):
        side = round(short * rng.uniform(0.25, 0.5))
        left, top = (rng.randrange(each - side) for each in size)
        shape((left, top, left + side, top + side), fill=rng.choice(COLOURS))
    pen.text((size[0] / 2, size[1] / 2), rng.choice(WORDS), "black", anchor="mm", font_size=short / 4)
    image.save(file := io.BytesIO(), name.rpartition(".")[2])
    return file.getvalue()


def in_folder(folder: Path) -> dict[str, bytes]:
    kinds = (".png", ".jpg", ".jpeg", ".webp", ".gif")
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir()) if path.suffix.lower() in kinds}


def ask(server: Server, file: bytes, tokens: int) -> ServedReply:
    url = (
        f"data:{Image.open(io.BytesIO(file)).get_format_mimetype()};base64,{base64.b64encode(file).decode()}"
    )
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    chat = {"messages": [{"role": "user", "content": content}]}
    prompt = post(server, "/tokenize", chat)["tokens"]
    reply = post(
        server, CHAT, chat | {"temperature": 0, "max_tokens": tokens, "logprobs": True, "top_logprobs": TOP}
    )
    if reply["usage"]["prompt_tokens"] != len(prompt):
        raise RuntimeError(f"/tokenize gave {len(prompt)} tokens, and the reply's usage is {reply['usage']}")
    choice = reply["choices"][0]
    return ServedReply(prompt, choice["message"]["content"], choice["logprobs"]["content"])


class ReferenceModel:
    def __init__(self, name: str) -> None:
        checkpoint, self._tokenizer = open_checkpoint(name), AutoTokenizer.from_pretrained(name)
        self._model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
        # AutoProcessor would choose an image processor that needs torchvision.
        self._processor = Idefics3Processor(
            Idefics3ImageProcessorPil.from_pretrained(name),
            self._tokenizer,
            image_seq_len=(checkpoint.read_object("processor_config.json") or {})["image_seq_len"],
            chat_template=(checkpoint.read_object("chat_template.json") or {})["chat_template"],
        )
        byte_of = {letter: byte for byte, letter in enumerate(byte_alphabet())}
        self._ids = {
            bytes(map(byte_of.__getitem__, piece)): number
            for piece, number in self._tokenizer.get_vocab().items()
            if byte_of.keys() >= set(piece)
        }

    def compare(self, file: bytes, served: ServedReply, tokens: int) -> Agreement:
        content = [{"type": "image"}, {"type": "text", "text": QUESTION}]
        text = self._processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
        inputs = self._processor(text=text, images=[image], return_tensors="pt")
        result = self._model.generate(
            **inputs, max_new_tokens=tokens, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        prompt, errors = inputs["input_ids"][0].tolist(), []
        reply = result.sequences[0, len(prompt) :].tolist()
        for chosen, logits, told in zip(reply, result.logits, served.logprobs, strict=False):
            expected = logits[0].log_softmax(-1)
            errors += [
                abs(each["logprob"] - expected[self._id(each)].item()) for each in told["top_logprobs"]
            ]
            if self._id(told) != chosen:
                break
        same_text = self._tokenizer.decode(reply, skip_special_tokens=True) == served.text
        return Agreement(prompt == served.prompt, same_text, errors)

    def _id(self, entry: dict[str, Any]) -> int:
        return int(self._ids[bytes(entry["bytes"] or entry["token"].encode())])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=MODEL, help="a SmolVLM")
    parser.add_argument("--folder", type=Path, help="take its images, in place of ten that are drawn")
    parser.add_argument("--images", type=int, help="take only so many")
    parser.add_argument("--tokens", type=int, default=32, help="the most in a reply")
    parser.add_argument("--flags", default="", help="for baton serve, as in --flags='--backend torch'")
    parser.add_argument("--write", action="store_true", help="rewrite the table in docs/results/images.md")
    options = parser.parse_args()
    files = (
        in_folder(options.folder)
        if options.folder
        else {name: drawn(name, size) for name, size in DRAWN.items()}
    )
    if not (files := dict(list(files.items())[: options.images])):
        parser.error("there is no image to take")

    with serve(options.model, *shlex.split(options.flags)) as server:
        replies = {name: ask(server, file, options.tokens) for name, file in files.items()}
    reference, rows, passed = ReferenceModel(options.model), [], 0
    for name, served in replies.items():
        found = reference.compare(files[name], served, options.tokens)
        print(f"{name}: {served.text!r}", flush=True)
        passed += found.passes
        rows.append(
            [
                name,
                "{:,} × {:,}".format(*Image.open(io.BytesIO(files[name])).size),
                f"{len(served.prompt):,}",
                "Yes" if found.same_prompt else "No",
                len(served.logprobs),
                "Yes" if found.same_text else "No",
                f"{max(found.errors):.3f}",
                f"{sum(found.errors) / len(found.errors):.4f}",
            ]
        )
    publish("images.md", "images-parity", table(COLUMNS, rows), write=options.write)
    return int(passed < len(rows))


if __name__ == "__main__":
    sys.exit(main())
