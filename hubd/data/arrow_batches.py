"""The Arrow side of preparing a write. It passes only what plainly fits; the rest is judged cell by cell."""

import hashlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hubd.data.table_writer import pieces_of
from hubd.data.text_readings import may_hold, some_hold
from hubd.store.list_layout import refusal
from hubd.values.arrow import python_schema
from hubd.values.tables import Table

ARROW_TYPES = {
    "none": pa.null(),
    "str": pa.string(),
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "naive": pa.timestamp("us"),
    "aware": pa.timestamp("us", "UTC"),
    "datetime": pa.timestamp("us", "UTC"),
    "duration": pa.duration("us"),
    "bytes": pa.binary(),
}
_KIND_TESTS = {
    "none": [pa.types.is_null],
    "str": [pa.types.is_string, pa.types.is_large_string, lambda kind: isinstance(kind, pa.JsonType)],
    "int": [pa.types.is_integer],
    "float": [pa.types.is_floating],
    "decimal": [pa.types.is_decimal],
    "bool": [pa.types.is_boolean],
    "date": [pa.types.is_date],
    "time": [pa.types.is_time],
    "aware": [lambda kind: pa.types.is_timestamp(kind) and kind.tz is not None],
    "naive": [pa.types.is_timestamp],
    "duration": [pa.types.is_duration],
    "bytes": [pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary],
    "list": [pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list],
    "dict": [pa.types.is_struct, pa.types.is_map],
    "any": [pa.types.is_union],
}
# COPY's text format, which Postgres reads a fifth quicker than CSV. Arrow refuses a bare quote.
_COPY_TEXT = pyarrow.csv.WriteOptions(
    include_header=False, batch_size=4096, delimiter="\t", quoting_style="none"
)
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", '"': "\\042"}
_THREADS = 2
_Encoded = tuple[int, bytes, Any, str]  # A piece's count, form, text and digest.


def columns_of(table: Table) -> dict[str, Any]:
    arrow = table.to_arrow()
    return dict(zip(arrow.column_names, arrow.columns, strict=True))


def column_pieces(table: Table, names: Collection[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    for piece in pieces_of(table):
        yield len(piece), {name: piece[name] for name in names}


def converts(column: Any, kind: str) -> bool:
    """Whether these numbers all become ints, or floats, with nothing lost."""
    if kind == "decimal" or (kind == "float" and pa.types.is_decimal(column.type)):
        return False
    try:
        for chunk in column.chunks:
            chunk.cast(ARROW_TYPES[kind])
    except pa.ArrowException:
        return False
    return True


def kind_of_column(name: str, column: Any) -> str:
    if column.type == pa.uint64() and (pc.max(column).as_py() or 0) >= 2**63:
        return "decimal"
    for kind, tests in _KIND_TESTS.items():
        if any(test(column.type) for test in tests):
            return kind
    raise refusal(f"column '{name}' is of the Arrow type {column.type}, which a list cannot hold")


def python_values(name: str, column: Any) -> list[Any]:
    try:
        if coarse := python_schema(pa.schema([(name, column.type)])):
            column = column.cast(coarse.field(0).type)  # Refuses to drop nanoseconds.
        # Asking for dicts takes a slower path.
        values: list[Any] = column.to_pylist(maps_as_pydicts="strict" if "map<" in str(column.type) else None)
    except (pa.ArrowException, OverflowError, ValueError, KeyError) as error:
        raise refusal(f"column '{name}': {error}") from None
    return values


def fitted(name: str, column: Any, kind: str, *, keep_arrow: bool) -> Any:
    """The column as Arrow's CSV writer can give it to Postgres, or else as a list of values."""
    try:
        if keep_arrow and (ready := _ready(column, kind_of_column(name, column), kind)) is not None:
            return ready
    except (pa.ArrowException, OverflowError, ValueError):
        pass
    return python_values(name, column)


def _ready(column: Any, found: str, kind: str) -> Any:
    if found == "none":
        return column
    if kind == "decimal":
        narrow = pa.types.is_decimal128(column.type) and 0 <= column.type.scale <= 38
        return column if narrow or found == "int" else None
    if kind in ("bytes", "duration") or kind not in ARROW_TYPES:
        return None
    if found != kind and {found, kind} != {"int", "float"}:
        return None
    if kind == "str":
        return column if _is_text(column) and not some_hold(column, "\0") else None
    column = column.cast(ARROW_TYPES[kind])  # Raises if anything would be lost.
    if kind == "aware":
        column = column.cast(ARROW_TYPES["naive"])  # Much quicker to write, and Postgres reads it as UTC.
    if kind in ("date", "naive", "aware"):
        lowest, highest = pc.min_max(column.cast(ARROW_TYPES["naive"])).values()
        bounds = pa.array([datetime.min, datetime.max]).cast(pa.int64()).to_pylist()
        if lowest.is_valid and not bounds[0] <= lowest.value <= highest.value <= bounds[1]:
            return None
    return column


def _is_text(column: Any) -> bool:
    return column.type in (pa.string(), pa.large_string())


def is_sound_key(columns: dict[str, Any]) -> bool:
    """False if the key may be null or repeated somewhere."""
    if any(column.null_count or pa.types.is_floating(column.type) for column in columns.values()):
        return False
    table = pa.table(list(columns.values()), names=[str(number) for number in range(len(columns))])
    first = table.column(0)
    if pc.all(pc.less(first[:-1], first[1:])).as_py():
        return True
    return bool(table.group_by(table.column_names).aggregate([]).num_rows == table.num_rows)


def write_copy_file(
    path: str, pieces: Iterable[tuple[int, dict[str, Any]]], kinds: dict[str, str], position: int
) -> dict[str, Any]:
    """Writes the rows with their positions, and returns the batch's `fingerprint` and `pieces`."""
    encoding, digests, sizes = hashlib.sha256(), [], []
    with Path(path).open("wb") as file:
        for count, form, text, digest in _encoded(pieces, kinds, position):
            file.write(text)
            encoding.update(form)
            digests.append(digest)
            sizes.append((count, text.size))
    return {"fingerprint": (encoding.hexdigest(), *digests), "pieces": sizes}


def _encoded(
    pieces: Iterable[tuple[int, dict[str, Any]]], kinds: dict[str, str], position: int
) -> Iterator[_Encoded]:
    with ThreadPoolExecutor(_THREADS) as threads:
        running: deque[Future[_Encoded]] = deque()
        for count, columns in pieces:
            running.append(threads.submit(_encode, columns, kinds, position, count))
            position += count
            if len(running) > _THREADS:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _encode(columns: dict[str, Any], kinds: dict[str, str], position: int, count: int) -> _Encoded:
    arrays = [
        pa.array(column, pa.large_string()) if isinstance(column, list) else column
        for column in columns.values()
    ]
    table = pa.table([pa.arange(position, position + count), *map(_escaped, arrays)], names=["", *columns])
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(table, sink, _COPY_TEXT)
    form = repr(
        (pa.__version__, _ESCAPES, sorted(kinds.items()), table.schema.names, table.schema.types, count)
    ).encode()
    digest = hashlib.sha256(form)
    digest.update(text := sink.getvalue())
    return count, form, text, digest.hexdigest()[:32]


def _escaped(column: Any) -> Any:
    for character in may_hold(column, "".join(_ESCAPES)) if _is_text(column) else "":
        column = pc.replace_substring(column, character, _ESCAPES[character])
    return column.cast(pa.large_string()).fill_null("\\N") if column.null_count else column
