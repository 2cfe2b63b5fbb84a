"""Reads the rows of lists."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import asyncpg

from hubd.store.list_layout import (
    NESTED,
    POSITION,
    SQL_TYPES,
    TEXT_SETTINGS,
    StoredList,
    quote,
)

# A list can grow a millionfold between two statements, so a plan made earlier must not be reused.
PLAN_SETTINGS = "set local plan_cache_mode = force_custom_plan; set local jit = off"

# The forms that Arrow's CSV reader takes.
_COPIED_AS = {
    "aware": "{} at time zone 'UTC'",
    "duration": "(extract(epoch from {}) * 1000000)::numeric(30)",
    "bytes": "encode({}, 'hex')",
}


@asynccontextmanager
async def snapshot(pool: asyncpg.Pool, tables: Iterable[str]) -> AsyncIterator[asyncpg.Connection]:
    """A connection that sees one state of the database."""
    # Locks come before the snapshot, in which a table whose column was being converted would look empty.
    locks = "".join(f"; lock {table} in access share mode" for table in sorted(tables))
    async with pool.acquire() as connection:
        try:
            await connection.execute(
                f"begin isolation level repeatable read read only; {TEXT_SETTINGS}; {PLAN_SETTINGS}{locks}"
            )
            yield connection
        finally:
            await roll_back(connection)


async def roll_back(connection: asyncpg.Connection, statement: str = "rollback") -> None:
    """Never hides the error that led here. If this fails, the transaction cannot commit anyway."""
    try:
        await connection.execute(statement)
    except (asyncpg.InterfaceError, asyncpg.InternalClientError, asyncpg.PostgresError, OSError):
        return


def rows_in_order(stored: StoredList, limit: int | None = None, offset: int = 0) -> str:
    most, ordered = f"limit {'all' if limit is None else int(limit)}", f"order by {POSITION}"
    # Where positions have no gaps, the rows before the offset need not be counted.
    if offset and stored.last_position == stored.count:
        return f"select * from {stored.table} where {POSITION} > {int(offset)} {ordered} {most}"
    return f"select * from {stored.table} {ordered} {most} offset {int(offset)}"


def _typed_columns(stored: StoredList) -> str:
    """Nested values come as JSON text."""
    # With the types in its text, a statement prepared before a column changed is never reused.
    return ", ".join(
        f"{quote(name)}::{'text' if kind in NESTED else SQL_TYPES[kind]}"
        for name, kind in stored.kinds.items()
    )


async def fetch_rows(connection: asyncpg.Connection, stored: StoredList, query: str) -> list[dict[str, Any]]:
    return [dict(row) for row in await connection.fetch(f"select {_typed_columns(stored)} from ({query}) q")]


async def fetch_by_key(
    database: asyncpg.Connection | asyncpg.Pool, stored: StoredList, keys: Sequence[Sequence[str]]
) -> tuple[int, list[dict[str, Any]]]:
    """Each key is the text of its columns. Also gives the revision that the rows are of."""
    numbered = list(enumerate(stored.key, 1))
    arrays = ", ".join(f"${n}::text[]::{SQL_TYPES[stored.kinds[name]]}[]" for n, name in numbered)
    matches = " and ".join(f"t.{quote(name)} = wanted.part{n}" for n, name in numbered)
    # The comment has the statement planned anew once the list has doubled.
    rows = await database.fetch(
        f"""select (select revision from hubd.lists where project_id = ${len(numbered) + 1}
                    and name = ${len(numbered) + 2}), found.*
            from unnest({arrays}) wanted({", ".join(f"part{n}" for n, _ in numbered)}) left join lateral (
                select true, {_typed_columns(stored)} from {stored.table} t where {matches} limit 1
            ) found on true
            -- {stored.count.bit_length()}""",
        *zip(*keys, strict=True),
        stored.project_id,
        stored.name,
    )
    return rows[0][0], [dict(zip(stored.kinds, row[2:], strict=True)) for row in rows if row[1]]


async def copy_rows(connection: asyncpg.Connection, kinds: dict[str, str], path: Path, query: str) -> None:
    """Streams some columns of a query to a CSV file."""
    columns = [_COPIED_AS.get(kind, "{}").format(quote(name)) for name, kind in kinds.items()]
    with path.open("wb") as file:

        async def keep(data: bytes) -> None:
            file.write(data)  # Small pieces into the page cache: quicker than a trip to a thread.

        # The first field keeps a row of nulls, or of no columns, from being an empty line.
        select = f"select {', '.join(['0', *columns])} from ({query}) q"
        await connection.copy_from_query(select, output=keep, format="csv")
