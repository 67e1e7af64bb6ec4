"""Giving memory back to the system. glibc keeps what a thread has freed until it is asked."""

import ctypes
import gc
from collections.abc import Callable

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
THRESHOLD_BYTES = 2**20

_libc = ctypes.CDLL(None)
trim_heap: Callable[[int], object] = getattr(_libc, "malloc_trim", lambda _: None)


def hold_thresholds() -> None:
    """Or glibc raises them as large blocks are freed, and each thread keeps tens of MB that no trim frees."""
    for parameter in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        getattr(_libc, "mallopt", lambda *_: None)(parameter, THRESHOLD_BYTES)


def release_memory() -> None:
    """After a model has been dropped, some of whose parts refer to each other."""
    gc.collect()
    trim_heap(0)
