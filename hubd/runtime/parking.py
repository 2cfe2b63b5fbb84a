"""Moves waiting runs out of memory and back in, and adopts those that an earlier holder left."""

import asyncio
import sys
import time
from itertools import islice
from typing import TYPE_CHECKING

from hubd.engine.tasks import PENDING, RUNNING, SUSPENDED
from hubd.errors import BrokenVersion
from hubd.runtime.gate import Ticket
from hubd.runtime.large_values import forget
from hubd.runtime.past import PastRun, read_runs
from hubd.runtime.run import Run
from hubd.runtime.services import cancel_all, keep_running
from hubd.store import runs
from hubd.store.runs import RunRow

if TYPE_CHECKING:
    from hubd.runtime.host import Host

_IDLE_SECONDS = 1.0
# A long journal takes long to read, so its run must have been idle for longer to be worth parking.
_IDLE_SECONDS_A_COMMIT = 0.02
# A run that is known to wait this long need not be idle first.
_LONG_SLEEP_SECONDS = 60.0
_LOOK_SECONDS = 0.2
_AT_ONCE = 200
_BUSY_LANES = 2000
_STATUSES = {status: status for status in (PENDING, RUNNING, SUSPENDED)}


class Parking:
    def __init__(self, host: "Host") -> None:
        self.host = host
        # When each run that waits may leave memory.
        self.idle: dict[Run, float] = {}
        # By version, why its unfinished runs cannot go on. They stay as they are stored.
        self.stranded: dict[int, str] = {}
        self._wanted: dict[Ticket, None] = {}
        self._duties: dict[str, asyncio.Task[None]] = {}

    def _ensure(self, duty: str) -> None:
        if not self.host.runs.closed and (duty not in self._duties or self._duties[duty].done()):
            self._duties[duty] = keep_running(getattr(self, duty), project=self.host.name)

    async def close(self) -> None:
        await cancel_all(list(self._duties.values()))

    def note_idle(self, run: Run) -> None:
        now = time.time()
        sleeps_long = run.machine.resting and (run.ticket.wake_at or 0.0) > now + _LONG_SLEEP_SECONDS
        self.idle[run] = now + (0.0 if sleeps_long else _IDLE_SECONDS) + run.seq * _IDLE_SECONDS_A_COMMIT
        self._ensure("_park")

    async def _park(self) -> None:
        while self.idle:
            await asyncio.sleep(_LOOK_SECONDS)
            now = time.time()
            due = [(run, when) for run, when in self.idle.items() if when <= now]
            if due:
                await self.host.barrier()
            for run, when in due:
                if self.idle.get(run) == when and not run.lanes and not run.queued:
                    del self.idle[run]
                    run.ticket.run = None
                    forget(run.machine.state)

    def fetch_soon(self, ticket: Ticket) -> None:
        self._wanted[ticket] = None
        self._ensure("_fetch_wanted")

    async def _fetch_wanted(self) -> None:
        while self._wanted:
            tickets = list(islice(self._wanted, _AT_ONCE))
            await self._fetch(tickets)
            for ticket in tickets:
                del self._wanted[ticket]
                if ticket.run is not None:
                    ticket.gate.wake(ticket)
            if len(self.host.runs.lanes) > _BUSY_LANES:
                await asyncio.sleep(0.1)

    async def fetch(self, ticket: Ticket) -> Run | None:
        await self._fetch([ticket])
        return ticket.run

    async def _fetch(self, tickets: list[Ticket]) -> None:
        services = self.host.services
        wanted = {ticket.id: ticket for ticket in tickets}
        for past in await read_runs(services, list(wanted)):
            ticket = wanted[past.row.id]
            if ticket.run is None and services.tickets.get(ticket.id) is ticket:
                self.seat(ticket, past).stored = (past.status,)
                if past.status == RUNNING:
                    past.machine.recovered(time.time())

    def seat(self, ticket: Ticket, past: PastRun) -> Run:
        run = ticket.run = Run(self.host, ticket, past.row, past.version, past.machine, past.params)
        run.seq, run.logged, run.has_committed = past.last_seq, past.log_bytes, True
        run.pinned, run.kept_tables = past.tables, set(past.tables)
        return run

    def adopt_later(self, lanes: "list[asyncio.Task[None]]") -> None:
        async def adopt() -> None:
            await asyncio.gather(*lanes, asyncio.sleep(_IDLE_SECONDS), return_exceptions=True)
            self.resume(await self.adopt())

        self._duties = {name: task for name, task in self._duties.items() if not task.done()}
        self._duties[f"adopt {time.monotonic_ns()}"] = keep_running(adopt, project=self.host.name)

    async def adopt(self) -> list[Ticket]:
        """Gives each stored run a ticket, and returns those that have to be looked at now."""
        host, services = self.host, self.host.services
        stirring: list[Ticket] = []
        last = None
        while True:
            known = set(services.tickets) if host.runs.gates else set()
            await host.barrier()
            rows = await runs.unfinished(services.database.pool, host.id, last, 10_000)
            if not rows:
                return stirring
            last = rows[-1]["id"]
            for run_id, flow, number, trigger, parent, key, status, wake_at, resting in rows:
                try:
                    plan = (await services.versions.get(host.id, number)).plan(flow)
                except BrokenVersion as error:
                    self.stranded[number] = error.message
                    continue
                if run_id in known or run_id in services.tickets:
                    continue
                row = RunRow(run_id, host.id, flow, number, sys.intern(trigger), parent, 0.0, "", key)
                ticket = host.runs.add_ticket(row, plan, _STATUSES[status])
                if resting:
                    ticket.admitted = True
                    services.alarm.set(ticket, wake_at)
                    continue
                # One that waits for a subflow is read too, as that may have ended unheard.
                if status != PENDING:
                    ticket.gate.let_in(ticket)
                stirring.append(ticket)

    def resume(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            if ticket.id in self.host.services.tickets:
                ticket.gate.wake(ticket)
                if not ticket.admitted:
                    self.host.runs.break_deadlock(ticket)
