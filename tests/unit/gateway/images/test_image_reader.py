"""Reading a request's images in real decoder processes, and what is remembered of them."""

import asyncio
import signal
import subprocess
import sys
import zlib
from dataclasses import replace

import psutil
import pytest

from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.access.keys import load_keys
from baton.gateway.errors import ApiError
from baton.gateway.image_input import ImageInput
from baton.gateway.images import pool, process, spec
from baton.gateway.images import reader as reader_module
from baton.gateway.images.cache import LruCache
from baton.gateway.images.reader import ImageReader
from baton.gateway.images.tiles import ReadImage
from baton.model.vision import OwnSize, SquareTiles
from baton.protocol.images import digest_pixels
from tests.support.gateway.rig import CHAT, serve, until
from tests.support.gateway.seeing import opened
from tests.support.image_files import (
    data_url,
    jpeg_claiming,
    mutated,
    noise,
    png_chunk,
    raw_png,
    read,
    saved,
    tower_for,
)
from tests.support.tiny import tiny_vision_checkpoint

TOWER = tower_for(OwnSize(32**2, 256**2))
TILED = tower_for(SquareTiles(32, 64))
PHOTO = noise(64, 32)
IMAGE = ImageInput(data_url(saved(PHOTO)), "messages[0].content[1]")
OTHER = ImageInput(saved(noise(64, 32, seed=1)), "messages[2].content[0]")


@pytest.fixture
def jobs(monkeypatch):
    """What decoders have been asked to do."""
    asked, ask = [], process.DecoderProcess._ask

    def noted(self, source, cuts):
        asked.append("cut" if cuts else "measure")
        return ask(self, source, cuts)

    monkeypatch.setattr(process.DecoderProcess, "_ask", noted)
    return asked


@pytest.fixture
def started(monkeypatch):
    """The decoders' processes. Each gets the next of its `signals` at its start."""

    class Started(list):
        signals = ()

    def start(*given, **options):
        processes.append(child := subprocess.Popen(*given, **options))
        if processes.signals:
            child.send_signal(processes.signals.pop())
        return child

    processes = Started()
    monkeypatch.setattr(process, "Popen", start)
    return processes


async def test_a_seen_image_is_not_decoded_again_within_its_scope(reader, reservation, jobs):
    first, other, again = await read(reader, [IMAGE, OTHER, IMAGE], TOWER, reservation, "a")
    [tile] = first.tiles
    assert await tile.pixels() == PHOTO.tobytes()
    assert tile.at(5).digest == digest_pixels(64, 32, PHOTO.tobytes()) != other.tiles[0].digest
    assert (tile.at(5).end, again) == (7, first)
    assert await read(reader, [IMAGE], TOWER, reservation, "a") == [first]
    assert sorted(jobs) == ["cut", "cut", "measure", "measure"]
    assert await read(reader, [IMAGE], TOWER, reservation, "b") == [first]
    assert jobs[4:] == ["measure", "cut"]
    [smaller] = await read(reader, [IMAGE], TOWER, reservation, "b", max_tokens=1)
    assert (smaller.tiles[0].tokens, jobs[6:]) == (1, ["cut"])


async def test_dropped_pixels_are_made_again_once_for_all_tiles(monkeypatch, reservation, jobs):
    monkeypatch.setattr(reader_module, "KEPT_PIXEL_BYTES", 1)
    reader = ImageReader()
    [image] = await read(reader, [IMAGE], TILED, reservation)
    await read(reader, [OTHER], TILED, reservation)
    jobs.clear()
    tiles = await asyncio.gather(*(tile.pixels() for tile in image.tiles))
    reader.close()
    assert [digest_pixels(32, 32, each) for each in tiles] == [tile.digest for tile in image.tiles]
    assert (len(set(tiles)), jobs) == (3, ["cut"])


def test_a_cache_drops_what_was_used_longest_ago():
    cache = LruCache(10)
    for name in "abba":
        cache.put(name, name, 4)
    cache.get("b")
    cache.put("c", "c", 4)
    assert [cache.get(name) for name in "abc"] == [None, "b", "c"]


async def test_too_much_is_refused_before_anything_is_decoded(reader, reservation, jobs):
    photo = ImageInput(jpeg_claiming(16320, 12240), "photo")
    with pytest.raises(ApiError, match=r"`photo` .* 4000 megapixels"):
        await read(reader, [photo] * 21, TOWER, reservation)
    with pytest.raises(ApiError, match=r"1025 images, and from `photo`"):
        await read(reader, [*[IMAGE] * spec.MAX_IMAGES, photo], TOWER, reservation)
    assert jobs == ["measure"]


