"""Rebuilds runs from their stored records. Resuming, retrying and showing a run all start here."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from uuid import UUID

from hubd.engine.machine import Machine
from hubd.engine.records import decode_journal
from hubd.errors import NotFound
from hubd.runtime.versions import Version
from hubd.store import runs, table_chunks
from hubd.store.database import patiently
from hubd.store.runs import RunRow
from hubd.values.codec import decode
from hubd.values.disposal import dispose_later
from hubd.values.large import LARGE_BYTES
from hubd.values.spool import references

if TYPE_CHECKING:
    from hubd.runtime.services import Services

_FOLDED_AT_ONCE = 50


@dataclass(slots=True)
class PastRun:
    row: RunRow
    status: str
    version: Version
    machine: Machine
    params: dict[str, Any]
    last_seq: int
    tables: set[str]
    log_bytes: int


async def _read(services: "Services", ids: list[str]) -> list[PastRun]:
    pool = services.database.pool
    found = []
    for stored in await runs.load(pool, ids):
        row = stored.row
        version = await services.versions.get(row.project_id, row.version)
        large = sum(map(len, stored.journal)) > LARGE_BYTES
        past = await asyncio.to_thread(_fold, stored, version) if large else _fold(stored, version)
        await table_chunks.fetch(pool, row.project_id, past.tables)
        if large:
            dispose_later(past.params)
        found.append(past)
        if len(found) % _FOLDED_AT_ONCE == 0:
            await asyncio.sleep(0)
    return found


def _fold(stored: runs.StoredRun, version: Version) -> PastRun:
    row = stored.row
    tables = {digest for records in stored.journal for digest in references(records)}
    machine = Machine(version.plan(row.flow), decode_journal(stored.journal))
    params = decode(machine.state.begun.params)
    return PastRun(row, stored.status, version, machine, params, stored.last_seq, tables, stored.log_bytes)


async def read_runs(services: "Services", ids: list[str]) -> list[PastRun]:
    """Waits out a database outage."""
    return await patiently(lambda: _read(services, ids))


def run_id_from(text: str) -> str:
    try:
        return str(UUID(text))
    except ValueError:
        raise NotFound(f"There is no run '{text:.100}'; a run's id is a UUID") from None


async def read_run(services: "Services", run_id: str) -> PastRun:
    for past in await _read(services, [run_id_from(run_id)]):
        return past
    raise NotFound(f"There is no run {run_id}")
