"""Values to bytes and back, with nothing lost. Checkpoints hold these bytes: only ever add to the format.

The format is MessagePack. Other scalars and tables are extension types. Other containers are arrays that
start with a tag and a kind, so one pass of the packer covers any value and counts all of its depth.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from msgpack import ExtType, Packer, StackError, Unpacker, unpackb

from hubd.errors import StepError
from hubd.values.encoded import Encoded
from hubd.values.large import LARGE_BYTES, Pause, Pieces, with_pauses
from hubd.values.scalars import as_plain
from hubd.values.spool import REFERENCE_MARK
from hubd.values.tables import Table, as_table, frame_library
from hubd.values.views import ListView

MAX_VALUE_BYTES = 32 * 1024 * 1024
MAX_DEPTH = 200

_TAG, _BIG_INT, _DECIMAL, _DATE, _TIME, _DATETIME, _DURATION, _TABLE, _SPOOLED_TABLE = range(1, 10)
_TUPLE, _SET, _FROZENSET, _LIST_VIEW = range(4)

_TAG_EXT = ExtType(_TAG, b"")
_TAG_BYTES = Packer().pack(_TAG_EXT)
_TAGGED = object()
_NATIVE = frozenset({type(None), bool, float, str, bytes, list, dict})
_NATIVE_INTS = range(-(2**63), 2**64)
_NOT_CONTAINER_HEADS = bytes(set(range(256)) - {*range(0x80, 0xA0), *range(0xDC, 0xE0)})
# msgpack reads 1,024 levels. These one-item arrays use up all but MAX_DEPTH of them.
_SPARE_LEVELS = b"\x91" * (1024 - MAX_DEPTH)
_idle_packers: list[Packer] = []
_KEPT_BUFFER_BYTES = 16 << 10
_PIECE_BYTES = 32 << 10


class Unstorable(StepError):
    def __init__(self, message: str) -> None:
        super().__init__("Unstorable", message, final=True)


def encode(value: Any, *, pausing: bool = False) -> bytes:
    try:
        data = _pack(with_pauses(value) if pausing else value)
        if len(data) > MAX_DEPTH:
            _check_depth(data)
    except (TypeError, ValueError, RecursionError, StackError) as error:
        raise Unstorable(_find_fault(value, [], set()) or f"the value cannot be stored: {error}") from None
    return data


def encode_fields(fields: dict[str, Any], *, pausing: bool = False) -> bytes:
    """The same bytes as `encode`, for a mapping some of whose values may be Encoded."""
    for value in fields.values():
        if type(value) is Encoded:
            break
    else:
        return encode(fields, pausing=pausing)
    parts = [_map_head(len(fields))]
    for name, value in fields.items():
        if type(value) is Encoded:
            parts += _key(name), value.data
        else:
            parts.append(encode({name: value}, pausing=pausing)[1:])
    return b"".join(parts)


_map_head = lru_cache(maxsize=64)(lambda length: Packer().pack_map_header(length))
_key = lru_cache(maxsize=4096)(encode)


def decode(data: bytes) -> Any:
    read: Any = unpackb if len(data) <= LARGE_BYTES else _unpack_in_pieces
    return read(
        data,
        ext_hook=_read_extension,
        list_hook=_read_array if data.find(_TAG_BYTES) >= 0 else None,
        strict_map_key=False,
        unicode_errors="surrogatepass",
    )


def _unpack_in_pieces(data: bytes, **options: Any) -> Any:
    return _reader(data, **options).unpack()


def _reader(*parts: bytes, **options: Any) -> Unpacker:
    size = sum(map(len, parts))
    return Unpacker(Pieces(*parts), read_size=min(size, _PIECE_BYTES), max_buffer_size=size, **options)


def check_size(data: bytes, what: str) -> bytes:
    if len(data) > MAX_VALUE_BYTES:
        raise Unstorable(
            f"{what} is {len(data) / 2**20:,.1f} MiB, over the limit of {MAX_VALUE_BYTES >> 20} MiB;"
            " pass many rows as a table, and other large data in a file"
        )
    return data


def _pack(value: Any) -> bytes:
    # Each use has a packer to itself, which is safe in threads and when re-entered.
    try:
        packer = _idle_packers.pop()
    except IndexError:
        packer = Packer(default=_packable, strict_types=True, unicode_errors="surrogatepass", buf_size=512)
    data: bytes = packer.pack(value)
    if len(data) < _KEPT_BUFFER_BYTES:
        _idle_packers.append(packer)
    return data


def _check_depth(data: bytes) -> None:
    if len(data) < 4096 and len(data.translate(None, _NOT_CONTAINER_HEADS)) <= MAX_DEPTH:
        return
    _reader(_SPARE_LEVELS, data).skip()


def _extension(code: int, data: bytes) -> Any:
    return tuple.__new__(ExtType, (code, data))  # skips the constructor's slow checks


def _write_int(value: int) -> Any:
    if value in _NATIVE_INTS:
        return value
    return _extension(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True))


def _write_clock(code: int, value: datetime | time) -> Any:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return _extension(code, f"{value.isoformat()} {value.fold} {zone or ''}".encode())


def _read_clock(kind: type[datetime] | type[time], data: bytes) -> datetime | time:
    text, fold, zone = data.decode().split(" ", 2)
    value = kind.fromisoformat(text)
    if zone or fold == "1":
        return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=int(fold))
    return value


def _write_table(table: Table) -> Any:
    length, stored = len(table).to_bytes(8, "big"), table.stored()
    if isinstance(stored, bytes):
        return _extension(_TABLE, length + stored)
    return _extension(_SPOOLED_TABLE, length + REFERENCE_MARK + stored.encode())


def _rank(member: Any) -> tuple[int, Any]:
    """A set's own order differs between processes, and equal values should give equal bytes."""
    if isinstance(member, tuple):
        return 1, list(map(_rank, member))
    if isinstance(member, frozenset):
        return 2, sorted(map(_rank, member))
    return 0, _pack(member)


