"""Each model's tiles and markers, against transformers' processors."""

import json
import math
import random
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageOps
from transformers import AutoTokenizer
from transformers.models.gemma4 import image_processing_pil_gemma4 as gemma
from transformers.models.idefics3 import image_processing_pil_idefics3 as idefics
from transformers.models.idefics3.processing_idefics3 import Idefics3Processor
from transformers.models.qwen2_vl import image_processing_pil_qwen2_vl as qwen

from baton.gateway.images.decoding import cut, measure
from baton.gateway.images.layout import TileShape, lay_out
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.vision import OwnSize, SquareTiles, TokenBudget
from tests.support.image_files import noise, sample_files, saved, tower_for
from tests.support.tiny import tiny_vision_checkpoint

# As the makers publish them.
QWEN = tower_for(OwnSize(256**2, 4096**2))
GEMMA = tower_for(TokenBudget(280), merge=3)
SMOL = tower_for(SquareTiles(512, 2048), merge=4)

SHAPES = [(1, 1), (2, 5), (24, 24), (25, 24), (72, 72), (20, 36), (131, 97), (97, 131), (600, 3), (2, 400)]
FILES = [*(saved(noise(*shape)) for shape in SHAPES), *sample_files().values()]
RAW = {"do_rescale": False, "do_normalize": False, "return_tensors": "np"}


def sizes(count):
    chance = random.Random(0)
    drawn = [tuple(round(math.exp(chance.uniform(0, 11))) for _ in "wh") for _ in range(count)]
    return [*SHAPES, (4032, 3024), (1170, 2532), (2048, 513), (65535, 1), (1, 65535), *drawn]


def shapes_of(layout):
    return [part for part in layout.parts if isinstance(part, TileShape)]


def text_of(layout, token):
    return "".join(part if isinstance(part, str) else token * part.tokens for part in layout.parts)


def cases(tmp_path, kind, **processor):
    """Each file as transformers is given it, with our layout and tiles."""
    tower = open_checkpoint(str(tiny_vision_checkpoint(tmp_path, kind, processor=processor))).tower.spec
    for data in FILES:
        layout = lay_out(tower, measure(data))
        pairs = zip(shapes_of(layout), cut(data, layout.cuts), strict=True)
        tiles = [np.frombuffer(tile, np.uint8).reshape(shape.height, shape.width, 3) for shape, tile in pairs]
        yield ImageOps.exif_transpose(Image.open(BytesIO(data))), layout, tiles


def test_qwen_gives_transformers_bytes(tmp_path):
    for image, layout, [tile] in cases(tmp_path, "qwen3_5"):
        reference = qwen.Qwen2VLImageProcessorPil.from_pretrained(tmp_path)
        expected = reference(image, **RAW)
        patches, *grid = reference.patchify(
            tile.transpose(2, 0, 1), reference.patch_size, reference.merge_size, reference.temporal_patch_size
        )
        assert expected["image_grid_thw"].tolist() == [[1, *grid]]
        assert np.array_equal(patches, expected["pixel_values"])
        assert text_of(layout, "x") == "x" * (len(patches) // reference.merge_size**2)


@pytest.mark.parametrize("kind", ["gemma4", "gemma4_unified"])
def test_gemma_gives_transformers_bytes(tmp_path, kind):
    """The unified kind has no PIL processor of its own. Its sizes are the other's."""
    for image, layout, [tile] in cases(tmp_path, kind):
        settings = json.loads((tmp_path / "processor_config.json").read_text())["image_processor"]
        expected = (reference := gemma.Gemma4ImageProcessorPil.from_dict(settings))(image, **RAW)
        patches = gemma.convert_image_to_patches(tile.transpose(2, 0, 1), reference.patch_size)
        assert np.array_equal(patches, expected["pixel_values"][0, : len(patches)])
        assert text_of(layout, "x") == f"<|image>{'x' * expected['num_soft_tokens_per_image'][0]}<image|>"


@pytest.mark.parametrize(
    "settings", [{}, {"do_image_splitting": False}, {"do_resize": False}, {"size": {"longest_edge": 61}}]
)
def test_smolvlm_gives_transformers_bytes_and_markers(tmp_path, settings):
    processor = None
    for image, layout, tiles in cases(tmp_path, "smolvlm", **settings):
        processor = processor or Idefics3Processor(
            idefics.Idefics3ImageProcessorPil.from_pretrained(tmp_path),
            AutoTokenizer.from_pretrained(tmp_path),
            image_seq_len=shapes_of(layout)[0].tokens,
        )
        expected = processor.image_processor([image], return_row_col_info=True, **RAW)
        assert np.array_equal(np.array(tiles).transpose(0, 3, 1, 2), expected["pixel_values"][0])
        assert text_of(layout, "<image>") == processor.replace_image_token(expected, 0)


def test_the_published_settings_give_transformers_sizes():
    for size in sizes(1000):
        width, height = size
        if max(size) / min(size) <= 200:  # past which transformers refuses
            [scaled] = lay_out(QWEN, size).cuts.sizes
            assert scaled[::-1] == qwen.smart_resize(height, width, 32, 256**2, 4096**2)
        [scaled] = lay_out(GEMMA, size).cuts.sizes
        assert scaled[::-1] == gemma.get_aspect_ratio_preserving_size(height, width, 16, 280 * 9, 3)
        for edge in (2048, 1456, 1535, 5120):
            first, second = lay_out(tower_for(SquareTiles(512, edge)), size).cuts.sizes
            assert first[::-1] == idefics.get_resize_output_image_size(
                SimpleNamespace(shape=(height, width)), edge
            )
            asked = idefics.Idefics3ImageProcessorPil.resize_for_vision_encoder(
                SimpleNamespace(resize=lambda _, size, resample: size),
                SimpleNamespace(shape=first[::-1]),
                512,
            )
            assert second == (asked.width, asked.height)


@pytest.mark.parametrize("tower", [QWEN, GEMMA, SMOL], ids=["qwen", "gemma", "smolvlm"])
def test_a_limit_on_tokens_holds_for_any_shape_and_changes_only_what_is_over_it(tower):
    least = tower.max_tokens if tower is SMOL else 1
    for size in sizes(150):
        plain = shapes_of(lay_out(tower, size))
        for limit in (1, 5, 64, 200, 280, 1000, 1088, 20_000):
            shapes = shapes_of(lay_out(tower, size, limit))
            assert sum(shape.tokens for shape in shapes) <= max(limit, least)
            if sum(shape.tokens for shape in plain) <= limit:
                assert shapes == plain, (size, limit)
            tower.check_tile(shapes[0].width, shapes[0].height)


@pytest.mark.parametrize(
    ("tower", "tokens"), [(QWEN, [11844, 972, 234]), (GEMMA, [266, 266, 63]), (SMOL, [832, 832, 64])]
)
def test_a_photos_tokens_are_as_the_manual_says(tower, tokens):
    layouts = (lay_out(tower, (4032, 3024), *options) for options in ((), (1024,), (None, True)))
    assert [sum(shape.tokens for shape in shapes_of(layout)) for layout in layouts] == tokens
