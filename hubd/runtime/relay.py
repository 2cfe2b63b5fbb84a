"""Gets an operation done on the node that holds a project's lease, through Postgres if that is another."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import structlog

from hubd import errors
from hubd.errors import HubError, Invalid, Problem, StepError, Unavailable
from hubd.runtime.run_ids import new_run_id
from hubd.runtime.services import Services
from hubd.store import requests, table_chunks
from hubd.store.database import OUTAGE_SECONDS, is_outage, patiently
from hubd.values.codec import encode
from hubd.values.spool import references
from hubd.values.threaded import decoded, encoded

if TYPE_CHECKING:
    from hubd.runtime.elector import Elector
    from hubd.runtime.host import Host

log = structlog.get_logger()
P = ParamSpec("P")
T = TypeVar("T")

_POLL_SECONDS = 0.2
# A holder may reply just after giving its lease up, as when it has deleted the project.
_ORPHAN_SECONDS = 1.0
_SECONDS_PAST_TTL = 10.0
_operations: dict[str, Callable[..., Awaitable[Any]]] = {}


class InDoubt(Unavailable):
    """The holder was cut off while it had the request."""


def on_holder(
    operation: Callable[Concatenate["Host", P], Awaitable[T]],
) -> Callable[Concatenate[Services, str, P], Coroutine[Any, Any, T]]:
    """Makes `operation(host, ...)` callable on any node as `operation(services, project, ...)`.

    Its arguments and result must be values that the codec takes. It is carried out at most once.
    """
    name = f"{operation.__module__}.{operation.__name__}"
    _operations[name] = operation

    @wraps(operation)
    async def anywhere(services: Services, project: str, /, *args: P.args, **kwargs: P.kwargs) -> T:
        host = await services.elector.host(project)
        if host is None:
            result: T = await services.elector.relay.ask(project, name, args, kwargs)
            return result
        with host.in_use():
            await host.check_database()
            return await operation(host, *args, **kwargs)

    return anywhere


class Relay:
    def __init__(self, elector: "Elector") -> None:
        self.elector = elector
        self.services = elector.services
        self.requests_waiting = asyncio.Event()
        self.replies_waiting = asyncio.Event()
        self.serving: dict[asyncio.Task[None], str] = {}
        self._asked: dict[str, asyncio.Future[bytes]] = {}
        self._orphaned: dict[str, float] = {}

    async def ask(self, project: str, name: str, args: Any, kwargs: Any) -> Any:
        services = self.services
        pool = services.database.pool
        project_id = await self.elector.project_id(project)
        request_id, body = new_run_id(time.time()), await encoded([name, args, kwargs])
        if tables := references(body):
            await table_chunks.keep(pool, project_id, request_id, tables)
        try:
            # Long enough for a dead holder's lease to pass on.
            seconds = services.settings.lease_ttl + _SECONDS_PAST_TTL
            try:
                await requests.send(pool, request_id, project_id, body, seconds)
            except Exception as error:
                raise (
                    InDoubt(f"The database is unavailable: {error}") if is_outage(error) else error
                ) from None
            reply = self._asked[request_id] = services.loop.create_future()
            self.replies_waiting.set()
            data = await reply
        finally:
            self._asked.pop(request_id, None)
            self._orphaned.pop(request_id, None)
            if tables:
                await table_chunks.forget(pool, project_id, request_id)
        succeeded, value = await decoded(data)
        if not succeeded:
            raise _error_from(*value)
        return value

    async def keep_collecting(self) -> None:
        """One query serves all who wait."""
        heard = time.monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if self._asked else None):
                    await self.replies_waiting.wait()
            self.replies_waiting.clear()
            try:
                if self._asked:
                    await self._collect(list(self._asked))
                heard = time.monotonic()
            except Exception as error:
                if not is_outage(error):
                    raise
                for request_id in list(self._asked) if time.monotonic() > heard + OUTAGE_SECONDS else ():
                    self._give_up(request_id, untouched=False)

    async def _collect(self, ids: list[str]) -> None:
        pool = self.services.database.pool
        rows = {row["id"]: row for row in await requests.collect(pool, ids)}
        for request_id in ids:
            row, reply = rows.get(request_id), self._asked.get(request_id)
            if reply is None or reply.done():
                continue
            if row is not None and row["reply"] is not None:
                reply.set_result(row["reply"])
            elif row is None or row["expired"] or (row["orphaned"] and self._long_orphaned(request_id)):
                self._give_up(request_id, untouched=await requests.withdraw(pool, request_id))

    def _long_orphaned(self, request_id: str) -> bool:
        return self._orphaned.setdefault(request_id, time.monotonic()) < time.monotonic() - _ORPHAN_SECONDS

    def _give_up(self, request_id: str, *, untouched: bool) -> None:
        if (reply := self._asked.get(request_id)) and not reply.done():
            reply.set_exception(
                Unavailable("The node that holds the project did not take the request; nothing was done")
                if untouched
                else InDoubt(
                    "The node that holds the project was cut off; the request may have been carried out"
                )
            )

    async def keep_serving(self) -> None:
        pool = self.services.database.pool
        while True:
            await self.requests_waiting.wait()
            self.requests_waiting.clear()
            hosts = {host.id: host for host in self.elector.hosts.values() if not host.lease.lost}
            if not hosts or self.services.draining:
                continue
            for host in hosts.values():
                host.users += 1
            try:
                epochs = {project_id: host.lease.epoch for project_id, host in hosts.items()}
                claimed = await patiently(partial(requests.claim, pool, epochs, list(self.serving.values())))
                for request_id, project_id, body in claimed:
                    hosts[project_id].users += 1
                    task = self.services.loop.create_task(self._serve(hosts[project_id], request_id, body))
                    self.serving[task] = request_id
                    task.add_done_callback(self.serving.pop)
            finally:
                for host in hosts.values():
                    host.users -= 1

    async def _serve(self, host: "Host", request_id: str, body: bytes | None) -> None:
        pool = self.services.database.pool
        try:
            if body is None:
                raise InDoubt("The database was cut off; the request may have been carried out")
            await table_chunks.fetch(pool, host.id, references(body))
            name, args, kwargs = await decoded(body)
            if name not in _operations:
                raise Unavailable("The node that holds the project runs another release of hubd")
            reply = await encoded([True, await _operations[name](host, *args, **kwargs)])
        except Exception as error:
            reply = encode([False, _described(error)])
        finally:
            host.users -= 1
        await patiently(lambda: requests.answer(pool, request_id, reply))


def _described(error: Exception) -> list[Any]:
    if isinstance(error, StepError):
        error = Invalid(error.message)
    elif is_outage(error):
        error = InDoubt(f"The database is unavailable: {error}")
    elif not isinstance(error, HubError):
        log.error("a request from another node failed", exc_info=error)
        error = HubError("The hub failed; the log of the node that holds the project says why")
    assert isinstance(error, HubError)
    return [type(error).__name__, error.message, [problem._asdict() for problem in error.problems]]


def _error_from(kind: str, message: str, problems: list[dict[str, Any]]) -> HubError:
    error_type: type[HubError] = InDoubt if kind == InDoubt.__name__ else getattr(errors, kind, HubError)
    return error_type(message, [Problem(**problem) for problem in problems])
