"""Which tests are slow, and the fixtures that any test may use."""

import gc
from functools import cache
from pathlib import Path

import pytest

from baton.bus import connect
from baton.gateway.api.responses import background
from baton.gateway.stored.storage import StorageOptions
from baton.model.checkpoint.reader import open_checkpoint
from baton.worker import runtime
from tests.support.gateway import rig
from tests.support.gateway.rig import load, serve
from tests.support.gateway.stores import Shared
from tests.support.mesh import unpriced_drafts
from tests.support.programs import missing
from tests.support.redis_server import NoRedis, redis_server

TESTS = Path(__file__).parent
# What `ops/test` leaves out when it has no argument. All other tests need only a compiler and Redis.
SLOW = (
    "browser",  # Chromium
    "faults",  # Linux, and root for network namespaces
    "integration",  # servers to start; Prometheus, Compose and kustomize
    "kernels/test_other_cpus.py",  # qemu, and two builds of the engine
    "kernels/test_sanitisers.py",  # two more builds
    "parity/test_embedders.py",  # three more models to download, and sentence-transformers
    "parity/test_families.py",  # sixty models, each through transformers and both back ends
    "parity/test_features.py",  # and again for each feature
    "parity/test_image_prompts.py",  # SmolVLM to download
    "parity/test_towers.py",  # likewise
    "simulation/test_simulation.py",  # thousands of seeds
)
# These are quick, though their folder is not: a real model through the SDKs, and the promise of exactness.
QUICK = (
    "integration/api/test_anthropic.py",
    "integration/api/test_openai_client.py",
    "integration/api/test_tools.py",
    "integration/mesh/test_exact_mesh.py",
    "integration/mesh/test_mesh_life.py",
)
# These start first, in this order, so that no worker is left to finish a long file alone. The fault tests
# mostly wait for leases, so one worker takes them while the first two files keep the cores busy.
FIRST = (
    "integration/mesh/test_exact_mesh.py",
    "simulation/test_simulation.py",
    "faults",
    "kernels/test_other_cpus.py",
    "kernels/test_sanitisers.py",
    "integration/deployment/test_install.py",
    "integration",
)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where tests/parity runs torch, such as cuda")
    parser.addoption("--only", choices=("quick", "slow"), help="run only the quick tests, or only the rest")


def pytest_configure():
    if stale := [name for name in SLOW + QUICK + FIRST if not (TESTS / name).exists()]:
        raise pytest.UsageError(f"tests/conftest.py names what does not exist: {', '.join(stale)}")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # importing torch, transformers and the SDKs makes millions of objects, and little garbage
    try:
        return (yield)
    finally:
        gc.freeze()  # or each full collection walks them all, and pauses services that run in-process
        gc.enable()


def pytest_ignore_collect(collection_path, config):
    if (only := config.getoption("only")) and collection_path.is_file():
        path = collection_path.relative_to(TESTS)
        is_slow = any(map(path.is_relative_to, SLOW)) and path.as_posix() not in QUICK
        return is_slow != (only == "slow") or None  # False would overrule --ignore
    return None


def pytest_collection_modifyitems(items):
    @cache
    def rank(path):
        return next(
            (place for place, name in enumerate(FIRST) if path.is_relative_to(TESTS / name)), len(FIRST)
        )

    items.sort(key=lambda item: rank(item.path))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps what the tests store out of the user's folders, and the user's models out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BATON_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        for variable in ("OLLAMA_MODELS", "LMSTUDIO_MODELS"):
            patch.setenv(variable, str(tmp_path_factory.mktemp("store")))
        yield


@pytest.fixture(scope="session", autouse=True)
def one_speed_test():
    """The many workers that run in this process time a product once for each runtime, not once each."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "measure_speed", cache(runtime.measure_speed))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BATON_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def free_drafts():
    with unpriced_drafts():
        yield


@pytest.fixture(scope="session")
def redis_url():
    """One Redis for the whole run. Tests keep apart by namespace."""
    try:
        with redis_server() as url:
            yield url
    except NoRedis as error:
        missing(str(error))


@pytest.fixture(params=["memory", "redis"])
def bus_url(request):
    return "memory" if request.param == "memory" else request.getfixturevalue("redis_url")


@pytest.fixture
async def bus(bus_url):
    """Each bus in turn."""
    bus = await connect(bus_url)
    yield bus
    await bus.close()


@pytest.fixture(scope="session")
def smol_folder():
    checkpoint = open_checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct")
    for name in ("tokenizer_config.json", "generation_config.json", "special_tokens_map.json"):
        checkpoint.file(name)
    return checkpoint.file("tokenizer.json").parent


@pytest.fixture(scope="session")
def smol(smol_folder):
    """SmolLM2's text side, with 48 ids that only the model has."""
    return load(smol_folder, vocab=49200, aliases=("claude-*", "small"))


@pytest.fixture
async def gateway(smol):
    async with serve(smol) as gateway:
        yield gateway


@pytest.fixture(params=["memory", "redis", "disk"])
async def shared(request, monkeypatch, tmp_path):
    """Each store of responses in turn, for every gateway of a test."""
    bus = await connect(request.getfixturevalue("redis_url") if request.param == "redis" else "memory")
    monkeypatch.setattr(rig, "MemoryBus", lambda: bus)
    monkeypatch.setattr(background, "BEAT_SECONDS", 0.02)
    yield Shared(bus, StorageOptions(folder=tmp_path / "data" if request.param == "disk" else None))
    await bus.delete(await bus.keys("test:"))
    await bus.close()
