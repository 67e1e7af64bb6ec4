"""`baton list`: the models on this machine, and the room that they take."""

import json
import sys
import time
from datetime import UTC, datetime
from typing import Any

from baton.cli.client.http import printable
from baton.cli.client.table import duration, table
from baton.cli.library.settings import ListSettings
from baton.library.listing import Holding, holdings
from baton.library.packed import PackedCopies
from baton.model.checkpoint.stores.entry import Folders
from baton.text.sizes import size

COLUMNS = ("name", "store", "precision", "size", "packed", "last use")
UNCLAIMED = "These are packed copies of a model that has changed or gone. `baton rm {}` frees them."


def list_models(settings: ListSettings) -> int:
    folders = Folders()
    models, unclaimed = holdings(folders)
    rows = [*map(_model_row, models), *map(_packed_row, unclaimed)]
    if settings.output == "json":
        print(json.dumps(rows, indent=2))
    elif rows:
        print(_render(rows))
    else:
        print("There are no models on this machine. `baton pull OWNER/MODEL` downloads one.")
    for folder, reason in folders.unreadable.items():
        print(
            printable(f"baton: cannot read {folder}: {reason}. Its models are not listed."), file=sys.stderr
        )
    return 0


def _model_row(holding: Holding) -> dict[str, Any]:
    summary, model, packed = holding.summary, holding.summary.model, holding.packed
    packed_bytes, used = packed.bytes if packed else 0, holding.last_use
    return {
        "name": model.name,
        "store": model.store,
        "path": str(model.path),
        "kind": summary.kind or None,
        "images": summary.reads_images,
        "precision": summary.precision or None,
        "bytes": model.bytes + packed_bytes,
        "packed_bytes": packed_bytes,
        "packed": packed.precisions if packed else [],
        "last_use": used and datetime.fromtimestamp(used, UTC).isoformat(timespec="seconds"),
        "refusal": summary.refusal,
    }


def _packed_row(copies: PackedCopies) -> dict[str, Any]:
    held = copies.bytes
    return {
        "name": copies.name,
        "store": "cache",
        "path": str(copies.folder),
        **dict.fromkeys(("kind", "precision")),
        "images": False,
        "bytes": held,
        "packed_bytes": held,
        "packed": copies.precisions,
        "last_use": None,
        "refusal": UNCLAIMED.format(copies.name),
    }


def _render(rows: list[dict[str, Any]]) -> str:
    notes = [_note(row["name"], row["refusal"]) for row in rows if row["refusal"]]
    heading = ["", "Baton cannot run those that are marked."] if notes else []
    return printable("\n".join([table(COLUMNS, map(_cells, rows)), *heading, *notes]))


def _note(name: str, refusal: str) -> str:
    return " ".join(["*", *[f"{name}:"] * (name not in refusal), *refusal.split()])


def _cells(row: dict[str, Any]) -> list[str]:
    rounded = ", ".join(each for each in row["packed"] if each != "none")
    packed = size(row["packed_bytes"]) + (f" ({rounded})" if rounded else "")
    used = row["last_use"] and datetime.fromisoformat(row["last_use"]).timestamp()
    return [
        row["name"] + " *" * bool(row["refusal"]),
        row["store"],
        row["precision"] or "",
        size(row["bytes"]),
        packed if row["packed_bytes"] else "",
        f"{duration(time.time() - used)} ago" if used else "",
    ]
