"""A project's variables and lists, as its lease holder has them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

from hubd.runtime.lists import ProjectLists
from hubd.store import projects
from hubd.store.checkpoint import VARIABLE, Row
from hubd.values.threaded import decoded

_stamps = count()


class ProjectData:
    """A writer locks all that it reads and writes, so what it read is unchanged when it commits.

    A variable takes its new value once that is queued for the committer. Whatever rests on the value
    is queued later, and so cannot be stored without it.
    """

    def __init__(self, lists: ProjectLists, on_change: Callable[[], None]) -> None:
        self.lists = lists
        self.on_change = on_change
        self.stored_variables: dict[str, bytes] = {}
        # Those that have been read, each with the bytes that it was read from.
        self._decoded: dict[str, tuple[bytes, Any]] = {}
        # The lists that a change trigger of the active version names.
        self.watched: set[str] = set()
        self._locks: defaultdict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def load(self) -> None:
        await self.lists.load()
        self.set_variables(await projects.variables(self.lists.pool, self.lists.project_id))

    async def value_of(self, name: str, stored: bytes) -> Any:
        known = self._decoded.get(name)
        if known is None or known[0] is not stored:
            known = self._decoded[name] = stored, await decoded(stored)
        return known[1]

    def variable_rows(self, values: dict[str, bytes]) -> list[Row]:
        return [
            (VARIABLE, (self.lists.project_id, name, data, next(_stamps))) for name, data in values.items()
        ]

    def set_variables(self, values: dict[str, bytes]) -> None:
        self.stored_variables.update(values)

    def revision(self, name: str) -> int:
        info = self.lists.info.get(name)
        return info.revision if info else 0

    def locks(self, lists: Iterable[str], variables: Iterable[str]) -> list[asyncio.Lock]:
        """In the one order in which all take them."""
        names = {("list", name) for name in lists} | {("variable", name) for name in variables}
        return [self._locks[name] for name in sorted(names)]
