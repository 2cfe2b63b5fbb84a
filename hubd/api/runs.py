"""Calls, runs and their logs."""

from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta

from hubd.api import answers
from hubd.api.fields import Cursor, Duration, Limit
from hubd.api.reply import Reply
from hubd.api.routes import Page, Routes
from hubd.api.visit import Visit
from hubd.api.wire import answer, collection, large_answer
from hubd.errors import BadRequest
from hubd.runtime import backfill, calls, operating, replay, run_views
from hubd.runtime.large_values import forget
from hubd.runtime.outcome import Outcome
from hubd.runtime.past import read_run, run_id_from
from hubd.runtime.secrets import shown
from hubd.runtime.services import Services
from hubd.store import projects, run_search, runs, table_chunks
from hubd.values.large import LARGE_BYTES
from hubd.values.masking import NO_MASK
from hubd.values.spool import references
from hubd.values.threaded import apart

route = Routes()
DEFAULT_WAIT = 30.0
_STATUS_CODES = {"completed": 200, "failed": 424, "cancelled": 424}
_LOG_COMMITS_A_PAGE = 1000
_FLOW = "/v1/projects/{project}/flows/{flow}"


class CallOptions(TypedDict, total=False):
    wait: Duration
    version: int


class RunFilters(TypedDict, total=False):
    project: str
    flow: str
    version: int
    status: answers.RunStatus
    since: datetime
    until: datetime
    search: Annotated[str, Meta(description="Text in the parameters' JSON.")]


class RunPaging(RunFilters, total=False):
    limit: Limit
    cursor: Cursor


class LogPaging(TypedDict, total=False):
    cursor: int


class Retry(TypedDict, total=False):
    confirm: bool


Replay = TypedDict(
    "Replay",
    {"from": str, "version": Annotated[int, Meta(ge=1)], "dry_run": bool, "confirm": bool},
    total=False,
)
Backfill = TypedDict("Backfill", {"from": str, "to": str, "again": bool}, total=False)


class Resolution(TypedDict):
    outcome: Literal["never_sent", "went_through"]
    step: NotRequired[str]
    item: NotRequired[int]
    output: NotRequired[Any]
    unwind: NotRequired[bool]
    retry: NotRequired[bool]


@route(
    f"POST {_FLOW}/call",
    "Run a flow with the body as its parameters",
    scope=("call", "operate"),
    audit=False,  # The run is its own record.
    query=CallOptions,
    body=dict[str, Any],
    answer=answers.Called,
    statuses={200: "Completed", 202: "Unfinished", 424: "Failed or cancelled"},
    headers={"Idempotency-Key": "For seven days, the same key joins or returns that flow's run."},
)
async def call(visit: Visit) -> Reply:
    params, convert = await visit.untyped_fields()
    key = visit.request.headers.get("Idempotency-Key")
    if key == "":
        raise BadRequest("The Idempotency-Key is empty")
    services, names, caller = visit.services, visit.names, visit.token.caller
    number, wait = visit.query.get("version"), visit.query.get("wait", DEFAULT_WAIT)
    if (host := await services.elector.host(names["project"])) is None:
        outcome = await calls.call_elsewhere(
            services,
            names["project"],
            names["flow"],
            params,
            convert,
            number=number,
            key=key,
            wait=wait,
            caller=caller,
        )
    else:
        host.users += 1
        try:
            outcome = await calls.call(
                host, names["flow"], params, convert, number=number, key=key, wait=wait, caller=caller
            )
        finally:
            host.users -= 1
    return await outcome_answer(services, names["project"], outcome)


async def outcome_answer(services: Services, project: str, outcome: Outcome) -> Reply:
    status, result = _STATUS_CODES.get(outcome.status, 202), outcome.result or b""
    if len(result) > 64 and (len(result) > LARGE_BYTES or references(result)):
        await table_chunks.fetch(services.database.pool, outcome.project_id, references(result))
        view = await apart(run_views.call_view, outcome)
        view = await shown(services, project, view, large=True)
        return await large_answer(view, status)
    view = run_views.call_view(outcome)
    if (host := services.elector.hosts.get(project)) is None or host.secrets.mask is not NO_MASK:
        view = await shown(services, project, view)
    return answer(view, status)


async def run_filter(visit: Visit) -> runs.RunFilter:
    """The query's `RunFilters` and cursor, within what the token may see."""
    given = {name: value for name, value in visit.narrowed().items() if name in RunFilters.__annotations__}
    if "project" in given:
        given["project_id"] = (await projects.by_name(visit.services.database.pool, given.pop("project")))[
            "id"
        ]
    if "cursor" in visit.query:
        given["before_id"] = run_id_from(visit.query["cursor"])
    return runs.RunFilter(**given)


