"""A cache that drops what was used longest ago."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class LruCache(Generic[V]):
    """The newest entry stays, whatever its size."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._entries: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()

    def get(self, name: Hashable) -> V | None:
        if name not in self._entries:
            return None
        self._entries.move_to_end(name)
        return self._entries[name][0]

    def put(self, name: Hashable, value: V, size: int = 1) -> V:
        if replaced := self._entries.pop(name, None):
            self._room += replaced[1]
        self._room -= size
        while self._room < 0 and self._entries:
            self._room += self._entries.popitem(last=False)[1][1]
        self._entries[name] = value, size
        return value
