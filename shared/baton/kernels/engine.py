"""Starts compute threads on the fastest kernel set that proves it gives the scalar set's bits."""

from functools import cache

import structlog

from baton.kernels import _native

# Chunks of 1 to 7 rows reach every tile height.
_CHECK_TOKENS, _CHECK_LONGEST_CHUNK = 28, 7
# Of the scalar set's digests, which are the same on every machine and slow to compute.
SCALAR_SUM = 0x281FC63499AE44F8


def kernel_seconds(engine: _native.Engine) -> dict[str, float]:
    return dict(zip(("products", "attention", "elementwise", "sampling"), engine.seconds, strict=True))


def _digests(kernel_set: str) -> list[int]:
    return [
        _native.self_check_digest(kernel_set, each, 1, _CHECK_TOKENS, _CHECK_LONGEST_CHUNK)
        for each in _native.Format
    ]


@cache
def trusted_kernel_set(first_choice: str | None = None) -> str:
    """`first_choice` or the fastest set; failing the self-check, the next one down that passes."""
    sets = _native.kernel_sets()
    if first_choice is not None and first_choice not in sets:
        raise ValueError(f"This CPU cannot run the kernel set {first_choice!r}; it runs {', '.join(sets)}.")
    for name in sets[sets.index(first_choice or sets[0]) : -1]:
        if sum(found := _digests(name)) % 2**64 == SCALAR_SUM or found == _digests("scalar"):
            return name
        structlog.get_logger().warning(
            "A kernel set disagrees with the scalar one on this machine; stepping down", kernel_set=name
        )
    return "scalar"


def start_engine(threads: int, kernel_set: str | None = None) -> _native.Engine:
    return _native.Engine(trusted_kernel_set(kernel_set), threads)
