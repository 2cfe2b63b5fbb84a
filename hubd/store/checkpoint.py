"""The fenced statement that stores a batch of rows of many kinds in one round trip."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import asyncpg
import msgspec

from hubd.errors import LeaseLost
from hubd.store.leases import Lease
from hubd.store.long_rows import Parts, copy_to_journal


@dataclass(frozen=True, slots=True, eq=False)
class Write:
    """One kind of row. `sql` reads them from `{rows}`, under the names in `columns`."""

    name: str
    columns: str
    sql: str
    # Whether its third column is `bulk`: bytes that may be large.
    bulky: bool = False
    # Whether all its rows must share a statement, however large they are.
    together: bool = False


Row = tuple[Write, tuple[Any, ...]]
# Copying more at once would hold up the event loop, and Postgres refuses a message over 1 GB.
_PIECE_BYTES = 4 << 20
_to_json = msgspec.json.Encoder().encode

_RUN = (
    "id uuid, project int4, flow text, version int4, trigger text, parent uuid, created float8, "
    "params text, key text, status text"
)
_RUN_VALUES = "id, project, flow, version, trigger, parent, to_timestamp(created), params, key, status"

JOURNAL = Write("journal", "run uuid, seq int4, records bulk", "insert into hubd.journal table {rows}", True)
LOGS = Write("logs", "run uuid, seq int4, lines bulk", "insert into hubd.logs table {rows}", True)
BEGIN_RUN = Write(
    "begun",
    f"{_RUN}, wake float8, resting bool",
    f"insert into hubd.live_runs select {_RUN_VALUES}, wake, resting from {{rows}}",
)
UPDATE_RUN = Write(
    "updated",
    "id uuid, status text, wake float8, resting bool",
    """update hubd.live_runs live set status = new.status, wake_at = new.wake, resting = new.resting
       from {rows} new where live.id = new.id and live.id = any(array(select id from {rows}))""",
)
FINISH_RUN = Write(
    "finished",
    f"{_RUN}, finished float8, standing bool, unaccounted bool, error bytea",
    f"""insert into hubd.finished_runs
        select {_RUN_VALUES}, to_timestamp(finished), standing, unaccounted, error from {{rows}}""",
)
REFINISH_RUN = Write(
    "refinished",
    FINISH_RUN.columns,
    f"""{FINISH_RUN.sql} on conflict (id) do update
        set status = excluded.status, finished_at = excluded.finished_at, standing = excluded.standing,
            unaccounted = excluded.unaccounted, error = excluded.error""",
)
LEAVE_LIVE = Write(
    "left_live", "id uuid", "delete from hubd.live_runs where id = any(array(select id from {rows}))"
)
LEAVE_FINISHED = Write(
    "left_finished", "id uuid", "delete from hubd.finished_runs where id = any(array(select id from {rows}))"
)
CALL_KEY = Write(
    "call_key",
    "project int4, flow text, key bytea, params bytea, run uuid",
    """insert into hubd.call_keys table {rows} on conflict (project_id, flow, key_digest) do update
       set params_digest = excluded.params_digest, run_id = excluded.run_id, created_at = now()""",
)
SLOT = Write(
    "slot",
    "project int4, flow text, trigger text, slot timestamptz, run uuid",
    "insert into hubd.slots table {rows}",
)
# A batch may hold several values for one cursor or variable; the highest `stamp` is the latest.
CURSOR = Write(
    "cursor",
    "project int4, flow text, trigger text, reached float8, skipped text, stamp int8",
    """insert into hubd.trigger_cursors
       select distinct on (1, 2, 3) project, flow, trigger, reached, skipped::jsonb
       from {rows} order by 1, 2, 3, stamp desc
       on conflict (project_id, flow, trigger) do update
       set position = excluded.position, skipped = excluded.skipped""",
)
VARIABLE = Write(
    "variable",
    "project int4, name text, value bulk, stamp int8",
    """insert into hubd.variables
       select distinct on (1, 2) project, name, value from {rows} order by 1, 2, stamp desc
       on conflict (project_id, name) do update set value = excluded.value""",
    bulky=True,
    together=True,
)
CACHE = Write(
    "cache",
    "project int4, key bytea, output bulk, seconds float8",
    """insert into hubd.step_cache
       select distinct on (1, 2) project, key, output, now() + make_interval(secs => seconds) from {rows}
       on conflict (project_id, key) do update
       set output = excluded.output, expires_at = excluded.expires_at""",
    bulky=True,
)


_READERS = {
    "bytea": "decode(item->>{index}, 'base64')",
    "bulk": "substr($3::bytea, (item->>-2)::int4, (item->>-1)::int4)",
}


@cache
def _statement(writes: tuple[Write, ...]) -> str:
    """Only the kinds of row that are present, since even an empty insert costs time."""
    parts = [
        """fence as (select project_id, epoch from hubd.leases where project_id = any($1::int4[])
                     and epoch = ($2::int8[])[array_position($1, project_id)] for key share)"""
    ]
    for number, write in enumerate(writes, 4):
        columns = []
        for index, (name, kind) in enumerate(column.split() for column in write.columns.split(", ")):
            value = _READERS.get(kind, "(item->>{index})::{kind}").format(index=index, kind=kind)
            columns.append(f'{value} as "{name}"')
        parts.append(
            f"""{write.name}_rows as (select {", ".join(columns)} from (
                    select jsonb_array_elements(${number}) as item
                    where (select count(*) from fence) = cardinality($1)) items)"""
        )
        parts.append(f"{write.name}_done as ({write.sql.format(rows=f'{write.name}_rows')})")
    return f"with {', '.join(parts)} select project_id, epoch from fence where $3::bytea is not null"


class Piece(msgspec.Struct):
    """What one statement stores. Rows travel as JSON, since asyncpg's arrays cost the daemon 2 µs a value."""

    rows: defaultdict[Write, list[tuple[Any, ...]]]
    # Travels beside the JSON, which says where each row's part of it lies.
    bulk: bytearray = bytearray()
    # Journal rows that are streamed after it, in the same transaction.
    long: list[tuple[Any, ...]] = []


