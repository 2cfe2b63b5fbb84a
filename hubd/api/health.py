"""Health checks, metrics, and the API's description of itself."""

import asyncio
import re
from typing import Any, TypedDict

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from hubd.api.reply import Reply
from hubd.api.routes import PUBLIC, Media, Routes
from hubd.api.visit import Visit
from hubd.api.wire import answer
from hubd.errors import Unavailable
from hubd.runtime.tokens import Token

route = Routes()
_READY_SECONDS = 2
# Comments, and what stops every project.
_FOR_ALL = ("#", "hubd_database_up ", "hubd_held ")


class Health(TypedDict):
    status: str


# Monitors add queries of their own, so these three take any.
@route("GET /healthz", "Whether the process serves", scope=PUBLIC, query=dict, answer=Health)
async def healthy(visit: Visit) -> Reply:
    return answer({"status": "ok"})


@route(
    "GET /readyz",
    "Whether the database answers and the start-up projects are live",
    scope=PUBLIC,
    query=dict,
    answer=Health,
)
async def ready(visit: Visit) -> Reply:
    services = visit.services
    if services.draining or not visit.guard.started.is_set():
        raise Unavailable("The hub is stopping" if services.draining else "The hub is starting")
    try:
        await asyncio.wait_for(services.database.ping(), _READY_SECONDS)
    except Exception:
        raise Unavailable("The database does not answer") from None
    if not services.committer.ready and not await services.committer.recovers():
        raise Unavailable("The database cannot be written to")
    return answer({"status": "ready"})


@route(
    "GET /metrics",
    "Prometheus metrics",
    scope=("metrics", "read"),
    narrows=True,
    query=dict,
    answer=Media("text/plain"),
)
async def metrics(visit: Visit) -> Reply:
    services = visit.services
    await services.metrics.for_alerts.read(services)
    body = services.metrics.scrape(services, services.elector.hosts.values())
    if visit.token.project is not None:
        body = _own_series(body.decode(), visit.token).encode()
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})


def _own_series(text: str, token: Token) -> str:
    """A quote within a label's value is escaped, so none can pass for a label."""
    labels = {"project": token.project, "flow": token.flow}
    wanted = [re.compile(f'[{{,]{name}="{re.escape(own)}"') for name, own in labels.items() if own]
    return "".join(
        f"{line}\n"
        for line in text.split("\n")
        if line.startswith(_FOR_ALL) or all(label.search(line) for label in wanted)
    )


@route(
    "GET /openapi.json",
    "This description",
    scope=("metrics", "read", "call", "write", "operate"),
    narrows=True,
    answer=dict[str, Any],
)
async def describe(visit: Visit) -> Reply:
    from hubd.api.openapi import document

    body = await asyncio.to_thread(document, visit.services.settings.metrics.public)
    return web.Response(body=body, content_type="application/json")