_WRITERS: dict[type, Callable[[Any], Any]] = {
    int: _write_int,
    Decimal: lambda value: _extension(_DECIMAL, str(value).encode()),
    date: lambda value: _extension(_DATE, value.isoformat().encode()),
    time: lambda value: _write_clock(_TIME, value),
    datetime: lambda value: _write_clock(_DATETIME, value),
    timedelta: lambda value: _extension(_DURATION, b"%d" % (value // timedelta.resolution)),
    Table: _write_table,
    tuple: lambda value: [_TAG_EXT, _TUPLE, *value],
    set: lambda value: [_TAG_EXT, _SET, *sorted(value, key=_rank)],
    frozenset: lambda value: [_TAG_EXT, _FROZENSET, *sorted(value, key=_rank)],
    ListView: lambda view: [_TAG_EXT, _LIST_VIEW, view.name, view.count, view.key, view.found, view.table],
}
_READERS: dict[int, Callable[[bytes], Any]] = {
    _TAG: lambda data: _TAGGED,
    _BIG_INT: lambda data: int.from_bytes(data, "big", signed=True),
    _DECIMAL: lambda data: Decimal(data.decode()),
    _DATE: lambda data: date.fromisoformat(data.decode()),
    _TIME: lambda data: _read_clock(time, data),
    _DATETIME: lambda data: _read_clock(datetime, data),
    _DURATION: lambda data: timedelta(microseconds=int(data)),
    _TABLE: lambda data: Table(int.from_bytes(data[:8], "big"), data[8:]),
    _SPOOLED_TABLE: lambda data: Table(int.from_bytes(data[:8], "big"), data[-64:].decode()),
}
_CONTAINERS: dict[int, Callable[[list[Any]], Any]] = {
    _TUPLE: tuple,
    _SET: set,
    _FROZENSET: frozenset,
    _LIST_VIEW: lambda fields: ListView(*fields),
}


def _packable(value: Any) -> Any:
    if type(value) is Pause and type(value := value.value) in _NATIVE:
        return value
    if type(value) not in _WRITERS:
        value = as_table(value) if frame_library(value) else as_plain(value)
        if type(value) in _NATIVE:
            return value
        if type(value) not in _WRITERS:
            raise TypeError(f"{type(value).__name__} is not a type that hubd stores")
    return _WRITERS[type(value)](value)


def _read_extension(code: int, data: bytes) -> Any:
    if code not in _READERS:
        raise ValueError(f"the stored value has the unknown type {code}; a newer hubd may have written it")
    return _READERS[code](data)


def _read_array(items: list[Any]) -> Any:
    return _CONTAINERS[items[1]](items[2:]) if items and items[0] is _TAGGED else items


def _find_fault(value: Any, path: list[str], parents: set[int]) -> str | None:
    """Say where and why encoding failed. Only a failure pays for this walk."""
    if not isinstance(value, dict | list | tuple | set | frozenset):
        try:
            _pack(value)
        except (TypeError, ValueError) as error:
            return _fault(path, str(error))
        return None
    if id(value) in parents:
        return _fault(path, "it contains itself")
    if len(parents) >= MAX_DEPTH:
        return _fault(path, f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    parents.add(id(value))
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        step = f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r:.60}]"
        for part in (key, child):
            if fault := _find_fault(part, [*path, step], parents):
                return fault
    parents.remove(id(value))
    return None


def _fault(path: list[str], reason: str) -> str:
    place = "".join(path[:12]).removeprefix(".") + ("..." if len(path) > 12 else "")
    return f"the value{place and f' at {place}'} cannot be stored: {reason}"
