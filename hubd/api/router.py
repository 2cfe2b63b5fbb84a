"""Finds the route of a request. Each stands behind the guard."""

from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

from aiohttp import web

from hubd.api import health
from hubd.api.guard import Guard, Guarded
from hubd.api.reply import Reply
from hubd.api.routes import Route, Routes
from hubd.api.table import ROUTES
from hubd.api.visit import Visit
from hubd.errors import HubError

_REMEMBERED_PATHS = 2048
_LONGEST_REMEMBERED = 512


class Router:
    """The handler of a low-level server. Callers ask for the same few paths, so it remembers their routes."""

    def __init__(self, guard: Guard) -> None:
        self._dispatcher = web.UrlDispatcher()
        self._found: dict[tuple[str, str], tuple[Guarded, dict[str, str]]] = {}
        fallback = Routes()
        fallback(
            "* /{rest:.*}",
            "Say what there is instead",
            scope=("metrics", "read", "call", "write", "operate"),
            audit=False,
            narrows=True,
            query=dict,
            answer=Any,
        )(self._no_route)
        for route in (*served(guard.services.settings.metrics.public), *fallback):
            handler: Any = guard.before(route)
            self._dispatcher.add_route(route.method, route.path, handler)
            if route.method == "GET" and route in health.route:
                self._dispatcher.add_route("HEAD", route.path, handler)

    def handle(self, request: web.BaseRequest) -> Awaitable[Any]:
        found = self._found.get((request.method, request.rel_url.raw_path))
        if found is None or "Expect" in request.headers:
            return self._find(request)
        return found[0](request, found[1])

    async def _find(self, request: Any) -> Reply:
        match: Any = await self._dispatcher.resolve(request)
        handler: Guarded = match.handler
        if match.http_exception is not None:
            raise match.http_exception
        if len(self._found) >= _REMEMBERED_PATHS:
            self._found.clear()
        if len(path := request.rel_url.raw_path) <= _LONGEST_REMEMBERED:
            self._found[request.method, path] = handler, dict(match)
        if request.headers.get("Expect"):
            await match.expect_handler(request)
        return await handler(request, match)

    async def _no_route(self, visit: Visit) -> Reply:
        request: Any = visit.request
        methods = {
            method
            for resource in list(self._dispatcher.resources())[:-1]
            for method in (await resource.resolve(request))[1]
        }
        takes = f"{request.path} takes {', '.join(sorted(methods))}"
        error = HubError(takes if methods else f"No such path: {request.path}")
        error.code, error.status = ("method_not_allowed", 405) if methods else ("not_found", 404)
        raise error


def served(public_metrics: bool) -> list[Route]:
    return [
        replace(route, scopes=frozenset()) if public_metrics and route.handler is health.metrics else route
        for route in ROUTES
    ]
