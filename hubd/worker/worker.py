"""The daemon's side of one worker: the calls in it, and how they end."""

import asyncio
import contextlib
import math
import socket
from collections import deque
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from hubd.errors import StepError
from hubd.values.durations import format_duration
from hubd.values.parts import LONG_BYTES
from hubd.worker import protocol
from hubd.worker.process import Process
from hubd.worker.protocol import Failure, IsAsync, Log, Ready, Reply, Request, Unwound
from hubd.worker.seat import Lane, Seat, WorkerLost

if TYPE_CHECKING:
    from hubd.worker.seating import Seating

MAX_THREADS = 64
MAX_CALLS = 1024
_RESULTS_A_TURN = 64  # Of all the workers of a version.
START_SECONDS = 60
UNWIND_SECONDS = 0.25  # For a stopped call's `finally` blocks.
RECYCLE_AT = 0.8  # Of the memory limit, so that a slow leak ends a worker between calls.


class Worker(asyncio.Protocol):
    """Starting, then accepting calls, then perhaps finishing those that it has, then gone."""

    def __init__(self, root: Path, seating: "Seating") -> None:
        self.starting = True
        self.accepting = False
        self.lanes: set[Lane] = set()
        self.seats = 0  # Reserved or called.
        self.used = False  # Since the last check.
        self.last_busy = monotonic()
        self._seating = seating
        self._calls: dict[int, Seat] = {}
        self._async_calls = 0
        self._async_targets: set[str] = set()
        self._last_id = 0
        self._outbox: list[tuple[int, Request]] = []
        self._has_long_call = False
        self._frames = protocol.replies()
        self._replies: deque[tuple[int, Reply]] = deque()
        self._stopped_at = math.inf  # When a call in it was first stopped.
        self._cause: tuple[str, str] | None = None
        self._disconnected = asyncio.Event()
        self._process = Process(root, seating.python)
        self.life = seating.loop.create_task(self._live())

    def has_room(self) -> bool:
        return self.seats - self._async_calls < MAX_THREADS and self.seats < MAX_CALLS

    def send(self, seat: Seat) -> None:
        assert seat.request
        self._last_id = seat.id = self._last_id + 1
        seat.deadline = monotonic() + seat.timeout
        self._calls[seat.id] = seat
        self._outbox.append((seat.id, seat.request))
        self._has_long_call |= len(seat.request.inputs) > LONG_BYTES
        if self.seats == 1:
            self._flush()  # Nobody could join this batch.
        elif len(self._outbox) == 1:
            self._seating.loop.call_soon(self._flush)
        if seat.request.target in self._async_targets and seat.worker is self:
            self._count_as_async(seat)
            self._seating.admit()

    def share_secrets(self) -> None:
        """Ahead of any later call, so that no call has to carry them or ask for them."""
        if not self.starting:
            self._outbox.append((0, self._seating.secrets))
            self._flush()

    def interrupt(self, seat: Seat) -> None:
        self.accepting = False
        seat.deadline = math.inf
        self._stopped_at = min(self._stopped_at, monotonic())
        self._outbox.append((seat.id, None))
        self._flush()

    def kill(self, type: str = "WorkerDied", message: str = "the worker was shut down") -> None:
        self.accepting = False
        self._cause = self._cause or (type, message)
        self._process.kill()

    def vacate(self, seat: Seat) -> None:
        self.seats -= 1
        self._calls.pop(seat.id, None)
        if seat.is_async:
            self._async_calls -= 1
        seat.worker, seat.id, seat.is_async = None, 0, False

    def check(self, now: float) -> None:
        """Enforces the limits. The pool calls this often while the worker is in use."""
        limits = self._seating.limits
        if self.starting:
            if now - self.last_busy > START_SECONDS:
                self.kill(message=f"the worker was not ready after {START_SECONDS}s")
            return
        self.used, self.last_busy = bool(self.seats), now
        memory = self._process.memory()
        if memory > limits.memory:
            self.kill("OutOfMemory", f"the worker went over its memory limit of {limits.memory >> 20} MiB")
        elif memory > limits.memory * RECYCLE_AT:
            self.accepting = False
        for seat in [s for s in self._calls.values() if s.deadline <= now or s.result.cancelled()]:
            if seat.result.cancelled():
                seat.stop("Cancelled", "nobody is waiting for the call")
            else:
                seat.stop("Timeout", f"timed out after {format_duration(seat.timeout)}")
        if now - self._stopped_at > max(limits.grace, UNWIND_SECONDS):
            self.kill(message="the worker was killed to stop another call, which timed out or was cancelled")
        self._end_if_finished(now)

    def _end_if_finished(self, now: float) -> None:
        if self.accepting or self.starting:
            return
        out_of_time = now - self._stopped_at > UNWIND_SECONDS
        if all(seat.stopped and (seat.unwound or out_of_time) for seat in self._calls.values()):
            self.kill()

    def _count_as_async(self, seat: Seat) -> None:
        seat.is_async = True
        self._async_calls += 1

    def _flush(self) -> None:
        batch, self._outbox = self._outbox, []
        if not batch:
            return
        if self._cause or self._transport.is_closing():
            self._take_back(batch)
            return
        long, self._has_long_call = self._has_long_call, False
        try:
            data, *rest = protocol.frame_in_parts(batch) if long else (protocol.frame(batch),)
        except (TypeError, ValueError, OverflowError):
            data, rest = b"".join(self._frame_or_fail(*message) for message in batch), []
        sent = 0
        if not self._transport.get_write_buffer_size():
            # Unlike the transport, the socket tells us when a dead worker received none of this.
            try:
                sent = self._process.channel.send(data)
            except BlockingIOError:
                pass
            except OSError:
                self._take_back(batch)
                return
        if sent < len(data):
            self._transport.write(memoryview(data)[sent:])
        for part in rest:
            self._transport.write(part)

    def _frame_or_fail(self, call_id: int, request: Request) -> bytearray:
        try:
            return protocol.frame([(call_id, request)])
        except (TypeError, ValueError, OverflowError) as error:
            seat = self._calls[call_id]
            seat.fail(StepError(type(error).__name__, f"the call cannot be sent: {error}", final=True))
            self._seating.leave(seat)
            return bytearray()

    def _take_back(self, unsent: list[tuple[int, Request]]) -> None:
        self.accepting = False
        for call_id, request in unsent:
            if request is not None and (seat := self._calls.get(call_id)):
                self._seating.move(seat)

    def data_received(self, data: bytes) -> None:
        behind = bool(self._replies)
        self._replies += self._frames.feed(data)
        if not behind:
            self._take_replies()

    def _take_replies(self, *, paced: bool = True) -> None:
        """Each result wakes a step, and a thousand of those would keep the event loop from all else."""
        replies = self._replies
        most = _RESULTS_A_TURN / max(len(self._seating.workers), 1) if paced else math.inf
        while replies and most > 0:
            call_id, reply = replies.popleft()
            most -= type(reply) is not Log
            seat = self._calls.get(call_id)
            if seat and type(reply) is bytes:
                self.vacate(seat)
                if not seat.result.done():
                    seat.result.set_result(reply)
            elif seat:
                self._handle(seat, reply)
            elif isinstance(reply, Ready):
                self.starting, self.accepting, self.used = False, self._cause is None, True
                if self._seating.secrets:
                    self.share_secrets()
        if replies:
            self._seating.loop.call_soon(self._take_replies)
        if not self.accepting:
            self._end_if_finished(monotonic())
        self._seating.admit()

    def _handle(self, seat: Seat, reply: Reply) -> None:
        match reply:
            case Failure():
                self.vacate(seat)
                seat.fail(reply.to_error())
            case Log() if seat.on_log:
                try:
                    seat.on_log(reply.time, reply.level, reply.text)
                except Exception as error:
                    self._seating.loop.call_exception_handler({"message": "on_log", "exception": error})
            case Unwound():
                seat.unwound = True
            case IsAsync() if reply.target not in self._async_targets:
                self._async_targets.add(reply.target)
                for other in self._calls.values():
                    if other.request and other.request.target == reply.target:
                        self._count_as_async(other)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport: asyncio.Transport = transport  # type: ignore[assignment]

    def connection_lost(self, exc: Exception | None) -> None:
        self.accepting = False
        self._process.kill()
        self._disconnected.set()

    async def _live(self) -> None:
        channel = self._process.channel
        await self._seating.loop.create_unix_connection(lambda: self, sock=channel)
        ending = await self._process.wait()
        self.accepting = False
        if not self._disconnected.is_set():
            # Replies that were on their way are still read, but an escaped subprocess can't keep us waiting.
            with contextlib.suppress(OSError):
                channel.shutdown(socket.SHUT_RDWR)
            await self._disconnected.wait()
        self._take_replies(paced=False)
        self._flush()
        type, message = self._cause or ("WorkerDied", f"the worker {ending}")
        seats = list(self._calls.values())
        for seat in seats:
            self.vacate(seat)
            seat.fail(seat.stopped or WorkerLost(type, message, shared=len(seats) > 1))
        self._seating.remove(self, message)
