"""Rows held as Arrow, which look like a read-only list of dicts."""

import operator
import sys
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any, overload

from hubd.errors import StepError
from hubd.values import spool

MAX_INLINE_BYTES = 64 * 1024

Row = dict[str, Any]

_ROWS_AT_ONCE = 1024
_FRAMES = (("pyarrow", "Table"), ("pyarrow", "RecordBatch"), ("pandas", "DataFrame"), ("polars", "DataFrame"))


class BadRows(StepError, ValueError):
    """A value cannot be made into a table."""

    def __init__(self, message: str) -> None:
        super().__init__("BadRows", message, final=True)


def _arrow() -> ModuleType:
    from hubd.values import arrow

    return arrow


class Table(Sequence[Row]):
    """`stored` is the table's Arrow file: its bytes if it is small, else its digest in the spool."""

    def __init__(self, length: int, stored: bytes | str | None, loaded: Any = None) -> None:
        self._length = length
        self._stored = stored
        self._loaded = loaded
        self._indexes: dict[tuple[str, ...], dict[tuple[Any, ...], int]] = {}

    @classmethod
    def from_arrow(cls, table: Any) -> "Table":
        try:
            return cls(table.num_rows, None, _arrow().simplified(table))
        except ValueError as error:
            raise BadRows(str(error)) from None

    @classmethod
    def from_scratch(cls, file: Path) -> "Table":
        """Take over an Arrow IPC file at a `spool.scratch()` name, without copying its rows."""
        loaded = _arrow().read(file)
        if file.stat().st_size <= MAX_INLINE_BYTES:
            file.unlink()
            return cls.from_arrow(loaded)
        return cls(loaded.num_rows, spool.keep(file), loaded)

    def to_arrow(self) -> Any:
        if self._loaded is None:
            stored = self._stored
            self._loaded = _arrow().read(spool.path_of(stored) if isinstance(stored, str) else stored)
        return self._loaded

    def stored(self) -> bytes | str:
        """The Arrow file's bytes or digest. A large table is written to the spool if it is not there."""
        stored = self._stored
        if isinstance(stored, str) and self._loaded is not None and not spool.path_of(stored).exists():
            stored = None  # The spool was swept while this table was in use.
        if stored is None:
            small = self._loaded.nbytes <= MAX_INLINE_BYTES
            stored = self._stored = _arrow().to_bytes(self._loaded) if small else self._spill()
        return stored

    def _spill(self) -> str:
        with spool.scratch_file() as file:
            _arrow().write(self._loaded, str(file))
            return spool.keep(file)

    @property
    def columns(self) -> list[str]:
        return list(self.to_arrow().column_names)

    def take(self, positions: Sequence[int]) -> "Table":
        return Table(len(positions), None, _arrow().take(self.to_arrow(), positions))

    def select(self, columns: Sequence[str]) -> "Table":
        return Table(self._length, None, self.to_arrow().select(columns))

    def find(self, columns: tuple[str, ...], values: tuple[Any, ...]) -> Row | None:
        """The row with these values in these columns, by an index that the first call builds."""
        if not self._length:
            return None
        if columns not in self._indexes:
            keys = self.select(columns)
            self._indexes[columns] = {tuple(row.values()): position for position, row in enumerate(keys)}
        position = self._indexes[columns].get(values)
        return None if position is None else self[position]

    def scan(self, columns: tuple[str, ...], values: tuple[Any, ...]) -> Row | None:
        """As `find`, with no pause to build an index. ValueError if a value is not of its column's type."""
        position = _arrow().first_match(self.to_arrow(), columns, values)
        return None if position is None else self[position]

    @cached_property
    def _batches(self) -> tuple[list[Any], list[int], Any]:
        batches = self.to_arrow().to_batches()
        starts = list(accumulate(map(len, batches), initial=0))
        return batches, starts, _arrow().python_schema(self.to_arrow().schema)

    def _rows(self, batch: Any) -> list[Row]:
        schema = self._batches[2]
        rows: list[Row] = (batch if schema is None else batch.cast(schema, safe=False)).to_pylist()
        return rows

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Row]:
        for batch in self._batches[0] if self._length else ():
            for start in range(0, len(batch), _ROWS_AT_ONCE):
                yield from self._rows(batch.slice(start, _ROWS_AT_ONCE))

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> "Table": ...
    def __getitem__(self, index: int | slice) -> "Row | Table":
        if isinstance(index, slice):
            span = range(self._length)[index]
            if span.step != 1:
                return self.take(span)
            return Table(len(span), None, self.to_arrow().slice(span.start, len(span)))
        if not -self._length <= operator.index(index) < self._length:
            raise IndexError(f"there is no row {index} in a table of {self._length} rows")
        position = index % self._length
        batches, starts, _ = self._batches
        number = bisect_right(starts, position) - 1
        return self._rows(batches[number].slice(position - starts[number], 1))[0]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Table | list):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"<table of {self._length} rows>"


def frame_library(value: object) -> str | None:
    """Which library's table this is, if any. A library that is not loaded cannot have made it."""
    for library, name in _FRAMES:
        if isinstance(value, getattr(sys.modules.get(library), name, ())):
            return library
    return None


def as_table(rows: Any) -> Table:
    """A table from a Table, a list of mappings, one mapping, or an Arrow, pandas or polars frame."""
    if isinstance(rows, Table):
        return rows
    try:
        if library := frame_library(rows):
            return Table.from_arrow(_arrow().from_frame(rows, library))
        if isinstance(rows, Mapping):
            rows = [rows]
        if isinstance(rows, Sequence) and not isinstance(rows, str | bytes):
            return Table.from_arrow(_arrow().from_rows(rows))
    except ValueError as error:
        raise BadRows(f"these rows do not make a table: {error}") from None
    got = "none" if rows is None else type(rows).__name__
    raise BadRows(f"expected rows (a table, a list of mappings or one mapping), got {got}")
