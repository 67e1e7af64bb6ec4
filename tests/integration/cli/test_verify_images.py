"""Receipts from a real server whose model reads images, and what `baton verify` makes of them."""

import base64
import copy
import hashlib
import io
import json
import struct
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pytest
from PIL import Image
from tokenizers import Tokenizer

from baton.backends.interface import Runtime
from baton.gateway.mesh.interface import Job, JobTile
from baton.model.checkpoint.reader import open_checkpoint
from baton.protocol.sampling import Sampling
from baton.verify import recompute
from tests.support.direct import encode, generate, load
from tests.support.gateway.rig import RESUMABLE, parse
from tests.support.receipts import receipt_in, verdict
from tests.support.servers import serve
from tests.support.tiny import tiny_vision_checkpoint

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
LIMIT = 40  # tokens, which is more than the window


def noise(seed, width=48, height=30):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)


def png(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


def inline(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


WIDE, TALL, OTHER = inline(png(noise(0))), inline(png(noise(1, 20, 70))), inline(png(noise(2)))
LATER = [{"role": "assistant", "content": "A cat."}, {"role": "user", "content": "Sure?"}]


def chat(*urls, later=()):
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"messages": [{"role": "user", "content": [*parts, {"type": "text", "text": "What?"}]}, *later]}


def block(url):
    source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    return {"type": "image", "source": source}


CALL = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {}}]}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [block(TALL)]}]}
PARTS = [{"type": "input_image", "image_url": url} for url in (WIDE, TALL)]
DIALECTS = {
    CHAT: chat(WIDE, TALL) | {"max_tokens": 8, "n": 2, "temperature": 1},
    MESSAGES: {"messages": [{"role": "user", "content": [block(WIDE)]}, CALL, RESULT], "max_tokens": 8},
    RESPONSES: {"input": [{"role": "user", "content": PARTS}], "max_output_tokens": 8},
}


class ImageHost(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetches += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.file)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def host():
    with HTTPServer(("127.0.0.1", 0), ImageHost) as host:
        host.name, host.file, host.fetches = f"127.0.0.1:{host.server_port}", png(noise(0)), 0
        Thread(target=host.serve_forever, args=(0.01,)).start()
        yield host
        host.shutdown()


@pytest.fixture(scope="module")
def server(tmp_path_factory, host):
    folder = tiny_vision_checkpoint(tmp_path_factory.mktemp("model"), "gemma4_large")
    flags = "--max-image-tokens", str(LIMIT), "--fetch-images", host.name
    with serve(folder, "--bus", "memory", "--threads", "1", *flags) as server:
        yield server


@pytest.fixture
def check(tmp_path, capsys):
    return partial(verdict, tmp_path / "reply.json", capsys, max_image_tokens=LIMIT)


def ask(server, body, path=CHAT):
    request = (
        {"model": server.model, "seed": 5, "receipt": True}
        | ({"max_tokens": 4} if path == CHAT else {})
        | body
    )
    status, response = server.request(path, request)
    assert status == 200, response
    return {"request": request, "response": response}


def shown_as(saved, body):
    return saved | {"request": saved["request"] | body}


@pytest.fixture(scope="module")
def honest(server):
    return ask(server, chat(WIDE))


@pytest.mark.parametrize("path", DIALECTS)
def test_a_reply_about_images_passes_in_each_dialect(server, check, path):
    saved = ask(server, DIALECTS[path], path)
    images = receipt_in(saved)["images"]
    tokens = sum(tile["columns"] * tile["rows"] for tile in images["tiles"])
    status, said = check(saved)
    assert (status, len(images["tiles"])) == (0, 2), said
    assert f"images     {tokens} tokens, from the request's pixels (tower {images['tower']})" in said
    assert "ignored" not in said


def test_a_resumed_stream_ends_in_the_same_receipt(server, honest):
    body, read = honest["request"] | {"stream": True}, {"cast_to": str}
    events = parse(server.client.post("/chat/completions", body=body, options={"headers": RESUMABLE}, **read))
    after = {"headers": {"Last-Event-ID": events[0][0]}}
    rest = parse(server.client.get(f"/streams/{events[0][1]['id']}", options=after, **read))
    assert rest[-1][1]["receipt"] == receipt_in(honest)


def test_a_receipt_has_each_tiles_digest_and_place(server, honest):
    digest = hashlib.sha256(struct.pack("<II", 48, 30) + noise(0).tobytes()).hexdigest()
    tokenizer = Tokenizer.from_file(f"{server.model}/tokenizer.json")
    position = len(tokenizer.encode("<|im_start|>user\n<|image>").ids)
    tile = {"pixels_sha256": digest, "position": position, "width": 48, "height": 30, "columns": 8, "rows": 5}
    tower = open_checkpoint(server.model).tower.fingerprint[:12]
    assert receipt_in(honest)["images"] == {"tower": tower, "max_tokens": LIMIT, "tiles": [tile]}


