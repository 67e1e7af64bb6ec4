"""The arithmetic and the tables of the comparison on GGUF files."""

from types import SimpleNamespace

import numpy as np
import pytest

from ops.bench.gguf import quality
from ops.bench.gguf.__main__ import TABLES, all_cases
from ops.bench.gguf.footprint import resident_bytes
from ops.bench.suite.cases import catalog
from ops.bench.suite.cases.quality import CHUNK_TOKENS, SCORED_TOKENS, BaseLogits
from ops.bench.suite.peer import Peer
from ops.bench.suite.results import Result, Series
from ops.bench.suite.tables import regions

REPORT = """\
chunk             PPL               ln(PPL(Q)/PPL(base))          KL Divergence
   1      12.0000 ±    2.0000      -0.01000 ±    0.02000       0.10000 ±    0.00500     5.000 ±  0.400 %
   2      11.0000 ±    1.0000       0.03000 ±    0.01000       0.20000 ±    0.00400     5.000 ±  0.300 %
Mean    KLD:   0.200000 ±   0.004000
"""
RUN = {"cpu": "A CPU", "threads": 2, "kernel_set": "avx2", "peer": "def"}


def test_each_chunks_own_kl_comes_from_the_running_means():
    assert quality.chunk_divergences(REPORT) == pytest.approx([0.1, 0.3])


def test_the_kl_leaves_out_what_the_reference_all_but_rules_out():
    reference = np.array([[np.log(0.75), np.log(0.25), -17]])
    logits = np.array([[np.log(0.25), np.log(0.75), -1e9]]) + 7
    assert quality.divergence_from(reference, logits) == pytest.approx((0.5 * np.log(3), 0))


def test_a_ratios_error_ignores_what_the_two_sides_have_in_common():
    assert quality.ratio_error([2, 20, 200], [1, 10, 100]) == pytest.approx(0)
    assert quality.ratio_error([1, 3], [2, 2]) == pytest.approx(0.5)


@pytest.mark.parametrize("vocab", [3, 4])
def test_the_saved_reference_is_read_with_its_padding(tmp_path, vocab):
    tokens = np.arange(2 * CHUNK_TOKENS, dtype=np.int32)
    head = b"_logits_" + np.int32([CHUNK_TOKENS, vocab, 2]).tobytes() + tokens.tobytes()
    rows = [np.float32([0.5, least]).tobytes() + np.uint16([0, 2, 4, 6]).tobytes() for least in (-4, -8)]
    (tmp_path / "base").write_bytes(head + b"".join(row * SCORED_TOKENS for row in rows))
    base = BaseLogits(tmp_path / "base")
    assert base.chunks[1, 0] == CHUNK_TOKENS
    assert base.logprobs(1).tolist() == [[-8, -7, -6, -5][:vocab]] * SCORED_TOKENS


def test_shared_pages_count_once_even_if_another_program_maps_them():
    def process(**maps):
        found = [SimpleNamespace(path=path, pss=pss, rss=rss) for path, (pss, rss) in maps.items()]
        return SimpleNamespace(memory_maps=lambda: found)

    one, other = process(heap=(10, 10), weights=(100, 300)), process(heap=(20, 20), weights=(100, 300))
    assert resident_bytes([one, other]) == 330


def test_no_case_takes_the_key_of_another(tmp_path):
    keys = [case.key for case in all_cases(Peer(tmp_path)) + catalog.all_cases()]
    assert len(set(keys)) == len(keys)


def test_only_the_table_of_batons_own_rounding_has_sizes():
    def result(region, **more):
        details = {"top_agreement": [0.9, 0.8], "ratio_error": 0.02, **more}
        return Result(region, "M", "", "nats", Series("", [0.03]), Series("", [0.04]), details, RUN)

    found = regions({"a": result("gguf-quality"), "b": result("gguf-rounding", bytes=[1e6, 2e6])}, TABLES)
    same, rounded = (" ".join(text.split()) for text in found.values())
    row = "| M | 0.0300 | 0.0400 | 0.75× ±0.02 | 90.0% | 80.0% |"
    assert f"{row} Measured" in same and "MB" not in same
    assert f"{row} 1.0 | 2.0 | Measured" in rounded and "MB, Baton" in rounded
