"""Applies a batch of rows to a list's table.

Rows are only ever inserted, updated and deleted, so every reader keeps a consistent picture and views
survive. Each mode is written once, over a relation `s` that is either arrays or a staged file.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

import asyncpg

from hubd.errors import suggest
from hubd.store.database import copy_in
from hubd.store.list_changes import record_revision, record_rows
from hubd.store.list_layout import (
    MENTIONED,
    POSITION,
    SQL_TYPES,
    Batch,
    StoredList,
    comparable,
    quote,
    quote_all,
    refusal,
    schema_of,
    type_of,
)
from hubd.store.list_tables import DATED, add_indexes, follow_source, shape_table, widen
from hubd.values.lists import ListSpec

Mode = Literal["append", "replace", "upsert", "delete"]
_STAGED = "_hubd_staged"
_MOVED = "_hubd_moved"
_COPY_BYTES = 2**19


def first_position(stored: StoredList, mode: Mode) -> int:
    return 1 if mode == "replace" else stored.last_position + 1


async def apply_batch(
    connection: asyncpg.Connection,
    stored: StoredList,
    spec: ListSpec,
    mode: Mode,
    batch: Batch,
    chain: int | None,
) -> StoredList:
    """Returns the list's new entry. With a `chain`, the change is kept for triggers."""
    before = stored
    stored = await (follow_source if mode == "replace" else widen)(connection, stored, batch.kinds)
    is_reshaped = stored is not before
    await shape_table(connection, stored, batch.kinds)
    kinds = batch.kinds
    if stored.revision == 0 and mode != "delete" and not spec.columns.keys() >= kinds.keys():
        # Where only some columns are declared, the first rows give the order.
        kinds = {name: kinds[name] for name in [*batch.given, *kinds]}
    stored = replace(stored, kinds=kinds, unsettled=tuple(batch.unsettled))
    write = _Write(connection, stored, batch, first_position(stored, mode), chain)
    write.altered = is_reshaped
    modes = {"append": write.append, "replace": write.replace, "upsert": write.upsert, "delete": write.delete}
    await modes[mode]()
    if mode in ("append", "upsert"):
        await write.trim(spec)
    await write.unstage()
    if write.changed:
        if chain is not None and not write.recorded:
            await record_revision(connection, stored, chain)
        stored = replace(
            stored,
            revision=stored.revision + 1,
            count=write.count,
            last_position=write.first + batch.count - 1,
            fingerprint=(),
        )
    if mode == "replace":
        stored = replace(stored, fingerprint=batch.fingerprint)
    return await add_indexes(connection, stored, spec)


