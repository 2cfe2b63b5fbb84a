"""A project's lists, as its lease holder reads and writes them.

The caller lets only one transaction at a time write a list. Readers need no such care.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

import asyncpg

from hubd.data import batches
from hubd.errors import Invalid, Problem, StepError
from hubd.kinds.files import SourceSpec
from hubd.runtime.lists_reading import Reading, Snapshots, look_up, parse_copy
from hubd.runtime.lists_reading import RunJob as RunJob
from hubd.store import list_changes, list_reads, list_tables
from hubd.store.list_catalog import fetch_lists, save_list
from hubd.store.list_layout import TEXT_SETTINGS, Batch, StoredList, refusal
from hubd.store.list_writes import Mode, apply_batch, first_position
from hubd.values import spool
from hubd.values.lists import ListInfo, ListSpec
from hubd.values.tables import BadRows, Table
from hubd.values.views import ListView

# SQLSTATE classes where the rows or the table are at fault: unsupported, data, constraint, dependency, limit.
_REFUSED_STATES = ("0A", "22", "23", "2B", "54")
_SAVEPOINT = f"savepoint lists; {TEXT_SETTINGS}; {list_reads.PLAN_SETTINGS}"
_RELEASE = "release lists; set local plan_cache_mode to default"
_UNDO = "rollback to lists; release lists"


@dataclass(frozen=True, slots=True)
class Written:
    rows: int
    changed: bool


@dataclass(frozen=True, slots=True)
class Changes:
    revision: int
    added: Table
    changed: Table
    removed: Table
    chain: int


class ProjectLists:
    def __init__(self, pool: asyncpg.Pool, project_id: int, project_name: str) -> None:
        self.pool = pool
        self.project_id = project_id
        self.project_name = project_name
        self.info: dict[str, ListInfo] = {}
        self.stored: dict[str, StoredList] = {}
        self.snapshots = Snapshots()

    async def load(self) -> None:
        stored = await fetch_lists(self.pool, self.project_id)
        for name in self.stored.keys() - stored.keys():
            del self.stored[name], self.info[name]
        self.publish(stored)
        self.snapshots.clear()

    def publish(self, committed: dict[str, StoredList]) -> None:
        self.stored.update(committed)
        self.info.update({name: stored.info for name, stored in committed.items()})

    def entry(self, spec: ListSpec, catalog: dict[str, StoredList]) -> StoredList:
        """A list that does not exist yet is empty, with its declared columns."""
        if spec.name in catalog:
            return catalog[spec.name]
        return list_tables.with_declared(
            StoredList(self.project_id, self.project_name, spec.name, key=spec.key), spec
        )

    def views(self, specs: Iterable[ListSpec]) -> dict[str, ListView]:
        entries = (self.entry(spec, self.stored) for spec in specs)
        return {e.name: ListView(e.name, e.count, e.key, {}, self.snapshots.get(e)) for e in entries}

    async def read(
        self, specs: Iterable[ListSpec], keys: dict[str, list[Any]], whole: set[str], run_job: RunJob
    ) -> dict[str, ListView]:
        specs = list(specs)
        views = self.views(specs)
        at_hand = all(views[name].table is not None for name in whole & views.keys())
        if at_hand and await self._look_up([spec for spec in specs if keys.get(spec.name)], keys, views):
            return views
        tables = [self.stored[name].table for name in whole | keys.keys() if name in self.stored]
        with Reading(keys, whole) as reading:
            async with list_reads.snapshot(self.pool, tables) as connection:
                catalog = await fetch_lists(connection, self.project_id, list(views))
                for spec in specs:
                    stored = self.entry(spec, catalog)
                    await reading.fetch(connection, stored, self.snapshots.get(stored))
            for stored, table in await reading.finish(run_job):
                self.snapshots.put(stored, table)
            return reading.views

    async def _look_up(
        self, specs: list[ListSpec], keys: dict[str, list[Any]], views: dict[str, ListView]
    ) -> bool:
        """One statement a list, in no snapshot. False if a write or an activation came between."""
        for stored in [self.entry(spec, self.stored) for spec in specs]:
            try:
                revision, views[stored.name].found = await look_up(self.pool, stored, keys[stored.name])
            except (asyncpg.SyntaxOrAccessError, asyncpg.DataError):
                return False
            if revision != stored.revision:
                return False
        return True

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator["ListTransaction"]:
        """Rolls back unless `commit()` was called."""
        async with self.pool.acquire() as connection:
            transaction = ListTransaction(self, connection)
            try:
                await connection.execute("begin isolation level read committed")
                yield transaction
            finally:
                if not transaction.committed:
                    await list_reads.roll_back(connection)

    async def changes(self, name: str, after_revision: int, run_job: RunJob) -> Changes | None:
        """The net effect of the changes that were kept after a revision."""
        with spool.scratch_file() as path:
            async with list_reads.snapshot(self.pool, []) as connection:
                stored = (await fetch_lists(connection, self.project_id, [name])).get(name)
                summary = stored and await list_changes.summarise(connection, stored, after_revision)
                if not stored or not summary:
                    return None
                kinds = {"_hubd_outcome": "str", **stored.kinds}
                query = list_changes.net_effect(stored, after_revision)
                await list_reads.copy_rows(connection, kinds, path, query)
            added, changed, removed = await parse_copy(
                "read_labelled", path, run_job, kinds=kinds, labels=list_changes.OUTCOMES
            )
        return Changes(summary[0], added, changed, removed, summary[1])

    async def forget_changes(self, name: str, up_to_revision: int) -> None:
        await list_changes.forget(self.pool, self.project_id, name, up_to_revision)


class ListTransaction:
    """One call at a time. A call that fails leaves the transaction as it was before the call."""

    def __init__(self, lists: ProjectLists, connection: asyncpg.Connection) -> None:
        self.connection = connection
        self.committed = False
        self._lists = lists
        self._own: dict[str, StoredList] = {}

    async def declare(self, specs: Iterable[ListSpec]) -> None:
        await list_tables.create_schema(self.connection, self._lists.project_name)
        # Read afresh: at activation, this node may not have loaded the project's lists.
        catalog = await fetch_lists(self.connection, self._lists.project_id)
        problems = []
        for spec in specs:
            try:
                async with self._attempt(spec.name):
                    stored = catalog.get(spec.name) or await self._create(spec)
                    declared = await list_tables.declare_list(self.connection, stored, spec)
                    if declared != catalog.get(spec.name):
                        await save_list(self.connection, declared)
                if declared != catalog.get(spec.name):
                    self._own[spec.name] = declared
            except StepError as error:
                problems.append(Problem(error.message))
        if problems:
            raise Invalid("The stored lists cannot become what this version declares", problems)

    async def write(
        self, spec: ListSpec, mode: Mode, rows: Any, run_job: RunJob, *, watched: bool = False, chain: int = 0
    ) -> Written:
        before = self._own.get(spec.name) or self._lists.stored.get(spec.name)
        with ExitStack() as files:
            async with self._attempt(spec.name):
                stored = before or await self._create(spec)
                shape = list_tables.with_declared(stored, spec)
                rows = batches.as_rows(rows)
                if mode in ("upsert", "delete") and not shape.key:
                    raise refusal(f"{mode} needs the list to have a key")
                if mode == "replace" and len(rows) < spec.min_rows:
                    raise refusal(f"{len(rows):,} rows are fewer than min_rows, {spec.min_rows:,}")
                arguments = {
                    "rows": rows,
                    "mode": mode,
                    "kinds": shape.kinds,
                    "unsettled": shape.unsettled,
                    "key": shape.key,
                    "first_position": first_position(shape, mode),
                    "undeclared": [name for name in shape.kinds if name not in spec.columns],
                    "follows": mode == "replace" and isinstance(spec, SourceSpec),
                }
                if batches.is_quick(rows, len(shape.kinds)):
                    fields = batches.prepare(**arguments)
                else:
                    path = str(files.enter_context(spool.scratch_file()))
                    fields = await run_job("hubd.data.batches.prepare", {**arguments, "path": path})
                batch = Batch(**fields)
                after = await apply_batch(
                    self.connection, stored, spec, mode, batch, chain if watched else None
                )
                if after != before:
                    await save_list(self.connection, after)
        if after != before:
            self._own[spec.name] = after
        return Written(batch.count, after.revision != stored.revision)

    async def read(
        self, specs: Iterable[ListSpec], keys: dict[str, list[Any]], whole: set[str], run_job: RunJob
    ) -> dict[str, ListView]:
        lists, specs = self._lists, list(specs)
        others = [spec for spec in specs if spec.name not in self._own]
        names = [spec.name for spec in others]
        with Reading(keys, whole) as reading:
            await self.connection.execute(_SAVEPOINT)
            try:
                catalog = await fetch_lists(self.connection, lists.project_id, names)
                for spec in specs:
                    stored = lists.entry(spec, {**catalog, **self._own})
                    cached = None if spec.name in self._own else lists.snapshots.get(stored)
                    await reading.fetch(self.connection, stored, cached)
                has_moved = catalog != await fetch_lists(self.connection, lists.project_id, names)
            finally:
                await list_reads.roll_back(self.connection, _UNDO)  # Lets go of the tables' locks.
            made = await reading.finish(run_job)
        if has_moved:
            # This transaction has no fixed snapshot, so only now is a second connection worth waiting for.
            return {**reading.views, **await lists.read(others, keys, whole, run_job)}
        for stored, table in made:
            if stored.name not in self._own:
                lists.snapshots.put(stored, table)
        return reading.views

    async def commit(self) -> None:
        if await self.connection.execute("commit") != "COMMIT":
            raise asyncpg.InFailedSQLTransactionError("the transaction had failed, so it was rolled back")
        self.committed = True
        self._lists.publish(self._own)

    async def _create(self, spec: ListSpec) -> StoredList:
        stored = StoredList(self._lists.project_id, self._lists.project_name, spec.name)
        await list_tables.create_table(self.connection, stored)
        return replace(stored, key=spec.key)

    @asynccontextmanager
    async def _attempt(self, name: str) -> AsyncIterator[None]:
        await self.connection.execute(_SAVEPOINT)
        try:
            yield
            await self.connection.execute(_RELEASE)
        except BaseException as error:
            await list_reads.roll_back(self.connection, _UNDO)
            if (reason := _reason(error)) is not None:
                raise refusal(f"list '{name}': {reason}") from error
            raise


def _reason(error: BaseException) -> str | None:
    """What to tell the user, if the fault is in what they gave."""
    if isinstance(error, asyncpg.UniqueViolationError):
        return f"a key would be repeated: {error.detail}"
    if isinstance(error, asyncpg.PostgresError) and str(error.sqlstate).startswith(_REFUSED_STATES):
        return ": ".join(filter(None, (error.message, error.detail)))
    if isinstance(error, BadRows) or (isinstance(error, StepError) and error.type == "ListError"):
        return error.message
    return None
