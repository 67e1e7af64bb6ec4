"""What the commands that compare Baton with llama.cpp share: options, the choice of cases, and exit."""

import argparse
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NoReturn

from baton import kernels
from baton.host.cache import user_cache_folder
from baton.host.hardware import cpu_name, usable_cores
from baton.model.errors import ModelError
from baton.protocol.errors import SetupError
from ops.bench.suite import peer
from ops.bench.suite.rounds import Case
from ops.bench.support.pages import RESULTS

ROOT = Path(__file__).resolve().parents[3]


def main(parser: argparse.ArgumentParser, compare: Callable[[argparse.Namespace], None]) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        compare(arguments)
    except (SetupError, ModelError, OSError) as error:
        sys.exit(f"{parser.prog}: error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


def common_parser(program: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=description)
    add = parser.add_argument
    add("--list", action="store_true", help="name the cases, and run none")
    add("--rounds", type=int, default=3, help="turns for each side of a case (default: 3)")
    add("--docs", type=Path, default=RESULTS, help="the folder for the results, tables and plots")
    add("--cache", type=Path, default=user_cache_folder() / "baton-bench", help="the folder for what is made")
    add("--baton-flags", type=shlex.split, default=[], help="for `baton serve`: --baton-flags='--isa avx2'")
    add("--peer-flags", type=shlex.split, default=[], help="for llama-server: --peer-flags='-fa off'")
    return parser


def select(cases: Sequence[Case], only: Sequence[str], skip: Sequence[str]) -> list[Case]:
    def named(patterns: Sequence[str]) -> set[str]:
        keys = set()
        for pattern in patterns:
            found = {
                case.key
                for case in cases
                if any(
                    fnmatchcase(name, pattern)
                    for name in (case.key, case.name, case.model.key, case.model.size)
                )
            }
            if not found:
                raise SetupError(f"no case matches {pattern!r}; --list names them.")
            keys |= found
        return keys

    wanted = named(only) - named(skip)
    return [case for case in cases if case.key in wanted]


def describe_run() -> dict[str, Any]:
    if not kernels.available():
        raise SetupError("the native kernels are not built; run ops/setup with a C++ compiler installed.")
    git = subprocess.run(
        "git describe --always --dirty", shell=True, cwd=ROOT, capture_output=True, text=True
    )
    return {
        "cpu": cpu_name(),
        "threads": usable_cores(),
        "kernel_set": kernels.kernel_sets()[0],
        "date": datetime.now(UTC).date().isoformat(),
        "baton": git.stdout.strip() or "unknown",
        "peer": peer.VERSION,
    }
