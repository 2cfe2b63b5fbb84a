"""The group committer. It writes at once when idle; what arrives meanwhile is the next batch."""

import asyncio
from itertools import chain
from typing import Protocol

import asyncpg

from hubd.store import checkpoint
from hubd.store.checkpoint import JOURNAL, LOGS, VARIABLE, Row
from hubd.store.database import Database, is_outage, patiently
from hubd.store.leases import Lease

_MOMENT_SECONDS = 1.0
# The live tables are tiny whenever they are analysed, which tempts the planner to scan them.
_PLANNER = {"enable_seqscan": "off", "plan_cache_mode": "force_generic_plan"}


class Waiter(Protocol):
    """A future, or anything else that wants to hear of a commit."""

    def done(self) -> bool: ...

    def set_result(self, result: None, /) -> None: ...

    def set_exception(self, error: Exception, /) -> None: ...


class Outbox:
    """Rows that are stored all together or not at all, and in order with earlier ones."""

    __slots__ = ("committer", "failure", "has_committed", "lease", "queued", "rows", "waiters")

    def __init__(self, committer: "Committer", lease: Lease) -> None:
        self.committer = committer
        self.lease = lease
        self.rows: list[Row] = []
        self.waiters: list[Waiter] = []
        self.queued = False
        self.has_committed = False
        self.failure: Exception | None = None

    def send(self) -> None:
        if not self.queued:
            self.queued = True
            committer = self.committer
            committer.queue.append(self)
            if committer.idle is not None:
                committer.idle.set_result(None)
                committer.idle = None

    def durable(self) -> "asyncio.Future[None]":
        """Resolves once these rows, and all that any outbox sent before them, are committed."""
        future = self.committer.loop.create_future()
        self.waiters.append(future)
        self.send()
        return future

    def take(self) -> list[Row]:
        rows, self.rows = self.rows, []
        return rows

    def refused(self, failure: Exception) -> None:
        """Later rows would rest on the refused ones, so the outbox stays shut."""
        self.failure = failure


_Batch = dict[Outbox, list[Row]]


class Committer:
    def __init__(self, database: Database) -> None:
        self.loop = asyncio.get_running_loop()
        self.commits = 0
        self._database = database
        self._connection: asyncpg.Connection | None = None
        self.queue: list[Outbox] = []
        self.idle: asyncio.Future[None] | None = None
        self._unanswered = False
        # False from a failure until the next success, and while there is no connection.
        self.ready = False
        self._probe: asyncio.Future[None] | None = None

    async def recovers(self) -> bool:
        """Whether the database can be written to now, or within a moment."""
        if self._probe is None or self._probe.done():
            self._probe = Outbox(self, Lease(0, 0, 0.0)).durable()
        await asyncio.wait([self._probe], timeout=_MOMENT_SECONDS)
        return self.ready

    def reconnect(self) -> None:
        """For when the connection may have died in silence. A batch that was on its way is sent again."""
        if self._connection is not None:
            self._connection.terminate()

    def _disconnected(self, _: object) -> None:
        self.ready = self.ready and self._connection is not None and not self._connection.is_closed()

    async def run(self) -> None:
        try:
            while True:
                if not self.queue:
                    self.idle = self.loop.create_future()
                    await self.idle
                await self._commit_queued()
        finally:
            self.idle = None
            if self._connection is not None:
                self._connection.terminate()

    async def _commit_queued(self) -> None:
        outboxes, self.queue = self.queue, []
        batch: _Batch = {}
        waiting = []
        for outbox in outboxes:
            outbox.queued = False
            try:
                if outbox.failure is None and (rows := outbox.take()):
                    batch[outbox] = rows
            except Exception as error:
                outbox.refused(error)
            if outbox.waiters:
                waiting.append((outbox, outbox.waiters))
                outbox.waiters = []
        self._unanswered = False
        await patiently(lambda: self._commit(batch))
        self.ready = True
        for outbox in batch:
            outbox.has_committed = True
        for outbox, waiters in waiting:
            for future in waiters:
                if future.done():
                    continue
                if outbox.failure is None:
                    future.set_result(None)
                else:
                    future.set_exception(outbox.failure)

    async def _commit(self, batch: _Batch) -> None:
        if self._connection is None or self._connection.is_closed():
            self.ready = False
            self._connection = await self._database.connect(**_PLANNER)
            self._connection.add_termination_listener(self._disconnected)
        while batch:
            try:
                await _store(self._connection, batch)
            except Exception as error:
                if is_outage(error):
                    self._unanswered, self.ready = True, False
                    self._connection.terminate()
                    raise
                if self._unanswered and await _is_stored(self._connection, batch):
                    return
                for outbox, failure in (await _culprits(self._connection, batch, error)).items():
                    # Later values of a variable were computed from the refused one.
                    if any(write is VARIABLE for write, _ in batch.pop(outbox)):
                        outbox.lease.lost = True
                    outbox.refused(failure)
            else:
                self.commits += 1
                return


async def _store(connection: asyncpg.Connection, batch: _Batch) -> None:
    leases = {outbox.lease for outbox in batch}
    first, *more = checkpoint.pack(chain.from_iterable(batch.values()))
    if not more and not first.long:
        return await checkpoint.send(connection, leases, first)
    async with connection.transaction():
        for piece in (first, *more):
            await checkpoint.send(connection, leases, piece)


async def _is_stored(connection: asyncpg.Connection, batch: _Batch) -> bool:
    """Whether a batch whose reply was lost did commit. It is atomic, so one row tells."""
    for rows in batch.values():
        for write, row in rows:
            if write is JOURNAL or write is LOGS:
                return await checkpoint.has_row(connection, write, row)
    return False


async def _culprits(
    connection: asyncpg.Connection, batch: _Batch, error: Exception
) -> dict[Outbox, Exception]:
    """Finds by trial what cannot be stored, so that the rest still commits in one piece."""
    if lost := [outbox for outbox in batch if outbox.lease.lost]:
        return {outbox: checkpoint.lease_lost() for outbox in lost}
    culprits: dict[Outbox, Exception] = {}
    await connection.execute("begin")
    try:
        for outbox, rows in batch.items():
            await connection.execute("savepoint trial")
            try:
                await checkpoint.store(connection, [outbox.lease], rows)
            except Exception as failure:
                if is_outage(failure):
                    raise
                culprits[outbox] = failure
                await connection.execute("rollback to trial")
            await connection.execute("release trial")
    finally:
        await connection.execute("rollback")
    return culprits or dict.fromkeys(batch, error)
