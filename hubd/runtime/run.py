"""A run in memory: it stores what its machine records, and carries out what the machine commands."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import TYPE_CHECKING, Any

import structlog

from hubd.engine import records as r
from hubd.engine.machine import Do, Machine
from hubd.engine.tasks import RUNNING, SUSPENDED, Task
from hubd.errors import StepError
from hubd.runtime import membership, subflows
from hubd.runtime.attempt import Attempt
from hubd.runtime.gate import Ticket
from hubd.runtime.lanes import carry_out
from hubd.runtime.outcome import Outcome, history_row
from hubd.runtime.result import conclude
from hubd.runtime.run_log import LogLine, add_line
from hubd.runtime.staging import Stage
from hubd.runtime.versions import Version
from hubd.store import checkpoint, table_chunks
from hubd.store.checkpoint import Row
from hubd.store.committer import Outbox
from hubd.store.database import patiently
from hubd.store.long_rows import encode_in_parts
from hubd.store.runs import RunRow
from hubd.values.codec import decode
from hubd.values.spool import references

if TYPE_CHECKING:
    from hubd.runtime.host import Host

log = structlog.get_logger()
Command = tuple[Do, Task | None]
Lane = asyncio.Task[None]
# Steps that need no waiting would otherwise keep the event loop to themselves.
_STEPS_BETWEEN_YIELDS = 32
# Further lanes of a wide run begin over several turns of the event loop.
_LANES_AT_ONCE = 64
_MAX_UNSTORED_RECORDS = 2000
_AT_ONCE = (Do.STOP, Do.AWAIT_CHILD, Do.CANCEL_CHILD)
_NEW_WORK = (Do.EXECUTE, Do.EXPAND)
NOT_STORED, FINISHED, REOPENED = "not stored", "finished", "finished, but no longer so"


class Run(Outbox):
    __slots__ = (
        *("host", "ticket", "row", "id", "flow", "version", "machine", "params", "metrics", "stored", "seq"),
        *("lanes", "attempts", "children", "child_outcomes", "pinned", "kept_tables", "stage", "member"),
        *("decoded_trigger", "_lines", "logged", "ends", "sent_ends", "bulky", "decoding"),
    )

    def __init__(
        self,
        host: "Host",
        ticket: Ticket,
        row: RunRow,
        version: Version,
        machine: Machine,
        params: dict[str, Any],
    ) -> None:
        Outbox.__init__(self, host.services.committer, host.lease)
        self.host, self.ticket, self.row, self.version, self.machine = host, ticket, row, version, machine
        self.id, self.flow, self.params = row.id, row.flow, params
        # What its row says in the database: one of the three above, or its status, wake time and rest.
        self.stored: object = NOT_STORED
        self.seq = 0
        self.stage: Stage | None = None
        self.member: membership.Member | None = None
        self.decoded_trigger: Any = None
        self.metrics = host.services.metrics.flow(host.name, row.flow)
        self.lanes: set[Lane] = set()
        self.attempts: dict[Task, Attempt] = {}
        self.children: dict[str, Task] = {}
        self.child_outcomes: dict[str, Outcome] = {}
        # The large tables that it needs in the spool, and those that it has stored.
        self.pinned: set[str] = set()
        self.kept_tables: set[str] = set()
        # How its latest side effects ended, should the lease be lost before that is stored.
        self.ends: list[tuple[Task, int, r.TaskRecord]] = []
        self.sent_ends: list[tuple[Task, int, r.TaskRecord]] = []
        self._lines: list[LogLine] = []
        self.logged: int | None = 0
        # Whether it may hold large values, for which small runs should not have to look.
        self.bulky = True
        self.decoding: asyncio.Lock | None = None

    @property
    def trigger(self) -> Any:
        if self.decoded_trigger is None:
            self.decoded_trigger = decode(self.machine.state.begun.trigger)
        return self.decoded_trigger

    def report(self, task: Task, record: r.TaskRecord, *, stored: bool = False) -> None:
        if task.node.effect == "side_effect":
            self.ends.append((task, task.attempts, record))
        self.machine.report(task, record, stored=stored)
        if self.machine.state.finished is not None:
            self.host.runs.settle(self)  # The committer may take the records before the lane pumps.
        if not self.queued:
            self.send()

    def log(self, task: Task, at: float, level: str, text: str) -> None:
        line = LogLine(at, task.node.name, task.item, task.attempts, level, text)
        self.logged = add_line(self._lines, line, self.logged)
        if self._lines:
            self.send()

    async def keep_tables(self, encoded: bytes) -> None:
        """Stores the large tables that a value names, before a record names them."""
        if new := set(references(encoded)) - self.kept_tables:
            self.pinned |= new
            pool = self.host.services.database.pool
            await patiently(lambda: table_chunks.keep(pool, self.host.id, self.id, new))
            self.kept_tables |= new

    def pump(self, keep_one: bool = False) -> Command | None:
        """Follows every event. A lane that has ended its command keeps one, to spare a new asyncio task."""
        machine = self.machine
        commands = machine.commands
        kept = None
        while commands and self.failure is None:
            command = verb, task = commands.popleft()
            if verb in _AT_ONCE:
                assert task is not None
                self._do_at_once(verb, task)
            elif self.host.services.draining and verb in _NEW_WORK and self.member is None:
                continue
            elif keep_one and kept is None:
                kept = command
            else:
                self._open(self._lane(command))
        if machine.records and not self.queued:
            self.send()
        # A lane that goes on is proof that the run is still running.
        if kept is None or machine.wake_at != self.ticket.wake_at:
            self.host.runs.settle(self)
        return kept

    def _do_at_once(self, verb: Do, task: Task) -> None:
        stop = self.machine.state.stop
        if verb is Do.AWAIT_CHILD:
            subflows.watch(self, task)
        elif verb is Do.CANCEL_CHILD:
            self.spawn(subflows.cancel(self, task))
        elif task in self.attempts and stop is not None:
            self.attempts[task].stop(StepError(stop.error.type, stop.error.message))

    def spawn(self, work: Coroutine[Any, Any, None]) -> Lane:
        lane = self._open(work)
        lane.add_done_callback(self._lane_ended)
        return lane

    def cancel(self, lanes: Iterable[Lane]) -> None:
        for lane in lanes:
            lane.add_done_callback(self._lane_ended)  # It may not have begun.
            lane.cancel()

    def _open(self, work: Coroutine[Any, Any, None]) -> Lane:
        lane = self.committer.loop.create_task(work)
        self.lanes.add(lane)
        self.host.runs.lanes.add(lane)
        return lane

    def _close(self, lane: Lane) -> None:
        self.lanes.discard(lane)
        self.host.runs.lanes.discard(lane)
        if self.member is not None:
            self.member.stirred.set()

    def _lane_ended(self, lane: Lane) -> None:
        self._close(lane)
        if not lane.cancelled() and isinstance(error := lane.exception(), Exception):
            self.refused(error)

    async def _lane(self, command: Command | None) -> None:
        """It closes itself, as a done callback would take a turn of the event loop."""
        lane = asyncio.current_task(self.committer.loop)
        assert lane is not None
        state, steps = self.machine.state, 0
        carry = carry_out if state.main.committed is None else membership.carry_out
        try:
            if len(self.lanes) > _LANES_AT_ONCE and (turn := self.host.runs.turnstile.queue()):
                await turn
            if state.recoveries:
                # If this run is what kills the hub, the recovery must have been counted.
                await self.durable()
            while command is not None:
                verb, task = command
                if task is None:
                    await conclude(self)
                else:
                    await carry(self, verb, task, lane)
                command = self.pump(True)
                steps += 1
                if steps % _STEPS_BETWEEN_YIELDS == 0 and self.queued:
                    behind = len(self.machine.records) > _MAX_UNSTORED_RECORDS
                    await (self.durable() if behind else asyncio.sleep(0))
        except BaseException:
            lane.add_done_callback(self._lane_ended)
            raise
        self._close(lane)

    def journal_row(self, records: list[Any]) -> Row:
        self.seq += 1
        data = encode_in_parts(records) if self.bulky else r.encode_records(records)
        return checkpoint.JOURNAL, (self.id, self.seq, data)

    def take(self) -> list[Row]:
        rows, self.rows = self.rows, []
        machine = self.machine
        if machine.records:
            rows.append(self.journal_row(machine.records))
            if (notify := machine.state.plan.notify) is not None:
                rows += self.host.notices.rows_for(self, notify)
            machine.records, self.sent_ends, self.ends = [], self.ends, []
        if self._lines:
            self.seq += 1
            rows.append((checkpoint.LOGS, (self.id, self.seq, r.encode_records(self._lines))))
            self._lines = []
        status = machine.status
        if status is RUNNING:
            now: object = _RUNNING
        elif machine.state.finished is not None:
            now = FINISHED
        else:
            now = (status, machine.wake_at, status is SUSPENDED and machine.resting)
        if now != self.stored:
            self._move(rows, now)
        return rows

    def _move(self, rows: list[Row], now: Any) -> None:
        row, before, outcome = self.row, self.stored, self.ticket.outcome
        self.stored = now
        if now is not FINISHED:
            if before is REOPENED:
                rows.append((checkpoint.LEAVE_FINISHED, (row.id,)))
            if isinstance(before, tuple):
                rows.append((checkpoint.UPDATE_RUN, (row.id, *now)))
            else:
                rows.append((checkpoint.BEGIN_RUN, (*row, *now)))
            return
        assert outcome is not None and self.machine.state.finished is not None
        if isinstance(before, tuple):
            rows.append((checkpoint.LEAVE_LIVE, (row.id,)))
        write = checkpoint.REFINISH_RUN if before is REOPENED else checkpoint.FINISH_RUN
        rows.append((write, history_row(row, outcome, self.machine.state.finished.at)))

    def refused(self, failure: Exception) -> None:
        if self.failure is None:
            super().refused(failure)
            self.host.runs.abandon(self)


_RUNNING = (RUNNING, None, False)
