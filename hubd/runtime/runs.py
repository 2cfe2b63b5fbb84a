"""The unfinished runs of one project: starting them, letting them go on, and seeing them off."""

import asyncio
import time
from collections.abc import Iterable
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import structlog
from msgspec import Struct

from hubd.engine import records as r
from hubd.engine.machine import Machine
from hubd.engine.tasks import COMPLETED, PENDING, RUNNING, SUSPENDED
from hubd.errors import Busy, Conflict, Invalid, StepError
from hubd.project.plan import Plan
from hubd.runtime import subflows
from hubd.runtime.appends import Append
from hubd.runtime.evaluator import Evaluator
from hubd.runtime.gate import Gate, Ticket, ancestors, would_deadlock
from hubd.runtime.large_values import forget
from hubd.runtime.late_answers import see_calls_out
from hubd.runtime.outcome import outcome_of
from hubd.runtime.parking import Parking
from hubd.runtime.past import PastRun
from hubd.runtime.run import REOPENED, Run
from hubd.runtime.run_ids import new_run_id
from hubd.runtime.turnstile import Turnstile
from hubd.runtime.versions import Version
from hubd.store import runs, table_chunks
from hubd.store.checkpoint import Row
from hubd.store.database import patiently
from hubd.store.runs import RunRow
from hubd.values import jsonio
from hubd.values.codec import check_size, encode
from hubd.values.large import LARGE_BYTES
from hubd.values.masking import NO_MASK
from hubd.values.spool import references
from hubd.values.threaded import encoded

if TYPE_CHECKING:
    from hubd.runtime.host import Host

log = structlog.get_logger()
_MAX_SEARCHED_BYTES = 1 << 20
_MAX_KEY_LENGTH = 200
_CANCELLED = r.Failure("Cancelled", "the run was cancelled")


class Request(Struct):
    """A run that is ready to start without waiting for anything."""

    row: RunRow
    version: Version
    plan: Plan
    params: dict[str, Any]
    begun: r.Begun
    tables: set[str] = set()
    # Why it fails before its first step.
    failure: r.Failure | None = None


