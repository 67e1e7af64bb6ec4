"""How many draft tokens a step should check, given what each further row costs."""

from collections.abc import Iterable


def worth_checking(acceptance: Iterable[float], tokens: float, seconds: Iterable[float]) -> int:
    """The number of draft tokens that gives the most tokens a second.

    `acceptance` has each one's probability, likeliest first. The step gives `tokens` without any. `seconds`
    has its time with none, then with one, and so on, for as many as it has room for.
    """
    times = iter(seconds)
    if not (base := next(times, 0.0)):
        return 0
    best, count = tokens / base, 0
    for taken, (chance, time) in enumerate(zip(acceptance, times, strict=False), 1):
        tokens += chance
        if tokens > best * time:
            best, count = tokens / time, taken
    return count