class _Write:
    def __init__(
        self, connection: asyncpg.Connection, stored: StoredList, batch: Batch, first: int, chain: int | None
    ) -> None:
        self.connection = connection
        self.stored = stored
        self.batch = batch
        self.first = first
        self.chain = chain
        self.table = stored.table
        self.columns = [name for name in batch.columns if name != MENTIONED]
        self.same_key = " and ".join(f"t.{quote(name)} = s.{quote(name)}" for name in stored.key)
        self.count = stored.count
        self.added = 0  # Rows that this write put at the end, and that are still there.
        self.altered = False  # Whether it did anything else to the content.
        self.recorded = False
        self.staged = False
        self.kept: set[int] = set()  # The pieces of a replacement that the table holds already.

    @property
    def changed(self) -> bool:
        return self.altered or self.added > 0

    async def append(self) -> None:
        await self._insert_all()
        await self._record(f"select * from {self.table} where {POSITION} >= $1", [self.first], arrived=True)

    async def replace(self) -> None:
        if not self.altered and await self._is_the_content():
            return None
        self.altered = True
        stale = self._keep_equal_pieces()
        by_key = bool(self.stored.key) and self.chain is not None
        if by_key and self.count:
            return await self._replace_by_key(stale)
        self.count = 0
        await self.connection.execute(f"delete from {self.table} t where {stale}")
        await (self.append() if by_key else self._insert_all())

    async def _replace_by_key(self, stale: str) -> None:
        """Of many rows, only those unlike the row in their place are compared by key, and written."""
        source, arguments = await self._source()
        old, new = (comparable(self.stored.kinds, alias) for alias in "ts")
        was, now = stale, "true"
        if self.staged:
            await self.connection.execute(
                f"""create temp table {_MOVED} as select {POSITION}
                    from (select * from {self.table} t where {stale}) t full join {source} using ({POSITION})
                    where t.{POSITION} is null or s.{POSITION} is null or not record_image_eq({old}, {new});
                    analyze pg_temp.{_MOVED}"""
            )
            was, now = (f"{alias}.{POSITION} in (table pg_temp.{_MOVED})" for alias in "ts")
        same = f"{self.same_key} and {old} is not distinct from {new}"
        left = f"select * from {self.table} t where {was} and not exists (select from {source} where {same})"
        came = f"select * from {source} where {now} and not exists (select from {self.table} t where {same})"
        await self._record(left, arguments, arrived=False)
        await self._record(came, arguments, arrived=True)
        await self.connection.execute(f"delete from {self.table} t where {was}")
        await self.connection.execute(f"{self._insert(source)} where {now}", *arguments)
        if self.staged:
            await self.connection.execute(f"drop table pg_temp.{_MOVED}")
        self.added = self.count = self.batch.count

    async def upsert(self) -> None:
        source, arguments = await self._source()
        if len(self.batch.pieces) > 1:
            await self._refuse_repeated_key(source)
        values = {
            name: self._upserted(number, name)
            for number, name in enumerate(self.columns, 1)
            if name not in self.stored.key
        }
        if values and self.count:
            kinds = {name: self.stored.kinds[name] for name in values}
            merged = ", ".join(f"{value} as {quote(name)}" for name, value in values.items())
            differs = f"""{self.same_key} and exists (select from (select {merged}) n
                where {comparable(kinds, "t")} is distinct from {comparable(kinds, "n")})"""
            assignments = ", ".join(f"{quote(name)} = {value}" for name, value in values.items())
            before = f"select t.* from {self.table} t, {source} where {differs}"
            await self._record(before, arguments, arrived=False)
            update = f"update {self.table} t set {assignments} from {source} where {differs}"
            self.altered |= await self._change(update, arguments, arrived=True) > 0
        # Against a table that was empty, the planner would scan the new rows once for each of them.
        is_new = f"not exists (select from {self.table} t where {self.same_key})" if self.count else "true"
        self.added = await self._change(f"{self._insert(source)} where {is_new}", arguments, arrived=True)
        self.count += self.added

    async def delete(self) -> None:
        source, arguments = await self._source()
        self.altered = await self._remove(f"using {source} where {self.same_key}", arguments) > 0

    async def trim(self, spec: ListSpec) -> None:
        """Applies `keep`. Rows that come and go within one write are no change."""
        if spec.keep_column and (cutoff := _cutoff(self.stored, spec)):
            expired = f"where {quote(spec.keep_column)} < $1::text::{cutoff[0]}"
            self.added -= await self._remove(f"{expired} and {POSITION} >= $2", [cutoff[1], self.first])
            self.altered |= await self._remove(expired, [cutoff[1]]) > 0
        if spec.keep_rows is not None and self.count > spec.keep_rows:
            self.altered |= self.count > self.added
            last = f"select {POSITION} from {self.table} order by {POSITION} offset $1 limit 1"
            position = await self.connection.fetchval(last, self.count - spec.keep_rows - 1)
            await self._remove(f"where {POSITION} <= $1", [position])
            self.added = min(self.added, self.count)

    async def unstage(self) -> None:
        if self.staged:
            await self.connection.execute(f"drop table pg_temp.{_STAGED}")

    async def _is_the_content(self) -> bool:
        if self.count != self.batch.count or not self.count:
            return self.count == self.batch.count
        old, new = self.stored.fingerprint, self.batch.fingerprint
        if old and new and old[0] == new[0]:
            return old == new
        source, arguments = await self._source()
        # A full join is never a nested loop, whatever the statistics say.
        return not await self.connection.fetchval(
            f"""select true
                from (select *, row_number() over (order by {POSITION}) as _hubd_nth from {self.table}) t
                full join {source} on s.{POSITION} = t._hubd_nth
                where {comparable(self.stored.kinds, "t")}
                    is distinct from {comparable(self.stored.kinds, "s")} limit 1""",
            *arguments,
        )

    def _keep_equal_pieces(self) -> str:
        """Gives the condition for the rows that must go. A piece's digest covers its positions."""
        if self.staged or self.stored.last_position != self.count:
            return "true"
        old = set(self.stored.fingerprint[1:])
        self.kept = {number for number, digest in enumerate(self.batch.fingerprint[1:]) if digest in old}
        if not self.kept:
            return "true"
        spans, last = [], 0
        for is_kept, run in groupby(enumerate(self.batch.pieces), lambda piece: piece[0] in self.kept):
            first, last = last + 1, last + sum(rows for _, (rows, _size) in run)
            if not is_kept:
                spans.append(f"t.{POSITION} between {first} and {last}")
        return f"({' or '.join([*spans, f't.{POSITION} between {last + 1} and {self.count}'])})"

    async def _refuse_repeated_key(self, source: str) -> None:
        key = quote_all(self.stored.key)
        repeated = await self.connection.fetchrow(
            f"""select min({POSITION}), max({POSITION}), {key} from {source}
                group by {key} having count(*) > 1 limit 1"""
        )
        if repeated:
            first, last, *parts = repeated
            shown = ", ".join(
                f"{name} = {part!s:.80}" for name, part in zip(self.stored.key, parts, strict=True)
            )
            raise refusal(f"rows {first - self.first + 1} and {last - self.first + 1} repeat the key {shown}")

    def _upserted(self, number: int, name: str) -> str:
        if MENTIONED not in self.batch.columns:
            return f"s.{quote(name)}"
        mentioned = f"substr(s.{MENTIONED}, {number}, 1) = '1'"
        return f"case when {mentioned} then s.{quote(name)} else t.{quote(name)} end"

    def _insert(self, source: str) -> str:
        columns = quote_all([POSITION, *self.columns])
        return f"insert into {self.table} as t ({columns}) select {columns} from {source}"

    async def _insert_all(self) -> None:
        if self.batch.path and not self.staged:
            await self._copy(schema_of(self.stored.project_name), self.stored.name)
        else:
            source, arguments = await self._source()
            await self.connection.execute(self._insert(source), *arguments)
        self.added = self.batch.count
        self.count += self.added

    async def _source(self) -> tuple[str, list[Any]]:
        """The batch as a relation named `s`, and the arguments that it takes."""
        types = {quote(name): SQL_TYPES[self.batch.kinds.get(name, "str")] for name in self.batch.columns}
        if self.batch.path:
            if not self.staged:
                columns = "".join(f", {column} {sql_type}" for column, sql_type in types.items())
                await self.connection.execute(f"create temp table {_STAGED} ({POSITION} bigint{columns})")
                await self._copy("pg_temp", _STAGED)
                await self.connection.execute(f"analyze pg_temp.{_STAGED} ({POSITION})")
                self.staged = True
            return f"pg_temp.{_STAGED} s", []
        casts = "".join(f", {column}::{sql_type}" for column, sql_type in types.items())
        arrays = "".join(f", ${number}::text[]" for number in range(2, len(types) + 2))
        names = ", ".join([POSITION, *types])
        positions = list(range(self.first, self.first + self.batch.count))
        source = f"(select {POSITION}{casts} from unnest($1::bigint[]{arrays}) u({names})) s"
        return source, [positions, *self.batch.cells]

    async def _copy(self, schema: str, table: str) -> None:
        await copy_in(
            self.connection,
            table,
            schema_name=schema,
            source=self._new_pieces(),
            columns=[POSITION, *self.batch.columns],
        )

    async def _new_pieces(self) -> AsyncIterator[bytes]:
        with Path(str(self.batch.path)).open("rb") as file:
            for number, (_rows, size) in enumerate(self.batch.pieces):
                if number in self.kept:
                    file.seek(size, 1)
                    continue
                for start in range(0, size, _COPY_BYTES):
                    yield await asyncio.to_thread(file.read, min(_COPY_BYTES, size - start))

    async def _remove(self, condition: str, arguments: Sequence[Any]) -> int:
        removed = await self._change(f"delete from {self.table} t {condition}", arguments, arrived=False)
        self.count -= removed
        return removed

    async def _change(self, statement: str, arguments: Sequence[Any], *, arrived: bool) -> int:
        """Runs a statement that changes rows of `t`, and counts them."""
        if self.chain is not None and self.stored.key:
            return await self._record(f"{statement} returning t.*", arguments, arrived=arrived)
        status: str = await self.connection.execute(statement, *arguments)
        return int(status.rpartition(" ")[2])

    async def _record(self, statement: str, arguments: Sequence[Any], *, arrived: bool) -> int:
        if self.chain is None:
            return 0
        count = await record_rows(
            self.connection, self.stored, statement, arguments, chain=self.chain, arrived=arrived
        )
        self.recorded |= count > 0
        return count


def _cutoff(stored: StoredList, spec: ListSpec) -> tuple[str, str] | None:
    """The SQL type and the text of the oldest value that `keep` allows."""
    name = spec.keep_column or ""
    if spec.keep_for is None or not stored.kinds:
        return None
    if name not in stored.kinds:
        raise refusal(f"keep names the column '{name}', which it lacks{suggest(name, stored.kinds)}")
    kind = stored.kinds[name]
    if name in stored.unsettled or kind == "datetime":
        return None
    if kind not in DATED:
        raise refusal(f"keep needs '{name}' to be a date or datetime, not {type_of(kind)}; declare its type")
    oldest = (datetime.now(UTC) - timedelta(seconds=spec.keep_for)).astimezone(ZoneInfo(spec.timezone))
    # Postgres ignores the parts of this text that the column's type lacks.
    return SQL_TYPES[kind], oldest.isoformat()
