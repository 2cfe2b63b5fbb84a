import csv
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow.parquet
import pytest

from hubd.errors import Invalid, NotFound
from hubd.runtime.lists_api import export, page
from hubd.values.lists import ListSpec

AT = datetime(2027, 1, 1, 12, tzinfo=UTC)
ROWS = [
    {"=text": "=1+1", "id": 1234567890123456789, "price": Decimal("-7.69"), "on": date(2027, 1, 2), "at": AT},
    {"=text": "<r>x</r>", "id": -1, "price": None, "on": None, "at": None},
]


async def test_pages(hub):
    await hub.write(ListSpec("log"), "append", [{"n": number} for number in range(5)])
    where = (hub.pool, hub.lists.project_id, "my-plant")
    assert await page(*where, "log", 2, 1) == (hub.lists.info["log"], [{"n": 1}, {"n": 2}])
    assert (await page(*where, "log", 10**30, 10**30))[1] == []
    with pytest.raises(NotFound, match="did you mean 'log'"):
        await page(*where, "logs", 1, 0)
    with pytest.raises(Invalid, match="negative"):
        await page(*where, "log", -1, 0)


async def test_exports_keep_text_as_text(hub, tmp_path):
    await hub.write(ListSpec("log"), "append", ROWS)

    async def exported(format, limit=None, **options):
        path = await export(hub.lists, "log", format, limit, 0, hub.run_job, **options)
        return path.rename(tmp_path / f"log.{format}")

    assert pyarrow.parquet.read_table(await exported("parquet")).to_pylist() == ROWS
    assert list(csv.reader((await exported("csv", 1)).read_text().splitlines())) == [
        ["'=text", "id", "price", "on", "at"],
        ["'=1+1", "1234567890123456789", "-7.69", "2027-01-02", "2027-01-01T12:00:00Z"],
    ]
    assert (await exported("csv", raw=True)).read_text().splitlines()[1].startswith("=1+1,")
    sheet = openpyxl.load_workbook(await exported("xlsx")).active
    assert list(sheet.values)[1:] == [
        ("=1+1", "1234567890123456789", -7.69, datetime(2027, 1, 2), "2027-01-01T12:00:00Z"),
        ("<r>x</r>", -1, None, None, None),
    ]
    assert (sheet["A1"].data_type, sheet["A2"].data_type) == ("s", "s")
    with pytest.raises(Invalid, match="did you mean 'xlsx'"):
        await exported("xls")


async def test_empty_lists_and_mixed_values_export(hub):
    await hub.declare(ListSpec("empty"))
    await hub.write(ListSpec("mixed"), "append", [{"v": {"a": 1}}, {"v": {"b": [1, "x"]}}])
    for name in ("empty", "mixed"):
        for format in ("csv", "xlsx", "parquet"):
            path = await export(hub.lists, name, format, None, 0, hub.run_job)
            assert path.stat().st_size
            path.unlink()


async def test_a_page_counts_rows_and_not_the_places_of_deleted_ones(hub):
    spec = ListSpec("log", key=("n",))
    await hub.write(spec, "append", [{"n": n} for n in range(6)])
    await hub.write(spec, "delete", [{"n": 1}])
    assert (await page(hub.pool, hub.lists.project_id, "my-plant", "log", 2, 2))[1] == [{"n": 3}, {"n": 4}]
