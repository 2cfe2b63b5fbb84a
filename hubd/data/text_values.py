"""Gives a type to a column of text, by its declared type and the evidence in it and in the others.

A column may have several readings: one for each decimal mark, or for each order of day and month.
Its own values rule out what they can, then the other columns do. Nothing is guessed after that.
Evidence adds up over a file's chunks, so a late chunk can show that an early one must be read again.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from hubd.data import text_numbers as numbers
from hubd.data import text_times as times
from hubd.data.chunks import Typed, Untyped
from hubd.data.text_readings import SAMPLE_ROWS, Column, map_distinct, some_hold, some_match, where

EXPECTED = {
    "str": "text",
    "int": "a whole number (of up to 64 bits)",
    "float": "a number",
    "decimal": f"a number (of up to {numbers.MAX_DIGITS} digits)",
    "bool": "true or false",
    "date": "a date",
    "time": "a time of day",
    "datetime": "a date and time (all with an offset, or all without)",
    "duration": "a duration such as 1h30m or 1:30:00",
    "any": "anything",
}

MISSING_WORDS = ("NULL", "null", "Null", "None", "N/A", "n/a", "NA", "\\N")

_MISSING = pa.array(MISSING_WORDS)
_KINDS = {"int": "number", "float": "number", "decimal": "number", "date": "datetime", "any": None}
_TRUTHS = {"true": True, "false": False, "wahr": True, "falsch": False}
_DECLARED_TRUTHS = {
    **_TRUTHS,
    **dict.fromkeys(("1", "t", "y", "yes", "on", "j", "ja", "oui", "vrai"), True),
    **dict.fromkeys(("0", "f", "n", "no", "off", "nein", "non", "faux"), False),
}
_SETTING_FOR = {
    ".": 'decimal: "."',
    ",": 'decimal: ","',
    "dmy": "date_format: DD/MM/YYYY",
    "mdy": "date_format: MM/DD/YYYY",
    "ymd": "date_format: YY-MM-DD",
}


class Ambiguous(Exception):
    """Two readings fit a column. `row` is the first that they disagree on."""

    def __init__(self, message: str, row: int) -> None:
        super().__init__(message)
        self.row = row


@dataclass(frozen=True, slots=True)
class Spelling:
    """What the settings say of how values are written."""

    decimal: str | None = None
    date_format: times.DateFormat | None = None


class TextColumn:
    """For each chunk: `learn` in every column, and then `choose` and `values`."""

    def __init__(self, name: str, type_name: str, spelling: Spelling) -> None:
        self.name = name
        self.declared = None if type_name == "any" else type_name
        self.has_values = False
        self._spelling = spelling
        self._kind = _KINDS.get(type_name, type_name)
        self._choices: set[str] = set()  # The readings that the column's own values allow.
        self._chosen: set[str] = set()
        self._signs: set[str] = set()
        self._not_whole: Counter[str] = Counter()
        self._type: pa.DataType | None = None  # The widest that a chunk has needed.
        self._type_if_empty = pa.string()
        self._relied_on: list[set[str]] = []
        self._doubted = False
        self._is_final = False

    @property
    def evidence(self) -> set[str]:
        return set() if self._is_text else self._choices

    @property
    def misread(self) -> bool:
        """Whether some chunk was not read in the way that is now chosen."""
        return not self._is_text and (
            self._doubted or not all(self._chosen <= each for each in self._relied_on)
        )

    @property
    def _is_text(self) -> bool:
        if self.declared or self._kind in (None, "str"):
            return self._kind in (None, "str")
        if self._kind == "time":
            return "clock" not in self._signs  # 1:30 may be a length or a ratio.
        return "code" in self._signs or ("gap" in self._signs and "mark" not in self._signs)

    def start_again(self) -> None:
        """All the evidence is in, so doubt is now an error."""
        if self.misread:
            self._type = None
        self._relied_on, self._doubted, self._is_final = [], False, True

    def learn(self, cells: Untyped) -> None:
        self._cells, self._texts = cells, cells.texts
        self._readings: dict[str, Column] = {}
        self.has_values |= cells.texts.null_count < len(cells.texts)
        if self._kind == "str":
            return
        if some_hold(cells.texts, "Nn"):
            self._texts = where(pc.invert(pc.is_in(cells.texts, _MISSING)), cells.texts)
        texts = self._texts
        if texts.null_count == len(texts) and (self._choices or not self.declared):
            return
        if self._kind is None:
            sample = pc.indices_nonzero(pc.is_valid(texts))[:SAMPLE_ROWS]
            numeric = cells.numeric and cells.numeric.take(sample)
            fitting = (kind for kind in cells.kinds if self._read(texts.take(sample), numeric, kind))
            self._kind = next(fitting, "str")
        if self._kind != "str":
            self._readings = self._read(texts, cells.numeric, self._kind)
        self._choices = set(self._readings)
        if self._readings:
            self._note_signs()
        else:
            self._kind = "str"

    def _note_signs(self) -> None:
        texts, numeric = self._texts, self._cells.numeric
        if self._kind == "time" and some_match(texts, r"^\d\d|:.*:|[mM]"):
            self._signs.add("clock")
        if self._kind != "number":
            return
        if not self.declared:
            self._signs |= numbers.signs_of_codes(
                texts if numeric is None else where(pc.invert(numeric), texts)
            )
        if not self.declared and some_hold(texts, ".,"):
            self._signs.add("mark")
        if some_hold(texts, ","):
            self._signs.add("comma")
        if self.declared == "int" and not self._is_final and not _agree(list(self._readings.values())):
            for choice, plain in self._readings.items():
                self._not_whole[choice] += numbers.to_int(plain).null_count

    def _read(self, texts: Column, numeric: Column | None, kind: str) -> dict[str, Column]:
        """The best of the readings that are left. An undeclared column takes only flawless ones."""
        declared, spelling = self.declared is not None, self._spelling
        match kind:
            case "number":
                marks = sorted(self._choices) or ([spelling.decimal] if spelling.decimal else numbers.MARKS)
                found = numbers.number_readings(texts, numeric, marks, declared=declared)
            case "datetime":
                orders = sorted(self._choices) or times.ORDERS
                found = times.moment_readings(texts, orders, spelling.date_format, self.declared)
            case "bool":
                truths = _DECLARED_TRUTHS if declared else _TRUTHS
                found = {"": map_distinct(texts, lambda text: truths.get(text.lower()), pa.bool_())}
            case "time":
                found = {
                    "": map_distinct(texts, partial(times.time_of_day, declared=declared), pa.time64("us"))
                }
            case _:
                found = {"": map_distinct(texts, times.duration, pa.duration("us"))}
        return {
            name: values
            for name, values in found.items()
            if declared or values.null_count == texts.null_count
        }

    def choose(self, evidence: list[set[str]], prefers_point: bool) -> None:
        choices = self._choices
        # Columns that contradict each other leave nothing, and so settle nothing.
        choices = choices.intersection(*(other for other in evidence if other & choices)) or choices
        if self._kind == "number" and len(choices) > 1:
            # Those who write decimal commas either separate by something else, or show a comma somewhere.
            if prefers_point and {","} not in evidence and "comma" not in self._signs:
                choices = {"."}
            elif len(set(self._not_whole.values())) > 1:
                choices = {min(choices, key=self._not_whole.__getitem__)}
        self._chosen = choices

    def values(self) -> Typed:
        """Raises Ambiguous, but only after `start_again`."""
        cells, texts = self._cells, self._texts
        as_text = Typed(cells.texts if cells.verbatim is None else cells.verbatim, cells.bad)
        if self._is_text:
            return as_text
        if not self._readings:
            return Typed(pa.nulls(len(texts), self._type or self._type_if_empty), cells.bad)
        chosen = [self._readings[choice] for choice in sorted(self._chosen)]
        if not _agree(chosen):
            if self._is_final:
                raise self._ambiguity(chosen)
            self._doubted = True
            return as_text
        if not _agree(list(self._readings.values())) and self._chosen not in self._relied_on:
            self._relied_on.append(self._chosen)
        values = self._finish(chosen[0])
        if values.null_count < len(values):
            self._type = values.type
        elif self.declared:
            self._type_if_empty = values.type
        if values.null_count == texts.null_count:
            return Typed(values, cells.bad)
        if self.declared is None:
            self._kind = "str"
            return as_text
        rows = pc.indices_nonzero(pc.and_(pc.is_null(values), pc.is_valid(texts)))
        failed = zip(rows.to_pylist(), pc.take(texts, rows).to_pylist(), strict=True)
        bad = {row: f"{text[:60]!r} is not {EXPECTED[self.declared]}" for row, text in failed}
        return Typed(values, {**bad, **cells.bad})

    def _finish(self, values: Column) -> Column:
        if self._kind == "datetime":
            return times.in_line_with(values, self._type)
        if self._kind != "number":
            return values
        match self.declared:
            case "int":
                return numbers.to_int(values)
            case "float":
                return numbers.to_float(values, self._texts)
            case "decimal":
                return numbers.to_decimal(values, self._type)
            case _:
                return numbers.to_fitting_number(values, self._type)

    def _ambiguity(self, readings: list[Column]) -> Ambiguous:
        first, *others = shown = [pc.cast(reading, pa.string()) for reading in readings]
        differs = (pc.not_equal(pc.fill_null(first, ""), pc.fill_null(other, "")) for other in others)
        row = pc.index(reduce(pc.or_, differs), True).as_py()
        options = " but ".join(
            f"{(values[row].as_py() or 'a bad value').removesuffix('.000000')} with `{_SETTING_FOR[choice]}`"
            for choice, values in zip(sorted(self._chosen), shown, strict=True)
        )
        advice = "set one of them" if self.declared else "set one of them, or declare the column as str"
        text = self._texts[row].as_py()
        return Ambiguous(f"column '{self.name}': {text[:60]!r} is {options}; {advice}", row)


def _agree(readings: Sequence[Column]) -> bool:
    return all(other is readings[0] or other.equals(readings[0]) for other in readings[1:])
