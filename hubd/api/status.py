"""Whether all is well."""

from datetime import datetime
from typing import Annotated, TypedDict

from msgspec import Meta

from hubd.api.reply import Reply
from hubd.api.routes import Routes
from hubd.api.visit import Visit
from hubd.api.wire import answer
from hubd.errors import BadRequest
from hubd.runtime.findings import Finding
from hubd.runtime.project_views import declared_version
from hubd.runtime.status import hub_status
from hubd.store import projects

route = Routes()


class Place(TypedDict, total=False):
    project: str
    flow: str


class Fire(TypedDict):
    project: str
    flow: str
    at: datetime


class Status(TypedDict):
    ok: Annotated[bool, Meta(description="Whether no finding needs a person.")]
    held: bool
    nodes: Annotated[dict[str, int], Meta(description="How many are in each state.")]
    projects: int
    flows: int
    unfinished_runs: dict[str, int]
    findings: list[Finding]
    next_fires: list[Fire]


@route(
    "GET /v1/status",
    "Say what needs a person, and what keeps flows from running",
    scope="read",
    narrows=True,
    query=Place,
    answer=Status,
)
async def show_status(visit: Visit) -> Reply:
    services, wanted = visit.services, visit.narrowed()
    only_project, only_flow = wanted.get("project"), wanted.get("flow")
    # A misspelt name must not pass for one with which all is well.
    if only_project is not None:
        row = await projects.by_name(services.database.pool, only_project)
        if only_flow is not None:
            (await declared_version(services, row["id"], row["active_version"])).plan(only_flow)
    elif only_flow is not None:
        raise BadRequest("`flow` needs `project`")

    def sees(project: str, flow: str | None = None) -> bool:
        return only_project in (None, project) and (flow is None or only_flow in (None, flow))

    return answer(await hub_status(services, sees))
