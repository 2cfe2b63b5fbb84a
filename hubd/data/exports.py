"""Writes tables as files for people."""

import math
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet
import xlsxwriter
from pyarrow import types

from hubd.data.copied_rows import read_copy
from hubd.data.nested_arrow import with_mixtures_as_json
from hubd.data.text_readings import some_hold
from hubd.errors import StepError
from hubd.values import jsonio
from hubd.values.tables import Table

MAX_SHEET_ROWS = 1_048_575
MAX_CELL_CHARACTERS = 32_767
_SHEET_DIGITS = 15
_FORMULA = r"^[=+\-@\t\r]"
_NEGATIVE = r"^-[.,]*[0-9][0-9.,]*$"
_ROWS_AT_ONCE = 16_384
_SHEET_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss"}


def export_copy(source: str, kinds: dict[str, str], path: str, format: str, raw: bool = False) -> None:
    write_table(read_copy(source, kinds), path, format, raw)


def write_table(table: Table, path: str, format: str, raw: bool = False) -> None:
    """With `raw`, CSV text that a spreadsheet would run as a formula is left as it is."""
    if format == "parquet":
        pyarrow.parquet.write_table(with_mixtures_as_json(table.to_arrow()), path)
    elif format == "xlsx":
        _write_xlsx(table, path)
    else:
        _write_csv(table, path, raw, "\t" if format == "tsv" else ",")


def _text(value: Any) -> str:
    if value is None:
        return ""
    if type(value) is Decimal:
        return f"{value:f}"
    if type(value) in (str, int, float):
        return str(value)
    text = jsonio.dumps(value).decode()
    return text.strip('"') if isinstance(value, date | time | timedelta | bytes) else text


def _write_csv(table: Table, path: str, raw: bool, delimiter: str) -> None:
    """A column at a time, which is ten times quicker than a cell at a time."""
    with Path(path).open("wb") as file:
        file.write(
            _lines([pyarrow.array([name]) for name in table.columns], raw, delimiter)
            if table.columns
            else b"\r\n"
        )
        for batch in table.to_arrow().to_batches(_ROWS_AT_ONCE):
            if batch.num_rows:
                # A slice would drag the whole column's bytes into each search.
                file.write(_lines(pyarrow.concat_batches([batch]).columns, raw, delimiter))


def _lines(columns: list[Any], raw: bool, delimiter: str) -> bytes:
    # A line that is quite empty would be read as no row.
    special = f'"{delimiter}\r\n'
    needs_quotes = f"[{special}]" + ("|^$" if len(columns) == 1 else "")
    cells = []
    for column in columns:
        text = _texts(column, raw)
        if len(columns) == 1 or some_hold(text, special):
            quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
            text = pc.if_else(pc.match_substring_regex(text, needs_quotes), quoted, text)
        cells.append(text)
    lines = pc.binary_join_element_wise(*cells, delimiter).cast("large_binary")
    whole = pyarrow.LargeListArray.from_arrays([0, len(lines)], lines)
    return bytes(pc.binary_join(whole, pyarrow.scalar(b"\r\n", "large_binary"))[0].as_py() + b"\r\n")


def _texts(column: Any, raw: bool) -> Any:
    kind, is_text = column.type, False
    if types.is_string(kind) or types.is_large_string(kind):
        text, is_text = column.cast("string").fill_null(""), True
    # Arrow writes these as `_text` does. It gives a decimal with more places an exponent.
    elif types.is_integer(kind) or types.is_date32(kind) or (types.is_decimal(kind) and 0 <= kind.scale <= 6):
        text = column.cast("string").fill_null("")
    else:
        values = [row["value"] for row in Table.from_arrow(pyarrow.table({"value": column}))]
        text = pyarrow.array([_text(value) for value in values], "string")
        is_text = pyarrow.array([type(value) is str for value in values])
    if raw or is_text is False:
        return text
    if not pc.any(formula := pc.match_substring_regex(text, _FORMULA)).as_py():
        return text
    formula = pc.and_not(formula, pc.match_substring_regex(text, _NEGATIVE))
    return pc.if_else(pc.and_(formula, is_text), pc.binary_join_element_wise("'", text, ""), text)


def _write_xlsx(table: Table, path: str) -> None:
    if len(table) > MAX_SHEET_ROWS:
        raise _too_large(f"a sheet holds {MAX_SHEET_ROWS:,} rows, not {len(table):,}")
    with xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": str(Path(path).parent)}) as book:
        sheet = book.add_worksheet()
        formats = {kind: book.add_format({"num_format": code}) for kind, code in _SHEET_FORMATS.items()}
        sheet.freeze_panes(1, 0)
        for column, name in enumerate(table.columns):
            sheet.set_column(column, column, max(19, len(name) + 2))
            sheet.write_string(0, column, name, book.add_format({"bold": True}))
        for number, row in enumerate(table, 1):
            for column, (name, value) in enumerate(row.items()):
                if type(value) is bool:
                    sheet.write_boolean(number, column, value)
                elif _is_sheet_number(value):
                    sheet.write_number(number, column, value)
                elif _is_sheet_time(value):
                    sheet.write_datetime(number, column, value, formats[type(value)])
                elif len(text := _text(value)) > MAX_CELL_CHARACTERS:
                    raise _too_large(f"row {number}, column '{name}' is longer than a sheet's cell holds")
                elif text.startswith("<r>") and text.endswith("</r>"):
                    # XlsxWriter would take this for its own markup.
                    sheet.write_rich_string(number, column, text[:1], text[1:2], text[2:])
                elif text:
                    sheet.write_string(number, column, text)


def _is_sheet_number(value: Any) -> bool:
    """Others are written as text, since a spreadsheet would round them."""
    if type(value) is float:
        return math.isfinite(value)
    return type(value) in (int, Decimal) and Decimal(f"{float(value):.{_SHEET_DIGITS}g}") == value


def _is_sheet_time(value: Any) -> bool:
    """A sheet knows no zones, and its calendar is wrong before March 1900."""
    if type(value) not in _SHEET_FORMATS or getattr(value, "tzinfo", None):
        return False
    return type(value) is time or (value.year, value.month) >= (1900, 3)


def _too_large(message: str) -> StepError:
    return StepError("TooLarge", f"{message}; use csv or parquet", final=True)
