"""Reads JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import pyarrow as pa

from hubd.data.chunks import Chunk, Reject, Typed, Untyped
from hubd.data.parsed_values import chunk_of
from hubd.data.text_encoding import utf8_blocks
from hubd.data.typed_rows import AtLine
from hubd.errors import suggest
from hubd.values import jsonio


def json_chunk(file: BinaryIO, columns: Mapping[str, str], encoding: str | None, path: str | None) -> Chunk:
    data = b"".join(utf8_blocks(file, encoding))
    if not data or data.isspace():
        raise ValueError("it is empty")
    try:
        document = jsonio.loads(data)
    except ValueError as error:
        place = re.search(r" \(byte (\d+)\)", str(error))
        line = data.count(b"\n", 0, int(place[1]) if place else len(data.rstrip())) + 1
        hint = "; if each line is a row, set `format: jsonl`" if "trailing characters" in str(error) else ""
        raise AtLine("BadFile", line, _reason(error) + hint, "line") from None
    del data
    return chunk_of(rows_in(document, path), columns)


class Uneven(Exception):
    """The blocks of a file differ in their columns, so it has to be read as one."""


def jsonl_chunks(
    file: BinaryIO, columns: Mapping[str, str], encoding: str | None, path: str | None
) -> Iterator[Chunk]:
    """A block at a time, in memory that does not grow with the file. Raises Uneven."""
    first_line, usual = 1, None
    for block in utf8_blocks(file, encoding):
        lines = block.splitlines()
        try:
            chunk = _chunk_of_lines(lines, first_line, columns, path)
        except ValueError:
            raise Uneven from None
        shape = [(name, _shape(cells)) for name, cells in chunk.columns.items()]
        if shape != (usual := usual or shape) or not chunk.count:
            raise Uneven
        first_line += len(lines)
        yield chunk
    if usual is None:
        raise Uneven


def _shape(cells: Typed | Untyped) -> Any:
    if isinstance(cells, Untyped):
        return cells.kinds
    # How nested values are held depends on all of them.
    return cells.values.type if pa.types.is_primitive(cells.values.type) else object()


def jsonl_chunk(file: BinaryIO, columns: Mapping[str, str], encoding: str | None, path: str | None) -> Chunk:
    lines = (line for block in utf8_blocks(file, encoding) for line in block.splitlines())
    return _chunk_of_lines(lines, 1, columns, path)


def _chunk_of_lines(
    lines: Iterable[bytes], first_line: int, columns: Mapping[str, str], path: str | None
) -> Chunk:
    records: list[Any] = []
    numbers: list[int] = []
    is_empty = True
    for number, line in enumerate(lines, first_line):
        if not line or line.isspace():
            continue
        is_empty = False
        try:
            value = jsonio.loads(line)
            rows = rows_in(value, path) if path else [value]
        except ValueError as error:
            rows = [Reject(number, line.decode(), _reason(error))]
        records += rows
        numbers += [number] * len(rows)
    if is_empty:
        raise ValueError("it is empty")
    return chunk_of(records, columns, numbers)


def _reason(error: ValueError) -> str:
    return re.sub(r" \(byte \d+\)", "", str(error)).replace(
        "Input data was truncated", "the JSON is cut short"
    )


def rows_in(value: Any, path: str | None) -> list[Any]:
    """The rows at `path` in parsed JSON, or else its only list of objects. Raises ValueError."""
    if path is None and isinstance(value, dict):
        found = dict(_lists_of_objects(value, ""))
        if len(found) > 1:
            raise ValueError(f"the rows could be at {' or '.join(list(found)[:6])}; set `path`")
        if [] in found.values() and len(value) > 1:  # It may be an error report, which must not empty a list.
            raise ValueError(f"'{next(iter(found))}' is empty; if that is where the rows are, set `path`")
        return next(iter(found.values()), [value])
    for step in re.findall(r"[^.\[\]]+", (path or "").removeprefix("$").removesuffix("[*]")):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict) and step in value:
            value = value[step]
        else:
            known = value if isinstance(value, dict) else ()
            raise ValueError(f"`path` is '{path}', but there is no '{step}'{suggest(step, known)}")
    if not isinstance(value, list | dict):
        raise ValueError(f"rows are a list of objects, not {json.dumps(value, default=float):.60}")
    return value if isinstance(value, list) else [value]


def _lists_of_objects(value: dict[str, Any], prefix: str) -> Iterator[tuple[str, list[Any]]]:
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _lists_of_objects(item, f"{prefix}{key}.")
        elif isinstance(item, list) and (not item or any(isinstance(row, dict) for row in item)):
            yield prefix + key, item
