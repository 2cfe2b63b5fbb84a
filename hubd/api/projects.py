"""Packages, projects and versions."""

import asyncio
from dataclasses import asdict
from typing import Any, TypedDict

from aiohttp import web

from hubd.api import answers
from hubd.api.reply import Reply
from hubd.api.routes import Media, Page, Routes
from hubd.api.visit import Visit
from hubd.api.wire import answer, collection
from hubd.project.load import load_project
from hubd.project.package import MAX_PACKAGE_BYTES, PROJECT_FILE, Package
from hubd.project.yaml_file import read_yaml
from hubd.runtime import deploy
from hubd.runtime.project_views import project_view
from hubd.runtime.registry import KINDS
from hubd.runtime.services import Services
from hubd.store import nodes, projects

route = Routes()
PROJECT = "/v1/projects/{project}"
_FLOW = PROJECT + "/flows/{flow}"
_VERSION = PROJECT + "/versions/{version:[0-9]{1,9}}"
_ZIP = Media("application/zip")


class Upload(TypedDict, total=False):
    activate: bool


class Copy(TypedDict, total=False):
    name: str


def target(visit: Visit) -> tuple[Services, str]:
    """The first arguments of an operation that the project's holder carries out."""
    return visit.services, visit.names["project"]


async def _view(visit: Visit, row: Any) -> dict[str, Any]:
    view = await project_view(visit.services, row)
    return {**view, "flows": [flow for flow in view["flows"] if visit.token.sees(row["name"], flow["name"])]}


@route("GET /v1/nodes", "List the cluster's nodes", scope="read", narrows=True, answer=Page[answers.Node])
async def list_nodes(visit: Visit) -> Reply:
    this = visit.services.elector.node.name
    return collection(
        [
            {**row, "projects": list(filter(visit.token.sees, row["projects"])), "self": row["name"] == this}
            for row in await nodes.every(visit.services.database.pool)
        ]
    )


@route(
    "POST /v1/packages",
    "Upload a package. Its code runs as the hub's user",
    scope="admin",
    audit="package.upload",
    narrows=True,
    query=Upload,
    body=_ZIP,
    answer=answers.Deployed,
)
async def upload(visit: Visit) -> Reply:
    package = await asyncio.to_thread(Package.from_zip, await visit.body(MAX_PACKAGE_BYTES))
    # Before any of its code runs.
    name = await asyncio.to_thread(_name_in, package)
    visit.note(project=name)
    if visit.token.project not in (None, name):
        raise visit.token.out_of_reach()
    deployed = await deploy.upload(
        visit.services.elector, package, activate=visit.query.get("activate", True)
    )
    visit.note(**asdict(deployed), digest=package.digest)
    return answer(asdict(deployed))


def _name_in(package: Package) -> str:
    """Raises Invalid if it has none."""
    document = read_yaml(PROJECT_FILE, package.files.get(PROJECT_FILE, b""), [])
    name = document.value.get("name") if document and isinstance(document.value, dict) else None
    # The loader knows what a number is as a name, and what is wrong with a file that gives none.
    return name if isinstance(name, str) else load_project(package.files, KINDS).name


@route("GET /v1/projects", "List projects", scope="read", narrows=True, answer=Page[answers.Project])
async def list_projects(visit: Visit) -> Reply:
    rows = await projects.every(visit.services.database.pool)
    return collection([await _view(visit, row) for row in rows if visit.token.sees(row["name"])])


@route(f"GET {PROJECT}", "Show a project and its flows", scope="read", narrows=True, answer=answers.Project)
async def show_project(visit: Visit) -> Reply:
    return answer(await _view(visit, await visit.project()))


@route(
    f"DELETE {PROJECT}",
    "Delete a project with its runs, lists and variables",
    scope="admin",
    audit="project.delete",
    answer=answers.Deleted,
)
async def delete_project(visit: Visit) -> Reply:
    await deploy.delete_project(*target(visit))
    return answer({"project": visit.names["project"], "deleted": True})


@route(
    f"POST {PROJECT}/deactivate",
    "Stop triggers and refuse calls",
    scope="operate",
    audit="project.deactivate",
    answer=answers.Project,
)
async def deactivate(visit: Visit) -> Reply:
    await deploy.deactivate(*target(visit))
    await visit.services.elector.sweep()
    return await show_project(visit)


@route(
    f"POST {PROJECT}/pause", "Pause a project", scope="operate", audit="project.pause", answer=answers.Project
)
@route(f"POST {_FLOW}/pause", "Pause a flow", scope="operate", audit="flow.pause", answer=answers.Project)
async def pause(visit: Visit) -> Reply:
    await deploy.pause(*target(visit), visit.names.get("flow"), True)
    return await show_project(visit)


@route(
    f"POST {PROJECT}/resume",
    "Resume a project",
    scope="operate",
    audit="project.resume",
    answer=answers.Project,
)
@route(f"POST {_FLOW}/resume", "Resume a flow", scope="operate", audit="flow.resume", answer=answers.Project)
async def resume(visit: Visit) -> Reply:
    await deploy.pause(*target(visit), visit.names.get("flow"), False)
    return await show_project(visit)


@route(
    f"POST {PROJECT}/duplicate",
    "Copy a project's package into a new project, as a draft",
    scope="admin",
    audit="project.duplicate",
    query=Copy,
    body=Copy,
    answer=answers.Deployed,
)
async def duplicate(visit: Visit) -> Reply:
    if visit.token.project is not None:
        raise visit.token.out_of_reach()
    name = {**visit.query, **await visit.fields()}.get("name")
    visit.note(name=name)
    return answer(asdict(await deploy.duplicate(visit.services.elector, visit.names["project"], name)))


@route(f"GET {PROJECT}/versions", "List versions, newest first", scope="read", answer=Page[answers.Version])
async def list_versions(visit: Visit) -> Reply:
    rows = await projects.versions(visit.services.database.pool, (await visit.project())["id"])
    keys = ("state", "digest", "size", "created_at", "activated_at")
    return collection([{"version": row["number"], **{key: row[key] for key in keys}} for row in rows])


@route(
    f"POST {_VERSION}/activate",
    "Make a version the active one",
    scope="operate",
    audit="version.activate",
    answer=answers.Deployed,
)
async def activate(visit: Visit) -> Reply:
    return answer(asdict(await deploy.activate(*target(visit), _number(visit))))


# A package may hold keys and passwords, so `read` is not enough.
@route(f"GET {_VERSION}/package", "Download a version's package", scope="admin", answer=_ZIP)
async def download(visit: Visit) -> Reply:
    row, number = await visit.project(), _number(visit)
    data = await projects.package(visit.services.database.pool, row["id"], number)
    disposition = f'attachment; filename="{row["name"]}-{number}.hubpkg"'
    return web.Response(body=data, content_type=_ZIP.type, headers={"Content-Disposition": disposition})


@route(
    f"DELETE {_VERSION}",
    "Delete a version and its runs",
    scope="admin",
    audit="version.delete",
    answer=answers.Deleted,
)
async def delete_version(visit: Visit) -> Reply:
    number = _number(visit)
    await deploy.delete_version(*target(visit), number)
    return answer({"project": visit.names["project"], "version": number, "deleted": True})


def _number(visit: Visit) -> int:
    visit.note(version=(number := int(visit.names["version"])))
    return number
