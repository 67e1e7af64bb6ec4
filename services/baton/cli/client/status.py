"""`baton status`: a running server's `/v1/mesh`, as a table. It exits 1 unless the server can generate."""

import asyncio
import json
from typing import Any

from tabulate import tabulate

from baton.cli.client.http import call, printable
from baton.cli.config.settings import StatusSettings

TASKS = {"embedding": ", embeds", "score": ", reranks"}
COLUMNS = ("role", "pipeline", "host", "pid", "layers", "state", "threads", "device")


def _cell(worker: dict[str, Any], column: str) -> str:
    value = worker.get(column)
    if column == "layers" and value:
        return f"{value[0]}-{value[1] - 1}"
    return str(value or "-")


def _totals(pipeline: dict[str, Any]) -> list[str]:
    """What a pipeline has done since its batcher started."""
    lines = [
        f"  {tier}: {spent['tokens']:,} tokens, {spent['prompt_tokens']:,} prompt tokens, "
        f"{spent['seconds']:,.1f} s of compute"
        for tier, spent in pipeline["tiers"].items()
        if any(spent.values())
    ]
    if drafted := pipeline["drafted"]:
        accepted = pipeline["accepted"]
        lines.append(f"  drafts: {accepted:,} of {drafted:,} tokens accepted ({accepted / drafted:.0%})")
    if cached := pipeline["cached_tokens"]:
        lines.append(f"  prefix cache: {cached:,} prompt tokens reused")
    return lines


def render(mesh: dict[str, Any]) -> str:
    state = "ready" if mesh["ready"] else f"not ready ({mesh['reason']})"
    counted = "running" in mesh  # among several keys, only an admin's is told of load
    lines = [f"{state}: {mesh['running']} running, {mesh['waiting']} waiting" if counted else state]
    for pipeline in mesh["pipelines"]:
        line = "pipeline {name} of {model}: {state}".format_map(pipeline)
        if pipeline["state"] != "ready" and pipeline["reason"]:
            line += f" ({pipeline['reason']})"
        line += TASKS.get(pipeline.get("task"), "")
        if pipeline["pages"]:
            line += ", context {context} tokens".format_map(pipeline)
        if draft := pipeline.get("draft"):
            line += f", drafts from {'a rounded copy' if draft == pipeline['model'] else draft}"
        if pipeline["pages"] and counted and pipeline.get("causal", True):  # an encoder keeps no KV
            line += ", {pages_used} of {pages} KV pages in use".format_map(pipeline)
            line += ", {pages_cached} cached".format_map(pipeline)
            if pipeline.get("window_pages"):
                line += ", {window_pages_used} of {window_pages} in sliding layers".format_map(pipeline)
                line += ", {window_pages_cached} cached".format_map(pipeline)
            if pipeline.get("state_slots"):
                line += ", {state_slots_used} of {state_slots} state slots in use".format_map(pipeline)
                line += ", {state_slots_cached} cached".format_map(pipeline)
            line += ", free fast slots: {fast_slots}".format_map(pipeline)
        lines += [line, *_totals(pipeline)] if counted else [line]
    for each in mesh.get("on_demand", ()):
        lines.append(
            "{model}, on demand: {state}".format_map(each) + f" ({each['reason']})" * bool(each["reason"])
        )
    members = mesh["gateways"] + mesh["workers"]
    columns = [*COLUMNS, "model"] if len({each["model"] for each in mesh["workers"]}) > 1 else COLUMNS
    rows = [list(map(str.upper, columns)), *([_cell(member, name) for name in columns] for member in members)]
    table = tabulate(rows, tablefmt="plain", disable_numparse=True).splitlines()
    notes = [
        "{role} {pid} on {host}, {state}: {reason}".format_map(each) for each in members if each.get("reason")
    ]
    notes += ["{id}, refused: {reason}".format_map(lease) for lease in mesh["unreadable"]]
    return printable("\n\n".join("\n".join(part) for part in (lines, table, notes) if part))


async def _report(settings: StatusSettings) -> tuple[str, bool]:
    async with call(settings, "/v1/mesh") as response:
        mesh = await response.json()
        return json.dumps(mesh, indent=2) if settings.output == "json" else render(mesh), mesh["ready"]


def status(settings: StatusSettings) -> int:
    report, ready = asyncio.run(_report(settings))
    print(report)
    return 0 if ready else 1
