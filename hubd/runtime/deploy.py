"""The life of versions: uploading, activating, pausing, copying and deleting."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import asyncpg
import structlog
from pydantic import TypeAdapter, ValidationError

from hubd.errors import Conflict, Invalid, Problem, StepError
from hubd.kinds.model import Slug
from hubd.project.load import refuse
from hubd.project.package import PROJECT_FILE, Package
from hubd.project.plan import Project
from hubd.project.yaml_file import read_yaml
from hubd.runtime.elector import Elector
from hubd.runtime.host import Host
from hubd.runtime.relay import on_holder
from hubd.runtime.services import Services
from hubd.runtime.session import Session
from hubd.runtime.triggers import automatic_triggers, watched_lists
from hubd.runtime.versions import Version, check_handlers
from hubd.store import checkpoint, projects, stranded
from hubd.store.database import is_outage, patiently

log = structlog.get_logger()


@dataclass(frozen=True)
class Deployed:
    project: str
    version: int
    state: str


async def upload(
    elector: Elector, package: Package, *, activate: bool, new_project: bool = False
) -> Deployed:
    services = elector.services
    pool = services.database.pool
    version = await services.versions.admit(package)
    name = version.project.name
    data = await asyncio.to_thread(package.to_zip)
    wanted = version.libraries.wanted
    number = await projects.add_version(
        pool,
        name,
        package.digest,
        data,
        new_project=new_project,
        requirements=wanted.digest if wanted else None,
        pins=version.libraries.pins,
    )
    if activate:
        await _activate(services, name, number)
    project = await projects.by_name(pool, name)
    return Deployed(name, number, (await projects.version(pool, project["id"], number))["state"])


@on_holder
async def _activate(host: Host, number: int) -> None:
    version = await host.services.versions.get(host.id, number)
    await version.libraries.install()  # The upload may have come to another node.
    await _switch(host, number, version)


async def activate(services: Services, name: str, number: int) -> Deployed:
    version = await services.versions.get(
        (await projects.by_name(services.database.pool, name))["id"], number
    )
    await version.libraries.install()
    refuse(await check_handlers(version.project, version.pool))
    await _activate(services, name, number)
    return Deployed(name, number, "active")


@on_holder
async def deactivate(host: Host) -> None:
    await _switch(host, None, None)


async def _switch(host: Host, number: int | None, version: Version | None) -> None:
    async with host.changing:
        host.check_open()
        if number == host.active_number:
            return
        if number is not None:
            await projects.version(host.services.database.pool, host.id, number)
        before = host.active.project.lists if host.active else {}
        project = version.project if version else None
        changed = (
            [spec for spec in project.lists.values() if spec != before.get(spec.name)] if project else []
        )
        # A write that is under way keeps no rows for a change trigger, so it must end before one begins.
        newly_watched = watched_lists(project) - host.data.watched
        session = Session(host, project or Project(host.name, ZoneInfo("UTC")))
        retyped = _retyped_variables(host, project) if project else []
        try:
            await session.lock({spec.name for spec in changed} | newly_watched, retyped)
            await _convert_variables(session, retyped)
            transaction = await session.transaction()
            await transaction.declare(changed)
            async with host.triggers.held():
                await host.barrier()
                await projects.set_active(
                    transaction.connection, host.id, number, automatic_triggers(project)
                )
                await _commit_switch(session, number)
                host.active_number, host.active = number, version
        finally:
            await session.close()
        await host.barrier()  # Where the new triggers begin.
    for flow in project.flows if project else ():
        host.services.metrics.flow(host.name, flow)
    log.info("version activated" if version else "project deactivated", project=host.name, version=number)


def _retyped_variables(host: Host, project: Project) -> list[str]:
    before = host.active.project.variables if host.active else {}
    return [
        name
        for name, declared in project.variables.items()
        if name not in before or before[name].type != declared.type
    ]


async def _convert_variables(session: Session, names: list[str]) -> None:
    problems = []
    for name in names:
        try:
            stored = session.data.stored_variables.get(name)
            if stored and (value := await session.data.value_of(name, stored)) is not None:
                await session.assign(name, value)
        except StepError as error:
            problems.append(Problem(f"{error.message}; keep its type, or give it a new name"))
    if problems:
        raise Invalid("The stored variables cannot become what this version declares", problems)


async def _commit_switch(session: Session, number: int | None) -> None:
    """If the answer to the commit is lost, the database says whether it went through."""
    host = session.host
    try:
        await session.commit()
    except Exception as error:
        pool = host.services.database.pool
        if not is_outage(error) or await patiently(lambda: projects.settled_version(pool, host.id)) != number:
            raise
        host.data.set_variables(session.writes.variables)


async def _fenced(host: Host, write: Callable[[asyncpg.Connection], Awaitable[None]]) -> None:
    """The write can be made twice, so a commit whose answer was lost is simply made again."""

    async def attempt() -> None:
        async with host.services.database.pool.acquire() as connection, connection.transaction():
            await checkpoint.store(connection, [host.lease], [])
            await write(connection)

    await patiently(attempt)


@on_holder
async def pause(host: Host, flow: str | None, paused: bool) -> None:
    async with host.changing:
        whole, flows = host.paused, set(host.paused_flows)
        if flow is None:
            whole = paused
        elif paused:
            flows.add((await host.declared_version()).plan(flow).name)
        else:
            flows.discard(flow if flow in flows else (await host.declared_version()).plan(flow).name)
        await _fenced(host, lambda connection: projects.set_paused(connection, host.id, whole, flows))
        host.paused, host.paused_flows = whole, flows
        host.notify()


async def duplicate(elector: Elector, name: str, new_name: object) -> Deployed:
    """Copies the active version, or else the newest. The copy's project.yaml has the new name."""
    try:
        new_name = TypeAdapter(Slug).validate_python(new_name)
    except ValidationError:
        raise Invalid("`name` must be up to 48 lower-case letters, digits and inner hyphens") from None
    pool = elector.services.database.pool
    project = await projects.by_name(pool, name)
    number = project["active_version"] or (await projects.versions(pool, project["id"]))[0]["number"]
    data = await projects.package(pool, project["id"], number)
    files = dict((await asyncio.to_thread(Package.from_zip, data)).files)
    files[PROJECT_FILE] = _renamed(files[PROJECT_FILE], name, str(new_name))
    return await upload(elector, Package(files), activate=False, new_project=True)


