"""A gateway whose model reads images, and images as each dialect sends them."""

import base64
import re
from dataclasses import replace
from io import BytesIO

from PIL import Image

from baton.gateway.chat.loading import open_model
from baton.gateway.options import ServedModelOptions
from tests.support.gateway.histories import MESSAGES, prompt
from tests.support.gateway.rig import CHAT, NAME
from tests.support.responses import RESPONSES

DIALECTS = (CHAT, RESPONSES, MESSAGES)


def opened(folder, context=4096, **options):
    return replace(open_model(ServedModelOptions(model=str(folder), **options)), name=NAME, context=context)


def png(shade, size=(32, 16)):
    """A grey image, in base64. The tiny Qwen makes a token of each 8 pixels square."""
    Image.new("RGB", size, (shade,) * 3).save(file := BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def image(path, data):
    """`data` is base64 or a URL."""
    is_url = "://" in data
    if path == MESSAGES:
        inline = {"type": "base64", "media_type": "image/png", "data": data}
        return {"type": "image", "source": {"type": "url", "url": data} if is_url else inline}
    url = data if is_url else f"data:image/png;base64,{data}"
    if path == CHAT:
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "input_image", "image_url": url, "detail": "auto"}


async def seen(gateway):
    """The tiny Qwen's last prompt, with `{shade}` for each image: the grey of the tile that lies there."""
    job, token = gateway.mesh.jobs[0], gateway.model.tower.image_token
    tiled = [at for each in job.images for at in range(each.tile.position, each.tile.end)]
    assert tiled == [at for at, each in enumerate(job.prompt) if each == token]
    shades = [(await each.pixels())[0] for each in job.images]
    text = re.sub(
        r"<\|vision_start\|>(<\|image_pad\|>)+<\|vision_end\|>",
        lambda _: f"{{{shades.pop(0)}}}",
        prompt(gateway),
    )
    assert not shades
    return text