def pack(rows: Iterable[Row]) -> list[Piece]:
    """One piece, unless there is much bulk."""
    first = latest = Piece(defaultdict(list))
    pieces = [first]
    for write, row in rows:
        if not write.bulky:
            first.rows[write].append(row)
        elif type(data := row[2]) is Parts:
            first.long.append(row)
        else:
            if len(latest.bulk) > _PIECE_BYTES:
                pieces.append(latest := Piece(defaultdict(list)))
            piece = first if write.together else latest
            piece.rows[write].append((row[0], row[1], None, *row[3:], len(piece.bulk) + 1, len(data)))
            piece.bulk.extend(data)
    return pieces


async def store(connection: asyncpg.Connection, leases: Collection[Lease], rows: list[Row]) -> None:
    """In a transaction: stores all the rows or, if any of the leases has moved on, none."""
    for piece in pack(rows):
        await send(connection, leases, piece)


async def send(connection: asyncpg.Connection, leases: Collection[Lease], piece: Piece) -> None:
    """A lease that has moved on is marked lost."""
    projects, epochs = [], []
    for lease in leases:
        if lease.lost:
            raise lease_lost()
        projects.append(lease.project_id)
        epochs.append(lease.epoch)
    writes = tuple(sorted(piece.rows, key=id))
    tables = [_to_json(piece.rows[write]).decode() for write in writes]
    held = await connection.fetch(_statement(writes), projects, epochs, piece.bulk, *tables)
    if len(held) < len(leases):
        current = {tuple(row) for row in held}
        for lease in leases:
            if (lease.project_id, lease.epoch) not in current:
                lease.lost = True
        raise lease_lost()
    for row in piece.long:
        await copy_to_journal(connection, *row)


def lease_lost() -> LeaseLost:
    return LeaseLost("This node no longer holds the project's lease; try again")


async def has_row(connection: asyncpg.Connection, write: Write, row: tuple[Any, ...]) -> bool:
    """For the journal and the logs. The bytes count too, as a new holder may have used the same number."""
    query = f"select true from hubd.{write.name} t(run, seq, data) where run = $1 and seq = $2 and data = $3"
    return bool(await connection.fetchval(query, row[0], row[1], bytes(row[2])))