def _renamed(source: bytes, old: str, new: str) -> bytes:
    """Changes the name alone, so that comments and layout stay."""
    for match in re.finditer(rb"""name["']?\s*:\s*(["']?)%s\1""" % re.escape(old.encode()), source):
        text = source[: match.start(1)] + f'"{new}"'.encode() + source[match.end() :]
        document = read_yaml(PROJECT_FILE, text, [])
        if document is not None and document.value["name"] == new:
            return text
    raise Conflict(
        f"The name in {PROJECT_FILE} cannot be rewritten; download the package and rename it by hand"
    )


@on_holder
async def delete_version(host: Host, number: int) -> None:
    pool = host.services.database.pool
    async with host.changing:
        version = await projects.version(pool, host.id, number)
        if number == host.active_number:
            raise Conflict(f"Version {number} is active; activate another or deactivate the project first")
        if len(await projects.versions(pool, host.id)) == 1:
            raise Conflict(f"Version {number} is the project's last; delete the project instead")
        async with _no_new_runs(host, {number}):
            await _delete(
                host, {number}, lambda connection: projects.delete_version(connection, host.id, number)
            )
        await host.services.versions.remove(version["digest"])


@on_holder
async def delete_project(host: Host) -> None:
    services = host.services
    async with host.changing:
        versions = await projects.versions(services.database.pool, host.id)
        numbers = {row["number"] for row in versions}
        async with host.triggers.held(), _no_new_runs(host, numbers):
            await _delete(host, numbers, lambda connection: projects.delete(connection, host.id, host.name))
            await services.elector.drop(host)
    services.metrics.forget(host.name)
    services.versions.share_secrets(host.name, {})
    for row in versions:
        await services.versions.remove(row["digest"])
    log.info("project deleted", project=host.name)


async def _delete(
    host: Host, numbers: set[int], delete: Callable[[asyncpg.Connection], Awaitable[None]]
) -> None:
    """The runs of a version that no longer compiles can be neither ended nor resolved, so they go with it."""
    versions = host.services.versions
    waiting = await stranded.waiting_runs(host.services.database.pool, host.id, numbers)
    broken = {
        number for number in {run["version"] for run in waiting} if await versions.fault(host.id, number)
    }

    async def write(connection: asyncpg.Connection) -> None:
        await stranded.give_up(connection, host.id, broken)
        await delete(connection)

    await _fenced(host, write)
    for run in waiting:
        if run["version"] in broken:
            host.runs.parking.stranded.pop(run["version"], None)
            host.runs.gate(run["flow"]).free_key(run["id"])
            log.warning("run deleted with its broken version", run=run["id"], project=host.name)


@asynccontextmanager
async def _no_new_runs(host: Host, numbers: set[int]) -> AsyncIterator[None]:
    """A run that began during a deletion would be left without its version."""
    host.deleted |= numbers
    try:
        await host.barrier()
        yield
    except BaseException:
        host.deleted -= numbers
        raise
