"""Totals of runs, and the hold."""

from datetime import datetime
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from hubd.api import answers
from hubd.api.reply import Reply
from hubd.api.routes import Page, Routes
from hubd.api.runs import RunFilters, run_filter
from hubd.api.visit import Visit
from hubd.api.wire import answer, collection
from hubd.runtime import hold
from hubd.store import holds, run_search

route = Routes()


class Durations(TypedDict):
    total: float
    mean: float
    min: float
    max: float


class Totals(TypedDict):
    project: str
    flow: str
    status: answers.RunStatus
    count: int
    duration: Annotated[Durations | None, Meta(description="In seconds. Null for unfinished runs.")]
    first_at: datetime
    last_at: datetime


class Hold(TypedDict):
    held: bool
    since: datetime | None
    reason: str | None
    unfinished_runs: Annotated[int, Meta(description="Those that the hold keeps waiting.")]


class ReleaseOptions(TypedDict, total=False):
    dry_run: bool
    nothing_lost: Annotated[bool, Meta(description="The database missed nothing, so all goes on as it was.")]


class StoppedRun(TypedDict):
    id: str
    project: str
    flow: str


class FlowTrigger(TypedDict):
    project: str
    flow: str
    trigger: str


class SkippedSlots(FlowTrigger):
    slots: int
    first: datetime
    last: datetime


class Released(TypedDict):
    released: bool
    resumed_runs: int
    stopped_runs: int
    stopped: Annotated[list[StoppedRun], Meta(description="The first thousand.")]
    skipped: list[SkippedSlots]
    paused: list[FlowTrigger]


@route(
    "GET /v1/stats",
    "Count runs and their durations, by flow and status",
    scope="read",
    narrows=True,
    query=RunFilters,
    answer=Page[Totals],
)
async def stats(visit: Visit) -> Reply:
    rows = await run_search.totals(visit.services.database.pool, await run_filter(visit))
    shown = ("project", "flow", "status", "count", "first_at", "last_at")
    return collection([{**{key: row[key] for key in shown}, "duration": _durations(row)} for row in rows])


def _durations(row: Any) -> Durations | None:
    if row["total"] is None:
        return None
    total, shortest, longest = (row[name].total_seconds() for name in ("total", "shortest", "longest"))
    return {"total": total, "mean": total / row["count"], "min": shortest, "max": longest}


@route("GET /v1/hold", "Whether the hub is held", scope="read", narrows=True, answer=Hold)
async def show_hold(visit: Visit) -> Reply:
    pool = visit.services.database.pool
    if (held := await holds.current(pool)) is None:
        return answer({"held": False, "since": None, "reason": None, "unfinished_runs": 0})
    seen = [row for row in await holds.unfinished(pool) if visit.token.sees(row["project"], row["flow"])]
    return answer({"held": True, **held, "unfinished_runs": sum(row["count"] for row in seen)})


@route(
    "POST /v1/hold/release",
    "Let a held hub go on",
    scope="admin",
    audit="hold.release",
    body=ReleaseOptions,
    answer=Released,
)
async def release(visit: Visit) -> Reply:
    options = {"dry_run": False, "nothing_lost": False, **await visit.fields()}
    visit.note(**options)
    return answer(await hold.release(visit.services, **options))
