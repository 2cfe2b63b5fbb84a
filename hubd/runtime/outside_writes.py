"""Writes to lists and variables that come from the API rather than from a step."""

from typing import Any

from hubd.errors import Conflict, Invalid, NotFound, suggest
from hubd.kinds.step import WriteMode
from hubd.project.plan import Uses
from hubd.runtime.evaluator import Evaluator
from hubd.runtime.host import Host
from hubd.runtime.lists import RunJob
from hubd.runtime.project_views import declared_version
from hubd.runtime.relay import on_holder
from hubd.runtime.services import Services
from hubd.runtime.session import Session
from hubd.store.list_catalog import fetch_lists
from hubd.values.lists import ListSpec
from hubd.values.types import conform, from_text


async def writable(services: Services, project_row: Any, name: str) -> tuple[ListSpec, RunJob]:
    """The list's declaration, and a way to run jobs, so that the node that got an upload can read it."""
    version = await declared_version(services, project_row["id"], project_row["active_version"])
    project = version.project
    if name in project.sources:
        raise Conflict(f"'{name}' is a source or dataflow, which only `reload` fills")
    if name not in project.lists:
        known = {*project.lists, *await fetch_lists(services.database.pool, project_row["id"])}
        if name not in known:
            raise NotFound(f"Project '{project.name}' has no list '{name}'{suggest(name, known)}")

    async def job(target: str, kwargs: dict[str, Any]) -> Any:
        return await version.pool.run(target, kwargs, timeout=services.settings.step_timeout, lane="uploads")

    return project.lists.get(name) or ListSpec(name), job


@on_holder
async def write_list(host: Host, name: str, mode: WriteMode, given: Any) -> dict[str, Any]:
    version = await host.declared_version()
    project = version.project
    job = Evaluator(host, version, "the API's", Uses(), {}).job
    session = Session(host, project)
    try:
        await session.lock([name])
        written = await session.write(name, mode, given, job)
        await session.commit()
        return {**written, "revision": host.data.revision(name), "total": host.data.lists.info[name].count}
    finally:
        await session.close()


@on_holder
async def set_variable(host: Host, name: str, value: Any, as_text: bool) -> dict[str, Any]:
    project = (await host.declared_version()).project
    if name not in project.variables:
        raise NotFound(f"Project '{host.name}' has no variable '{name}'{suggest(name, project.variables)}")
    type_name = project.variables[name].type
    try:
        value = None if value is None else (from_text if as_text else conform)(value, type_name)
    except ValueError as error:
        raise Invalid(f"variable '{name}': {error}") from None
    session = Session(host, project)
    try:
        await session.lock((), [name])
        value = await session.assign(name, value)
        outbox = host.post(host.data.variable_rows(session.writes.variables))
        host.data.set_variables(session.writes.variables)
    finally:
        await session.close()
    await outbox.durable()
    return {"name": name, "type": type_name, "value": value}
