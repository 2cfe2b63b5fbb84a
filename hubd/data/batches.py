"""Checks the rows of a write against a list, and puts them in the form that Postgres takes.

A column is a Python list or an Arrow array. Few rows of plain dicts never load Arrow.
"""

from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from hubd.data.cells import NUMBERS, cell_text, fit, infer_kind, kind_of
from hubd.data.nested import to_json
from hubd.errors import suggest
from hubd.store.list_layout import MENTIONED, NESTED, check_column_names, refusal
from hubd.values.scalars import PLAIN_TYPES, as_plain
from hubd.values.tables import Table, as_table
from hubd.values.types import conform
from hubd.values.views import ListView

MAX_QUICK_CELLS = 2000
Rows = Sequence[Any] | Table


def _arrow() -> ModuleType:
    from hubd.data import arrow_batches

    return arrow_batches


def as_rows(rows: Any) -> Rows:
    """Dicts stay dicts: as a table, they would forget which columns each of them mentions."""
    if isinstance(rows, ListView):
        return rows.rows()
    if isinstance(rows, Mapping):
        return [rows]
    return rows if isinstance(rows, list | tuple) else as_table(rows)


def is_quick(rows: Rows, width: int) -> bool:
    """Whether preparing these rows takes less time than handing them to a worker."""
    if len(rows) * max(width, 1) > MAX_QUICK_CELLS:
        return False
    if isinstance(rows, Table):
        return isinstance(rows.stored(), bytes) and len(rows) * len(rows.columns) <= MAX_QUICK_CELLS
    return sum(len(row) for row in rows if isinstance(row, Mapping)) <= MAX_QUICK_CELLS


def prepare(
    rows: Rows,
    mode: str,
    kinds: dict[str, str],
    unsettled: Sequence[str],
    key: Sequence[str],
    first_position: int,
    path: str | None = None,
    undeclared: Sequence[str] = (),
    follows: bool = False,
) -> dict[str, Any]:
    """Gives the fields of a `Batch`, with its rows in `cells` or, given a path, in that file.

    The `undeclared` columns may widen. With `follows`, they become whatever these rows have.
    """
    count = len(rows)
    given = _arrow().columns_of(rows) if isinstance(rows, Table) else _columns_of(rows)
    if mode == "delete":
        given = {name: given[name] for name in key if name in given}
    for name in key if count else ():
        if name not in given:
            raise refusal(f"the rows lack the key column '{name}'{suggest(name, given)}")
    if follows and count:
        kinds = {name: kind for name, kind in kinds.items() if name in given or name not in undeclared}
    if new := [name for name in given if name not in kinds]:
        check_column_names([*kinds, *new])
    unsettled = [*(name for name in unsettled if name in kinds), *new]
    kinds = {**kinds, **dict.fromkeys(new, "none")}
    if count and not kinds:
        raise refusal("the rows have no columns")

    as_text = set()
    for name, column in given.items():
        if name in unsettled or kinds[name] == "datetime":
            kinds[name], has_values = _settle(name, column, kinds[name], name in unsettled)
            if has_values and name in unsettled:
                unsettled.remove(name)
        elif name in undeclared and mode != "delete" and (follows or kinds[name] == "int"):
            old, found = kinds[name], _settle(name, column, kinds[name], True)[0]
            kinds[name] = _next_kind(column, old, found, follows)
            # Change triggers compare old keys with new ones, so a key takes a type that holds both.
            if name in key and kinds[name] != old and not {old, found} <= set(NUMBERS):
                kinds[name] = "str"
                as_text.add(name)

    # In the rows' own order, so that the same rows give the same fingerprint before and after a first write.
    names = {"delete": key, "upsert": [name for name in kinds if name in given or name in key]}.get(
        mode, list({**given, **kinds})
    )
    mentions = mode == "upsert" and not isinstance(rows, Table) and any(len(row) < len(names) for row in rows)

    def pieces() -> Iterator[tuple[int, dict[str, Any]]]:
        before = 0
        for size, piece in (
            _arrow().column_pieces(rows, given) if path and isinstance(rows, Table) else [(count, given)]
        ):
            fitted = {}
            for name, column in piece.items():
                if name in as_text:
                    column = _texts(
                        column if isinstance(column, list) else _arrow().python_values(name, column)
                    )
                if not isinstance(column, list):
                    column = _arrow().fitted(name, column, kinds[name], keep_arrow=path is not None)
                fitted[name] = (
                    _fit_column(name, column, kinds[name], before) if isinstance(column, list) else column
                )
            if key and size:
                _check_key({name: fitted[name] for name in key}, kinds, before, may_repeat=mode == "delete")
            columns = {name: _texts(fitted[name]) if name in fitted else [None] * size for name in names}
            if mentions:
                columns[MENTIONED] = ["".join("01"[name in row] for name in names) for row in rows]
            yield size, columns
            before += size

    batch = {
        "count": count,
        "kinds": kinds,
        "unsettled": unsettled,
        "columns": [*names, MENTIONED] if mentions else list(names),
        "given": list(given),
    }
    if path is None:
        return {**batch, "cells": list(next(pieces())[1].values())}
    return {**batch, "path": path, **_arrow().write_copy_file(path, pieces(), kinds, first_position)}


