from contextlib import closing

import pytest

from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.access.keys import ApiKey
from baton.gateway.images.reader import ImageReader


@pytest.fixture
async def reader():
    with closing(ImageReader()) as reader:
        yield reader


@pytest.fixture
async def reservation():
    async with AdmissionQueue().admit(ApiKey()) as reservation:
        yield reservation
