"""The native engine on this CPU: its sets agree, it steps down when they do not, and it checks its input."""

import ctypes
import platform

import numpy as np
import pytest
from structlog.testing import capture_logs

from baton.backends.interface import Span
from baton.kernels import _native, engine, kernel_sets
from baton.protocol.sampling import Sampling
from tests.support.direct import forward, generate, load
from tests.support.tiny import tiny_checkpoint


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("tiny"), max_position_embeddings=1024)


@pytest.mark.parametrize("weights", _native.Format)
def test_sets_threads_and_chunks_agree(weights):
    digests = {
        _native.self_check_digest(name, weights, threads, 300, longest)
        for name in kernel_sets()
        for threads, longest in [(1, 1), (3, 23)]
    }
    assert len(digests) == 1


def test_the_sum_that_spares_each_start_the_scalar_set_is_current():
    assert sum(engine._digests("scalar")) % 2**64 == engine.SCALAR_SUM


def test_the_self_check_tells_formats_apart():
    digests = {_native.self_check_digest("scalar", each, 1, 8, 3) for each in _native.Format}
    assert len(digests) == len(_native.Format)


@pytest.mark.skipif(len(kernel_sets()) < 2, reason="only the scalar set runs here")
def test_a_set_that_disagrees_is_stepped_down_from_with_a_warning(monkeypatch):
    best, second = kernel_sets()[:2]
    assert engine.trusted_kernel_set() == best
    honest = _native.self_check_digest
    monkeypatch.setattr(
        _native, "self_check_digest", lambda name, *rest: honest(name, *rest) + (name == best)
    )
    with capture_logs() as logs:
        assert engine.trusted_kernel_set.__wrapped__() == second
    assert [(log["log_level"], log["kernel_set"]) for log in logs] == [("warning", best)]


@pytest.mark.parametrize("chunk", [1, 3, 100, 257])
def test_chunks_change_no_bit_across_segments(model, chunk):
    prompt = [(7 * i * i + i) % 300 for i in range(600)]
    sampling = Sampling(max_tokens=4, temperature=1, logprobs=2, score_prompt=True)
    assert generate(*load(model, threads=2), prompt, sampling, chunk) == generate(
        *load(model), prompt, sampling
    )


def test_what_a_page_held_before_changes_no_bit(model):
    stages, _ = load(model)
    stages[0].reserve(2)
    span = [Span(0, 19, [1, 0], 19)]
    fresh = forward(stages, span, range(19))
    forward(stages, [Span(0, 32, [0, 1], 0)], range(100, 132))
    assert forward(stages, span, range(19)).tobytes() == fresh.tobytes()


def test_a_residual_that_is_not_finite_cannot_reach_a_later_user_of_its_pages(model):
    (_, stage), _ = load(model, cuts=(1,))
    stage.reserve(1)
    rows = np.random.default_rng(0).standard_normal((16, stage._spec.hidden), np.float32)
    fresh = stage.forward([Span(0, 3, [0], 3)], rows[:3])
    stage.forward([Span(0, 16, [0], 16)], rows * np.float32("inf"))
    assert stage.forward([Span(0, 3, [0], 3)], rows[:3]).tobytes() == fresh.tobytes()


@pytest.mark.skipif(
    platform.system() != "Linux" or platform.machine() != "x86_64", reason="sets glibc's x86 mode"
)
def test_the_callers_rounding_mode_changes_no_bit():
    libm, toward_zero = ctypes.CDLL("libm.so.6"), 0xC00
    arguments = (kernel_sets()[0], _native.Format.bf16, 2, 20, 5)
    expected = _native.self_check_digest(*arguments)
    libm.fesetround(toward_zero)
    try:
        assert _native.self_check_digest(*arguments) == expected
        assert libm.fegetround() == toward_zero
    finally:
        libm.fesetround(0)


@pytest.mark.parametrize(
    ("spans", "rows", "reason"),
    [
        ([0, 1, 1], 1, "cut short"),
        ([0, 1, 1, 2, 0], 1, "cut short"),
        ([-1, 1, 1, 1, 0], 1, "position"),
        ([0, 0, 0, 1, 0], 0, "no rows"),
        ([0, 2**31 - 1, 0, 1, 0], 1, "over 65,536"),
        ([0, 1, 2, 1, 0], 1, "wants rows"),
        ([16, 1, 1, 1, 0], 1, "too few pages"),
        ([0, 1, 1, 1, 2], 1, "outside the KV cache"),
        ([0, 1, 1, 1, -1], 1, "outside the KV cache"),
        ([0, 2, 1, 1, 0], 1, "residual"),
    ],
)
def test_the_engine_itself_refuses_a_step_that_does_not_fit(spans, rows, reason):
    stack = _native.Stack(_native.Engine("scalar", 1), 8, False)
    stack.reserve(2, 2, 0)
    residual = np.zeros((rows, 8), np.float32)
    with pytest.raises(ValueError, match=reason):
        stack.forward(spans, [], [], residual, residual)


@pytest.mark.parametrize("quant", ["none", "int8", "int4", "q4k"])
@pytest.mark.parametrize(("family", "width"), [("llama", 4096), ("llama", 1100), ("mixtral", 512)])
def test_activating_within_the_product_changes_no_bit(tmp_path, family, width, quant):
    """One row at a time is activated in a pass of its own."""
    sizes = {"hidden_size": 64, "intermediate_size": width, "num_hidden_layers": 1}
    folder = tiny_checkpoint(tmp_path, family, tokenizer=False, **sizes)
    sampling = Sampling(max_tokens=1, logprobs=2, score_prompt=True)
    model = load(folder, quant=quant, threads=2)
    assert generate(*model, range(40), sampling) == generate(*model, range(40), sampling, 1)
