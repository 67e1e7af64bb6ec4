"""Rows and times, as `baton list` and `baton ps` print them."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate

from baton.cli.client.http import printable

UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Names come from other programs' files or from a server, so each cell is made one plain line."""
    cells = ([" ".join(printable(cell).split()) or "-" for cell in row] for row in rows)
    return tabulate([list(map(str.upper, columns)), *cells], tablefmt="plain", disable_numparse=True)


def duration(seconds: float) -> str:
    """In its largest unit."""
    unit, length = next((each for each in UNITS if seconds >= each[1]), UNITS[-1])
    count = max(0, int(seconds // length))
    return f"{count:,} {unit}{'' if count == 1 else 's'}"
