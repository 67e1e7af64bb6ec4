"""GGUF's block types on the native kernels, with the `gguf` package as the oracle for their values."""

import hashlib
from dataclasses import dataclass

import gguf
import numpy as np
import pytest
from structlog.testing import capture_logs

from baton.backends.native import packing
from baton.backends.native.fused import fuse, padded
from baton.kernels import _native, kernel_sets
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.errors import ModelError
from baton.model.ggml import COMPACT_TYPES, GgmlMatrix
from baton.model.weights import Linear
from baton.protocol.sampling import Sampling
from tests.support.direct import generate, load
from tests.support.gguf.blocks import SCALES_AT, encoded
from tests.support.gguf.tiny import WIDE, tiny_gguf

OUTPUTS, INPUTS = 37, 768
ENGINES = [_native.Engine(name, 2) for name in kernel_sets()]
PROMPT, SAMPLING = list(range(5, 45)), Sampling(max_tokens=4, logprobs=2, score_prompt=True)


@dataclass(frozen=True)
class Held:
    data: np.ndarray
    where = "the test's tensor"

    def read(self, start, count):
        return self.data.ravel()[start : start + count]


def weights(ggml_type, outputs=OUTPUTS, inputs=INPUTS):
    values = np.random.default_rng(1).standard_normal((outputs, inputs), np.float32)
    return GgmlMatrix(ggml_type, Held(encoded(values, ggml_type, "seed")), inputs, range(outputs))


def matrix_of(*parts):
    matrix = None
    for section in reversed(fuse("none", list(map(Linear, parts)))):
        matrix = section.matrix(section.pack(ENGINES[0], np.empty(section.size, np.uint8)), matrix)
    return matrix


def product(matrix, x, outputs=OUTPUTS, engine=ENGINES[0]):
    out = np.empty((len(x), padded(outputs)), np.float32)
    matrix.multiply(engine, np.ascontiguousarray(x), out)
    return out[:, :outputs]


def activations(rows, inputs=INPUTS):
    return np.random.default_rng(2).standard_normal((rows, inputs), np.float32)


def rounded(x, ggml_type):
    """As the definition rounds activations, in float64."""
    blocks = x.reshape(len(x), -1, gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[ggml_type]][0])
    largest = np.abs(blocks).max(axis=2, keepdims=True)
    return (np.rint(blocks * (127 / largest)) * (largest / 127).astype(np.float64)).reshape(x.shape)


def check_product(stored, x):
    values, matrix = stored.read().astype(np.float64), matrix_of(stored)
    found = product(matrix, x)
    # Only float32's own rounding is left, of sums in which a scale's term and a minimum's may cancel.
    slack = 2e-6 * np.abs(x).sum(axis=1, keepdims=True) * np.abs(values).max(axis=1)
    assert (np.abs(found - rounded(x, stored.ggml_type) @ values.T) <= slack).all()
    for engine in ENGINES:
        for rows in (1, 2, 7, len(x)):
            assert product(matrix, x[:rows], engine=engine).tobytes() == found[:rows].tobytes()


@pytest.mark.parametrize("ggml_type", COMPACT_TYPES)
def test_packing_keeps_every_value_and_about_the_size(ggml_type):
    stored = weights(ggml_type, 64)
    matrix, (section,) = matrix_of(stored), fuse("none", [Linear(stored)])
    assert np.array_equal([matrix.row(each) for each in range(64)], stored.read())
    assert section.size == stored.blocks().size + (ggml_type == "IQ4_XS") * 2 * 64 * INPUTS // 256


@pytest.mark.parametrize("ggml_type", COMPACT_TYPES)
def test_a_product_is_that_of_the_decoded_weights_and_the_rounded_activations(ggml_type):
    check_product(weights(ggml_type), activations(101))


@pytest.mark.parametrize("ggml_type", COMPACT_TYPES)
def test_the_extreme_codes_and_activations_overflow_no_sum(ggml_type):
    stored = weights(ggml_type)
    size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[ggml_type]][1]
    blocks = stored.stored.data.reshape(OUTPUTS, -1, size)
    starts = SCALES_AT.get(ggml_type, (0, 2) if ggml_type.endswith("_1") else (0,))
    codes = np.setdiff1d(range(size), [start + i for start in starts for i in range(2)])
    for output, byte in enumerate((0x00, 0xFF, 0x77, 0x7F, 0x80)):
        blocks[output][:, codes] = byte
    check_product(stored, np.repeat(np.float32([[1], [-1]] * 4), INPUTS, axis=1))


@pytest.mark.parametrize("ggml_type", ["Q4_1", "Q5_0", "Q5_1", "IQ4_NL"])
def test_a_row_may_end_in_fewer_than_256_inputs(ggml_type):
    check_product(weights(ggml_type, inputs=352), activations(9, 352))