def _next_kind(column: Any, old: str, found: str, follows: bool) -> str:
    """A column of numbers keeps its kind while that holds them, since a change rewrites the table."""
    if old == found or not {old, found} <= set(NUMBERS):
        return found if follows else old
    if old == "decimal" and found == "int":
        return old
    if not isinstance(column, list):
        return old if _arrow().converts(column, old) else found
    try:
        for value in filter(None, column):
            fit(value, old)
    except ValueError:
        return found
    return old


def _columns_of(rows: Sequence[Any]) -> dict[str, list[Any]]:
    names: dict[str, Any] = {}
    for number, row in enumerate(rows, 1):
        if type(row) is not dict and not isinstance(row, Mapping):
            raise refusal(f"row {number} is of type {type(row).__name__}, but a row is a mapping")
        names.update(row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    for name, values in columns.items():
        if not set(map(type, values)) <= PLAIN_TYPES:
            try:
                columns[name] = [as_plain(value) for value in values]
            except ValueError as error:
                raise refusal(f"column '{name}': {error}") from None
    return columns


def _settle(name: str, column: Any, kind: str, is_free: bool) -> tuple[str, bool]:
    """The kind of a column that has had no value so far, and whether it has one now."""
    if not isinstance(column, list):
        has_values = column.null_count < len(column)
        found = _arrow().kind_of_column(name, column)
        if is_free:
            return (found if has_values or kind == "none" else kind), has_values
        if not has_values or found in ("naive", "aware"):
            return (found if has_values else kind), has_values
        column = _arrow().python_values(name, column.drop_null()[:1])
    first = next((value for value in column if value is not None), None)
    if first is None:
        return kind, False
    if is_free:
        return infer_kind(column), True
    try:
        return kind_of(conform(first, "datetime")), True
    except ValueError:
        return "aware", True  # Fitting the column will name the row.


def _fit_column(name: str, values: list[Any], kind: str, before: int) -> list[Any]:
    fitted: list[Any] = []
    convert = _fit_nested if kind in NESTED else fit
    try:
        for value in values:
            fitted.append(None if value is None else convert(value, kind))
    except ValueError as error:
        raise refusal(f"row {before + len(fitted) + 1}, column '{name}': {error}") from None
    return fitted


def _fit_nested(value: Any, kind: str) -> str:
    return to_json(value if kind in ("any", kind_of(value)) else conform(value, kind))


def _texts(column: Any) -> Any:
    if not isinstance(column, list):
        return column
    return [None if value is None else cell_text(value) for value in column]


def _check_key(columns: dict[str, Any], kinds: dict[str, str], before: int, *, may_repeat: bool) -> None:
    """Within one piece of the rows. Postgres finds a key that two pieces share."""
    for name in columns:
        if kinds[name] in NESTED:
            raise refusal(f"column '{name}' cannot be a key, since its type is {kinds[name]}")
    if not any(isinstance(column, list) for column in columns.values()) and _arrow().is_sound_key(columns):
        return
    values = [column if isinstance(column, list) else column.to_pylist() for column in columns.values()]
    seen: dict[tuple[Any, ...], int] = {}
    for number, parts in enumerate(zip(*values, strict=True), before + 1):
        for name, part in zip(columns, parts, strict=True):
            if part is None or part != part:
                raise refusal(f"row {number} has {'a null' if part is None else 'NaN as its'} key '{name}'")
        if (first := seen.setdefault(parts, number)) != number and not may_repeat:
            shown = ", ".join(f"{name} = {part!s:.80}" for name, part in zip(columns, parts, strict=True))
            raise refusal(f"rows {first} and {number} repeat the key {shown}")
