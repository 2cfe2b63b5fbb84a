"""Reading and deleting runs. They are written through `checkpoint`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import asyncpg

from hubd.errors import Conflict
from hubd.store import checkpoint, table_chunks
from hubd.store.chores import delete_in_batches
from hubd.store.holds import LAST_HOLD
from hubd.store.leases import Lease
from hubd.store.long_rows import read_journal
from hubd.values.parts import LONG_BYTES

CALL_KEY_LIFE = "7 days"
_LOG_BYTES_A_PAGE = 4 << 20


class RunRow(NamedTuple):
    """What never changes about a run, in the order of the tables' columns."""

    id: str
    project_id: int
    flow: str
    version: int
    trigger: str
    parent_id: str | None
    created_at: float
    params_json: str
    concurrency_key: str | None


@dataclass(slots=True)
class StoredRun:
    row: RunRow
    status: str
    journal: list[bytes]
    last_seq: int
    log_bytes: int


@dataclass(frozen=True, slots=True)
class RunFilter:
    project_id: int | None = None
    flow: str | None = None
    version: int | None = None
    status: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    search: str | None = None
    before_id: str | None = None


PROJECT_COLUMN = "(select name from hubd.projects where id = project_id) as project"
RUN_COLUMNS = (
    "id, project_id, flow, version, trigger, parent_id, created_at, params_json, concurrency_key, status"
)
_ALL_RUNS = f"""(
    select {RUN_COLUMNS} from hubd.live_runs union all select {RUN_COLUMNS} from hubd.finished_runs)"""
# For finished `runs`: it failed and left nothing standing, and neither a replay nor a restore casts doubt.
FREED_ITS_KEY = f"""runs.status = 'failed' and not runs.standing and runs.created_at > {LAST_HOLD}
    and not exists (select from hubd.replays where project_id = runs.project_id and root_id = runs.id)"""


async def load(pool: asyncpg.Pool, ids: list[str]) -> list[StoredRun]:
    rows = await pool.fetch(
        f"""select id::text, project_id, flow, version, trigger, parent_id::text,
                   extract(epoch from created_at)::float8, params_json, concurrency_key, status,
                   case when (select sum(octet_length(records)) from hubd.journal where run_id = runs.id)
                             < {4 * LONG_BYTES}
                        then array(select records from hubd.journal where run_id = runs.id order by seq) end,
                   greatest((select max(seq) from hubd.journal where run_id = runs.id),
                            (select max(seq) from hubd.logs where run_id = runs.id)),
                   (select coalesce(sum(octet_length(lines)), 0) from hubd.logs where run_id = runs.id)
            from {_ALL_RUNS} runs where runs.id = any($1::uuid[]) order by runs.id""",
        ids,
    )
    found = [StoredRun(RunRow(*row[:9]), *row[9:]) for row in rows]
    for run in found:
        run.journal = run.journal or await read_journal(pool, run.row.id, run.last_seq)
    return [run for run in found if run.journal]  # Retention may have deleted a long one meanwhile.


async def unfinished(pool: asyncpg.Pool, project_id: int, after_id: str | None, limit: int) -> list[Any]:
    """Oldest first, and without their journals."""
    return list(
        await pool.fetch(
            """select id::text, flow, version, trigger, parent_id::text, concurrency_key, status,
                      wake_at, resting
               from hubd.live_runs live where project_id = $1 and live.id > $2::uuid
               order by live.id limit $3""",
            project_id,
            after_id or "0" * 32,
            limit,
        )
    )


async def answered_children(pool: asyncpg.Pool, project_ids: list[int]) -> list[Any]:
    """Unaccounted runs, each with a failed subflow that needs no answer and has not gone on since."""
    return list(
        await pool.fetch(
            """select (select name from hubd.projects where id = parent.project_id),
                      parent.id::text, child.id::text, parent.finished_at
               from hubd.finished_runs parent join hubd.finished_runs child on child.parent_id = parent.id
               where parent.unaccounted and parent.project_id = any($1) and child.status <> 'completed'
                 and not child.unaccounted and child.finished_at <= parent.finished_at""",
            project_ids,
        )
    )


async def unaccounted(pool: asyncpg.Pool, project_id: int) -> list[Any]:
    return list(
        await pool.fetch(
            """select id::text, flow, version, concurrency_key from hubd.finished_runs
               where project_id = $1 and unaccounted""",
            project_id,
        )
    )


async def last_successes(pool: asyncpg.Pool, project_id: int, flows: list[str]) -> dict[str, datetime | None]:
    rows = await pool.fetch(
        """select name, (select finished_at from hubd.finished_runs
                         where project_id = $1 and flow = name and status = 'completed'
                         order by id desc limit 1)
           from unnest($2::text[]) name""",
        project_id,
        flows,
    )
    return dict(map(tuple, rows))


