"""`baton bench`: finds the model, warms the server up, sweeps the client counts and prints the figures.

Only the table or the JSON goes to standard output. The exit status is 1 if any request failed.
"""

import json
import sys
from dataclasses import asdict
from urllib.parse import urlsplit

import uvloop
from tabulate import tabulate
from tqdm import tqdm

from baton.cli.bench.load import FailedRequest, TargetServer, Workload, run_load
from baton.cli.bench.settings import BenchSettings
from baton.cli.bench.summary import Percentiles, RunSummary, summarise
from baton.cli.client.http import base_url, call, generating_models, key_of, printable
from baton.cli.config.flags import UsageError
from baton.cli.plot import check_plot, plot_speeds
from baton.host.hardware import measure_peaks, usable_cores
from baton.protocol.errors import SetupError

JSON_VERSION = 1
MAX_PROMPT_TOKENS = 1 << 27  # of one level, whose prompts are all made before its clock starts
HEADER = (
    "clients",
    "failed",
    "first token ms p50/90/99",
    "inter-token ms p50/90/99",
    "tokens/s/user",
    "tokens/s total",
)


def bench(settings: BenchSettings) -> int:
    if settings.limits:
        return _limits(settings)
    if (asked := max(settings.clients) * settings.requests * settings.prompt_tokens) > MAX_PROMPT_TOKENS:
        raise UsageError(
            f"--clients × --requests × --prompt-tokens is {asked}; the limit is {MAX_PROMPT_TOKENS}."
        )
    if settings.plot:
        check_plot(settings.plot)
    model, levels = uvloop.run(_sweep(settings))
    if settings.json:
        load = settings.model_dump(include={"requests", "prompt_tokens", "max_tokens", "prompts"})
        report = {"version": JSON_VERSION, "model": model, **load, "levels": list(map(asdict, levels))}
        print(json.dumps(report, indent=2))
    if settings.plot:
        points = [
            (level.clients, level.total_tokens_per_second, level.user_tokens_per_second)
            for level in levels
            if level.total_tokens_per_second and level.user_tokens_per_second
        ]
        if not points:
            raise SetupError("there is nothing to plot: no level has both a speed a user and a total.")
        plot_speeds({printable(model): points}, printable(model), settings.plot)
    return int(any(level.failures for level in levels))


def _limits(settings: BenchSettings) -> int:
    if settings.url or settings.plot:
        raise UsageError("--limits measures this machine, so it takes no URL and no --plot.")
    found = measure_peaks(settings.threads or usable_cores())
    if settings.json:
        print(json.dumps({"version": JSON_VERSION, **found}, indent=2))
    else:
        print(f"CPU              {found['cpu']}")
        print(f"threads          {found['threads']}, with the {found['kernel_set']} kernels")
        print(f"read bandwidth   {found['read_bytes_per_second'] / 1e9:.1f} GB/s")
        print(f"float32 peak     {found['float_ops_per_second'] / 1e9:.0f} GFLOP/s")
        print(f"int8 peak        {found['int8_ops_per_second'] / 1e9:.0f} GOP/s")
    return 0


async def _first_model(settings: BenchSettings) -> str:
    async with call(settings, "/v1/models") as response:
        try:
            return generating_models(await response.json(content_type=None))[0]
        except (ValueError, TypeError, LookupError, AttributeError):
            raise SetupError("the server's /v1/models lists no model; name one with --model.") from None


def _checked_url(settings: BenchSettings) -> str:
    url = base_url(settings)
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise UsageError("the server's URL must look like http://HOST:PORT or https://HOST.")
    if settings.api_key and "@" in parts.netloc:
        raise UsageError("give either a key or a URL with a password in it, not both.")
    return url


async def _sweep(settings: BenchSettings) -> tuple[str, list[RunSummary]]:
    target = TargetServer(
        url=_checked_url(settings),
        model=settings.model or await _first_model(settings),
        api_key=key_of(settings),
        extra=settings.extra or {},
        vocab=settings.vocab if settings.prompts == "ids" else None,
        timeout=settings.timeout,
    )
    warm_up = Workload(1, min(settings.prompt_tokens, 32), min(settings.max_tokens, 4))
    if isinstance(outcome := (await run_load(target, warm_up)).outcomes[0], FailedRequest):
        refused = outcome.reason.startswith(("HTTP 400", "HTTP 422"))
        advice = " --vocab, --prompts words and --extra change what is sent." if refused else ""
        raise SetupError(f"the warm-up request failed: {outcome.reason.rstrip('.')}.{advice}")

    if not settings.json:
        print(f"{printable(target.model)}: {settings.prompt_tokens} tokens in, {settings.max_tokens} out")
        print(_table([])[0], flush=True)
    levels = []
    for clients in settings.clients:
        load = Workload(clients, settings.prompt_tokens, settings.max_tokens, settings.requests)
        total, title = clients * load.requests, f"{clients} at once"
        with tqdm(total=total, desc=title, unit="request", leave=False, disable=None) as bar:
            level = summarise(await run_load(target, load, bar.update))
        levels.append(level)
        if not settings.json:
            print(_table([level])[1], flush=True)
        for note in _notes(level):
            print(f"baton: with {title}, {note}", file=sys.stderr)
    return target.model, levels


def _table(levels: list[RunSummary]) -> list[str]:
    """Each level is printed as soon as it is measured. The header is wide enough to keep them in line."""
    rows = [HEADER, *map(_row, levels)]
    return tabulate(rows, tablefmt="plain", stralign="right", disable_numparse=True).splitlines()


def _row(level: RunSummary) -> tuple[str, ...]:
    def times(found: Percentiles | None) -> str:
        return "/".join(f"{1000 * seconds:.1f}" for seconds in asdict(found).values()) if found else "-"

    def rate(value: float | None) -> str:
        return "-" if value is None else f"{value:.1f}"

    failed = sum(level.failures.values())
    return (
        str(level.clients),
        f"{failed}/{failed + level.completed}",
        times(level.first_token_seconds),
        times(level.inter_token_seconds),
        rate(level.user_tokens_per_second),
        rate(level.total_tokens_per_second),
    )


def _notes(level: RunSummary) -> list[str]:
    notes = [f"{count} failed: {reason}" for reason, count in level.failures.items()]
    if level.short:
        notes.append(f"{level.short} ended before --max-tokens")
    if level.cached_tokens:
        notes.append(f"{level.cached_tokens} prompt tokens came from the server's cache")
    return notes
