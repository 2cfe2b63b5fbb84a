"""Frees large values bit by bit. Python would free one at one go, while nothing else could run."""

import sys
import threading
import time
from contextlib import suppress
from typing import Any

from hubd.values.large import is_large

_LOOK_SECONDS = 0.1
# A value that is still in use after this long is left to Python.
_HELD_SECONDS = 120
_AT_ONCE = 1000
_held: dict[int, tuple[Any, float]] = {}
_lock = threading.Lock()
_sweeper: threading.Thread | None = None


def dispose_later(value: Any) -> None:
    """Takes a list or a mapping apart once nothing else refers to it. Safe for a value that is in use."""
    global _sweeper
    if type(value) in (dict, list) and value:
        with _lock:
            _held.setdefault(id(value), (value, time.monotonic() + _HELD_SECONDS))
            if _sweeper is None:
                _sweeper = threading.Thread(target=_sweep, name="disposal", daemon=True)
                _sweeper.start()


def holds_any() -> bool:
    return _sweeper is not None


def _sweep() -> None:
    global _sweeper
    while True:
        time.sleep(_LOOK_SECONDS)
        with _lock:
            if not _held:
                _sweeper = None
                return
            now = time.monotonic()
            ended = [key for key, held in _held.items() if _is_alone(held) or held[1] < now]
            owners = [[_held.pop(key)[0]] for key in ended]
        while owners:
            # A part that is shared may change while it is sized up. Python then frees the rest.
            with suppress(RuntimeError, StopIteration):
                _free(owners.pop(), later=False)


def _holders_of_first(owner: Any) -> int:
    return sys.getrefcount(owner[0])


_OWNER_ALONE = _holders_of_first([[]])


def _is_alone(owner: Any) -> bool:
    """Whether only `owner` refers to its first item."""
    return _holders_of_first(owner) == _OWNER_ALONE


def _free(owner: list[Any], *, later: bool) -> None:
    if type(owner[0]) in (dict, list) and _is_alone(owner):
        _take_apart(owner.pop())
    elif later:
        dispose_later(owner.pop())


def _take_apart(container: Any) -> None:
    while container:
        if type(container) is list and len(container) > _AT_ONCE and not is_large(container[-1]):
            del container[-_AT_ONCE:]
        elif is_large((owner := [container.pop() if type(container) is list else container.popitem()[1]])[0]):
            _free(owner, later=True)