def test_another_file_of_the_same_pixels_passes(check, honest):
    assert check(shown_as(honest, chat(inline(png(noise(0), compress_level=0)))))[0] == 0


@pytest.mark.parametrize(
    ("urls", "cause"),
    [
        ([OTHER], "read another image than that in `messages[0].content[0]`. The pixels differ."),
        ([TALL], "read another image than that in `messages[0].content[0]`. A tile is 48 x 30 pixels"),
        ([WIDE, OTHER], "did not read all of the image in `messages[0].content[1]`"),
        ([], "read more images than the request has"),
    ],
    ids=["pixels", "size", "skipped", "added"],
)
def test_another_image_is_a_mismatch(check, honest, urls, cause):
    status, said = check(shown_as(honest, chat(*urls)))
    assert status == 1 and cause in said, said


def test_a_receipt_that_names_the_right_image_for_a_reply_to_another_fails(server, check, honest):
    forged = shown_as(ask(server, chat(OTHER)), chat(WIDE))
    receipt_in(forged)["images"] = receipt_in(honest)["images"]
    status, said = check(forged)
    assert status == 1 and ("the model gives" in said or "logprobs_sha256" in said), said


def test_a_moved_tile_is_a_mismatch(check, honest):
    moved = copy.deepcopy(honest)
    receipt_in(moved)["images"]["tiles"][0]["position"] += 1
    status, said = check(moved)
    assert status == 1 and "receipt.images.tiles[0].position" in said, said


def test_another_tower_or_none_cannot_tell(server, check, honest, tmp_path):
    folder = tiny_vision_checkpoint(tmp_path / "other", "gemma4_large", processor={"resample": 2})
    status, said = check(honest, model=str(folder))
    assert status == 2 and f"The receipt's tower is {receipt_in(honest)['images']['tower']}, and" in said, (
        said
    )
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vision_config": None}))
    status, said = check(honest, model=str(folder))
    assert status == 2 and "The receipt covers images." in said, said


def test_a_limit_on_images_counts_only_if_the_user_gives_it(check, honest):
    status, said = check(honest, max_image_tokens=None)
    assert status == 2 and f"add --max-image-tokens {LIMIT}." in said, said
    status, said = check(honest, max_image_tokens=LIMIT + 1)
    assert status == 1 and f"receipt.images.max_tokens is {LIMIT}" in said, said


def test_a_server_that_claims_to_read_only_text_passes_only_if_the_user_expects_that(server, check, host):
    said_first = {"role": "user", "content": "[image left out]\nWhat?"}
    saved = ask(server, {"messages": [said_first, *LATER]})
    assert "images" not in receipt_in(saved)
    for url, expected in ((WIDE, 2), (f"http://{host.name}/a.png", 2), (inline(b"damaged"), 0)):
        status, said = check(shown := shown_as(saved, chat(url, later=LATER)))
        assert status == expected and ("--allow-unseen-images" in said) == bool(status), said
        status, said = check(shown, allow_unseen_images=True)
        assert status == 0 and "ignored    the image in messages[0].content[0], which" in said, said
    status, said = check(shown_as(ask(server, {"messages": [said_first]}), chat(WIDE)))
    assert status == 1 and "did not read all of the image" in said, said


@pytest.mark.parametrize("later", [(), LATER], ids=["newest", "earlier"])
def test_a_url_is_fetched_only_from_a_host_that_the_user_lists(server, check, host, later, monkeypatch):
    saved = ask(server, chat(f"http://{host.name}/cat.png", later=later))
    fetches = host.fetches
    status, said = check(saved)
    assert (status, host.fetches) == (2, fetches) and "--fetch-images" in said, said
    assert check(saved, fetch_images=[host.name])[0] == 0
    monkeypatch.setattr(host, "file", png(noise(2)))
    status, said = check(saved, fetch_images=[host.name])
    assert status == 2 and "is a URL" in said and "The pixels differ" in said, said
    assert check(shown_as(saved, chat(WIDE, later=later)))[0] == 0


@pytest.mark.parametrize("kind", ["qwen3_5", "gemma4", "gemma4_large"])
def test_recomputing_in_steps_shorter_than_a_tile_gives_the_plain_run(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(recompute, "STEP_ROWS", 7)
    model, prompt = tiny_vision_checkpoint(tmp_path, kind), tuple(range(3, 150))
    recomputer = recompute.Recomputer(open_checkpoint(model), Runtime())
    for seed, choice in [(0, 0), (0, 1), (1, 0)]:  # the same tokens each time, and at last other pixels
        pixels = {5: noise(seed, 48, 48), 80: noise(9, 48, 48)}
        images, sampling = encode(model, pixels), Sampling(max_tokens=20, logprobs=0, choice=choice)
        expected = generate(*load(model), prompt, sampling, images=images)
        job = Job(prompt, sampling, images=tuple(JobTile(tile, None) for tile in images))
        given = {tile.digest: pixels[tile.position].tobytes() for tile in images}
        assert recomputer.run(job, [token.id for token in expected], given) == (expected, "length")