async def test_a_request_that_cannot_fit_the_context_is_refused_from_its_headers(tmp_path, jobs):
    model = replace(opened(tiny_vision_checkpoint(tmp_path)), context=100)
    part = {"type": "image_url", "image_url": {"url": data_url(jpeg_claiming(16320, 12240))}}
    async with serve(model) as gateway:
        _, reply = await gateway.call(
            "POST", CHAT, json={"messages": [{"role": "user", "content": [part] * 2}]}
        )
    assert (reply["error"]["code"], jobs) == ("context_length_exceeded", ["measure"])


async def test_a_bad_image_is_named_and_remembered_and_spoils_no_other(reader, reservation, jobs):
    damaged = ImageInput(saved(PHOTO)[:-99], "input[3]")
    for _ in range(2):
        error, good = await read(reader, [damaged, IMAGE], TOWER, reservation)
        assert (error.status, error.param, error.code, len(good.tiles)) == (
            400,
            "input[3]",
            "invalid_image",
            1,
        )
        assert error.message.startswith("The image in `input[3]` is a PNG file that is damaged")
    [error] = await read(reader, [replace(damaged, param="moved")], TOWER, reservation)
    assert (error.param, len(jobs)) == ("moved", 4)


async def test_a_png_may_carry_megabytes_of_an_editors_notes(reader, reservation):
    notes = png_chunk(b"zTXt", b"History\0\0" + zlib.compress(b" " * 2**22))
    image = ImageInput(raw_png((32, 32), 8, 0, [b"\7" * 32] * 32, notes), "image")
    [found] = await read(reader, [image], TOWER, reservation)
    assert await found.tiles[0].pixels() == b"\7" * 32 * 32 * 3


async def test_damaged_files_each_get_tiles_or_a_400(reader, reservation):
    inputs = [ImageInput(mutated(seed), f"image[{seed}]") for seed in range(200)]
    results = await read(reader, inputs, TOWER, reservation)
    refused = [each for each in results if not isinstance(each, ReadImage)]
    assert 50 < len(refused) < 180
    assert all(error.status == 400 and f"`{error.param}`" in error.message for error in refused)


@pytest.mark.skipif(sys.platform != "linux", reason="reads another process's limits")
async def test_a_decoder_is_capped_serves_one_key_and_ends_when_idle(reader, monkeypatch, started):
    first, second = load_keys(["first", "second"]).keys
    for key, image in ((first, IMAGE), (first, OTHER), (second, IMAGE)):
        if key is second:
            monkeypatch.setattr(pool, "IDLE_SECONDS", 0)
        async with AdmissionQueue().admit(key) as reservation:
            await reader.measure([image], TOWER, reservation, key.scope(None))
    monkeypatch.setattr(pool, "IDLE_SECONDS", 60)
    kept, idle = started
    await until(lambda: idle.returncode is not None)
    decoder = psutil.Process(kept.pid)
    assert decoder.rlimit(psutil.RLIMIT_AS) == (spec.MEMORY, spec.MEMORY)
    assert spec.SECONDS <= decoder.rlimit(psutil.RLIMIT_CPU)[0] <= spec.SECONDS + 2
    assert decoder.nice() == min(19, psutil.Process().nice() + 10)
    decoder.rlimit(psutil.RLIMIT_AS, (2**27, 2**27))
    async with AdmissionQueue().admit(first) as reservation:
        bomb = ImageInput(raw_png((8000, 8000), 8, 6, []), "bomb")
        [error] = await read(reader, [bomb], TOWER, reservation)
        assert error.code == "image_too_large"
        reader.close()
    await until(lambda: kept.returncode is not None)


async def test_a_killed_decoder_proves_nothing_and_a_crash_is_the_images_alone(reader, reservation, started):
    started.signals = [signal.SIGTERM] * pool.ATTEMPTS
    with pytest.raises(ApiError, match="too busy"):
        await read(reader, [IMAGE], TOWER, reservation)
    started.signals = [signal.SIGKILL, signal.SIGSEGV]
    [error] = await read(reader, [OTHER], TOWER, reservation)
    assert (error.status, error.param) == (400, OTHER.param)
    [image] = await read(reader, [IMAGE], TOWER, reservation)
    assert await image.tiles[0].pixels() == PHOTO.tobytes()


async def test_a_request_that_is_given_up_ends_its_decoder_and_fails_no_other(reader, reservation, started):
    started.signals = [signal.SIGSTOP]
    first = asyncio.create_task(read(reader, [IMAGE], TOWER, reservation))
    await until(lambda: started and not started.signals)
    second = asyncio.create_task(read(reader, [IMAGE], TOWER, reservation))
    assert (await read(reader, [OTHER], TOWER, reservation))[0].tiles[0].tokens == 2
    first.cancel()
    assert (await second)[0].tiles[0].tokens == 2
    await until(lambda: started[0].returncode == -signal.SIGKILL)
