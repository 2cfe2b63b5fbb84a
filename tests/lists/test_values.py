import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from hubd.errors import StepError
from hubd.runtime.lists_api import page
from hubd.store import list_reads
from hubd.values.lists import ListSpec

pytestmark = pytest.mark.usefixtures("both_sizes")

BERLIN = ZoneInfo("Europe/Berlin")
COLUMNS = {
    "str": ["", '\\.\n"a",\r\n\\N', "NULL", "\ufeffünï 🙂"],
    "int": [2**63 - 1, -(2**63), 0, 1234567890123456789],
    "float": [0.1 + 0.2, math.inf, -math.inf, 5e-324],
    "decimal": [Decimal("7.69"), Decimal("-0.000000001"), Decimal(10**37), Decimal("1E+3")],
    "bool": [True, False, True, False],
    "date": [date.min, date.max, date(2027, 3, 28), date(1969, 12, 31)],
    "time": [time.min, time.max, time(6), time(6, 0, 0, 500_000)],
    "naive": [datetime.min, datetime.max, datetime(2027, 3, 28, 2, 30), datetime(2027, 1, 1, 12, 0, 0, 10)],
    "aware": [datetime(year, 7, 1, tzinfo=BERLIN) for year in (1880, 1970, 2027, 9000)],
    "duration": [
        timedelta(0),
        timedelta(days=-400, microseconds=1),
        timedelta(days=10**6),
        timedelta(hours=25),
    ],
    "bytes": [b"", b"\0\xff", b"\\x", b"12"],
    "list": [[], [1, None], [[1.5], "a", Decimal("1.10")], [{"on": date(2027, 1, 1)}]],
    "dict": [
        {},
        {"z": 1, "a": {"$type": "date"}},
        {"a": timedelta(1), "b": b"\0"},
        {"a": math.inf, "z": 1e22},
    ],
}
ROWS = [dict(zip(COLUMNS, values, strict=True)) for values in zip(*COLUMNS.values(), strict=True)]
ROWS.append(dict.fromkeys(COLUMNS))


def assert_same(rows, expected):
    assert rows == expected
    for row, wanted in zip(rows, expected, strict=True):
        assert [(name, type(value)) for name, value in row.items()] == [
            (name, type(value)) for name, value in wanted.items()
        ]
        assert repr(row["dict"]) == repr(wanted["dict"])


async def test_every_type_comes_back_by_every_way_of_reading(hub):
    rows = [{"id": number, **row} for number, row in enumerate(ROWS)]
    spec = ListSpec("all", key=("id",))
    await hub.write(spec, "append", rows, watched=True)
    assert_same(await hub.rows(spec), rows)
    assert_same([await hub.get(spec, row["id"]) for row in rows], rows)
    assert_same((await page(hub.pool, hub.lists.project_id, "my-plant", "all", 10, 0))[1], rows)
    assert_same(list((await hub.lists.changes("all", 0, hub.run_job)).added), rows)

    table = await hub.table(spec)
    assert not (await hub.write(spec, "replace", rows)).changed
    await hub.write(ListSpec("copy"), "append", table)
    assert_same(await hub.rows(ListSpec("copy")), rows)


async def test_every_plain_type_can_be_a_key(hub):
    for kind in COLUMNS.keys() - {"list", "dict"}:
        spec = ListSpec(f"by_{kind}", key=("k",))
        keys = COLUMNS[kind][:2]
        await hub.write(spec, "append", [{"k": key} for key in keys])
        assert [await hub.get(spec, key) for key in keys] == [{"k": key} for key in keys]
        assert await hub.get(spec, "nothing\0") is None


async def test_nan_is_kept_and_equals_itself(hub):
    spec = ListSpec("readings")
    await hub.write(spec, "replace", pa.table({"x": [math.nan, None]}))
    assert not (await hub.write(spec, "replace", [{"x": math.nan}, {"x": None}])).changed
    first, second = await hub.rows(spec)
    assert math.isnan(first["x"])
    assert second == {"x": None}


async def test_values_from_json_conform(hub):
    spec = ListSpec("typed", {"at": "datetime", "on": "date", "f": "float", "d": "decimal", "n": "int"})
    row = {"at": "2027-01-01T12:00:00+01:00", "on": "2027-01-02", "f": Decimal("0.1"), "d": 7.69, "n": 2.0}
    await hub.write(spec, "append", row)
    await hub.write(spec, "append", pa.Table.from_pylist([row]))
    at = datetime(2027, 1, 1, 11, tzinfo=UTC)
    assert (
        await hub.rows(spec)
        == [{"at": at, "on": date(2027, 1, 2), "f": 0.1, "d": Decimal("7.69"), "n": 2}] * 2
    )


async def test_frames_are_taken(hub):
    spec = ListSpec("frames", {"at": "datetime"})
    data = {"n": [1, 2], "at": [datetime(2027, 1, 1), None], "s": ["a", None]}
    await hub.write(spec, "append", pd.DataFrame(data))
    await hub.write(spec, "append", pl.DataFrame(data))
    assert await hub.rows(spec) == pa.table(data).to_pylist() * 2


