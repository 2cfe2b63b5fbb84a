"""Gets rows out of Postgres: first everything that needs the connection, then everything that needs a job."""

import asyncio
import os
import sys
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import asyncpg

from hubd.data.cells import cell_text, key_value
from hubd.data.nested import from_json
from hubd.store import list_reads
from hubd.store.list_layout import NESTED, StoredList, refusal
from hubd.values import spool
from hubd.values.tables import Row, Table
from hubd.values.views import ListView

RunJob = Callable[[str, dict[str, Any]], Awaitable[Any]]

MAX_QUICK_BYTES = 32 * 1024
MAX_CACHED_LISTS = 64
_PARSER = "hubd.data.copied_rows"


async def parse_copy(function: str, path: Path, run_job: RunJob, **arguments: Any) -> Any:
    """Runs a function of `copied_rows` on a file: here if the file is small, else in a worker."""
    arguments["path"] = str(path)
    if path.stat().st_size > MAX_QUICK_BYTES:
        return await run_job(f"{_PARSER}.{function}", arguments)
    if not hasattr(sys.modules.get(_PARSER), function):
        await asyncio.to_thread(import_module, _PARSER)  # Loading Arrow would stall the loop.
    return getattr(sys.modules[_PARSER], function)(**arguments)


def with_nested_values(stored: StoredList, rows: list[Row]) -> list[Row]:
    for name in (name for name, kind in stored.kinds.items() if kind in NESTED):
        for row in rows:
            row[name] = from_json(row[name])
    return rows


class Snapshots:
    """The latest whole copy of the lists last used. A large one is only a name in the spool."""

    def __init__(self) -> None:
        self._tables: OrderedDict[str, tuple[StoredList, int, bytes | str, Table | None]] = OrderedDict()

    def get(self, stored: StoredList) -> Table | None:
        if stored.name not in self._tables:
            return None
        cached, length, content, table = self._tables[stored.name]
        if cached.revision != stored.revision or list(cached.kinds.items()) != list(stored.kinds.items()):
            return None
        if isinstance(content, str):
            try:
                os.utime(spool.path_of(content))  # Keeps it from being swept.
            except FileNotFoundError:
                return None
        self._tables.move_to_end(stored.name)
        return Table(length, content) if table is None else table

    def put(self, stored: StoredList, table: Table) -> None:
        content = table.stored()
        self._tables[stored.name] = (
            stored,
            len(table),
            content,
            table if isinstance(content, bytes) else None,
        )
        self._tables.move_to_end(stored.name)
        if len(self._tables) > MAX_CACHED_LISTS:
            self._tables.popitem(last=False)

    def clear(self) -> None:
        self._tables.clear()


class Reading:
    """One read of several lists."""

    def __init__(self, keys: dict[str, list[Any]], whole: set[str]) -> None:
        self.views: dict[str, ListView] = {}
        self._keys = keys
        self._whole = whole
        self._files: list[tuple[StoredList, Path]] = []

    def __enter__(self) -> "Reading":
        return self

    def __exit__(self, *_: object) -> None:
        for _stored, path in self._files:
            path.unlink(missing_ok=True)

    async def fetch(self, connection: asyncpg.Connection, stored: StoredList, cached: Table | None) -> None:
        view = self.views[stored.name] = ListView(stored.name, stored.count, stored.key, {}, cached)
        if keys := self._keys.get(stored.name):
            _, view.found = await look_up(connection, stored, keys)
        if stored.name in self._whole and cached is None:
            path = spool.scratch()
            self._files.append((stored, path))
            path.touch()
            if stored.count:
                await list_reads.copy_rows(connection, stored.kinds, path, list_reads.rows_in_order(stored))

    async def finish(self, run_job: RunJob) -> list[tuple[StoredList, Table]]:
        """Completes the views, and gives the tables that it made."""
        made = []
        for stored, path in self._files:
            table = await parse_copy("read_copy", path, run_job, kinds=stored.kinds)
            self.views[stored.name].table = table
            made.append((stored, table))
        return made


async def look_up(
    connection: asyncpg.Connection | asyncpg.Pool, stored: StoredList, keys: Iterable[Any]
) -> tuple[int, dict[Any, Row | None]]:
    """Also gives the revision that the rows are of."""
    if stored.count and not stored.key:
        raise refusal(f"the list '{stored.name}' has no key, so get() cannot look up a row")
    wanted: dict[Any, tuple[Any, ...] | None] = {}
    for key in keys:
        key = tuple(key) if isinstance(key, list) else key
        parts = key if isinstance(key, tuple) else (key,)
        values = tuple(
            key_value(part, stored.kinds[name]) for name, part in zip(stored.key, parts, strict=False)
        )
        is_possible = stored.count and len(parts) == len(stored.key) and None not in values
        try:
            wanted[key] = values if is_possible else wanted.get(key)
        except TypeError:
            raise refusal(f"{key!r:.80} cannot be a key of the list '{stored.name}'") from None
    texts = [[cell_text(value) for value in values] for values in wanted.values() if values]
    revision, rows = (
        await list_reads.fetch_by_key(connection, stored, texts) if texts else (stored.revision, [])
    )
    by_key = {tuple(row[name] for name in stored.key): row for row in with_nested_values(stored, rows)}
    return revision, {key: by_key.get(values or ()) for key, values in wanted.items()}
