"""Giving memory back to the system. glibc keeps what a thread has freed until it is asked."""

import ctypes
import gc
from collections.abc import Callable

trim_heap: Callable[[int], object] = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)


def release_memory() -> None:
    """After a model has been dropped, some of whose parts refer to each other."""
    gc.collect()
    trim_heap(0)
