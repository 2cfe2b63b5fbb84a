"""The warm worker processes of one version of a project."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hubd.errors import StepError
from hubd.values import codec
from hubd.worker.environments import Libraries
from hubd.worker.protocol import Call
from hubd.worker.seat import Seat, WorkerLost
from hubd.worker.seating import Limits, Seating

__all__ = ["Limits", "Pool", "Seat", "Signature", "WorkerLost"]

IMPORT_SECONDS = 30


@dataclass(frozen=True)
class Signature:
    parameters: tuple[str, ...]
    required: tuple[str, ...]
    takes_any: bool


class Pool:
    """`root` is the project's import root, and its functions' working directory."""

    def __init__(self, root: Path, limits: Limits, libraries: Libraries | None = None) -> None:
        self._libraries = libraries
        self._seating = Seating(root.absolute(), limits)
        self.reserve_now = self._seating.seat_at_once

    @property
    def workers(self) -> int:
        return len(self._seating.workers)

    def share_secrets(self, secrets: dict[str, str]) -> None:
        if secrets != self._seating.secrets:
            self._seating.secrets = secrets
            for worker in self._seating.workers:
                worker.share_secrets()

    async def reserve(self, lane: str, *, alone: bool = False) -> Seat:
        """Waits for room in a worker. Doesn't yield if a warm one has some."""
        if seat := self.reserve_now(lane, alone):
            return seat
        seating = self._seating
        if self._libraries is not None:
            await self._libraries.wait()
            seating.python = await self._libraries.python()
        seat = Seat(seating, (lane, alone))
        seating.loop = asyncio.get_running_loop()
        seat.granted = seating.loop.create_future()
        seating.enqueue(seat)
        try:
            await seat.granted
        except asyncio.CancelledError:
            seat.release()
            raise
        return seat

    async def run(
        self, target: str, kwargs: dict[str, Any], *, timeout: float, lane: str = "", alone: bool = False
    ) -> Any:
        if self._libraries is not None:
            await self._libraries.python()  # Fails with the cause, where `reserve` would wait.
        call = Call(target, codec.encode(kwargs))
        seat = await self.reserve(lane, alone=alone)
        return codec.decode(await seat.call(call, timeout))

    async def inspect(
        self, handlers: Iterable[str], *, timeout: float = IMPORT_SECONDS
    ) -> dict[str, Signature | str]:
        """Imports each handler in a worker, and gives its signature or the reason why it won't import."""
        found: dict[str, Signature | str] = {}
        fatal_modules: dict[str, str] = {}  # So that a hanging module costs one timeout, not one a handler.
        for handler in dict.fromkeys(handlers):
            module = handler.rpartition(".")[0]
            if module in fatal_modules:
                found[handler] = fatal_modules[module]
                continue
            try:
                answer = await self.run(
                    "hubd.worker.functions.describe", {"handler": handler}, timeout=timeout, alone=True
                )
                found[handler] = answer if isinstance(answer, str) else Signature(*answer)
            except StepError as error:
                if not error.in_doubt:
                    raise  # No worker would start, which is not the project's fault.
                found[handler] = fatal_modules[module] = f"importing {module} failed: {error.message}"
        if fatal_modules:
            (await self.reserve("")).release()
        return found

    async def close(self) -> None:
        """Kills every worker at once; calls that are still running end with WorkerLost."""
        if self._libraries is not None:
            await self._libraries.close()
        await self._seating.close()
