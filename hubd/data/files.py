"""The jobs that read a file of any format, or rows that came as JSON, into typed rows."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from hubd.data.chunks import Chunk
from hubd.data.csv_file import csv_chunks
from hubd.data.json_file import Uneven, json_chunk, jsonl_chunk, jsonl_chunks
from hubd.data.parsed_values import chunk_of
from hubd.data.text_numbers import MARKS
from hubd.data.text_times import DateFormat
from hubd.data.text_values import EXPECTED, Spelling
from hubd.data.typed_rows import AtLine, typed_rows
from hubd.errors import StepError, suggest
from hubd.values.formats import check_settings, format_of
from hubd.values.lists import COLUMN_TYPES
from hubd.values.tables import Table

# The larger limits are those of the formats that are not read in memory.
MAX_FILE_MIB = {"csv": 4096, "tsv": 4096, "parquet": 4096, "xlsx": 256, "json": 256, "jsonl": 256, "xml": 128}

_SIGNATURES = {
    b"PK\x03\x04": ("xlsx", "a zip or an Excel workbook"),
    b"\xd0\xcf\x11\xe0": ("xlsx", "an Excel workbook"),
    b"PAR1\x15": ("parquet", "Parquet"),
    b"\x1f\x8b": (None, "gzip"),
}


def read_file(
    path: str,
    name: str,
    format: str | None = None,
    columns: dict[str, str] | None = None,
    keep_rejects: bool = False,
    **options: Any,
) -> dict[str, Table]:
    """The file's `rows`, and its `rejects` (line, raw, reason). `name` is what messages call it.

    `options` are those of `FileOptions.reading()`. A column declared as `any` is matched with its header like
    the others, but typed as if undeclared.
    """
    if format == "tsv" and not options.get("delimiter"):  # A name's ending is less to be trusted.
        options["delimiter"] = "\t"
    format, columns = format or format_of(name) or "csv", columns or {}
    with _explained(name, "line" if format in ("csv", "tsv", "jsonl") else "row"):
        check_settings(format, options)
        _check_types(columns, EXPECTED if format in ("csv", "tsv", "xlsx") else COLUMN_TYPES)
        spelling = _spelling(options.get("decimal"), options.get("date_format"))
        with _opened(Path(path), name, format) as file:
            if format == "jsonl":
                with suppress(Uneven):
                    return typed_rows(
                        partial(_by_blocks, file, columns, options), columns, spelling, keep_rejects
                    )
            return typed_rows(_reader(file, format, columns, options), columns, spelling, keep_rejects)


def type_rows(
    rows: list[Any],
    columns: dict[str, str],
    keep_rejects: bool = False,
    name: str = "the rows",
    decimal: str | None = None,
    date_format: str | None = None,
) -> dict[str, Table]:
    """As `read_file`, for rows that were parsed from JSON."""
    with _explained(name, "row"):
        _check_types(columns, COLUMN_TYPES)
        chunk = chunk_of(rows, columns)
        return typed_rows(lambda: [chunk], columns, _spelling(decimal, date_format), keep_rejects)


def _by_blocks(file: BinaryIO, columns: Mapping[str, str], options: Mapping[str, Any]) -> Iterable[Chunk]:
    file.seek(0)
    return jsonl_chunks(file, columns, options.get("encoding"), options.get("rows_path"))


def _reader(
    file: BinaryIO, format: str, columns: Mapping[str, str], options: Mapping[str, Any]
) -> Callable[[], Iterable[Chunk]]:
    """Gives the chunks from the start at each call. A format's library is loaded on first use."""
    encoding, path = options.get("encoding"), options.get("rows_path")

    @cache
    def whole() -> Chunk:
        if format == "xlsx":
            from hubd.data.excel_file import excel_chunk

            return excel_chunk(file, columns, options.get("sheet"))
        if format == "xml":
            from hubd.data.xml_file import xml_chunk

            return xml_chunk(file, columns, encoding, path)
        return (json_chunk if format == "json" else jsonl_chunk)(file, columns, encoding, path)

    def chunks() -> Iterable[Chunk]:
        file.seek(0)
        if format == "parquet":
            from hubd.data.parquet_file import parquet_chunks

            return parquet_chunks(file, columns)
        if format in ("csv", "tsv"):
            return csv_chunks(file, columns, encoding, options.get("delimiter"))
        return [whole()]

    return chunks


@contextmanager
def _explained(name: str, unit: str) -> Iterator[None]:
    try:
        yield
    except AtLine as error:
        raise StepError(
            error.type, f"{name}, {error.unit or unit} {error.line}: {error}", final=True
        ) from None
    except (ValueError, OverflowError, pa.ArrowCapacityError) as error:
        raise StepError("BadFile", f"{name}: {error}", final=True) from None


def _check_types(columns: Mapping[str, str], readable: Collection[str]) -> None:
    for name, type_name in columns.items():
        if type_name not in readable:
            raise ValueError(f"column '{name}' cannot be read as {type_name}{suggest(type_name, readable)}")


def _spelling(decimal: str | None, date_format: str | None) -> Spelling:
    if decimal not in (None, *MARKS):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}')
    return Spelling(decimal, DateFormat.parse(date_format) if date_format else None)


@contextmanager
def _opened(path: Path, name: str, format: str) -> Iterator[BinaryIO]:
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise ValueError("it is not a regular file")
        if size > MAX_FILE_MIB[format] << 20:
            raise ValueError(f"it is over the limit of {MAX_FILE_MIB[format]:,} MiB for {format}")
        file = path.open("rb")
    except OSError as error:  # Not final: the file may yet arrive.
        raise StepError(type(error).__name__, f"cannot read {name}: {error.strerror}") from None
    with file:
        before = os.fstat(file.fileno())
        if not (head := file.read(8)):
            raise ValueError("it is empty")
        for signature, (its_format, what) in _SIGNATURES.items():
            if head.startswith(signature) and format != its_format:
                advice = f"set `format: {its_format}`" if its_format else "unpack it first"
                raise ValueError(f"it is {what}, not {format}; {advice}")
        if format in ("csv", "tsv", "xlsx") and head.lower().startswith((b"<!doctyp", b"<html")):
            raise ValueError(f"it is a web page, not {format}")
        yield file
        after = os.fstat(file.fileno())
        if (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            raise StepError("FileChanged", f"{name} was written to while it was read")