class Runs:
    def __init__(self, host: "Host") -> None:
        self.host = host
        self.services = host.services
        self.gates: dict[str, Gate] = {}
        self.lanes: set[asyncio.Task[None]] = set()
        self.parking = Parking(host)
        # The appends that wait to share a transaction: by list, version and change chain, oldest first.
        self.appends: dict[tuple[str, Version, int], dict[Append, None]] = {}
        # Runs that are pending or running. Suspended ones cost too little to limit.
        self.backlog = 0
        self.closed = False
        self.turnstile = Turnstile(self.services.loop)

    def gate(self, flow: str) -> Gate:
        if flow not in self.gates:
            self.gates[flow] = Gate(self)
        return self.gates[flow]

    def tickets(self) -> list[Ticket]:
        return [ticket for gate in self.gates.values() for ticket in gate.unfinished.values()]

    @property
    def backlog_full(self) -> bool:
        return self.backlog >= self.services.settings.max_backlog

    async def prepare(
        self,
        number: int,
        version: Version,
        plan: Plan,
        params: dict[str, Any],
        trigger: dict[str, Any],
        parent: str | None = None,
        run_id: str | None = None,
        failure: r.Failure | None = None,
    ) -> Request:
        if turn := self.turnstile.queue():
            await turn
        self.host.check_not_held()
        if parent is None and self.backlog_full:
            raise Busy(
                f"Project '{self.host.name}' has {self.backlog:,} runs waiting or running; try again later"
            )
        unkeyed = plan.concurrency_key is None or failure is not None
        key = None if unkeyed else await self._key(version, plan, params, trigger)
        data = await encoded(params)
        event = encode(trigger) if len(trigger) < 3 else await encoded(trigger)  # A call's is tiny.
        begun = r.Begun(time.time(), check_size(data, "the parameters"), event)
        tables = {*references(data), *references(event)}
        searched = "" if tables or len(begun.params) > _MAX_SEARCHED_BYTES else jsonio.dumps(params).decode()
        if self.host.secrets.mask is not NO_MASK:  # A search could spell a secret out, letter by letter.
            searched = self.host.secrets.mask.text(searched)
        row = RunRow(
            run_id or new_run_id(begun.at),
            self.host.id,
            plan.name,
            number,
            trigger["kind"],
            parent,
            begun.at,
            searched,
            key,
        )
        if tables:
            await table_chunks.keep(self.services.database.pool, self.host.id, row.id, tables)
        self.host.check_open()
        if number in self.host.deleted:
            raise Conflict(f"Version {number} of project '{self.host.name}' is being deleted")
        return Request(row, version, plan, params, begun, tables, failure)

    async def _key(self, version: Version, plan: Plan, params: Any, trigger: Any) -> str:
        assert plan.concurrency_key is not None
        evaluator = Evaluator(
            self.host, version, plan.name, plan.key_uses, {"params": params, "trigger": trigger}
        )
        try:
            await evaluator.open()
            value = await evaluator.evaluate(plan.concurrency_key)
        except StepError as error:
            raise Invalid(f"concurrency_key: {error.message}") from None
        text = jsonio.dumps(value)
        return text.decode() if len(text) <= _MAX_KEY_LENGTH else blake2b(text).hexdigest()

    def start(self, request: Request, rows: Iterable[Row] = (), *, ancestor: str | None = None) -> Run:
        """Follows `prepare` with no wait between. `rows` are stored in one commit with the run."""
        machine = Machine(request.plan)
        machine.record(request.begun)
        ticket = self.add_ticket(request.row, request.plan, PENDING)
        ticket.parent = ancestor or ticket.parent
        run = ticket.run = Run(self.host, ticket, request.row, request.version, machine, request.params)
        run.pinned |= request.tables
        run.bulky = len(request.begun.params) + len(request.begun.trigger) > LARGE_BYTES
        run.rows += rows
        if request.failure is None:
            self.admit(run)
        else:
            ticket.gate.let_in(ticket)
            machine.halt(time.time(), r.Halt.ABORT, request.failure)
            run.pump()
        return run

    def reopen(self, past: PastRun) -> Run:
        """Brings a finished run back, after its machine has recorded why."""
        self.host.check_not_held()
        ticket = self.add_ticket(past.row, past.machine.state.plan, PENDING)
        run = self.parking.seat(ticket, past)
        run.stored = REOPENED
        ticket.gate.free_key(ticket.id)
        self.admit(run)
        return run

    def admit(self, run: Run) -> None:
        ticket = run.ticket
        ticket.gate.wake(ticket)
        if not ticket.admitted:
            self.break_deadlock(ticket)
        if not ticket.admitted:
            run.pump()

    def break_deadlock(self, ticket: Ticket) -> None:
        """A subflow that would wait for a run that waits for it goes at once, above any limit."""
        if ticket.parent is not None:
            if would_deadlock(ticket, self.services.tickets):
                ticket.gate.let_in(ticket)
                self.go(ticket)
            else:
                ticket.gate.waiting_subflows.add(ticket)
                top = [ticket, *ancestors(ticket, self.services.tickets)][-1]
                if top.parent is not None:
                    self.services.in_background(self._look_past_other_nodes(ticket, top, top.parent))

    async def _look_past_other_nodes(self, ticket: Ticket, top: Ticket, far_parent: str) -> None:
        """The line of ancestors may leave this node and come back to it."""
        tickets = self.services.tickets
        lineage = await patiently(lambda: runs.lineage(self.services.database.pool, far_parent))
        if nearest := next((run_id for run_id in lineage if run_id in tickets), None):
            top.parent = nearest
            if ticket in ticket.gate.waiting_subflows and not self.closed:
                self.break_deadlock(ticket)

    def add_ticket(self, row: RunRow, plan: Plan, status: str) -> Ticket:
        gate = self.gate(plan.name)
        serial = row.trigger in plan.queued_triggers
        ticket = Ticket(
            row.id,
            gate,
            row.version,
            row.trigger,
            row.parent_id,
            row.concurrency_key,
            plan.concurrency,
            serial,
            status,
        )
        self.services.tickets[row.id] = ticket
        if status is not SUSPENDED:
            self.backlog += 1
            gate.backlog += 1
        gate.join(ticket)
        return ticket

    def go(self, ticket: Ticket) -> None:
        if self.services.draining or self.closed:
            return
        if ticket.run is None:
            self.parking.fetch_soon(ticket)
        else:
            ticket.run.machine.advance(time.time())
            ticket.run.pump()

    async def cancel(self, ticket: Ticket) -> None:
        run = ticket.run or await self.parking.fetch(ticket)
        if run is not None and ticket.outcome is None:
            ticket.gate.let_in(ticket)
            run.machine.halt(time.time(), r.Halt.CANCEL, _CANCELLED)
            run.pump()

    def settle(self, run: Run) -> None:
        """Brings the ticket into line with the machine."""
        ticket, machine = run.ticket, run.machine
        if ticket.run is not run or run.failure is not None:
            return None
        if machine.state.finished is not None:
            return self._finish(run)
        status = machine.status
        if status is not ticket.status:
            if change := (ticket.status is SUSPENDED) - (status is SUSPENDED):
                self.backlog += change
                ticket.gate.backlog += change
                self.host.notify()
            ticket.status = status
            self.parking.idle.pop(run, None)
        if (wake_at := machine.wake_at) != ticket.wake_at:
            self.services.alarm.set(ticket, wake_at)
        if status is not RUNNING:
            self.parking.note_idle(run)
            if status is SUSPENDED and machine.resting:
                ticket.gate.rest(ticket)

    def _finish(self, run: Run) -> None:
        ticket, state, row = run.ticket, run.machine.state, run.row
        assert state.finished is not None
        outcome = ticket.outcome = outcome_of(row.id, self.host.id, state)
        seconds = state.finished.at - row.created_at
        run.metrics.count_run(outcome.status, seconds)
        if (error := outcome.error) is not None:
            if error.unaccounted:
                ticket.gate.hold_key(row.id, row.concurrency_key)
            details = {
                "step": error.step,
                "error": f"{error.type}: {error.message}",
                "unaccounted": error.unaccounted,
            }
            log.warning(f"run {outcome.status}", run=row.id, project=self.host.name, flow=row.flow, **details)
        else:
            run.metrics.last_success = state.finished.at
            # Of these there may be thousands a second.
            if row.trigger not in ("call", "subflow", "webhook", "kafka", "mqtt"):
                where = {"run": row.id, "project": self.host.name, "flow": row.flow, "trigger": row.trigger}
                log.info(f"run {COMPLETED}", **where, seconds=round(seconds, 3))
        if ticket.watchers:
            run.waiters += ticket.watchers
        run.send()
        self._remove(ticket)
        forget(state)
        if row.parent_id is not None:
            subflows.child_finished(run, row.parent_id, outcome)

    def _remove(self, ticket: Ticket) -> None:
        if ticket.run is not None:
            self.parking.idle.pop(ticket.run, None)
        ticket.run = None
        del self.services.tickets[ticket.id]
        if ticket.status is not SUSPENDED:
            self.backlog -= 1
            ticket.gate.backlog -= 1
        ticket.gate.leave(ticket)
        self.host.notify()

    def abandon(self, run: Run) -> None:
        """Memory has run ahead of the database, so the run is dropped and taken up again from its records."""
        self.host.triggers.run_refused(run)
        if self.host.lease.lost:
            return see_calls_out(run)
        run.cancel(run.lanes)
        if self.closed:
            return None
        log.error("a run could not be stored", run=run.row.id, project=self.host.name, exc_info=run.failure)
        ticket = run.ticket
        if ticket.run is run:
            _release_watchers(ticket)
            self._remove(ticket)
        self.parking.adopt_later(list(run.lanes))

    def release_watchers(self) -> None:
        for ticket in self.tickets():
            _release_watchers(ticket)

    def stop(self, failure: Exception) -> None:
        """From here on nothing of the project runs on this node."""
        self.closed = True
        tickets = self.tickets()
        for ticket in tickets:
            _release_watchers(ticket)
            if ticket.run is not None:
                ticket.run.refused(failure)
            del self.services.tickets[ticket.id]
        # Their parents, in other projects, must now hear of them through the database.
        for parent in filter(None, (self.services.tickets.get(ticket.parent or "") for ticket in tickets)):
            subflows.watch_again(parent)

    async def wait_stopped(self) -> None:
        await self.parking.close()
        await asyncio.gather(*self.lanes, return_exceptions=True)


def _release_watchers(ticket: Ticket) -> None:
    for watcher in ticket.watchers or ():
        if not watcher.done():
            watcher.set_result(None)
    ticket.watchers = None
