"""One piece of work's access to lists and variables: its locks, its transaction and its writes."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from hubd.engine.records import encode_records
from hubd.errors import StepError
from hubd.kinds.step import WriteMode
from hubd.project.params import fit
from hubd.project.plan import Project
from hubd.runtime.lists import ListTransaction, RunJob
from hubd.store import checkpoint, runs
from hubd.store.checkpoint import Row
from hubd.store.database import is_outage, patiently
from hubd.store.list_catalog import fetch_lists
from hubd.values.codec import check_size
from hubd.values.lists import ListSpec
from hubd.values.spool import references
from hubd.values.threaded import encoded
from hubd.values.views import ListView

if TYPE_CHECKING:
    from hubd.runtime.host import Host


@dataclass(slots=True)
class Writes:
    lists: list[tuple[str, WriteMode, Any]] = field(default_factory=list)
    variables: dict[str, bytes] = field(default_factory=dict)
    # For a group's writes: gives them again, with what has been staged since.
    latest: "Callable[[], Writes] | None" = None


class Session:
    """`earlier` holds what a rollback group has staged so far.

    The session sees those writes by making them again in its own transaction, which it then drops.
    """

    def __init__(
        self,
        host: "Host",
        project: Project,
        chain: int = 0,
        earlier: Writes | None = None,
        *,
        in_run: bool = False,
    ) -> None:
        self.host = host
        self.data = host.data
        self.project = project
        self.earlier = earlier
        self.writes = Writes()
        self._chain = chain
        self._in_run = in_run
        self._held: list[asyncio.Lock] = []
        self._locked_lists: set[str] = set()
        self._replayed: set[str] = set()
        self._transaction: ListTransaction | None = None
        self._cleanup = AsyncExitStack()

    async def lock(self, lists: Iterable[str], variables: Iterable[str] = ()) -> None:
        self._locked_lists = set(lists)
        for lock in self.data.locks(self._locked_lists, variables):
            await lock.acquire()
            self._held.append(lock)
        # A parallel member of the group may have written while this one waited.
        if self.earlier is not None and self.earlier.latest is not None:
            self.earlier = self.earlier.latest()

    async def close(self) -> None:
        """Drops what was not committed."""
        try:
            if self._transaction is not None:
                self._transaction = None
                self._replayed.clear()
                await self._cleanup.aclose()
        finally:
            while self._held:
                self._held.pop().release()

    @property
    def in_transaction(self) -> bool:
        return self._transaction is not None

    async def transaction(self) -> ListTransaction:
        if self._transaction is None:
            async with AsyncExitStack() as opening:
                await opening.enter_async_context(self.host.services.writers)
                self._transaction = await opening.enter_async_context(self.data.lists.transaction())
                self._cleanup = opening.pop_all()
        return self._transaction

    async def variables(self, names: Iterable[str]) -> dict[str, Any]:
        """As of one moment."""
        layers = (
            self.writes.variables,
            self.earlier.variables if self.earlier else {},
            self.data.stored_variables,
        )
        found = [(name, next((layer[name] for layer in layers if name in layer), None)) for name in names]
        declared = self.project.variables
        return {
            name: await self.data.value_of(name, data) if data else declared[name].default
            for name, data in found
        }

    def _other_active(self) -> Project | None:
        """A run of a draft or an old version writes to state that the active version also has rules for."""
        active = self.host.active
        return active.project if self._in_run and active and active.project is not self.project else None

    async def assign(self, name: str, value: Any) -> Any:
        try:
            for project in (self.project, self._other_active()):
                declared = project.variables.get(name) if project else None
                if declared is not None and (value is not None or declared.default is not None):
                    value = fit(value, declared.type)
        except ValueError as error:
            raise StepError("TypeError", f"variable '{name}': {error}", final=True) from None
        data = check_size(await encoded(value), f"variable '{name}'")
        if references(data):
            message = f"variable '{name}' cannot hold a large table; write it to a list"
            raise StepError("TypeError", message, final=True)
        self.writes.variables[name] = data
        return value

    def staged_among(self, lists: set[str]) -> set[str]:
        return (
            {name for name, _, _ in self.earlier.lists if name in lists} if self.earlier and lists else set()
        )

    async def read(
        self, names: set[str], keys: dict[str, list[Any]], whole: set[str], run_job: RunJob
    ) -> dict[str, ListView]:
        await self._replay(names, run_job)
        reader = self._transaction or self.data.lists
        return await reader.read([self._spec(name) for name in names], keys, whole, run_job)

    async def write(self, name: str, mode: WriteMode, rows: Any, run_job: RunJob) -> dict[str, Any]:
        await self._replay({name}, run_job)
        written = await self._write(name, mode, rows, run_job)
        self.writes.lists.append((name, mode, rows))
        return written

    async def _write(self, name: str, mode: WriteMode, rows: Any, run_job: RunJob) -> dict[str, Any]:
        watched = self.earlier is None and name in self.data.watched
        transaction = await self.transaction()
        written = await transaction.write(
            self._spec(name), mode, rows, run_job, watched=watched, chain=self._chain
        )
        return {"rows": written.rows, "changed": written.changed}

    async def _replay(self, names: set[str], run_job: RunJob) -> None:
        if self.earlier is not None and (names := (names & self._locked_lists) - self._replayed):
            self._replayed |= names
            for name, mode, rows in self.earlier.lists:
                if name in names:
                    await self._write(name, mode, rows, run_job)

    def _spec(self, name: str) -> ListSpec:
        spec = self.project.lists.get(name) or ListSpec(name, timezone=self.project.timezone.key)
        if (active := self._other_active()) and (live := active.lists.get(name)):
            return replace(
                spec, keep_rows=live.keep_rows, keep_column=live.keep_column, keep_for=live.keep_for
            )
        return spec

    async def commit(self, journal: Row | None = None) -> None:
        """Publishes the transaction with its checkpoint, fencing last so that a takeover never waits long."""
        transaction = await self.transaction()
        rows = self.data.variable_rows(self.writes.variables) + ([journal] if journal else [])
        try:
            await checkpoint.store(transaction.connection, [self.host.lease], rows)
            await transaction.commit()
        except Exception as error:
            if not is_outage(error):
                raise
            self._transaction = None
            await self._cleanup.aclose()
            if not await patiently(lambda: self._find_out(journal)):
                raise
        self.data.set_variables(self.writes.variables)
        self.data.on_change()

    async def _find_out(self, journal: Row | None) -> bool:
        """Whether a commit that lost its connection went through."""
        lists = self.data.lists
        committed = journal is not None and await runs.was_committed(
            lists.pool, self.host.lease, journal[1][0], journal[1][1], encode_records([])
        )
        lists.publish(await fetch_lists(lists.pool, lists.project_id, list(self._locked_lists)))
        self.data.on_change()
        return committed
