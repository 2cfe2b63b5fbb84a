"""Large values, which the daemon converts in a thread.

The converters are C code, which keeps the GIL until it calls back into Python. So it is given cause to.
"""

from io import BytesIO
from itertools import islice
from typing import Any

from hubd.values.encoded import Encoded

LARGE_BYTES = 256 << 10
_LARGE_COUNT = 10_000
_FEW = 32
_DEPTH = 6
_PAUSES = 500
_CONTAINERS = frozenset({dict, list, tuple, set, frozenset})
_SINGLE = frozenset({int, float, bool, type(None)})


class Pause:
    """Stands for its value. An encoder does not know it, and has to ask."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Pieces:
    """A file of these bytes. A decoder has to ask for each piece."""

    def __init__(self, *parts: bytes) -> None:
        self._parts = [BytesIO(part) for part in parts]

    def read(self, size: int) -> bytes:
        return next(filter(None, (part.read(size) for part in self._parts)), b"")


def is_large(value: Any) -> bool:
    return _count(value, _DEPTH) > _LARGE_COUNT


def _count(value: Any, depth: int) -> int:
    """Roughly how many values it holds. Where there are many, the first stands for all."""
    kind = type(value)
    if kind is str or kind is bytes:
        return 1 + len(value) // 256
    if kind is Encoded:
        return 1 + len(value.data) // 256
    if not depth or kind not in _CONTAINERS or not value:
        return 1
    parts = value.values() if kind is dict else value
    if len(value) > _FEW:
        return len(value) * _count(next(iter(parts)), depth - 1)
    count = 0
    for part in parts:
        count += 1 if type(part) in _SINGLE else _count(part, depth - 1)
    return count


def with_pauses(value: Any, depth: int = _DEPTH) -> Any:
    """A shallow copy that encodes to the same bytes, and lets other threads run meanwhile."""
    kind = type(value)
    if not depth or (kind is not dict and kind is not list):
        return value
    copy, many = value.copy(), len(value) > _FEW
    for place in islice(value if kind is dict else range(len(value)), 0, None, len(value) // _PAUSES + 1):
        copy[place] = Pause(value[place] if many else with_pauses(value[place], depth - 1))
    return copy
