"""Programs that a test needs and a developer may lack."""

import os
import shutil

import pytest

# With no forced inlining or unrolling the kernels compile several times faster, and give the same bits.
COMPACT_BUILD = ("-DBATON_ALWAYS=", "-DBATON_UNROLL=")


def missing(reason):
    """Skips the test, or in CI fails it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def ccache():
    """The words to put before a compiler, so that it builds only what has changed. ccache is optional."""
    return ["ccache"] if shutil.which("ccache") else []


def program(name):
    if not shutil.which(name):
        missing(f"{name} is not installed")
    return name
