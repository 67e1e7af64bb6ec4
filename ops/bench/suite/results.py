"""A case's result, and the file that keeps the latest of each. Both sides of a ratio come from one run."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from baton.protocol.errors import SetupError

VERSION = 2
UNTIMED = ("MB", "nats", "pages", "tokens")  # units of figures that other programs cannot disturb
QUIET_CORES = 0.1  # the most that other programs may use, on average, beside a timing that counts


@dataclass(frozen=True)
class Series:
    name: str
    samples: list[float]  # one a round
    flags: str = ""

    @property
    def value(self) -> float:
        return median(self.samples)


@dataclass(frozen=True)
class Result:
    table: str
    model: str
    title: str
    unit: str
    ours: Series
    other: Series
    details: dict[str, Any] = field(default_factory=dict)
    run: dict[str, Any] = field(default_factory=dict)  # the CPU, the versions and the date
    slower: list[Series] = field(default_factory=list)  # peers that Baton led by more than `other`

    @property
    def ratio(self) -> float:
        return self.ours.value / self.other.value if self.other.value else math.nan

    @property
    def bandwidth_share(self) -> float | None:
        if "bytes_per_token" not in self.details:
            return None
        read = self.details["bytes_per_token"] * self.ours.value
        return float(read / median(self.details["read_bytes_per_second"]))

    @property
    def disturbance(self) -> str:
        """A warning to show beside a timing that was taken on a busy machine, or nothing."""
        cores = self.run.get("foreign_cores", 0)
        is_disturbed = self.unit not in UNTIMED and cores > QUIET_CORES
        return f"disturbed: other programs used {cores:.2f} cores" if is_disturbed else ""

    def __str__(self) -> str:
        sides = ", ".join(f"{side.name} {side.value:.4g}" for side in (self.ours, self.other, *self.slower))
        text = f"{sides} {self.unit}: {self.ratio:.2f}×"
        if self.disturbance:
            text += f" ({self.disturbance})"
        if (share := self.bandwidth_share) is not None:
            text += f"; {share:.0%} of {median(self.details['read_bytes_per_second']) / 1e9:.1f} GB/s"
        for name, reason in self.details.get("refusals", {}).items():
            text += f"; {name} cannot load it: {reason}"
        if note := self.details.get("note"):
            text += f"; {note}"
        return f"{text}; rounds: {len(self.ours.samples)}"


def _result(case: dict[str, Any]) -> Result:
    sides = {name: Series(**case[name]) for name in ("ours", "other")}
    return Result(**case | sides | {"slower": [Series(**each) for each in case.get("slower", ())]})


def read_results(path: Path) -> dict[str, Result]:
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_text())
        if stored["version"] != VERSION:
            raise SetupError(
                f"{path} has version {stored['version']}, not {VERSION}; delete it and measure again."
            )
        return {key: _result(case) for key, case in stored["cases"].items()}
    except (ValueError, TypeError, LookupError, AttributeError):
        raise SetupError(f"{path} is damaged; restore it, or delete it and measure again.") from None


def merge_result(path: Path, key: str, result: Result) -> None:
    """Replaces one case whole and keeps the others."""
    cases = {name: asdict(case) for name, case in sorted((read_results(path) | {key: result}).items())}
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps({"version": VERSION, "cases": cases}, indent=1) + "\n")
    partial.replace(path)
