"""Lists and variables."""

from typing import Any, Literal, TypedDict

from aiohttp import web

from hubd.api.fields import one_of
from hubd.api.projects import PROJECT, target
from hubd.api.reply import Reply
from hubd.api.routes import Media, Page, Routes
from hubd.api.visit import Visit
from hubd.api.wire import answer, collection, large_answer, parse_json
from hubd.errors import BadRequest, HubError, NotFound, suggest
from hubd.kinds.files import FileOptions
from hubd.runtime import lists_api, outside_writes
from hubd.runtime.lists import ProjectLists, RunJob
from hubd.runtime.project_views import declared_version, variable_views
from hubd.runtime.secrets import mask_of, shown
from hubd.values import spool
from hubd.values.formats import MEDIA_TYPES, Format
from hubd.values.lists import ListInfo, ListSpec
from hubd.values.types import from_text

route = Routes()
MAX_JSON_ROWS = 10_000
MAX_FILE_BYTES = 1 << 30
_LIST = PROJECT + "/lists/{list}"
_VARIABLE = PROJECT + "/variables/{variable}"
_FORMATS = {"csv": "text/csv; charset=utf-8", "xlsx": MEDIA_TYPES["xlsx"], "parquet": MEDIA_TYPES["parquet"]}
_UPLOADS = {
    **{media_type: format for format, media_type in MEDIA_TYPES.items()},
    "application/vnd.ms-excel": "xlsx",
    "application/vnd.ms-excel.sheet.macroenabled.12": "xlsx",
    "application/vnd.oasis.opendocument.spreadsheet": "xlsx",
    "application/jsonl": "jsonl",
    "application/x-parquet": "parquet",
    "text/xml": "xml",
}
_ROWS = (list[dict[str, Any]], dict[str, Any], *(Media(kind) for kind in MEDIA_TYPES.values()))


class Reading(TypedDict, total=False):
    limit: int
    offset: int
    format: Literal["json", "csv", "xlsx", "parquet"]
    raw: bool


class Writing(TypedDict, total=False):
    """All but `mode` say how to read a file, as they do for a source."""

    mode: Literal["append", "upsert", "delete", "replace"]
    format: Format
    sheet: str
    path: str
    encoding: str
    delimiter: str
    decimal: Literal[".", ","]
    date_format: str


class ListSummary(TypedDict):
    name: str
    columns: dict[str, str]
    key: list[str]
    total: int
    revision: int


class ListRows(ListSummary):
    rows: list[dict[str, Any]]


class Written(TypedDict):
    rows: int
    changed: Any
    revision: int
    total: int


class Value(TypedDict):
    value: Any


class Variable(Value):
    name: str
    type: str


def _described(info: ListInfo) -> dict[str, Any]:
    return {
        "name": info.name,
        "columns": info.columns,
        "key": info.key,
        "total": info.count,
        "revision": info.revision,
    }


@route(f"GET {PROJECT}/lists", "List a project's lists", scope="read", answer=Page[ListSummary])
async def list_lists(visit: Visit) -> Reply:
    pool = visit.services.database.pool
    return collection(
        [_described(info) for info in await lists_api.catalog(pool, (await visit.project())["id"])]
    )


@route(
    f"GET {_LIST}",
    "Read a list's rows, as JSON or as a file",
    scope="read",
    query=Reading,
    answer=(ListRows, *(Media(kind.partition(";")[0]) for kind in _FORMATS.values())),
)
async def read_list(visit: Visit) -> Reply:
    services = visit.services
    options = visit.query
    form = options.get("format", "json")
    project, name, offset = await visit.project(), visit.names["list"], options.get("offset", 0)
    if not name.isidentifier():
        raise NotFound(f"There is no list '{name}'")
    if form == "json":
        if (limit := options.get("limit", 1000)) > MAX_JSON_ROWS:
            raise BadRequest(
                f"`limit` is at most {MAX_JSON_ROWS:,} for JSON; use `offset`, or another `format`"
            )
        info, rows = await lists_api.page(
            services.database.pool, project["id"], project["name"], name, limit, offset
        )
        page = await shown(services, project["name"], {**_described(info), "rows": rows}, large=True)
        return answer(page) if len(rows) <= 1000 else await large_answer(page)
    pool = (await declared_version(services, project["id"], project["active_version"])).pool

    async def job(target: str, kwargs: dict[str, Any]) -> Any:
        return await pool.run(target, kwargs, timeout=services.settings.step_timeout, lane="exports")

    lists = ProjectLists(services.database.pool, project["id"], project["name"])
    secrets = (await mask_of(services, project["name"])).secrets
    file = await lists_api.export(
        lists, name, form, options.get("limit"), offset, job, raw=options.get("raw", False), secrets=secrets
    )
    try:
        headers = {
            "Content-Type": _FORMATS[form],
            "Content-Disposition": f'attachment; filename="{name}.{form}"',
        }
        return web.Response(body=file.open("rb"), headers=headers)
    finally:
        file.unlink()


