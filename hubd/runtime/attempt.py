"""One attempt at a step or an item: from its formulas to its checkpoint."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import nullcontext
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hubd.engine import records as r
from hubd.engine.tasks import PENDING, SUSPENDED, Task
from hubd.errors import StepError
from hubd.formulas.formula import TooHeavy
from hubd.kinds.connection import C
from hubd.kinds.step import Routed, Sleep, Subflow, WriteMode, as_items
from hubd.project.plan import Node
from hubd.runtime import appends, gates, staging, subflows
from hubd.runtime.connections import connection_of, limit_of
from hubd.runtime.evaluator import Evaluator
from hubd.runtime.intent import Intent
from hubd.runtime.large_values import MANY_ITEMS
from hubd.runtime.output_checks import check_same_rows, lets_through
from hubd.runtime.scope import error_value, idempotency_key, output_of, scope_for
from hubd.runtime.session import Session
from hubd.store import projects, table_chunks
from hubd.store.checkpoint import CACHE
from hubd.values.codec import check_size, encode, encode_fields
from hubd.values.encoded import Encoded
from hubd.values.large import LARGE_BYTES, is_large
from hubd.values.masking import Masker
from hubd.values.spool import references
from hubd.values.tables import Table
from hubd.values.threaded import apart, decoded, encoded
from hubd.worker.pool import Seat
from hubd.worker.protocol import Call

if TYPE_CHECKING:
    from hubd.runtime.run import Run

T = TypeVar("T")


class Postponed(Exception):
    """The node is stopping, and leaves this step to whoever takes the run up."""


class Attempt(Evaluator, kw_only=True):
    """The `StepContext` of a step kind."""

    run: "Run"
    task: Task
    node: Node
    lane: "asyncio.Task[None] | None"
    doubted: bool
    inputs: dict[str, Any] | None = None
    encoded_inputs: bytes | None = None
    gate: bytes | None = None
    started: bool = False
    # Whether a user's function has been called, and so may have had its effect.
    called: bool = False
    # Set once the outcome is being stored, which a stop must not cut into.
    committing: bool = False
    _kept: bytes | None = None
    _cache_key: bytes | None = None
    _cached: bool = False
    _unlocked: bool = False
    _append: appends.Append | None = None

    @classmethod
    def at(cls, run: "Run", task: Task, lane: "asyncio.Task[None] | None" = None) -> "Attempt":
        node = task.node
        scope = scope_for(run, node.uses, task.frame, task)
        return cls(
            run.host, run.version, run.flow, node.uses, scope, run.pinned, node.timeout,
            run=run, task=task, node=node, lane=lane, doubted=task.status is not PENDING and task.in_doubt,
        )  # fmt: skip

    def stop(self, error: StepError) -> None:
        if self.stop_error or self.committing:
            return
        self.stop_error = error
        if self.seat is not None:
            self.seat.stop(error.type, error.message)
        elif self.lane is not None:
            self.lane.cancel()

    def new_session(self, *, for_reject: bool = False) -> Session:
        self._unlocked = False
        chain, earlier = self.run.machine.state.begun.chain, staging.staged(self.run, self.node)
        return Session(self.host, self.version.project, chain, earlier, in_run=True)

    async def open_own(self) -> None:
        uses = self.uses
        session = self.session = self.new_session()
        if self.node.effect != "internal" or not (uses.writes_lists or uses.sets_variables):
            await session.lock(session.staged_among(uses.lists))
        elif (
            uses.lists
            or uses.variables
            or uses.sets_variables
            or self.node.action.repeatable
            or session.earlier
        ):
            await session.lock(uses.lists | uses.writes_lists, uses.variables | uses.sets_variables)
        else:
            # An append that reads nothing needs no lock until it writes, and may then share a transaction.
            self._unlocked = True
        await self.open(session)

    async def expand(self) -> None:
        each = self.node.for_each
        assert each is not None
        if self.node.stateful:
            await self.open_own()
        if self.node.when is not None and not await self.evaluate(self.node.when):
            return self.report(r.Skipped, r.Skip.PASSED_OVER)
        items = as_items(await self.evaluate(each.over))
        if len(items) > each.config.max_items:
            message = f"there are {len(items):,} items, and `max_items` is {each.config.max_items:,}"
            raise StepError("TooManyItems", message, final=True)
        data = check_size(await encoded(items), f"the items of step '{self.node.name}'")
        await self.run.keep_tables(data)
        self.run.bulky |= len(data) > LARGE_BYTES or len(items) > MANY_ITEMS
        self.expanded(data, len(items))

    def expanded(self, items: bytes, count: int) -> None:
        self.report(r.Expanded, items, count)

    async def execute(self) -> None:
        node, task = self.node, self.task
        if node.seals is not None:
            return await staging.publish(self)
        if node.stateful:
            await self.open_own()
        when = node.when if node.for_each is None else node.for_each.when
        if when is not None and task.status == PENDING and not await self.evaluate(when):
            return self.report(r.Skipped, r.Skip.PASSED_OVER)
        if node.effect == "internal":
            self.start()
        inputs = self._light_inputs()
        if inputs is None:
            inputs = await self.resolve_inputs()
        if (self.run.bulky or self.session is not None) and is_large(inputs):
            self.encoded_inputs, self.gate = await asyncio.to_thread(gates.seal, inputs)
        outcome = await node.action.run(self, inputs)
        if node.action.encodes:
            storing = self._finish(outcome)
        elif is_large(outcome):
            storing = self._finish(self._checked(await self._unstoppably(encoded(outcome))))
        else:
            storing = self.complete(outcome)
        if storing:
            await storing

    async def _unstoppably(self, work: Awaitable[T]) -> T:
        """For work on what an outside call has given, which a stop must not lose."""
        was, self.committing = self.committing, True
        try:
            return await work
        finally:
            self.committing = was

    def _checked(self, output: bytes) -> bytes:
        return check_size(output, f"the output of step '{self.node.name}'")

    def _light_inputs(self) -> dict[str, Any] | None:
        """The inputs, if they take neither a read nor a worker."""
        if self.session is not None:
            return None
        inputs = {}
        try:
            for name, formula in self.node.action.inputs.items():
                inputs[name] = formula.inline(self.scope)
        except TooHeavy:
            return None
        return self._bound(inputs)

    async def resolve_inputs(self) -> dict[str, Any]:
        return self._bound(await self._resolve_with_state())

    def _bound(self, inputs: dict[str, Any]) -> dict[str, Any]:
        if self.node.action.binds:
            self.node.action.bind(inputs, self.run.params)
        self.inputs = inputs
        return inputs

    async def _resolve_with_state(self) -> dict[str, Any]:
        """An outside call that is made again gets the single values that it read the first time."""
        formulas = self.node.action.inputs
        kept = await decoded(self.task.kept) if self.task.kept else {}
        fresh = await self.evaluate_all({name: f for name, f in formulas.items() if name not in kept})
        if not kept and self.session is not None and self.node.effect in ("side_effect", "idempotent"):
            read = [name for name in fresh if formulas[name].names & {"vars", "lists"}]
            single = {name: fresh[name] for name in read if not isinstance(fresh[name], Table)}
            self._kept = check_size(await encoded(single), f"the inputs of step '{self.node.name}'")
            await self.run.keep_tables(self._kept)
        return {name: kept[name] if name in kept else fresh[name] for name in formulas}

    def start(self) -> None:
        if not self.started:
            self.started = True
            self.run.metrics.attempts += 1
            task = self.task
            record = r.Started(time.time(), task.frame.id, task.node.name, task.item, self._kept)
            self.run.machine.report(task, record)
            if not self.run.queued:
                self.run.send()

    def record(self, kind: type[r.TaskRecord], *fields: Any) -> Any:
        return kind(time.time(), self.task.frame.id, self.node.name, self.task.item, *fields)

    def report(self, kind: type[r.TaskRecord], *fields: Any) -> None:
        self.run.report(self.task, self.record(kind, *fields))

    @property
    def root(self) -> Path:
        return self.version.root

    def connection(self, name: str, kind: type[C]) -> C:
        try:
            return connection_of(self.host, self.version.project, name, kind)
        except StepError:
            self._count_failure(name)
            raise

    def _count_failure(self, connection: str | None) -> None:
        if connection is not None and self.stop_error is None:
            self.host.services.metrics.connection_errors[self.host.name, connection] += 1

    @property
    def mask(self) -> Masker:
        return self.host.secrets.mask

    def call(
        self, handler: str, inputs: dict[str, Any], *, isolate: bool = False, as_table: bool = False
    ) -> Awaitable[bytes]:
        node, task, run_id = self.node, self.task, self.run.id
        if inputs is self.inputs:
            data = self.encoded_inputs = self.encoded_inputs or encode_fields(inputs)
        else:
            data = encode(inputs)
        if len(data) > 64:
            self.pin(data)
        attempt = task.attempts + (not self.started)
        call = Call(
            handler, data, run_id, node.name, attempt, idempotency_key(run_id, task), as_table=as_table
        )
        if self.session is not None or node.cache or task.frame.owner is not None:
            return self._prepare_and_call(call, isolate, bare=not inputs)
        return self.in_worker(call, self.flow, None, self._send, isolate, node.effect != "side_effect")

    async def _prepare_and_call(self, call: Call, isolate: bool, *, bare: bool) -> bytes:
        node = self.node
        if self.task.frame.owner is not None:
            await self._offer(call, bare=bare)
        if self.session is not None and node.effect != "internal":
            await self.session.close()
        if node.cache and (output := await self._from_cache(call)):
            return output
        return await self.in_worker(call, self.flow, None, self._send, isolate, node.effect != "side_effect")

    async def perform(self, target: str, kwargs: dict[str, Any], *, connection: str | None = None) -> Any:
        if self.session is not None and self.node.effect != "internal":
            await self.session.close()
        async with self.limit(connection) or nullcontext():
            return await self.send_job(target, kwargs, connection)

    def limit(self, connection: str | None) -> asyncio.Semaphore | None:
        return limit_of(self.host, self.version.project, connection)

    async def send_job(
        self, target: str, kwargs: dict[str, Any], connection: str | None, beside: Seat | None = None
    ) -> Any:
        node, task, run_id = self.node, self.task, self.run.id
        attempt, key = task.attempts + (not self.started), idempotency_key(run_id, task)
        call = Call(target, self.pin(await encoded(kwargs)), run_id, node.name, attempt, key)
        repeatable = node.effect != "side_effect"
        try:
            output = await self.in_worker(call, self.flow, None, self._send, False, repeatable, beside)
        except StepError as error:
            self._count_failure(connection)
            if not error.in_doubt and error.type != "Unstorable":
                self.called = False  # The job knows that it has left nothing behind.
            raise
        return await self.read(self.pin(output))

    async def read(self, output: bytes) -> Any:
        return await self._unstoppably(decoded(output))

    def check_not_draining(self) -> None:
        if self.host.services.draining:
            raise Postponed

    def _send(self, seat: Seat) -> None:
        if not self.started:
            self.check_not_draining()
            self.start()
        seat.on_log = self._log
        if self.node.effect == "side_effect":
            self.called = False  # It is only ever sent again if it has not begun.
        if self.node.effect == "pure":
            self.called = True
            seat.send()
        else:
            self.run.waiters.append(Intent(self, seat))
            if not self.run.queued:
                self.run.send()

    def _log(self, at: float, level: str, text: str) -> None:
        self.run.log(self.task, at, level, self.host.secrets.mask.text(text))

    async def _offer(self, call: Call, *, bare: bool) -> None:
        owner = self.task.frame.owner
        assert owner is not None
        by_name: dict[str, Any] = {}
        if self.task.frame.undoes:
            by_name = await decoded(owner.inputs) if owner.inputs else {}
            offered = {"inputs": by_name, "output": output_of(owner)}
        else:
            assert owner.error is not None
            offered = {"error": error_value(owner.error)}
            call.error = encode(offered["error"])
        call.offered = await encoded([{**by_name, **offered}, offered if bare else {}])

    async def _from_cache(self, call: Call) -> bytes | None:
        version = self.node.definition.get("version")
        parts = (self.version.code_digest, call.target, str(version), call.inputs, call.offered)
        key = await apart(_cache_key, parts) if self.run.bulky else _cache_key(parts)
        pool, project_id = self.host.services.database.pool, self.host.id
        output = await projects.cached_output(pool, project_id, key)
        self._cached = output is not None and await table_chunks.fetch(pool, project_id, references(output))
        self._cache_key = None if self._cached else key
        return output if self._cached else None

    async def write(self, name: str, mode: WriteMode, rows: Any) -> dict[str, Any]:
        session = self.session
        assert session is not None
        if session.earlier is not None and self.task.item != r.WHOLE:
            return staging.write_untried(session, name, mode, rows)
        if self._unlocked:
            self._unlocked = False
            if mode == "append" and (few := appends.few_rows(rows)):
                self._append = appends.Append(self, name, few)
                return {"rows": len(few), "changed": True}
            await session.lock([name])
        written = await session.write(name, mode, rows, self.job)
        if name in self.uses.lists:
            await self.open(session)
        return written

    async def assign(self, variable: str, value: Any) -> Any:
        assert self.session is not None
        return await self.session.assign(variable, value)

    def complete(self, outcome: Any) -> Awaitable[None] | None:
        """Reports the outcome at once or, if there is more to store with it, gives what does so."""
        kind = type(outcome)
        if kind is Sleep:
            self.report(r.Waiting, outcome.until.timestamp(), None, gates.fingerprint(self))
            return None
        if kind is Subflow:
            return subflows.start(self, outcome)
        if kind is Routed:
            return self._finish(self._checked(encode(outcome.output)), outcome.route)
        return self._finish(outcome.data if kind is Encoded else self._checked(encode(outcome)))

    def _finish(
        self, data: bytes, route: tuple[str, ...] | None = None, *, examined: bool = False
    ) -> Awaitable[None] | None:
        node, task = self.node, self.task
        if len(data) > LARGE_BYTES:
            self.run.bulky = True
        if not self.started and (task.status is PENDING or task.error is not None):
            self.start()
        if (node.continue_if is not None or self.run.machine.state.plan.safe_mode) and not examined:
            return self._examine_and_finish(data, route)
        record = r.Completed(time.time(), task.frame.id, node.name, task.item, data, route)
        if task.status is not SUSPENDED:
            record.gate = gates.fingerprint(self)
        if self.session or node.compensate or node.cache or (len(data) > 64 and references(data)):
            return self._store(record, data)
        self.run.report(task, record)
        return None

    async def _examine_and_finish(self, data: bytes, route: tuple[str, ...] | None) -> None:
        output, continue_if = await self.read(data), self.node.continue_if
        if continue_if is not None and not lets_through(output, continue_if):
            route = ()
        if self.run.machine.state.plan.safe_mode:
            if len(data) > LARGE_BYTES:
                await self._unstoppably(apart(check_same_rows, output))
            else:
                check_same_rows(output)
        if storing := self._finish(data, route, examined=True):
            await storing

    async def _store(self, record: r.Completed, output: bytes) -> None:
        node, run = self.node, self.run
        # What a function has done is known by now, and a stop must not lose that.
        self.committing = self.committing or node.effect != "internal"
        record.cached = self._cached
        if node.compensate is not None and self.inputs is not None:
            record.inputs = await self.stored_inputs()
        await run.keep_tables(output)
        if self._cache_key is not None:
            run.rows.append((CACHE, (self.host.id, self._cache_key, output, node.cache)))
        if self.session is None:
            return run.report(self.task, record)
        if (append := self._append) is not None:
            append.record = record
            if await appends.share(append, self.session):
                return run.report(self.task, record, stored=True)
            await self.session.write(append.name, "append", append.rows, self.job)
        await self.commit(record)

    async def stored_inputs(self) -> bytes:
        data = self.encoded_inputs or encode_fields(self.inputs or {})
        await self.run.keep_tables(data)
        return data

    async def commit(self, record: r.Completed | r.Failed) -> None:
        """Stores the outcome together with the session's writes."""
        session, run = self.session, self.run
        assert session is not None
        if session.earlier is not None:
            record.staged = await staging.set_aside(self, session)
        elif session.in_transaction:
            await run.durable()
            self.committing = True
            await session.commit(run.journal_row([record]))
            return run.report(self.task, record, stored=True)
        elif values := session.writes.variables:
            run.rows += session.data.variable_rows(values)
            session.data.set_variables(values)
        run.report(self.task, record)


def _cache_key(parts: tuple[Any, ...]) -> bytes:
    return blake2b(encode(parts), digest_size=32).digest()
