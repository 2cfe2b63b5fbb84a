"""A file that is read in many blocks gives what it gives in one."""

import json
import random

import pytest

from hubd.data import table_writer, text_encoding
from hubd.errors import StepError
from hubd.values import spool

# What a column holds, and what it holds in one late row
COLUMNS = [
    ("12", "1,5"),
    ("12", "007"),
    ("12", "text"),
    ("1.234", "2,5"),
    ("1.234", "2.5"),
    ("1.234", "1.234"),
    ("1.5", "0.12345678901234567890"),
    ("1 234", "1,5"),
    ("", "3"),
    ("NA", "2027-03-04"),
    ("03/04/2027", "31/03/2027"),
    ("03/04/2027", "03/31/2027"),
    ("2027-03-04", "2027-03-04 06:00"),
    ("2027-03-04 06:00", "2027-03-04 06:00Z"),
    ("1:30", "11:30"),
    ("true", "maybe"),
    ('"a\r\n;""b"', '5" pipe'),
    ("plain", "Größe"),
]


def outcome(read, *arguments, **settings):
    try:
        result = read(*arguments, **settings)
    except StepError as error:
        return error.message
    return result["rows"].to_arrow().schema, list(result["rows"]), list(result["rejects"])


@pytest.mark.parametrize("seed", range(60))
def test_late_evidence_counts(read, monkeypatch, seed):
    rng = random.Random(seed)
    columns = [COLUMNS[seed % len(COLUMNS)], rng.choice(COLUMNS)]
    lines = ["n;a;b;price"]
    for number in range(40):
        cells = [values[number == late] for values, late in zip(columns, (30, 35), strict=True)]
        lines.append(";".join([str(number + 1), *cells, "1" if number < 39 else "1e-3"]))
    if seed % 3 == 0:
        lines[20:20] = ["short", "x;;;1"]
    if seed % 2 and seed % 3:
        lines.append("Total;;;39001e-3")
    data = "\r\n".join(lines).encode(rng.choice(["utf-8", "cp1252", "utf-16"]))
    arguments = {"columns": {"n": "int", "price": "decimal"}, "keep_rejects": seed % 4 > 0}
    whole = outcome(read, data, **arguments)
    monkeypatch.setattr(text_encoding, "BLOCK_BYTES", rng.randrange(150, 300))
    monkeypatch.setattr(table_writer, "BATCH_ROWS", 7)
    assert outcome(read, data, **arguments) == whole
    assert not list(spool.folder().glob("*.tmp"))


FIELDS = [1, 2.5, 10**30, "text", "2027-03-04", "03/04/2027", "31/03/2027", "1,5", True, None, [1], {"a": 1}]


@pytest.mark.parametrize("seed", range(150))
def test_json_lines_in_blocks_give_what_they_give_in_one(read, monkeypatch, seed):
    rng = random.Random(seed)
    usual, late = ({name: rng.choice(FIELDS) for name in "ab"} for _ in range(2))
    late = rng.choice(
        [usual, {**usual, "b": late["b"]}, late, {"a": usual["a"]}, {**usual, "c": 1}, {"A": 1}]
    )
    odd = rng.choice([range(30, 31), range(20, 40), range(15)])
    lines = [json.dumps({"n": number, **(late if number in odd else usual)}) for number in range(40)]
    lines[25:25] = rng.choice([[], [""], ["{broken"], ["3"], [" " * 400]])
    columns = rng.choice([{}, {"a": "str"}, {"n": "int", "b": "decimal"}, {"a": "date", "b": "list"}])
    arguments = {"format": "jsonl", "columns": columns, "keep_rejects": seed % 4 > 0}
    whole = outcome(read, "\n".join(lines), **arguments)
    monkeypatch.setattr(text_encoding, "BLOCK_BYTES", rng.randrange(150, 300))
    assert outcome(read, "\n".join(lines), **arguments) == whole


@pytest.mark.parametrize(
    "type_name", ["int", "float", "decimal", "date", "datetime", "time", "bool", "duration"]
)
@pytest.mark.parametrize("first", ["", "unknown"])
def test_a_declared_column_with_no_good_value_keeps_its_type(read, monkeypatch, type_name, first):
    data = f"n,a\n0,{first}\n" + "".join(f"{number},\n" for number in range(1, 200))
    arguments = {"columns": {"a": type_name}, "keep_rejects": True}
    whole = outcome(read, data, **arguments)
    monkeypatch.setattr(text_encoding, "BLOCK_BYTES", 200)
    assert outcome(read, data, **arguments) == whole
