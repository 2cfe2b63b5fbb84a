"""Webhooks: finding one on any node, and turning a delivery into one stored run."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from hubd.errors import Busy, Conflict, NotFound, StepError, Unavailable
from hubd.kinds.events import Once
from hubd.runtime import calls
from hubd.runtime.events import Inlet
from hubd.runtime.host import Host
from hubd.runtime.outcome import Outcome
from hubd.runtime.project_secrets import read_secrets
from hubd.runtime.relay import on_holder
from hubd.runtime.run import Run
from hubd.runtime.services import Services
from hubd.runtime.versions import Version
from hubd.store import projects
from hubd.store.database import OUTAGE_SECONDS
from hubd.triggers.webhook import DELIVERY_HEADERS, Webhook
from hubd.triggers.webhook_body import read_body
from hubd.values import jsonio
from hubd.values.large import LARGE_BYTES
from hubd.values.threaded import apart

_hooks: WeakKeyDictionary[Version, dict[str, tuple[str, Webhook]]] = WeakKeyDictionary()


class Target(NamedTuple):
    flow: str
    hook: Webhook
    secrets: Mapping[str, str]


def _no_hook(project: str, path: str) -> NotFound:
    """The sender is a stranger, so it suggests no names."""
    return NotFound(f"There is no webhook at /hooks/{project:.100}/{path:.200}")


def _hook_in(version: Version | None, project: str, path: str) -> tuple[str, Webhook]:
    if version is None:
        raise Conflict(f"Project '{project}' has no active version")
    if (hooks := _hooks.get(version)) is None:
        hooks = _hooks[version] = {
            trigger.path: (plan.name, trigger)
            for plan in version.project.flows.values()
            for trigger in plan.triggers
            if isinstance(trigger, Webhook)
        }
    if path not in hooks:
        raise _no_hook(project, path)
    return hooks[path]


async def find(services: Services, project: str, path: str) -> Target:
    """Each node checks a sender itself, so that no credential and no stranger's body reaches the database."""
    host = services.elector.hosts.get(project)
    if host is not None and not host.lease.lost:
        return Target(*_hook_in(host.active, project, path), host.secrets.values)
    try:
        row = await projects.by_name(services.database.pool, project)
    except NotFound:
        raise _no_hook(project, path) from None
    number = row["active_version"]
    flow, hook = _hook_in(number and await services.versions.get(row["id"], number), project, path)
    return Target(flow, hook, (await read_secrets(services, row)).values if hook.secrets else {})


async def note_refusal(services: Services, project: str, target: Target, error: str | None = None) -> None:
    """Only on the holder: a stranger's request is not worth a way through the database."""
    host = services.elector.hosts.get(project)
    if link := host and host.triggers.link(target.flow, target.hook.key):
        inlet = await link.events()
        inlet.count("unauthorized" if error is None else "error")
        if error is not None:
            inlet.error(error, connected=True)


async def deliver(services: Services, project: str, hook: Webhook, values: dict[str, Any]) -> Outcome:
    """Whatever it gives has been stored."""
    if (host := await services.elector.host(project)) is None:
        return await calls.wait_elsewhere(
            services, hook.wait, partial(_relayed, services, project, hook.path, values)
        )
    host.users += 1
    try:
        return await _deliver(host, hook.path, values, hook.wait, None)
    finally:
        host.users -= 1


@on_holder
async def _relayed(host: Host, /, path: str, values: dict[str, Any], *, wait: float, run_id: str) -> bytes:
    async with host.turn(run_id):
        known = await host.has_run(run_id)
        outcome = await (
            calls.join(host, run_id, wait) if known else _deliver(host, path, values, wait, run_id)
        )
    return msgspec.msgpack.encode(outcome)


async def _deliver(host: Host, path: str, values: dict[str, Any], wait: float, run_id: str | None) -> Outcome:
    if not host.services.committer.ready:
        await host.check_database()
    flow, hook = _hook_in(host.active, host.name, path)
    if (link := host.triggers.link(flow, hook.key)) is None:
        raise Unavailable("The project is starting; try again")
    inlet = link.inlet or await link.events()
    values, key, failure = await _read(inlet, hook, values)
    if key is None:
        run = await _start(inlet, values, failure, None, run_id)
        return await calls.wait_for(run.ticket, run, wait)
    once = Once(jsonio.dumps([path, key]), hook.dedupe_for)
    async with host.turn(once.key):
        async with asyncio.timeout(OUTAGE_SECONDS):
            earlier = await inlet.keys.run_for(once.key)
        if earlier is None:
            run = await _start(inlet, values, failure, once, run_id)
    if earlier is None:
        return await calls.wait_for(run.ticket, run, wait)
    inlet.count("duplicate")
    try:
        return await calls.join(host, earlier, wait)
    except NotFound:
        return Outcome(earlier, host.id, "deleted")


async def _read(inlet: Inlet, hook: Webhook, sent: dict[str, Any]) -> tuple[dict[str, Any], Any, str | None]:
    """The trigger's values, the delivery's dedupe key, and why its run fails at once."""
    raw, headers = sent["raw"], sent["headers"]
    values, key, failure = {"body": None, **sent}, None, None
    try:
        given = raw, headers.get("content-type", "")
        values["body"] = read_body(*given) if len(raw) < LARGE_BYTES else await apart(read_body, *given)
    except ValueError as error:
        failure = f"the body is not what its Content-Type says: {error}"
    if hook.dedupe is None:
        for name in DELIVERY_HEADERS:
            key = key or headers.get(name)
    else:
        try:
            key = await inlet.evaluate(hook.dedupe, values)
        except StepError as error:
            failure = failure or f"dedupe: {error.message}"
    return values, None if key == "" else key, failure


async def _start(
    inlet: Inlet, values: dict[str, Any], failure: str | None, once: Once | None, run_id: str | None
) -> Run:
    try:
        return inlet.begin(await inlet.prepare(values, failure, run_id), once)
    except Busy:
        inlet.count("backlog")
        raise
