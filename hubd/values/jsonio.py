"""Values as JSON. Numbers keep every digit, NaN and infinities are null, and times are ISO 8601."""

import json
from decimal import Decimal
from os import PathLike
from typing import Any

import msgspec

from hubd.errors import Invalid
from hubd.values.large import LARGE_BYTES, Pause, with_pauses
from hubd.values.scalars import PLAIN_TYPES, as_plain
from hubd.values.tables import Table, as_table, frame_library
from hubd.values.views import ListView

MAX_DEPTH = 100


class TooDeep(ValueError):
    pass


def _substitute(value: Any) -> Any:
    if type(value) is Pause:
        return value.value
    if type(value) in PLAIN_TYPES:
        raise TypeError("msgspec cannot write this value as a key")
    if isinstance(value, ListView) and value.table is None:
        return {"list": value.name, "rows": len(value)}
    if isinstance(value, Table | ListView):
        return list(value)
    if frame_library(value):
        return list(as_table(value))
    plain = as_plain(value)
    return plain if type(plain) in PLAIN_TYPES else str(value)


def _substitute_exactly(value: Any) -> Any:
    substitute = _substitute(value)
    if isinstance(substitute, str) and not isinstance(value, str | PathLike):
        raise Invalid(f"A value of type {type(value).__name__} cannot be sent as JSON; convert it first")
    return substitute


_encode = msgspec.json.Encoder(enc_hook=_substitute, decimal_format="number").encode
_encode_exactly = msgspec.json.Encoder(enc_hook=_substitute_exactly, decimal_format="number").encode
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def dumps(value: Any, *, pausing: bool = False) -> bytes:
    """Bytes become base64, and a key that is not text becomes its own JSON."""
    try:
        return _encode(with_pauses(value) if pausing else value)
    except (TypeError, ValueError):
        return _dump_by_parts(value)


def dumps_given(value: Any) -> bytes:
    """For what a caller sends, where an unknown object's text must not pass for the object."""
    try:
        return _encode_exactly(value)
    except (TypeError, ValueError):
        return _dump_by_parts(value)


def _dump_by_parts(value: Any) -> bytes:
    """For what msgspec refuses: odd keys, lone surrogates, decimal NaN, integers of over 4,300 digits."""
    if type(value) not in PLAIN_TYPES:
        value = _substitute(value)
    if isinstance(value, dict):
        pairs = [_dump_key(key) + b":" + _dump_by_parts(item) for key, item in value.items()]
        return b"{%b}" % b",".join(pairs)
    if isinstance(value, list | tuple | set | frozenset):
        return b"[%b]" % b",".join(map(_dump_by_parts, value))
    if isinstance(value, str):
        return json.dumps(value).encode()
    if type(value) is int:
        value = Decimal(value)
    return b"null" if isinstance(value, Decimal) and not value.is_finite() else _encode(value)


def _dump_key(key: Any) -> bytes:
    text = _dump_by_parts(key)
    return text if text.startswith(b'"') else _encode(text.decode())


class _AnyValue(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return True


class _Item(metaclass=_AnyValue):
    """A type that the decoder does not know, so it has to ask about each item."""


_decode_items = msgspec.json.Decoder(list[_Item], dec_hook=lambda _, item: item, float_hook=Decimal).decode
_split_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _decode_pausing(data: Any, depth: int = 3) -> Any:
    """Lets other threads run between the items of a long list."""
    if len(data) <= LARGE_BYTES or not depth:
        return _decode(data)
    start = (data[:64].encode() if isinstance(data, str) else bytes(memoryview(data)[:64])).lstrip()[:1]
    if start == b"{":
        return {name: _decode_pausing(raw, depth - 1) for name, raw in _split_fields(data).items()}
    return _decode_items(data) if start == b"[" else _decode(data)


def loads(data: bytes | str, *, pausing: bool = False) -> Any:
    """Fractions arrive as Decimal. Raises ValueError."""
    try:
        value = _decode_pausing(data) if pausing else _decode(data)
        too_deep = len(data) > 2 * MAX_DEPTH and _is_too_deep(value)
    except RecursionError:
        too_deep = True
    except ArithmeticError:
        raise ValueError("a number in the JSON is out of range") from None
    if too_deep:
        raise TooDeep(f"the JSON is nested deeper than the limit of {MAX_DEPTH} levels")
    return value


def _is_too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True
