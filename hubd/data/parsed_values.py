"""Columns of values that a format has parsed already, as JSON and workbooks do."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from itertools import chain, repeat
from typing import Any

import pyarrow as pa

from hubd.data.chunks import Chunk, Reject, Typed, Untyped
from hubd.data.headers import check_width, column_names, match_key
from hubd.data.nested_arrow import nested_array
from hubd.data.text_readings import trimmed
from hubd.data.text_values import EXPECTED
from hubd.values import jsonio
from hubd.values.types import conform

MAX_CELLS = 50_000_000

_NUMBERS = {int, float, Decimal}
_NOT_TEXT = {list, tuple, dict, bytes}


def check_cells(rows: int, columns: int) -> None:
    check_width(columns)
    if rows * columns > MAX_CELLS:
        raise ValueError(f"it has more than the limit of {MAX_CELLS:,} cells; use CSV or Parquet")


def spelled(value: Any) -> str | None:
    """In a way that the rules for text read back."""
    if value is None or type(value) is str:
        return value
    if type(value) in _NUMBERS:
        return str(value)
    return jsonio.dumps(value).decode().strip('"')


def _number_texts(values: Sequence[Any], kinds: set[type]) -> Any:
    if kinds == {int}:
        with suppress(OverflowError):
            return pa.array(values, pa.int64()).cast(pa.string())
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _untyped(values: Sequence[Any], kinds: set[type]) -> Untyped:
    if kinds and kinds <= _NUMBERS:
        texts = _number_texts(values, kinds)
        return Untyped(texts, texts.is_valid(), texts)
    verbatim = pa.array(values if kinds <= {str} else map(spelled, values), pa.string())
    numeric = (
        pa.array([type(value) in _NUMBERS for value in values], pa.bool_()) if kinds & _NUMBERS else None
    )
    return Untyped(trimmed(verbatim), numeric, verbatim)


def column_of(values: Sequence[Any], type_name: str, *, text_is_typed: bool) -> Untyped | Typed:
    """With `text_is_typed`, the format could have held a number, so "12" is text unless it is declared."""
    kinds = set(map(type, values)) - {type(None)}
    if type_name not in EXPECTED or (type_name == "any" and kinds & _NOT_TEXT):
        fitted, bad = [], {}
        for row, value in enumerate(values):
            try:
                fitted.append(None if value is None else conform(value, type_name))
            except ValueError as error:
                fitted.append(None)
                bad[row] = str(error)
        return Typed(nested_array(fitted), bad)
    if type_name == "any" and kinds in ({int}, {float}, {bool}, {timedelta}):
        try:
            return Typed(pa.array(values))
        except OverflowError:
            return Typed(pa.array([None if value is None else Decimal(value) for value in values]))
    column = _untyped(values, kinds)
    if kinds & _NOT_TEXT:
        nested = ((row, value) for row, value in enumerate(values) if type(value) in _NOT_TEXT)
        bad = {row: f"a {type(value).__name__} is not {EXPECTED[type_name]}" for row, value in nested}
        return replace(column, bad=bad)
    if not text_is_typed:
        return replace(column, verbatim=None)
    return replace(column, kinds=("datetime", "time")) if kinds == {str} else column


def chunk_of(
    records: list[Any], types: Mapping[str, str], lines: Sequence[int] = (), *, text_is_typed: bool = True
) -> Chunk:
    """From mappings or Rejects, on `lines` or else numbered from 1. Every key of theirs becomes a column."""
    rows, lines, broken = records, lines or range(1, len(records) + 1), []
    if set(map(type, records)) - {dict}:
        numbered = list(zip(lines, records, strict=True))
        broken = [_as_reject(line, record) for line, record in numbered if not isinstance(record, dict)]
        lines = [line for line, record in numbered if isinstance(record, dict)]
        rows = [record for record in records if isinstance(record, dict)]
    keys = dict.fromkeys(chain.from_iterable(rows))
    if rows and not keys:
        raise ValueError("the rows have no columns")
    check_cells(len(rows), len(keys))
    written = list(keys if rows else types)
    # Rows may spell a declared name in different ways.
    spellings = {match_key(name): name for name in types}
    groups: dict[str, list[str]] = {}
    for key in written:
        first = groups.get(name := spellings.get(match_key(key), key), [])
        is_apart = key in types or any(key in row and other in row for other in first for row in rows)
        groups.setdefault(key if is_apart else name, []).append(key)
    names, _ = column_names(list(groups), types, "the data")
    columns = {
        name: column_of(_values(rows, group), types.get(name, "any"), text_is_typed=text_is_typed)
        for name, group in zip(names, groups.values(), strict=True)
    }
    return Chunk(len(rows), columns, locator(lines.__getitem__, rows.__getitem__), broken, prefers_point=True)


def _as_reject(line: int, record: Any) -> Reject:
    if isinstance(record, Reject):
        return record
    raw = jsonio.dumps(record).decode()
    return Reject(line, raw, f"a row must be an object, not {raw:.60}")


def _values(rows: list[dict[str, Any]], keys: list[str]) -> list[Any]:
    values: list[Any] = list(map(dict.get, rows, repeat(keys[0])))
    for key in keys[1:]:
        values = [row.get(key) if value is None else value for row, value in zip(rows, values, strict=True)]
    return values


def locator(
    line_of: Callable[[int], int], record_of: Callable[[int], Any]
) -> Callable[[Collection[int]], dict[int, tuple[int, str]]]:
    return lambda rows: {row: (line_of(row), jsonio.dumps(record_of(row)).decode()) for row in rows}
