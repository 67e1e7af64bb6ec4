"""The comparison's bookkeeping: turns, ratios, stored results and the page."""

from dataclasses import replace

import pytest

from baton.protocol.errors import SetupError
from ops.bench.suite.__main__ import compare, make_parser
from ops.bench.suite.cases import growth
from ops.bench.suite.cases.catalog import all_cases
from ops.bench.suite.cases.speeds import against_best
from ops.bench.suite.command import main, select
from ops.bench.suite.models import Model
from ops.bench.suite.report import regions
from ops.bench.suite.results import Result, Series, merge_result, read_results
from ops.bench.suite.rounds import Effort, alternate

RUN = {
    "cpu": "A CPU",
    "threads": 2,
    "kernel_set": "avx2",
    "date": "2026-01-01",
    "baton": "abc",
    "peer": "def",
}
RESULT = Result(
    "peer",
    "360M int8",
    "Decode",
    "tokens/s",
    Series("Baton", [12, 99, 1]),
    Series("llama.cpp", [10] * 3),
    run=RUN,
)


def test_sides_take_turns_and_stop_together_when_time_is_short():
    order = []
    timers = [lambda: order.append("a") or 1, lambda: order.append("b") or 2]
    assert alternate(timers, Effort(9, seconds=7), clock=lambda: len(order)) == [[1] * 3, [2] * 3]
    assert "".join(order) == "abbaab"
    assert alternate(timers, Effort(9, seconds=0), clock=lambda: len(order)) == [[1], [2]]


def test_the_ratio_and_the_share_of_bandwidth_are_of_the_medians():
    details = {"bytes_per_token": 75, "read_bytes_per_second": [1, 1000, 9999]}
    assert RESULT.ratio == 1.2
    assert replace(RESULT, details=details).bandwidth_share == 0.9


@pytest.mark.parametrize(
    ("cores", "unit", "marked"), [(0.5, "tokens/s", True), (0.1, "tokens/s", False), (0.5, "MB", False)]
)
def test_a_timing_beside_other_programs_is_marked(cores, unit, marked):
    result = replace(RESULT, unit=unit, run=RUN | {"foreign_cores": cores})
    for shown in (str(result), regions({"a": result})["peer"]):
        assert (f"disturbed: other programs used {cores:.2f} cores" in shown) == marked


def test_the_ratio_is_to_the_quicker_peer_and_both_are_stored_and_shown(tmp_path):
    llama = Series("Baton", [13]), Series("llama.cpp", [4])
    openvino = Series("Baton", [12]), Series("OpenVINO GenAI", [8], "F16 2026")
    result = against_best(Model("360m", "bf16"), "Prefill", [llama, openvino], "")
    merge_result(tmp_path / "stored.json", "a", replace(result, run=RUN))
    shown = regions(read_results(tmp_path / "stored.json"))["peer"]
    assert "| 12.0 | 4.0 | 8.0, F16 | 1.50× |" in " ".join(shown.split())


def test_a_peer_that_cannot_load_a_model_is_shown_so():
    result = against_best(Model("granite", "int8"), "Prefill", [(RESULT.ours, RESULT.other)], "no experts")
    assert "OpenVINO GenAI cannot load it: no experts" in str(result)
    assert "| cannot load | 1.20× |" in " ".join(regions({"a": replace(result, run=RUN)})["peer"].split())


def test_a_case_from_another_machine_is_named():
    results = {"a": replace(RESULT, run=RUN | {"cpu": "Another"}), "b": RESULT, "c": RESULT}
    usual, other = regions(results)["machine"].splitlines()
    assert usual.startswith("Measured on A CPU,") and other.startswith("For `a`: Another,")


def test_cases_are_chosen_by_model_name_or_pattern():
    chosen = select(
        all_cases(), ["360m-bf16", "granite-int8/pre*"], ["memory", "clients", "chat-*", "auto-*", "kv-*"]
    )
    assert [case.key for case in chosen] == ["360m-bf16/decode", "360m-bf16/prefill", "granite-int8/prefill"]
    with pytest.raises(SetupError, match="no case matches 'decod'"):
        select(all_cases(), ["decod"], [])


def test_a_new_result_replaces_only_its_own_case(tmp_path):
    path, newer = tmp_path / "performance.json", replace(RESULT, ours=Series("Baton", [20]))
    for key, result in [("a", RESULT), ("b", RESULT), ("a", newer)]:
        merge_result(path, key, result)
    assert read_results(path) == {"a": newer, "b": RESULT}
    path.write_text("{")
    with pytest.raises(SetupError, match="damaged"):
        read_results(path)


def test_the_report_keeps_the_prose_and_shows_the_ratio(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("Before.\n<!-- bench:peer -->\nstale\n<!-- /bench:peer -->\nAfter.\n")
    merge_result(tmp_path / "performance.json", "360m-int8/decode", RESULT)
    compare(make_parser().parse_args(["--report", "--docs", str(tmp_path)]))
    text = page.read_text()
    assert text.startswith("Before.\n") and "\nAfter.\n" in text and "stale" not in text
    assert "| 12.0 (1.0–99.0) | 10.0 (10.0–10.0) | not run | 1.20× | 3 |" in " ".join(text.split())
    assert "Measured on A CPU, 2 cores, avx2 kernels, with def." in text
    assert (tmp_path / "performance-ratios.png").read_bytes().startswith(b"\x89PNG")
    compare(make_parser().parse_args(["--report", "--docs", str(tmp_path)]))
    assert page.read_text() == text


@pytest.mark.parametrize(
    ("case", "status"),
    [("decode", 0), ("other", "ops/bench/run: error: no case matches 'other'; --list names them.")],
)
def test_a_command_ends_with_its_error_and_no_traceback(case, status, monkeypatch):
    monkeypatch.setattr("sys.argv", ["run", "--list", "--only", case])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit) as ended:
        main(make_parser(), compare)
    assert ended.value.code == status


def test_growth_counts_the_kv_of_each_context(tmp_path):
    found = growth.measure(tmp_path, 1, {"max_position_embeddings": 1024}, (300, 900))
    token_bytes = 4 * 2 * 2 * 32 * 2  # layers, K and V, heads, their width, fp16
    assert found.kv_bytes == [300 * token_bytes, 900 * token_bytes]
    assert growth.memory(found).other.value == pytest.approx(600 * token_bytes / 1e6)
