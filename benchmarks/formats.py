"""Each way that many rows get into and out of a list, beside the bare libraries that do the same work."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb
import psycopg
import pyarrow.parquet
import xlsxwriter
from bulk import COLUMNS, SQL_COLUMNS, copy_seconds, timed, write_orders
from harness import BenchmarkError, Hub, print_table, running_hub, scratch, wait_until
from python_calamine import CalamineWorkbook

TOTALS = "select line, sum(qty * price) as revenue from {} group by line"
UPSERT = """insert into keyed select * from changes on conflict (order_id) do update set qty = excluded.qty
    where keyed.qty <> excluded.qty"""
Case = tuple[str, Callable[[], object], float, str]


def project(folder: Path, url: str) -> dict[str, str]:
    sources = {
        name: f"file: {folder}/orders.{name}, columns: {COLUMNS}" for name in ("parquet", "jsonl", "xlsx")
    }
    sources["csv"] = f"file: {folder}/orders.csv, columns: {COLUMNS}, key: order_id"
    sources["query"] = "connection: erp, query: select * from erp"
    dataflows = {"totals": TOTALS.format("parquet"), "doubled": "select *, qty * 2 as twice from parquet"}
    lines = ["name: formats", f"connections: {{erp: {{type: sql, url: '{url}'}}}}", "sources:"]
    lines += [f"  {name}: {{{settings}}}" for name, settings in sources.items()]
    lines += ["dataflows:", *(f"  {name}: {{sql: '{sql}'}}" for name, sql in dataflows.items()), "flows:"]
    lines += [
        f"  {name}: {{triggers: [call], steps: [{{reload: {name}}}]}}" for name in [*sources, *dataflows]
    ]
    count = "{data_transform: {fields: {n: trigger.changed | length}}}"
    lines.append(f"  changed: {{triggers: [{{change: csv}}], steps: [{count}]}}")
    lines.append(f"lists: {{stock: {{columns: {COLUMNS}, key: order_id}}}}")
    return {"project.yaml": "\n".join(lines)}


def write_workbook(file: Path, rows: list[tuple[object, ...]]) -> None:
    with xlsxwriter.Workbook(file, {"constant_memory": True, "default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([[column.split()[0] for column in SQL_COLUMNS.split(", ")], *rows]):
            sheet.write_row(number, 0, row)


def reloading(hub: Hub, name: str) -> Callable[[], None]:
    def reload() -> None:
        if (reply := hub.call("formats", name))["status"] != "completed":
            raise BenchmarkError(f"{name} failed: {reply['error']}")

    return reload


def sources(hub: Hub, folder: Path, url: str, rows: int) -> Iterator[Case]:
    csv, few = folder / "orders.csv", rows // 10
    copy = copy_seconds(hub, csv)
    duckdb.sql(f"copy (from '{csv}') to '{folder}/orders.parquet'")
    duckdb.sql(f"copy (from '{csv}') to '{folder}/orders.jsonl'")
    read = timed(lambda: pyarrow.parquet.read_table(folder / "orders.parquet"))
    yield "Parquet source", reloading(hub, "parquet"), read + copy, "pyarrow, \\copy"
    read = timed(lambda: duckdb.sql(f"from '{folder}/orders.jsonl'").to_arrow_table())
    yield "JSON Lines source", reloading(hub, "jsonl"), read + copy, "DuckDB, \\copy"
    workbook = folder / "orders.xlsx"
    write_workbook(workbook, duckdb.sql(f"from '{csv}' limit {few}").fetchall())
    read = timed(
        lambda: (
            CalamineWorkbook.from_path(workbook).get_sheet_by_index(0, load_merged_cells=False).to_python()
        )
    )
    yield f"Excel source, {few:,} rows", reloading(hub, "xlsx"), read + copy / 10, "calamine, \\copy"
    hub.psql(f"create table erp ({SQL_COLUMNS})")
    hub.psql(f"\\copy erp from '{csv}' csv header")
    with psycopg.connect(url) as connection:
        read = timed(lambda: connection.execute("select * from erp").fetchall())
    yield "SQL source", reloading(hub, "query"), read + copy, "psycopg, \\copy"
    yield (
        "Dataflow that sums",
        reloading(hub, "totals"),
        timed(lambda: hub.psql(TOTALS.format("erp"))),
        "psql",
    )
    whole = timed(lambda: hub.psql("create table doubled as select *, qty * 2 as twice from erp"))
    yield "Dataflow that keeps every row", reloading(hub, "doubled"), whole, "psql"


def changes(hub: Hub, folder: Path, rows: int) -> Iterator[Case]:
    csv = folder / "orders.csv"

    def seen(reload: Callable[[], object], runs: int) -> None:
        reload()
        wait_until(lambda: len(hub.request("GET", "/v1/runs?flow=changed&status=completed")["items"]) >= runs)

    seen(reloading(hub, "csv"), 1)
    hub.psql(f"create table keyed ({SQL_COLUMNS}, primary key (order_id)); insert into keyed table erp")

    hub.psql(f"create unlogged table changes ({SQL_COLUMNS})")

    def floor() -> float:
        hub.psql("truncate changes")
        return timed(lambda: [hub.psql(f"\\copy changes from '{csv}' csv header"), hub.psql(UPSERT)])

    write_orders(csv, rows, "n % 100 = 0")
    yield (
        "Reload with 1% changed, to the `change` run",
        lambda: seen(reloading(hub, "csv"), 2),
        floor(),
        "psql",
    )
    path = "/v1/projects/formats/lists/stock?format=csv"
    hub.request("PUT", path, csv.read_bytes())
    write_orders(csv, rows // 10, "2")
    path += "&mode=upsert"
    yield f"Upsert {rows // 10:,} rows", lambda: hub.request("POST", path, csv.read_bytes()), floor(), "psql"


def exports(hub: Hub, folder: Path, rows: int) -> Iterator[Case]:
    def export(name: str, form: str) -> Callable[[], object]:
        return lambda: hub.request("GET", f"/v1/projects/formats/lists/{name}?format={form}")

    copy = timed(lambda: hub.psql(f"\\copy erp to '{folder}/out.csv' csv header"))
    yield "Export as CSV", export("query", "csv"), copy, "\\copy"
    table = pyarrow.parquet.read_table(folder / "orders.parquet")
    write = timed(lambda: pyarrow.parquet.write_table(table, folder / "out.parquet"))
    yield "Export as Parquet", export("query", "parquet"), copy + write, "\\copy, pyarrow"
    few = duckdb.sql(f"from '{folder}/orders.parquet' limit {rows // 10}").fetchall()
    write = timed(lambda: write_workbook(folder / "out.xlsx", few))
    yield f"Export {len(few):,} rows as xlsx", export("xlsx", "xlsx"), copy / 10 + write, "\\copy, XlsxWriter"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, table = parser.parse_args().rows, []
    with scratch() as folder, running_hub() as hub:
        url = f"postgresql://hubd@/postgres?host={hub.socket_folder}"
        write_orders(folder / "orders.csv", rows)
        hub.deploy(project(folder, url))
        for cases in (
            sources(hub, folder, url, rows),
            changes(hub, folder, rows),
            exports(hub, folder, rows),
        ):
            for name, work, floor, floor_name in cases:
                ours = timed(work)
                table.append([name, f"{ours:.2f} s", f"{floor:.2f} s ({floor_name})", f"{ours / floor:.1f}"])
    print_table([f"{rows:,} rows", "hubd", "Floor", "Ratio"], table)


if __name__ == "__main__":
    main()