@route(
    "GET /v1/runs",
    "List runs, newest first",
    scope="read",
    narrows=True,
    query=RunPaging,
    answer=Page[answers.RunSummary],
)
async def list_runs(visit: Visit) -> Reply:
    limit = visit.query.get("limit", 100)
    rows = await run_search.search(visit.services.database.pool, await run_filter(visit), limit + 1)
    cursor = str(rows[limit - 1]["id"]) if len(rows) > limit else None
    return collection([run_views.summary(row) for row in rows[:limit]], cursor)


@route(
    "GET /v1/runs/{run}", "Show a run and its steps", scope=("read", "call", "operate"), answer=answers.Run
)
async def show_run(visit: Visit) -> Reply:
    past = await read_run(visit.services, visit.names["run"])
    view = await apart(run_views.run_view, past)
    forget(past.machine.state)
    view = await shown(visit.services, view["project"], view, large=True)
    return await large_answer(view)


@route(
    "GET /v1/runs/{run}/logs",
    "Read what a run's steps logged",
    scope=("read", "call", "operate"),
    query=LogPaging,
    answer=Page[answers.LogLine],
)
async def logs(visit: Visit) -> Reply:
    services, run_id = visit.services, visit.names["run"]
    rows = await runs.logs(services.database.pool, run_id, visit.query.get("cursor", 0), _LOG_COMMITS_A_PAGE)
    if not rows:
        await read_run(services, run_id)
    cursor = str(rows[-1]["seq"]) if rows and rows[-1]["more"] else None
    return collection(run_views.log_lines(rows), cursor)


@route(
    "POST /v1/runs/{run}/cancel",
    "Stop an unfinished run, and unwind it",
    scope="operate",
    audit="run.cancel",
    answer=answers.RunState,
)
async def cancel(visit: Visit) -> Reply:
    run_id = visit.names["run"]
    return answer({"id": run_id, "status": await operating.cancel(visit.services, run_id)})


@route(
    "POST /v1/runs/{run}/retry",
    "Continue a failed run",
    scope="operate",
    audit="run.retry",
    query=Retry,
    body=Retry,
    answer=answers.RunState,
)
async def retry(visit: Visit) -> Reply:
    options = await _options(visit)
    status = await operating.retry(*await run_target(visit), options.get("confirm", False))
    return answer({"id": visit.names["run"], "status": status})


@route(
    "POST /v1/runs/{run}/replay",
    "Make a new run that takes over the unchanged steps",
    scope="operate",
    audit="run.replay",
    query=Replay,
    body=Replay,
    answer=answers.Replayed,
)
async def replay_run(visit: Visit) -> Reply:
    options = await _options(visit)
    flags = options.get("dry_run", False), options.get("confirm", False)
    target = await run_target(visit)
    replayed = await replay.replay(*target, options.get("from"), options.get("version"), *flags)
    visit.note(new_run=replayed["id"])
    return answer(replayed)


@route(
    f"POST {_FLOW}/backfill",
    "Run a flow's past slots",
    scope="operate",
    audit="flow.backfill",
    query=Backfill,
    body=Backfill,
    answer=answers.Backfilled,
)
async def backfill_flow(visit: Visit) -> Reply:
    options = await _options(visit)
    if "from" not in options or "to" not in options:
        raise BadRequest("A backfill needs `from` and `to`")
    target = visit.services, visit.names["project"], visit.names["flow"]
    filled = await backfill.backfill(*target, options["from"], options["to"], options.get("again", False))
    visit.note(runs=len(filled["runs"]))
    return answer(filled)


@route(
    "POST /v1/runs/{run}/resolve",
    "Answer for an unaccounted call",
    scope="operate",
    audit="run.resolve",
    body=Resolution,
    answer=answers.RunState,
)
async def resolve(visit: Visit) -> Reply:
    fields = await visit.fields()
    visit.note(**{name: value for name, value in fields.items() if name != "output"})
    fields["went_through"] = fields.pop("outcome") == "went_through"
    status = await operating.resolve(*await run_target(visit), fields)
    return answer({"id": visit.names["run"], "status": status})


async def run_target(visit: Visit) -> tuple[Services, str, str]:
    """The first arguments of an operation on a run, which the holder of its project carries out."""
    return visit.services, await operating.project_of(visit.services, visit.names["run"]), visit.names["run"]


async def _options(visit: Visit) -> dict[str, Any]:
    """Those that may come in the query or in the body."""
    options = {**visit.query, **await visit.fields()}
    visit.note(**options)
    return options
