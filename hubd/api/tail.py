"""Runs as server-sent events."""

import asyncio
import time
from contextlib import suppress

from aiohttp import web

from hubd.api.failures import failure
from hubd.api.routes import Media, Routes
from hubd.api.runs import RunFilters, run_filter
from hubd.api.visit import Visit
from hubd.errors import Busy, Unavailable
from hubd.runtime.tail import Event, Tail
from hubd.values import jsonio

route = Routes()
MAX_LISTENERS = 100
_LOOK_SECONDS = 0.25
# Keeps proxies from closing a quiet stream.
_QUIET_SECONDS = 10.0
_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_listeners: set[Tail] = set()


@route(
    "GET /v1/runs/tail",
    "Follow runs as they begin and end",
    scope="read",
    narrows=True,
    query=RunFilters,
    answer=Media("text/event-stream"),
)
async def follow(visit: Visit) -> web.StreamResponse:
    tail = Tail(visit.services.database.pool, await run_filter(visit))
    if len(_listeners) >= MAX_LISTENERS:
        raise Busy(f"This node has its limit of {MAX_LISTENERS} listeners to runs")
    _listeners.add(tail)
    response = web.StreamResponse(headers=_HEADERS)
    try:
        await tail.begin()
        with suppress(ConnectionError):
            await response.prepare(visit.request)
            try:
                await _stream(visit, tail, response)
            except Exception as error:
                if _connected(visit):
                    await response.write(b"event: end\ndata: %b\n\n" % failure(error, visit.request).body)
    finally:
        _listeners.discard(tail)
    return response


def _connected(visit: Visit) -> bool:
    return visit.request.transport is not None and not visit.request.transport.is_closing()


async def _stream(visit: Visit, tail: Tail, response: web.StreamResponse) -> None:
    async def send(events: list[Event]) -> float:
        await visit.check_token()
        parts = (b"event: %b\ndata: %b\n\n" % (name.encode(), jsonio.dumps(data)) for name, data in events)
        await response.write(b"".join(parts) or b":\n\n")
        await asyncio.sleep(0)
        return time.monotonic()

    sent_at = await send([("ready", {})])
    while _connected(visit):
        await asyncio.sleep(_LOOK_SECONDS)
        await visit.check_token()
        async for events in tail.news():
            sent_at = await send(events)
        if visit.services.draining:
            raise Unavailable("The hub is stopping")
        if time.monotonic() > sent_at + _QUIET_SECONDS:
            sent_at = await send([])
