"""Which of a flow's runs may go: `concurrency`, `concurrency_key` and queued time slots."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from typing import TYPE_CHECKING

from msgspec import Struct

from hubd.engine.tasks import PENDING

if TYPE_CHECKING:
    from hubd.runtime.outcome import Outcome
    from hubd.runtime.run import Run
    from hubd.runtime.runs import Runs


def with_order(key: str | None, order: bytes) -> str:
    """A run's key has a line for each queue that it stands in: its `concurrency_key`, then its trigger's."""
    return f"{key or ''}\n#{blake2b(order, digest_size=12).hexdigest()}"


def _lines(key: str | None) -> list[str]:
    return [line for line in key.split("\n") if line] if key else []


class Ticket(Struct, eq=False):
    """All that stays in memory of an unfinished run while it waits for long."""

    id: str
    gate: "Gate"
    version: int
    trigger: str
    parent: str | None
    key: str | None
    limit: int | None
    # Whether it waits for all the flow's earlier runs.
    serial: bool
    status: str
    # Once a run has been let in, it needs only a place to go on after a delay.
    admitted: bool = False
    queued: bool = False
    # For a run that no other started: its unfinished subflows at any depth, and whether they hit a limit.
    family: int = 0
    ran_away: bool = False
    wake_at: float | None = None
    run: "Run | None" = None
    watchers: "list[asyncio.Future[None]] | None" = None
    outcome: "Outcome | None" = None


class Gate:
    def __init__(self, runs: "Runs") -> None:
        self.runs = runs
        self.go = runs.go
        # In arrival order.
        self.unfinished: dict[str, Ticket] = {}
        self.by_trigger: defaultdict[str, int] = defaultdict(int)
        # The flow's part of the project's backlog.
        self.backlog = 0
        # Finished runs that keep their key, if they have one, until an operator has answered for them.
        self.unaccounted: dict[str, str | None] = {}
        self.waiting_subflows: set[Ticket] = set()
        self._stuck_keys: Counter[str | None] = Counter()
        self._places: set[Ticket] = set()
        self._queue: deque[Ticket] = deque()
        self._keys: dict[str, list[Ticket]] = {}
        self._serial_waiting = 0

    def join(self, ticket: Ticket) -> None:
        self.unfinished[ticket.id] = ticket
        self.by_trigger[ticket.trigger] += 1
        self._serial_waiting += ticket.serial
        if ticket.key is not None:
            # The run that has the key need not be the first to join, after a restart or an answer.
            has_key = ticket.status != PENDING or ticket.id in self.unaccounted
            for key in _lines(ticket.key):
                line = self._keys.setdefault(key, [])
                line.insert(0 if has_key else len(line), ticket)

    def wake(self, ticket: Ticket) -> None:
        """Lets the run go on now if it may, and otherwise as soon as it may."""
        if ticket in self._places:
            self.go(ticket)
        elif ticket.queued or not (ticket.admitted or self._is_next(ticket)):
            return
        elif ticket.limit is None or (len(self._places) < ticket.limit and not self._queue):
            self.let_in(ticket)
            self.go(ticket)
        else:
            ticket.queued = True
            self._queue.append(ticket)
            # A subflow that comes back from a delay may find its place taken by its own parent.
            if ticket.admitted:
                self.runs.break_deadlock(ticket)

    def let_in(self, ticket: Ticket) -> None:
        """Gives the run a place, even above the limit."""
        ticket.admitted = True
        ticket.queued = False
        self._places.add(ticket)
        if ticket.parent is not None:
            self.waiting_subflows.discard(ticket)

    def rest(self, ticket: Ticket) -> None:
        """Gives up the run's place, but not its key."""
        self._places.discard(ticket)
        while self._queue:
            first = self._queue[0]
            if first.queued and first.limit is not None and len(self._places) >= first.limit:
                return
            self._queue.popleft()
            if first.queued:
                self.let_in(first)
                self.go(first)

    def leave(self, ticket: Ticket) -> None:
        del self.unfinished[ticket.id]
        self.by_trigger[ticket.trigger] -= 1
        self._serial_waiting -= ticket.serial
        ticket.queued = False
        self.waiting_subflows.discard(ticket)
        keys = () if ticket.key is None else _lines(ticket.key)
        for key in keys:
            self._keys[key].remove(ticket)
            if not self._keys[key]:
                del self._keys[key]
        self.rest(ticket)
        for key in keys:
            self._wake_next(key)
        if self._serial_waiting and not (oldest := next(iter(self.unfinished.values()))).admitted:
            self.wake(oldest)

    def hold_key(self, run_id: str, key: str | None) -> None:
        """Only its `concurrency_key`: one call in doubt must not stop a stream that asked for no key."""
        key = self.unaccounted[run_id] = (key and key.partition("\n")[0]) or None
        self._stuck_keys[key] += 1

    def free_key(self, run_id: str) -> None:
        if run_id in self.unaccounted:
            key = self.unaccounted.pop(run_id)
            self._stuck_keys -= Counter([key])
            if key is not None:
                self._wake_next(key)

    def _wake_next(self, key: str) -> None:
        if key in self._keys and not self._keys[key][0].admitted:
            self.wake(self._keys[key][0])

    def _is_next(self, ticket: Ticket) -> bool:
        if ticket.serial and next(iter(self.unfinished)) != ticket.id:
            return False
        return ticket.key is None or all(
            self._keys[key][0] is ticket and key not in self._stuck_keys for key in _lines(ticket.key)
        )

    def blocks(self, holder: Ticket, waiter: Ticket) -> bool:
        """Whether `waiter` may be kept out for as long as `holder` does not end."""
        if waiter.admitted and not waiter.queued:
            return False
        same_key = not waiter.admitted and not set(_lines(waiter.key)).isdisjoint(_lines(holder.key))
        return same_key or (waiter.limit is not None and holder in self._places)


def ancestors(ticket: Ticket, tickets: Mapping[str, Ticket]) -> Iterator[Ticket]:
    while ticket.parent is not None and ticket.parent in tickets:
        ticket = tickets[ticket.parent]
        yield ticket


def would_deadlock(subflow: Ticket, tickets: Mapping[str, Ticket]) -> bool:
    """Whether a subflow that has to wait would be waiting, by some chain, for its own end."""
    stuck = set(ancestors(subflow, tickets))
    frontier = list(stuck)
    while frontier:
        holder = frontier.pop()
        if holder.gate is subflow.gate and holder.gate.blocks(holder, subflow):
            return True
        for waiter in holder.gate.waiting_subflows:
            if waiter not in stuck and holder.gate.blocks(holder, waiter):
                more = {waiter, *ancestors(waiter, tickets)} - stuck
                stuck |= more
                frontier += more
    return False
