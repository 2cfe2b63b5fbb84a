"""Reading the audit log."""

from datetime import datetime
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from hubd.api.fields import Limit
from hubd.api.reply import Reply
from hubd.api.routes import Page, Routes
from hubd.api.visit import Visit
from hubd.api.wire import collection
from hubd.errors import BadRequest, suggest
from hubd.store import audit
from hubd.values import jsonio

route = Routes()


class AuditFilters(TypedDict, total=False):
    actor: Annotated[str, Meta(description="A token's name.")]
    action: str
    project: str
    flow: str
    status: int
    since: datetime
    until: datetime
    limit: Limit
    cursor: Annotated[int, Meta(le=2**63 - 1)]


class AuditEntry(TypedDict):
    id: int
    time: datetime
    actor: str | None
    token_id: str | None
    address: str | None
    action: str
    project: str | None
    flow: str | None
    details: dict[str, Any]
    status: Annotated[int | None, Meta(description="The answer's. Null if it is under way, or was cut off.")]
    count: int


@route(
    "GET /v1/audit",
    "Read the audit log, newest first",
    scope="admin",
    narrows=True,
    query=AuditFilters,
    answer=Page[AuditEntry],
)
async def read_audit(visit: Visit) -> Reply:
    wanted, actions = visit.narrowed(), visit.guard.actions
    limit = wanted.pop("limit", 100)
    if "action" in wanted and wanted["action"] not in actions:
        raise BadRequest(f"Unknown action '{wanted['action']}'{suggest(wanted['action'], actions)}")
    rows = await audit.search(visit.services.database.pool, wanted, limit + 1)
    cursor = str(rows[limit - 1]["id"]) if len(rows) > limit else None
    return collection([{**row, "details": jsonio.loads(row["details"])} for row in rows[:limit]], cursor)
