"""An attempt in a run that has a transaction. Clean-up steps stand outside it."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import Any

from hubd.engine import records as r
from hubd.errors import StepError
from hubd.kinds.step import Subflow
from hubd.project.plan import CHECK, LISTS
from hubd.runtime import result, shared_subflows, staging
from hubd.runtime.attempt import Attempt, Postponed
from hubd.runtime.session import Session
from hubd.runtime.transaction import JOBS


class TransactionalAttempt(Attempt, dict=True):
    def __post_init__(self) -> None:
        assert self.run.member is not None
        self.member, self.transaction = self.run.member, self.run.member.transaction

    @contextmanager
    def _while_usable(self) -> Iterator[None]:
        task, transaction = self.task, self.transaction
        # Once a run has failed, its other branches go on as far as they need no transaction.
        spared = transaction.doomed and self.run.machine.state.failure is not None and not task.provisional
        try:
            if task.frame.owner is None and not spared:
                transaction.check_usable()
            try:
                yield
            except StepError:
                if task.provisional and not (transaction.doomed or self.stop_error):
                    transaction.check_reads()  # What it failed on may be out of date.
                raise
        except Postponed:
            self.member.held_back = True
            raise

    async def expand(self) -> None:
        with self._while_usable():
            await super().expand()

    def expanded(self, items: bytes, count: int) -> None:
        earlier = self.task.shelved
        if earlier is not None and earlier.items != items:
            restored = any(item.restored for item in earlier.tasks.values())
            if restored or self.node.calls_out or self.transaction.committed:
                message = "the items differ from those before the rollback, which had lasting effects"
                raise StepError("Conflict", message, final=True)
        super().expanded(items, count)

    async def execute(self) -> None:
        commits = self.node.commits
        with self._while_usable():
            if commits is None:
                await super().execute()
            elif self.member.shared:
                self.report(r.Skipped, r.Skip.PASSED_OVER)
            elif commits == CHECK:
                await self._check()
            elif commits == LISTS:
                await self._commit_lists()
            else:
                if commits in self.transaction.connections:
                    await self._ask_connection("commit", commits)
                self._done()

    def check_not_draining(self) -> None:
        """A stopping node lets the run go on, but it starts no other run."""
        if self.node.uses.flows:
            super().check_not_draining()

    def new_session(self, *, for_reject: bool = False) -> Session:
        session = super().new_session()
        # The item of any other step will not run again, so its reject must not be taken back.
        if self.task.frame.owner is None and (self.task.provisional or not for_reject):
            session.earlier = self.transaction.writes
        return session

    def limit(self, connection: str | None) -> asyncio.Semaphore | None:
        return None if connection in self.transaction.permits else super().limit(connection)

    async def perform(self, target: str, kwargs: dict[str, Any], *, connection: str | None = None) -> Any:
        transaction, joins = self.transaction, self.node.joins
        # A source that is reloaded sees what the transaction has written.
        sees = connection in transaction.connections and connection not in transaction.committed
        if connection is None or not self.task.provisional or not (connection == joins or sees):
            return await super().perform(target, kwargs, connection=connection)
        if connection in transaction.committed:
            raise StepError("Conflict", f"connection '{connection}' has already been committed", final=True)
        if self.session is not None and self.node.effect != "internal":
            await self.session.close()
        return await transaction.perform(self, target, kwargs, connection)

    def complete(self, outcome: Any) -> Awaitable[None] | None:
        if type(outcome) is Subflow and self.task.provisional:
            return shared_subflows.start(self, outcome, self.transaction)
        return super().complete(outcome)

    async def commit(self, record: r.Completed | r.Failed) -> None:
        """The writes stay in memory: if that is lost, the step runs again."""
        session, transaction = self.session, self.transaction
        assert session is not None
        if session.earlier is None:
            return await super().commit(record)
        if session.writes.lists or session.writes.variables:
            transaction.root.pinned |= self.run.pinned
            transaction.writes.lists += session.writes.lists
            transaction.writes.variables.update(session.writes.variables)
            transaction.bases.setdefault(id(self.uses), (self.uses, staging.basis(session.data, self.uses)))
        return self.run.report(self.task, record)

    async def _check(self) -> None:
        """Does all that can fail before anything is committed, and keeps the lists locked from here on."""
        transaction = self.transaction
        self.start()
        await result.encoded(self.run)
        for name in sorted(transaction.connections):
            await self._ask_connection("check", name)
        all_uses = [uses for uses, _ in transaction.bases.values()]
        session = self.session = Attempt.new_session(self)
        await staging.lock_all(session, all_uses)
        transaction.check_reads()
        for name, mode, rows in transaction.writes.lists:
            await session.write(name, mode, rows, self.job)
        session.writes.variables.update(transaction.writes.variables)
        transaction.check_usable()
        transaction.session, self.session = session, None
        self._done()

    async def _ask_connection(self, job: str, name: str) -> None:
        self.inputs = {"connection": name}
        await self.transaction.perform(self, f"{JOBS}.{job}", {"name": name}, name)

    async def _commit_lists(self) -> None:
        transaction = self.transaction
        self.session, transaction.session = transaction.session, None
        if self.session is None:
            transaction.lost = "the hub's database went away"
            raise Postponed
        self.start()
        await super().commit(self.record(r.Completed))

    def _done(self) -> None:
        self.start()
        self.report(r.Completed)
