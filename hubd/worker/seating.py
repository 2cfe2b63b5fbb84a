"""Which worker gets which call, and when workers start and retire.

A worker serves one lane at a time, so that one flow's crash cuts off no other flow's calls. At
`max_workers`, calls wait in arrival order. A lane that has no worker waits only so long: then it gets
an extra one, or, at twice the limit, shares another lane's.
"""

import asyncio
import heapq
import math
import os
import sys
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from hubd.errors import StepError
from hubd.worker.seat import WORKER_GONE, Lane, Seat
from hubd.worker.worker import MAX_THREADS, Worker

CHECK_SECONDS = 0.05  # One timer serves every timeout and memory limit.
PATIENCE_SECONDS = 0.5
START_ATTEMPTS = 3
# More would only share the cores, and by the time they were ready the first may have done the work.
STARTS_AT_ONCE = max(os.cpu_count() or 1, 2)


@dataclass(frozen=True)
class Limits:
    memory: int  # Bytes, for each worker.
    max_workers: int
    idle: float  # Seconds before an unused worker retires.
    grace: float  # Seconds that a stopped call's neighbours get to finish.


class Seating:
    loop: asyncio.AbstractEventLoop

    def __init__(self, root: Path, limits: Limits) -> None:
        self.limits = limits
        self.python = Path(sys.executable)
        self.workers: list[Worker] = []
        self.secrets: dict[str, str] = {}
        self._root = root
        self._waiting: dict[Lane, OrderedDict[Seat, None]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._checking = False
        self._failed_starts = 0
        self._closed = False

    def seat_at_once(self, name: str, alone: bool) -> Seat | None:
        """A seat, if a warm worker has room."""
        lane = name, alone
        if lane in self._waiting or (worker := self._find_room(lane)) is None:
            return None
        self._grant(seat := Seat(self, lane), worker)
        return seat

    def enqueue(self, seat: Seat, *, first: bool = False) -> None:
        if self._closed:
            seat.fail(_closed_error())
            return
        seat.waiting_since = monotonic()
        queue = self._waiting.setdefault(seat.lane, OrderedDict())
        queue[seat] = None
        queue.move_to_end(seat, last=not first)
        self._keep_checking()
        self.admit()

    def move(self, seat: Seat) -> None:
        """Finds another worker for a call that never left."""
        if seat.worker:
            seat.worker.vacate(seat)
        if seat.stopped:
            seat.stopped.in_doubt = False
            seat.fail(seat.stopped)
        elif seat.movable:
            self.enqueue(seat, first=True)
        else:
            seat.fail(StepError(WORKER_GONE, "the worker that it needs has ended"))

    def leave(self, seat: Seat) -> None:
        if seat.worker:
            seat.worker.vacate(seat)
            self.admit()
        else:
            self._dequeue(seat)

    def admit(self) -> None:
        """Seats those who wait, longest first, and starts workers for the rest."""
        if not self._waiting:
            return
        heads = [(self._head(lane).waiting_since, lane) for lane in self._waiting]
        heapq.heapify(heads)
        while heads:
            _, lane = heapq.heappop(heads)
            if lane in self._waiting and (worker := self._find_room(lane)):
                self._grant_head(lane, worker)
                if lane in self._waiting:
                    heapq.heappush(heads, (self._head(lane).waiting_since, lane))
        while len(self.workers) < self.limits.max_workers:
            # Asked each time, since starts that fail at once end the waiting.
            if self._starting() >= min(self._workers_wanted(), STARTS_AT_ONCE):
                break
            self._start_worker()

    def remove(self, worker: Worker, why: str) -> None:
        self.workers.remove(worker)
        if worker.starting:
            self._start_failed(why)
        self.admit()

    async def close(self) -> None:
        self._closed = True
        self._fail_waiting(_closed_error())
        if self._timer:
            self._timer.cancel()
        for worker in self.workers:
            worker.kill()
        if self.workers:
            await asyncio.wait([worker.life for worker in self.workers])

    def _find_room(self, lane: Lane) -> Worker | None:
        idle, busy, served = None, 0, False
        for worker in self.workers:
            if worker.seats:
                busy += 1
                if worker.accepting and lane in worker.lanes:
                    if not lane[1] and worker.has_room():
                        return worker
                    served = True
            elif worker.accepting and (idle is None or (lane in worker.lanes and lane not in idle.lanes)):
                idle = worker
        # Workers beyond the limit are only for lanes that have none.
        return None if served and busy >= self.limits.max_workers else idle

    def _grant(self, seat: Seat, worker: Worker) -> None:
        if not worker.seats:
            worker.lanes = {seat.lane}
            worker.used = True
            self._failed_starts = 0
        worker.seats += 1
        seat.worker = worker
        if not self._checking:
            self._keep_checking()

    def _grant_head(self, lane: Lane, worker: Worker) -> None:
        seat = self._head(lane)
        self._dequeue(seat)
        future = seat.granted if seat.request is None else seat.result
        if future.cancelled():
            return
        self._grant(seat, worker)
        if seat.request is None:
            seat.granted.set_result(None)
        else:
            worker.send(seat)

    def _head(self, lane: Lane) -> Seat:
        return next(iter(self._waiting[lane]))

    def _dequeue(self, seat: Seat) -> None:
        if queue := self._waiting.get(seat.lane):
            queue.pop(seat, None)
            if not queue:
                del self._waiting[seat.lane]

    def _fail_waiting(self, error: StepError) -> None:
        waiting, self._waiting = self._waiting, {}
        for queue in waiting.values():
            for seat in queue:
                seat.fail(StepError(error.type, error.message))

    def _starting(self) -> int:
        return sum(worker.starting for worker in self.workers)

    def _workers_wanted(self) -> int:
        return sum(
            len(queue) if alone else math.ceil(len(queue) / MAX_THREADS)
            for (_, alone), queue in self._waiting.items()
        )

    def _start_worker(self) -> None:
        try:
            self.workers.append(Worker(self._root, self))
        except OSError as error:
            self._start_failed(str(error))

    def _start_failed(self, why: str) -> None:
        self._failed_starts += 1
        if self._failed_starts >= START_ATTEMPTS:
            self._failed_starts = 0
            self._fail_waiting(StepError("WorkerDied", f"no worker could be started: {why}"))

    def _rescue_starved_lanes(self, now: float) -> None:
        serving = [worker for worker in self.workers if worker.accepting and worker.seats]
        served = {lane for worker in serving for lane in worker.lanes}
        hosts = [worker for worker in serving if not any(alone for _, alone in worker.lanes)]
        starved = [
            lane
            for lane in self._waiting
            if lane not in served and now - self._head(lane).waiting_since > PATIENCE_SECONDS
        ]
        for lane in starved[self._starting() :]:
            if lane not in self._waiting:
                continue
            if len(self.workers) < 2 * self.limits.max_workers:
                self._start_worker()
            elif not lane[1] and (roomy := [host for host in hosts if host.accepting and host.has_room()]):
                host = min(roomy, key=lambda host: (len(host.lanes), host.seats))
                host.lanes.add(lane)
                self._grant_head(lane, host)
            elif not self._starting():
                self._start_worker()

    def _keep_checking(self) -> None:
        if not self._checking:
            self._checking = True
            self._check_in(CHECK_SECONDS)

    def _check_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(seconds, self._check)

    def _check(self) -> None:
        now = monotonic()
        self._check_in(CHECK_SECONDS)
        active = [worker for worker in self.workers if worker.seats or worker.used or worker.starting]
        for worker in active:
            worker.check(now)
        retirements = []
        for worker in self.workers:
            if worker.accepting and worker not in active:
                if (left := worker.last_busy + self.limits.idle - now) > 0:
                    retirements.append(left)
                else:
                    worker.kill()
        self._rescue_starved_lanes(now)
        self.admit()
        self._checking = bool(active or self._waiting or any(worker.seats for worker in self.workers))
        if not self._checking:
            assert self._timer
            self._timer.cancel()
            if retirements:
                self._check_in(min(min(retirements) + 0.001, 86400))


def _closed_error() -> StepError:
    return StepError("WorkerDied", "this version's workers have been shut down")