def test_the_parts_of_a_matrix_keep_their_own_types():
    parts = [weights(each) for each in ("Q4_K", "Q4_K", "Q6_K", "IQ3_S", "Q8_0")]
    formats = [each.format.name for each in fuse("none", list(map(Linear, parts)))]
    assert formats == ["q4_k", "q6_k", "f32", "int8"]
    for x in (activations(1), activations(20)):
        whole = product(matrix_of(*parts), x, len(parts) * padded(OUTPUTS))
        for part, own in zip(parts, np.split(whole, len(parts), axis=1), strict=True):
            assert np.array_equal(own[:, :OUTPUTS], product(matrix_of(part), x))


@pytest.mark.parametrize("ggml_type", COMPACT_TYPES)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_activation_that_is_not_finite_spoils_its_row_alone(ggml_type, bad):
    x = activations(3)
    x[1, 700] = bad
    found = product(matrix_of(weights(ggml_type)), x)
    assert np.isfinite(found).sum(axis=1).tolist() == [OUTPUTS, 0, OUTPUTS]


@pytest.mark.parametrize("ggml_type", COMPACT_TYPES)
def test_a_scale_that_is_not_finite_is_refused(ggml_type):
    stored = weights(ggml_type)
    start = SCALES_AT.get(ggml_type, (0,))[-1]
    stored.stored.data[20, start : start + 2] = 0xFF
    with pytest.raises(ModelError, match="the test's tensor holds a value that is not finite"):
        matrix_of(stored)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "tied.gguf"
    return tiny_gguf(path, types="Q4_K_M", tie_word_embeddings=True, **WIDE)


def test_packing_is_reported_and_kept_unless_it_is_turned_off(model, tmp_path, monkeypatch):
    monkeypatch.setenv("BATON_CACHE", str(tmp_path))
    monkeypatch.setattr(packing, "PROGRESS_SECONDS", 0)

    def start(**runtime):
        with capture_logs() as logs:
            tokens = generate(*load(model, **runtime), PROMPT, SAMPLING)
        return tokens, {log["part"] for log in logs if "packed_mb" in log}

    tokens, parts = start(keep_packed=False)
    assert {"head", "layer-0", "layer-1"} <= parts and not list(tmp_path.glob("packed/*/*"))
    assert start() == (tokens, parts)
    assert start() == (tokens, set())
    kept = sum(each.stat().st_size for each in tmp_path.glob("packed/*/*.none"))
    assert 0.9 < kept / model.stat().st_size < 1  # so the embedding and the head share one file


@pytest.mark.parametrize("quant", ["int8", "int4", "q4k"])
def test_mxfp4_experts_stay_as_they_are_stored_under_any_quant(tmp_path, monkeypatch, quant):
    monkeypatch.setenv("BATON_CACHE", str(tmp_path))
    path = tiny_gguf(tmp_path / "experts.gguf", "mixtral", "MXFP4", tokenizer=False, **WIDE)
    load(path, quant=quant)
    load(path)
    (kept,), (stored,) = (tmp_path.glob(f"packed/*/layer-0.{each}") for each in (quant, "none"))
    assert kept.read_bytes()[:-16] == stored.read_bytes()[:-16]  # all but the seal
    checkpoint = open_checkpoint(path)
    assert checkpoint.weight_bytes(quant).experts == checkpoint.weight_bytes().experts


# Of arithmetic version 1. If one moves, receipts of GGUF models no longer verify.
DIGESTS = {
    "Q8_0": "c1f06f2b0bca",
    "Q4_0": "277fd199343e",
    "Q4_1": "0f642b98ee9b",
    "Q5_0": "04848729a93c",
    "Q5_1": "f783b9ee8ade",
    "IQ4_NL": "6611e6de2758",
    "MXFP4": "7937d27aa6ab",
    "Q2_K": "19d4b33daf14",
    "Q3_K": "e5e61ddc6c16",
    "Q4_K": "00600a30c0ee",
    "Q5_K": "f3d66e0b7dd4",
    "Q6_K": "2372115a8efc",
    "IQ4_XS": "2881afb5cdf6",
}


@pytest.mark.parametrize("ggml_type", COMPACT_TYPES)
def test_a_seeded_product_gives_the_committed_bits(ggml_type):
    steps = np.arange((OUTPUTS + 3) * INPUTS).reshape(-1, INPUTS)
    values = (steps * steps % 1009 - 504).astype(np.float32) / 256
    stored = GgmlMatrix(ggml_type, Held(encoded(values[3:], ggml_type, "seed")), INPUTS, range(OUTPUTS))
    found = product(matrix_of(stored), values[:3]).tobytes()
    assert hashlib.sha256(found).hexdigest()[:12] == DIGESTS[ggml_type]
