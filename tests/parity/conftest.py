import pytest

from baton import kernels


def pytest_generate_tests(metafunc):
    """`precision` is options for `tiny_checkpoint`.

    A CPU computes in float32 whatever the weights are. Any other device computes in their dtype, so there a
    test also runs on float32 weights, which hold it to the CPU's limits.
    """
    if "precision" in metafunc.fixturenames:
        precisions = {"stored": {}}
        if metafunc.config.getoption("device") != "cpu":
            precisions["float32"] = {"dtype": "f32"}
        metafunc.parametrize("precision", precisions.values(), ids=list(precisions), scope="module")


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("device")


@pytest.fixture(scope="session")
def exact(device):
    """Options for `tiny_checkpoint` under which the device computes in float32."""
    return {} if device == "cpu" else {"dtype": "f32"}


@pytest.fixture(scope="session", params=["native", "torch"])
def runtime(request, device):
    """Options for `Runtime`: each back end in turn, with torch on the device."""
    if request.param == "torch":
        return {"backend": "torch", "device": device}
    if not kernels.available():
        pytest.fail("the native kernels are not built, so this would test torch twice")
    return {"backend": "native", "device": "cpu"}
