"""Image URLs, against a server on this machine."""

import asyncio
import time
from contextlib import closing
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from baton.gateway.access import admission
from baton.gateway.errors import ApiError
from baton.gateway.image_input import ImageInput
from baton.gateway.images import fetching
from baton.gateway.images.reader import ImageReader
from baton.gateway.images.spec import BadImage
from baton.model.vision import OwnSize
from tests.support.image_files import noise, read, saved, tower_for

PHOTO = noise(64, 32)
PNG = saved(PHOTO)
TOWER = tower_for(OwnSize(32**2, 256**2))
HOSTS = ["127.0.0.1"]


@pytest.fixture
async def site():
    seen = []

    async def answer(request):
        seen.append(request)
        match request.path:
            case "/go":
                headers = {"Location": request.query["to"], "Set-Cookie": "visit=1"}
                return web.Response(status=302, headers=headers)
            case "/loop":
                return web.Response(status=307, headers={"Location": "loop"})
            case "/missing":
                return web.Response(status=404)
            case "/endless" | "/slow" | "/broken" | "/huge":
                response = web.StreamResponse()
                response.content_length = 2**40 if request.path == "/huge" else None
                await response.prepare(request)
                while request.path == "/endless":
                    await response.write(b"\0" * 2**16)
                if request.path == "/broken":
                    request.transport.abort()
                await asyncio.Event().wait()
        return web.Response(body=PNG, content_type="text/plain")

    async with RawTestServer(answer) as server:
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.port}", port=server.port, seen=seen)


@pytest.fixture
def connections(monkeypatch):
    """The hosts that are tried. None but the test's own server is looked up or reached."""
    tried, connect = [], aiohttp.TCPConnector.connect

    async def guarded(self, request, *more, **options):
        tried.append(request.url.raw_host)
        if request.url.raw_host != "127.0.0.1":
            raise OSError
        return await connect(self, request, *more, **options)

    monkeypatch.setattr(aiohttp.TCPConnector, "connect", guarded)
    return tried


async def fetch(url, hosts=HOSTS):
    return await fetching.fetch(url, hosts, lambda _: None, time.monotonic())


async def refusal(url, hosts=HOSTS):
    with pytest.raises(BadImage) as raised:
        await fetch(url, hosts)
    assert "secret" not in raised.value.reason
    return raised.value


async def test_a_listed_hosts_image_is_read_and_kept_as_its_bytes(site, reservation):
    with closing(ImageReader(HOSTS)) as reader:
        [image] = await read(reader, [ImageInput(f"{site.url}/go?to=/a.png", "a")], TOWER, reservation)
        assert (await image.tiles[0].pixels(), image.input) == (PHOTO.tobytes(), ImageInput(PNG, "a"))


async def test_by_default_no_url_is_fetched_and_no_path_is_opened(
    site, reader, reservation, tmp_path, connections
):
    (path := tmp_path / "a.png").write_bytes(PNG)
    inputs = [ImageInput(source, "a") for source in (f"{site.url}/a.png", path.as_uri(), str(path))]
    url, *paths = await read(reader, inputs, TOWER, reservation)
    assert "`a` is a URL on '127.0.0.1" in url.message
    assert "--fetch-images" in url.message
    assert all("never opens" in error.message for error in paths)
    assert not connections


@pytest.mark.parametrize(
    ("url", "is_listed"),
    [
        ("https://images.test/a", True),
        (" HTTP://Images.Test:81/a", True),
        ("https://a.b.cdn.test/a", True),
        ("https://tls.test/a", True),
        ("http://tls.test/a", False),
        ("http://cdn.test/a", False),
        ("http://notcdn.test/a", False),
        ("http://a.images.test/a", False),
        ("http://images.test.other.test/a", False),
        ("http://other.test/images.test?secret", False),
        ("http://other.test#.cdn.test", False),
        ("http://other.test\\.cdn.test", False),
        ("http://other.test%00.cdn.test", False),
        ("http://images.test@other.test/", False),
        ("http://me:secret@images.test/", False),
        ("http://images.test:99999/", False),
        ("http://[images.test/", False),
        ("ftp://images.test/a", False),
        ("file://images.test/a", False),
        ("http:images.test", False),
    ],
)
async def test_only_a_listed_host_is_tried(url, is_listed, connections):
    error = await refusal(url, ["images.test", "*.cdn.test", "tls.test:443"])
    assert (len(connections), error.code) == (
        (1, "image_not_fetched") if is_listed else (0, "image_url_not_allowed")
    )


async def test_every_redirect_is_checked(site, connections, tmp_path):
    (path := tmp_path / "a.png").write_bytes(PNG)
    for target in (f"http://localhost:{site.port}/secret", f"//localhost:{site.port}/", path.as_uri()):
        assert "redirects to" in (await refusal(f"{site.url}/go?to=/go?to={target}")).reason
    assert connections == ["127.0.0.1"] * 6


async def test_a_signed_url_is_sent_as_it_is_and_with_nothing_of_the_servers(site, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", site.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert await fetch(f"{site.url}/a%2Fb/%7Eé b.png?sig=a%2Bb%3D%2F#part") == PNG
    assert await fetch(f"{site.url}/go?to=a.png") == PNG
    paths = ["/a%2Fb/%7E%C3%A9%20b.png?sig=a%2Bb%3D%2F", "/go?to=a.png", "/a.png"]
    assert [request.raw_path for request in site.seen] == paths  # a proxy would get whole URLs
    assert not any(name in request.headers for request in site.seen for name in ("Authorization", "Cookie"))


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("missing", "status 404"),
        ("loop", "more than 5 times"),
        ("broken", "cut short"),
        ("huge", "over the limit"),
        ("endless", "over the limit"),
        ("slow", "took over 0.05 s"),
    ],
)
async def test_a_failed_fetch_says_why(site, monkeypatch, path, words):
    monkeypatch.setattr(fetching, "MAX_FILE_BYTES", 2**20)
    if path == "slow":
        monkeypatch.setattr(fetching, "FETCH_SECONDS", 0.05)
    assert words in (await refusal(f"{site.url}/{path}?secret")).reason


async def test_a_request_fetches_nothing_more_once_its_time_is_up(site, connections):
    with pytest.raises(BadImage, match="earlier images took over 120 s"):
        await fetching.fetch(site.url, HOSTS, lambda _: None, time.monotonic() - 121)
    assert not connections


async def test_what_is_fetched_counts_as_the_requests_memory(site, reservation, monkeypatch):
    monkeypatch.setattr(admission, "MAX_KEPT_BYTES", 2**20)
    with pytest.raises(ApiError) as raised:
        await read(ImageReader(HOSTS), [ImageInput(f"{site.url}/endless", "a")], TOWER, reservation)
    assert raised.value.status == 413