@route(
    f"POST {_LIST}",
    "Append, upsert or delete rows",
    scope="write",
    audit="list.write",
    query=Writing,
    body=_ROWS,
    answer=Written,
)
@route(
    f"PUT {_LIST}",
    "Replace a list's rows",
    scope="write",
    audit="list.write",
    query=Writing,
    body=_ROWS,
    answer=Written,
)
async def write_list(visit: Visit) -> Reply:
    request, options = visit.request, dict(visit.query)
    modes = ("replace",) if request.method == "PUT" else ("append", "upsert", "delete")
    mode = one_of("mode", options.pop("mode", modes[0]), modes)
    form = options.pop("format", _UPLOADS.get(request.content_type, "json"))
    visit.note(mode=mode)

    async def rows(spec: ListSpec, job: RunJob) -> Any:
        if form != "json" or options:
            return await _file_rows(visit, spec, mode, job, {**options, "format": form})
        if request.content_type.startswith("application/vnd"):
            error = HubError(
                f"Rows are taken as {', '.join(MEDIA_TYPES.values())}, not {request.content_type}"
            )
            error.code, error.status = "unsupported_media_type", 415
            raise error
        try:
            given = await parse_json(await visit.body())
        except BadRequest as error:
            raise BadRequest(
                f"{error.message}. Send a file with its type, such as `Content-Type: text/csv`"
            ) from None
        return _json_rows(given, spec, mode)

    name = visit.names["list"]
    given = await rows(*await outside_writes.writable(visit.services, await visit.project(), name))
    written = await outside_writes.write_list(*target(visit), name, mode, given)
    visit.note(rows=written["rows"], revision=written["revision"])
    return answer(written)


def _json_rows(given: Any, spec: ListSpec, mode: str) -> Any:
    if isinstance(given, list):
        return given
    if isinstance(given, dict) and isinstance(given.get("rows"), list) and "rows" not in spec.columns:
        # What GET gives can be sent back as it is. Anything else, such as a `mode`, would go unheeded.
        if unknown := sorted(given.keys() - ListRows.__required_keys__):
            raise BadRequest(f"Unknown field '{unknown[0]}' beside `rows`; options go in the query")
        return given["rows"]
    # A mistaken body must not pass for one row, and so replace all the others.
    if mode == "replace":
        raise BadRequest('The body must be an array of rows, or {"rows": [...]}')
    if not isinstance(given, dict) or not given:
        raise BadRequest("The body must be a row or an array of rows")
    return given


async def _file_rows(visit: Visit, spec: ListSpec, mode: str, job: RunJob, options: dict[str, Any]) -> Any:
    if visit.request.charset and options["format"] not in ("xlsx", "parquet"):
        options = {"encoding": visit.request.charset, **options}
    columns = {**dict.fromkeys(spec.key, "any"), **spec.columns}
    if mode == "delete":
        columns = {name: columns[name] for name in spec.key}
    with spool.scratch_file() as path, path.open("wb") as file:
        async for chunk in visit.chunks(MAX_FILE_BYTES):
            file.write(chunk)
        file.flush()
        reading = FileOptions.model_construct(**options).reading()
        arguments = {"path": str(path), "name": "the upload", "columns": columns, **reading}
        read = await job("hubd.data.files.read_file", arguments)
    return read["rows"]


@route(f"GET {PROJECT}/variables", "List variables with their values", scope="read", answer=Page[Variable])
async def list_variables(visit: Visit) -> Reply:
    variables = list((await variable_views(visit.services, await visit.project())).values())
    return collection(await shown(visit.services, visit.names["project"], variables, large=True))


@route(f"GET {_VARIABLE}", "Read a variable", scope="read", answer=Variable)
async def get_variable(visit: Visit) -> Reply:
    variables = await variable_views(visit.services, await visit.project())
    name = visit.names["variable"]
    if name not in variables:
        raise NotFound(f"There is no variable '{name}'{suggest(name, variables)}")
    return answer(await shown(visit.services, visit.names["project"], variables[name], large=True))


@route(f"PUT {_VARIABLE}", "Set a variable", scope="write", audit="variable.set", body=Value, answer=Variable)
async def set_variable(visit: Visit) -> Reply:
    fields, convert = await visit.untyped_fields()
    if "value" not in fields:
        raise BadRequest('The body must be {"value": ...}')
    name, as_text = visit.names["variable"], convert is from_text
    return answer(await outside_writes.set_variable(*target(visit), name, fields["value"], as_text))
