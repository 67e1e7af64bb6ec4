"""Sends valid requests with several fields at their limits to a server whose memory is capped.

From the repository's root, on Linux: python -m ops.bench.limits
It exits 1 if a neighbour's stream was harmed, an epoch ended, or a request failed with a server's error.
"""

import argparse
import sys
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np

from baton.model.checkpoint.reader import open_checkpoint
from ops.bench.support.pages import publish, table
from tests.support.gateway.heavy import heavy_requests
from tests.support.gateway.siege import Siege, besiege
from tests.support.servers import SMOL

HOLD_SECONDS = 1.0


def report(siege: Siege, seed: int) -> str:
    overflows = "context_length_exceeded"  # which the Responses API gives as a stream's only event
    refused = [each for each in siege.answers if (each.status or 200) >= 400 or each.code == overflows]
    served = [each for each in siege.answers if each not in refused]
    errors = Counter(each.code for each in served if each.code)
    ended = ", ".join(f"{count} with `{code}`" for code, count in errors.items()) or "none"
    rows = [
        [
            title,
            len(some),
            *(f"{s:.2f}" for s in np.percentile([each.seconds for each in some], [50, 99, 100])),
        ]
        for title, some in (("Served", served), ("Refused", refused))
        if some
    ]
    peaks = ", ".join(f"{name} {size / 1e6:,.0f} MB" for name, size in siege.growth.items())
    return (
        f"{table(['Requests', 'Count', 'Median, s', '99%', 'Longest'], rows)}\n\n"
        f"Seed {seed}. Served requests that ended in an error: {ended}.\n"
        f"Of the neighbour's {siege.streams:,} streams, {siege.altered} were lost or altered, "
        f"and {siege.epochs_ended} epochs ended.\nPeak memory above idle: {peaks}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--smoke", action="store_true", help="leave the docs alone")
    options = parser.parse_args()
    spec = open_checkpoint(SMOL).spec
    requests = islice(heavy_requests(options.seed, spec.vocab, spec.context), options.requests)
    with tempfile.TemporaryDirectory() as folder:
        flags = "--quant", "int8", "--kv-memory", "1GiB", "--draft", "off"
        siege = besiege(SMOL, Path(folder), requests, *flags, hold=HOLD_SECONDS)
    for number, answer in enumerate(siege.answers):
        print(number, answer, file=sys.stderr)
    publish("reliability.md", "limits", report(siege, options.seed), write=not options.smoke)
    failed = any((each.status or 200) >= 500 or each.code == "internal" for each in siege.answers)
    return int(bool(failed or siege.altered or siege.epochs_ended))


if __name__ == "__main__":
    sys.exit(main())
