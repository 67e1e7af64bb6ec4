"""`keep_alive`: seconds, or a duration as Go writes it. A negative one is for ever."""

import math
import re
from typing import Annotated

from pydantic import PlainValidator

MAX_CHARS = 64
MAX_SECONDS = 2**63 / 1e9  # Go's longest duration, which is how its clients say for ever
UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}

_NUMBER = r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+"
_PART = re.compile(rf"({_NUMBER})({'|'.join(UNITS)})")
_DURATION = re.compile(rf"[-+]?(?:(?P<bare>{_NUMBER})|(?:{_PART.pattern})+)")


def keep_alive_seconds(value: object) -> float:
    if isinstance(value, str) and len(value) <= MAX_CHARS and (match := _DURATION.fullmatch(value)):
        parts = (float(count) * UNITS[unit] for count, unit in _PART.findall(value))
        value = float(value) if match["bare"] else sum(parts) * (-1 if value[0] == "-" else 1)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("Input should be a number of seconds, or a duration such as '5m' or '1h30m'")
    return float(value) if 0 <= value < MAX_SECONDS else math.inf


KeepAlive = Annotated[float, PlainValidator(keep_alive_seconds, float | str)]
