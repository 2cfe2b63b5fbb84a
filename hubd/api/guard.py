"""What stands before every route: the token, its scope and its reach, the query, and the audit log."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from hubd.api.failures import failure
from hubd.api.fields import read_query
from hubd.api.intake import Intake
from hubd.api.reply import Reply
from hubd.api.routes import Route
from hubd.api.visit import Visit
from hubd.errors import Forbidden, NotFound, Unauthorized, without_suggestion
from hubd.runtime import audit
from hubd.runtime.past import run_id_from
from hubd.runtime.services import Services
from hubd.runtime.tokens import NOBODY, Expired, Token, Tokens
from hubd.store import audit as entries
from hubd.store import run_origins

_ANSWERED_AT_ONCE = ("/healthz", "/readyz", "/metrics")
_START_SECONDS = 30
# Takes a request, and the variables of its path.
Guarded = Callable[[web.BaseRequest, dict[str, str]], Awaitable[Reply]]


class Guard:
    def __init__(self, services: Services, admin_token: str) -> None:
        self.services = services
        self.tokens = Tokens(services.database, admin_token)
        self.refusals = audit.Refusals(services)
        self.intake = Intake(services.settings.client_timeout)
        self.started = asyncio.Event()
        self.actions = {"refused"}

    def before(self, route: Route) -> Guarded:
        if route.audit is not None:
            self.actions.add(route.audit)
        known, scopes, handler = self.tokens.known, route.scopes, route.handler
        started = self.started.is_set
        of_a_run, reads_query = "{run}" in route.path, route.query is not dict

        async def guarded(request: web.BaseRequest, names: dict[str, str]) -> Reply:
            visit = Visit(self, route, request, names.copy(), NOBODY)
            try:
                if not started() and route.path not in _ANSWERED_AT_ONCE:
                    await self._await_start()
                if scopes:
                    token = visit.token = known(_secret(request)) or await self.authenticate(request, route)
                    request.protocol.vouched = True  # type: ignore[attr-defined]
                    if scopes.isdisjoint(token.scopes):
                        raise Forbidden(f"This takes a token with the scope {_either(scopes)}")
                    if of_a_run:
                        await _check_run(visit)
                    elif token.project is not None:
                        _check_reach(visit)
                if reads_query and request.rel_url.raw_query_string:
                    visit.query = read_query(route.query, request.query)
                return await (handler(visit) if route.audit is None else self._audited(visit))
            except Exception as error:
                return self._refuse(visit, error)
            finally:
                if visit.held:
                    self.intake.release(visit)

        return guarded

    async def _await_start(self) -> None:
        """A script that starts a hub and calls it must meet the start-up projects, not what they replace."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.started.wait(), _START_SECONDS)

    async def authenticate(self, request: web.BaseRequest, route: Route) -> Token:
        secret = _secret(request)
        # Metrics are how an outage comes to be known.
        watching = route.path == "/metrics"
        return self.tokens.known(secret) or await self.tokens.look_up(secret, even_in_an_outage=watching)

    async def _audited(self, visit: Visit) -> Reply:
        """The entry comes first, so that no crash leaves a change without one."""
        assert visit.route.audit is not None
        entry = _entry(visit, visit.token, visit.route.audit)
        entry_id = await entries.add(self.services.database.pool, audit.about(entry, _details(visit)))
        try:
            response = await visit.route.handler(visit)
        except Exception as error:
            response = _failure(visit, error)
        entry = audit.about(entry._replace(status=response.status), _details(visit))
        await audit.complete(self.services, entry_id, entry)
        return response

    def _refuse(self, visit: Visit, error: Exception) -> Reply:
        if isinstance(error, Unauthorized | Forbidden | _Hidden):
            route, token = visit.route, error.token if isinstance(error, Expired) else visit.token
            entry = _entry(visit, token, "refused")._replace(status=error.status)
            # What a stranger sent is not kept.
            names = {} if token is NOBODY else _names(visit)
            details = {"request": f"{route.method} {route.plain_path}", **names}
            self.refusals.count(audit.about(entry, details))
        return _failure(visit, error)


class _Hidden(NotFound):
    """Another's run, which must look like one that is not there."""


def _secret(request: web.BaseRequest) -> str:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret if scheme.lower() == "bearer" else ""


def _either(scopes: frozenset[str]) -> str:
    return " or ".join(f"`{scope}`" for scope in sorted(scopes))


def _check_reach(visit: Visit) -> None:
    token, names = visit.token, visit.names
    # What the path leaves open is all projects or all flows, unless the handler narrows it.
    project = names.get("project", token.project if visit.route.narrows else None)
    flow = names.get("flow", token.flow if visit.route.narrows else None)
    if project != token.project or token.flow not in (None, flow):
        raise token.out_of_reach()


async def _check_run(visit: Visit) -> None:
    token, pool = visit.token, visit.services.database.pool
    run_id = visit.names["run"] = run_id_from(visit.names["run"])
    own_only = "read" in visit.route.scopes and "read" not in token.scopes
    if token.project is None and not own_only and visit.route.audit is None:
        return
    origin = await run_origins.origin(pool, run_id)
    if origin is None:
        raise NotFound(f"There is no run {run_id}")
    if not token.sees(*origin) or (own_only and not await run_origins.was_called_by(pool, run_id, token.id)):
        raise _Hidden(f"There is no run {run_id}")
    visit.note(project=origin.project, flow=origin.flow)


def _failure(visit: Visit, error: Exception) -> Reply:
    token = visit.token
    if isinstance(error, NotFound) and (token.project is not None or "read" not in token.scopes):
        error = NotFound(without_suggestion(error.message))
    return failure(error, visit.request)


def _entry(visit: Visit, token: Token, action: str) -> entries.Entry:
    return entries.Entry(token.name or None, token.id or None, visit.request.remote, action)


def _details(visit: Visit) -> dict[str, Any]:
    return {**visit.query, **_names(visit), **visit.noted}


def _names(visit: Visit) -> dict[str, str]:
    """A secret's value may stand where its name belongs, so its routes note the name once they succeed."""
    return {key: name for key, name in visit.names.items() if key != "secret"}