async def test_values_that_do_not_fit_are_refused_by_row_and_column(hub):
    naive, aware = datetime(2027, 1, 1), datetime(2027, 1, 1, tzinfo=UTC)
    cases = [
        ("int", [1.0, 1.5], "expected int"),
        ("int", [None, "1"], "expected int"),
        ("int", [Decimal(1), Decimal(2**63)], "64 bits"),
        ("float", [1, 2**53 + 1], "expected float"),
        ("float", [Decimal(1), Decimal("0.12345678901234567890")], "more digits"),
        ("decimal", [1.0, math.nan], "cannot hold NaN"),
        ("decimal", [1.0, 1e40], "38 digits"),
        ("str", ["a", "b\0"], "NUL"),
        ("list", [["a"], ["b\0"]], "NUL"),
        ("date", [None, naive.replace(hour=1)], "expected date"),
        ("datetime", ["2027-01-01T00:00Z", "2027-01-01T00:00"], "no time zone"),
        ("datetime", [None, "soon"], "expected datetime"),
        ("dict", [None, [1]], "expected dict"),
    ]
    for kind, values, reason in cases:
        for rows in (pa.table({"v": values}), [{"v": value} for value in values]):
            with pytest.raises(StepError, match=f"list 'bad': row 2, column 'v': .*{reason}") as caught:
                await hub.write(ListSpec("bad", {"v": kind}), "append", rows)
            assert caught.value.final
    for rows, reason in [
        ([{"v": naive}, {"v": aware}], "row 2, column 'v'"),
        ([{"v": 1}, {"v": "a"}], "row 2, column 'v'"),
        ([{"v": {1: 2}}], "text for keys"),
        ([{"v": {1, 2}}], "cannot hold a set"),
        ([{"v": "\ud800"}], "surrogates"),
        (pa.table({"v": pa.array([1], pa.timestamp("ns"))}), "column 'v'"),
        (pa.table({"v": pa.array([2**31 - 1], pa.date32())}), "column 'v'"),
        ([1], "a row is a mapping"),
        ("text", "expected rows"),
        ([{}], "no columns"),
        ([{"x" * 64: 1}], "63 bytes"),
        ([{"xmin": 1}], "reserved"),
        ([{"": 1}], "cannot name a column"),
    ]:
        with pytest.raises(StepError, match=reason):
            await hub.write(ListSpec("bad"), "append", rows)
    assert hub.lists.info == {}


async def test_awkward_names_stay_names(hub):
    names = [
        'a"; drop table x; --',
        "t",
        "s",
        "n",
        "e",
        "q",
        "rows",
        "touched",
        "$1",
        "%s {}",
        "Größe",
        "größe",
    ]
    spec = ListSpec("Order", key=(names[0],))
    await hub.write(spec, "replace", dict.fromkeys(names, 1), watched=True)
    row = {**dict.fromkeys(names, 2), names[0]: 1}
    await hub.write(spec, "upsert", row, watched=True)
    assert await hub.rows(spec) == [row] == [await hub.get(spec, 1)]
    assert (await hub.lists.changes("Order", 1, hub.run_job)).changed == [row]


async def test_long_cells_and_many_shapes(hub):
    spec = ListSpec("wide")
    rows = [{"text": "x", "map": {f"k{number}": number}} for number in range(300)]
    rows[7]["text"] = "line\n" * 2_000_000
    await hub.write(spec, "append", rows)
    assert await hub.rows(spec) == rows


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
async def test_text_that_means_something_to_copy_stays_text(hub, kind):
    texts = ["a\tb", "\\N", "\\.", "\\", '"', "\\042", "\r", "", None, "\\t\\"]
    await hub.write(ListSpec("texts"), "append", pa.table({"t": pa.array(texts, kind), "n": [1, None] * 5}))
    assert await hub.rows(ListSpec("texts")) == [{"t": t, "n": [1, None][n % 2]} for n, t in enumerate(texts)]


async def test_a_lookup_that_a_commit_overtakes_sees_the_list_as_of_one_moment(hub):
    spec = ListSpec("parts", key=("id",))
    await hub.write(spec, "append", [{"id": 1}])
    before = dict(hub.lists.stored)
    await hub.write(spec, "append", [{"id": 2, "name": "new"}])
    hub.lists.publish(before)  # As between a commit and its reply.
    view = (await hub.lists.read([spec], {"parts": [2]}, set(), hub.run_job))["parts"]
    assert (len(view), view.get(2)) == (2, {"id": 2, "name": "new"})


async def test_a_lookup_in_a_transaction_that_a_commit_overtakes_does_too(hub, monkeypatch):
    spec, fetch_by_key = ListSpec("parts", key=("id",)), list_reads.fetch_by_key
    await hub.write(spec, "append", [{"id": 1}])

    async def overtaken(*arguments):
        monkeypatch.setattr(list_reads, "fetch_by_key", fetch_by_key)
        await hub.write(spec, "append", [{"id": 2}])
        return await fetch_by_key(*arguments)

    monkeypatch.setattr(list_reads, "fetch_by_key", overtaken)
    async with hub.lists.transaction() as transaction:
        view = (await transaction.read([spec], {"parts": [2]}, set(), hub.run_job))["parts"]
    assert (len(view), view.get(2)) == (2, {"id": 2})