async def logs(pool: asyncpg.Pool, run_id: str, after_seq: int, limit: int) -> list[Any]:
    """Up to `limit` commits' lines, and fewer once they are large. `more` says whether others follow."""
    return list(
        await pool.fetch(
            f"""select seq, lines, more from (
                    select seq, lines, lead(true) over by_seq as more,
                           sum(octet_length(lines)) over by_seq - octet_length(lines) as bytes_before
                    from hubd.logs where run_id = $1 and seq > $2
                    window by_seq as (order by seq) order by seq limit $3) page
                where bytes_before < {_LOG_BYTES_A_PAGE} order by seq""",
            run_id,
            after_seq,
            limit,
        )
    )


async def by_call_key(pool: asyncpg.Pool, project_id: int, flow: str, key_digest: bytes) -> Any:
    """The run that holds an idempotency key, even if it has been deleted."""
    return await pool.fetchrow(
        f"""select run_id::text, params_digest from hubd.call_keys keys
            where project_id = $1 and flow = $2 and key_digest = $3
              and (exists (select from hubd.live_runs where id = run_id)
                   or created_at > now() - interval '{CALL_KEY_LIFE}' and not exists (
                       select from hubd.finished_runs runs where id = run_id and {FREED_ITS_KEY}))""",
        project_id,
        flow,
        key_digest,
    )


async def drop_expired_call_keys(pool: asyncpg.Pool) -> None:
    await delete_in_batches(
        pool,
        "call_keys",
        f"""created_at < now() - interval '{CALL_KEY_LIFE}'
            and not exists (select from hubd.live_runs where id = run_id)""",
    )


async def was_committed(pool: asyncpg.Pool, lease: Lease, run_id: str, seq: int, no_records: bytes) -> bool:
    """Settles a commit whose reply was lost: taking its place waits for it, and shuts it out if it lost."""
    async with pool.acquire() as connection, connection.transaction():
        await checkpoint.store(connection, [lease], [])
        await connection.execute(
            "insert into hubd.journal values ($1, $2, $3) on conflict do nothing", run_id, seq, no_records
        )
        return not await checkpoint.has_row(connection, checkpoint.JOURNAL, (run_id, seq, no_records))


async def delete_runs(connection: asyncpg.Connection, project_id: int, version: int | None) -> None:
    """Deletes a project's or a version's runs, unless any of them is still needed."""
    chosen = "project_id = $1 and ($2::int4 is null or version = $2)"
    for what, query in {
        "unfinished runs; cancel them or wait": f"select id from hubd.live_runs where {chosen}",
        "unaccounted runs; resolve them": f"select id from hubd.finished_runs where {chosen} and unaccounted",
        "runs that are subflows of an unfinished or unaccounted run": f"""
            select id from hubd.finished_runs where {chosen} and parent_id in (
                select id from hubd.live_runs
                union all select id from hubd.finished_runs where unaccounted)""",
    }.items():
        if needed := await connection.fetchval(f"{query} limit 1", project_id, version):
            raise Conflict(f"It has {what} (such as {needed})")
    await connection.execute(
        f"""with gone as (delete from hubd.finished_runs where {chosen} returning id),
            journal as (delete from hubd.journal where run_id in (table gone)),
            logs as (delete from hubd.logs where run_id in (table gone))
            delete from hubd.table_uses where project_id = $1 and run_id in (table gone)""",
        project_id,
        version,
    )
    await table_chunks.drop_unused(connection, project_id)


async def project_name(pool: asyncpg.Pool, run_id: str) -> str | None:
    name: str | None = await pool.fetchval(
        f"select name from {_ALL_RUNS} runs join hubd.projects p on p.id = project_id where runs.id = $1",
        run_id,
    )
    return name


async def lineage(pool: asyncpg.Pool, run_id: str) -> list[str]:
    """An unfinished run and its ancestors, nearest first."""
    rows = await pool.fetch(
        """with recursive line(id, depth) as (
               select $1::uuid, 0
               union all select parent_id, depth + 1 from line join hubd.live_runs using (id)
               where parent_id is not null)
           select id::text from line order by depth""",
        run_id,
    )
    return [row["id"] for row in rows]


async def finished_among(pool: asyncpg.Pool, ids: list[str]) -> list[str]:
    rows = await pool.fetch("select id::text from hubd.finished_runs where id = any($1::uuid[])", ids)
    return [row["id"] for row in rows]
