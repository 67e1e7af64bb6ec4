import pytest

from tests.support.gateway.rig import serve
from tests.support.gateway.seeing import opened
from tests.support.tiny import tiny_vision_checkpoint


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    return opened(tiny_vision_checkpoint(tmp_path_factory.mktemp("qwen")))


@pytest.fixture
async def seeing(qwen):
    async with serve(qwen) as gateway:
        yield gateway
