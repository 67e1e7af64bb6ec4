"""Small programs that work on a client's input in a process of their own, within limits that they set.

They import this module, so it imports little.
"""

import contextlib
import resource
import signal
import sys

# How such a process ends if it crashes, or runs out of time, memory or stack. Other signals are from outside.
EXHAUSTED = (-signal.SIGXCPU, -signal.SIGABRT, -signal.SIGSEGV, -signal.SIGBUS, -signal.SIGFPE)


def command_for(module: str) -> list[str]:
    """It imports nothing from the working folder."""
    return [sys.executable, "-P", "-m", module]


def limit_memory(size: int) -> None:
    """Of this process, which then also leaves no core file."""
    _set_limit(resource.RLIMIT_AS, size, size)
    _set_limit(resource.RLIMIT_CORE, 0, 0)


def limit_cpu(seconds: int) -> None:
    """Send this process SIGXCPU once it has computed for so long, counting from its start."""
    signal.signal(signal.SIGXCPU, signal.SIG_DFL)  # a parent that ignores it passes that on
    _set_limit(resource.RLIMIT_CPU, seconds, resource.getrlimit(resource.RLIMIT_CPU)[1])


def _set_limit(kind: int, soft: int, hard: int) -> None:
    with contextlib.suppress(ValueError, OSError):  # already lower, or not on this system
        resource.setrlimit(kind, (soft, hard))
