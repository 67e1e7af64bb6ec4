"""Turns the stored results into the tables and plots of performance.md."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median

from baton.cli.plot import plot_speeds
from ops.bench.suite.openvino import side as openvino
from ops.bench.suite.results import Result
from ops.bench.support.pages import median_and_range, table, write_regions


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def marked(figure: str, result: Result) -> str:
    return f"{figure} (**{result.disturbance}**)" if result.disturbance else figure


def _ratio(result: Result) -> str:
    return marked(f"{result.ratio:.2f}×", result)


def peer_table(results: Iterable[Result]) -> str:
    rows = []
    for r in results:
        sides = (median_and_range(side.samples, number) for side in (r.ours, r.other))
        rows.append([r.model, r.title, *sides, _ratio(r), len(r.ours.samples)])
    return table(["Model", "Load", "Baton, tokens/s", "llama.cpp, tokens/s", "Ratio", "Rounds"], rows)


def _peer_figure(result: Result, name: str) -> str:
    for side in (result.other, *result.slower):
        if side.name == name:
            return median_and_range(side.samples, number) + (", F16" if side.flags.startswith("F16") else "")
    return "cannot load" if name in result.details.get("refusals", ()) else "not run"


def _peers(results: Sequence[Result]) -> str:
    names = ["llama.cpp", openvino.NAME]
    rows = []
    for r in results:
        figures = [median_and_range(r.ours.samples, number), *(_peer_figure(r, name) for name in names)]
        rows.append([r.model, r.title, *figures, _ratio(r), len(r.ours.samples)])
    return table(["Model", "Load", "Baton", *names, "Ratio", "Rounds"], rows)


def _bandwidth(results: Iterable[Result]) -> str:
    rows = []
    for r in results:
        if (share := r.bandwidth_share) is None:
            continue
        read, limit = r.details["bytes_per_token"], median(r.details["read_bytes_per_second"])
        figures = (read / 1e6, read * r.ours.value / 1e9, limit / 1e9)
        rows.append([r.model, *map(number, figures), marked(f"{share:.0%}", r)])
    return table(["Model", "MB read for a token", "Baton, GB/s", "Machine, GB/s", "Share"], rows)


def _pairs(results: Sequence[Result]) -> str:
    header = ["Case", "Model", "Measured", "Ratio"]
    rows = [
        [r.title, r.model, f"{number(r.ours.value)} against {number(r.other.value)} {r.unit}", _ratio(r)]
        for r in results
    ]
    if any(notes := [r.details.get("note", "") for r in results]):
        return table([*header, "Notes"], ([*row, note] for row, note in zip(rows, notes, strict=True)))
    return table(header, rows)


def _memory(results: Iterable[Result]) -> str:
    rows = []
    for r in results:
        gguf = f"{number(r.details['peer_bytes'] / 1e6)} ({r.details['peer_format']})"
        rows.append([r.model, number(r.other.value), gguf, number(r.ours.value)])
    return table(["Model", "Baton's weights, MB", "GGUF file, MB", "Baton's peak memory, MB"], rows)


def _quality(results: Iterable[Result]) -> str:
    rows = []
    for r in results:
        divergences = (f"{kl:.2g}" if kl < 0.1 else f"{kl:.3f}" for kl in (r.ours.value, r.other.value))
        rows.append([r.model, *divergences, *(f"{share:.1%}" for share in r.details["top_agreement"])])
    return table(["Model", "KL, Baton", "KL, llama.cpp", "Top-1, Baton", "Top-1, llama.cpp"], rows)


def machine_note(results: Mapping[str, Result]) -> str:
    """Names the set-up of most cases, and then the cases that had another."""
    cases = defaultdict(list)
    for key, result in results.items():
        cases["{cpu}, {threads} cores, {kernel_set} kernels, with {peer}".format_map(result.run)].append(key)
    usual = max(cases, key=lambda setup: len(cases[setup]), default=None)
    return "\n".join(
        [f"Measured on {usual}." if usual else "Not measured."]
        + [f"For `{'`, `'.join(keys)}`: {setup}." for setup, keys in cases.items() if setup != usual]
    )


def regions(results: Mapping[str, Result]) -> dict[str, str]:
    def of(name: str) -> list[Result]:
        return [result for result in results.values() if result.table == name]

    return {
        "machine": machine_note(results),
        "peer": _peers(of("peer")),
        **{name: _pairs(of(name)) for name in ("long", "chat", "auto", "loop")},
        "bandwidth": _bandwidth(of("peer")),
        **{name: _pairs(of(name)) for name in ("fast", "draft", "reuse", "grammar", "stages", "growth")},
        "memory": _memory(of("memory")),
        **{name: _quality(of(name)) for name in ("quality", "kv-quality")},
    }


def plot_ratios(results: Sequence[Result], meaning: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.4 + 0.25 * len(results)), dpi=110, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(results)), [result.ratio for result in results], color="#2b7bba")
    axes.bar_label(
        bars,
        [f"{r.ratio:.2f}×{' (disturbed)' if r.disturbance else ''}" for r in results],
        padding=4,
        bbox={"color": "white", "pad": 0},
    )
    axes.set_yticks(range(len(results)), [f"{r.model}, {r.title[0].lower()}{r.title[1:]}" for r in results])
    axes.margins(x=0.2, y=0.01)
    axes.invert_yaxis()
    axes.axvline(1, color="black", linestyle=":")
    axes.set_xlabel(f"{meaning}\n(dotted line: equal)")
    figure.suptitle(_cpus(results))
    figure.savefig(path)


def _cpus(results: Iterable[Result]) -> str:
    return "; ".join(sorted({f"{result.run['cpu']}, {result.run['threads']} cores" for result in results}))


def write_report(results: Mapping[str, Result], folder: Path) -> None:
    page = folder / "performance.md"
    if not page.exists():
        page.write_text("# Performance\n")
    write_regions(page, regions(results))
    if compared := [result for result in results.values() if result.table in ("peer", "long", "chat")]:
        plot_ratios(compared, "Baton's speed over the quickest peer's", folder / "performance-ratios.png")
    if rates := [r for r in results.values() if r.table in ("fast", "draft") and r.unit == "tokens/s"]:
        plot_ratios(rates, "Ratio of decode rates", folder / "performance-fast.png")
    for result in results.values():
        if result.table == "sweep":
            title = f"{result.model}, 64 tokens in and 64 out\n{_cpus([result])}"
            plot_speeds(result.details["curves"], title, folder / "performance-sweep.png")
