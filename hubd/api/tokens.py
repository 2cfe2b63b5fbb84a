"""Making, listing and revoking tokens."""

import re
import secrets
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NotRequired, TypedDict

from msgspec import Meta

from hubd.api.fields import Duration
from hubd.api.reply import JsonReply, Reply
from hubd.api.routes import Page, Routes, Scope
from hubd.api.visit import Visit
from hubd.api.wire import answer, collection
from hubd.errors import Conflict, Invalid
from hubd.runtime.project_views import declared_version
from hubd.runtime.tokens import ADMIN, SECRET, digest_of, new_secret
from hubd.store import projects, tokens
from hubd.values import jsonio

route = Routes()
_NAME = re.compile(r"[^\W_][\w.@-]{0,63}")
_ID = re.compile(r"[0-9a-f]{16}")


class NewToken(TypedDict):
    name: NotRequired[str]
    scopes: list[Scope]
    project: NotRequired[str]
    flow: NotRequired[str]
    expires_in: NotRequired[Duration]
    expires_at: NotRequired[datetime]


class Token(TypedDict):
    id: str
    name: str
    scopes: list[Scope]
    project: str | None
    flow: str | None
    expires_at: datetime | None
    expired: bool
    created_at: datetime
    created_by: str


class MadeToken(Token):
    token: Annotated[str, Meta(description="Shown this once.")]


def _view(row: Any) -> dict[str, Any]:
    return {**row, "expired": row["expires_at"] is not None and row["expires_at"] <= datetime.now(UTC)}


@route("GET /v1/tokens", "List tokens", scope="admin", answer=Page[Token])
async def list_tokens(visit: Visit) -> Reply:
    return collection([_view(row) for row in await tokens.every(visit.services.database.pool)])


@route(
    "POST /v1/tokens", "Make a token", scope="admin", audit="token.create", body=NewToken, answer=MadeToken
)
async def create(visit: Visit) -> Reply:
    fields = await visit.fields()
    token_id = secrets.token_hex(8)
    name, project, flow = (
        fields.get("name", f"token-{token_id[:8]}"),
        fields.get("project"),
        fields.get("flow"),
    )
    scopes, expires_at = sorted(set(fields["scopes"])), _expiry(fields)
    visit.note(name=name, scopes=scopes, project=project, flow=flow, expires_at=expires_at)
    if not _NAME.fullmatch(name):
        raise Invalid("`name` must be up to 64 letters, digits and inner . _ @ -")
    if name == ADMIN or _ID.fullmatch(name):
        raise Invalid(f"The name '{name}' could be taken for another token's; choose another")
    await _check_reach(visit, scopes, project, flow)
    secret = new_secret()
    row = await tokens.add(
        visit.services.database.pool,
        id=token_id,
        name=name,
        digest=digest_of(secret),
        scopes=scopes,
        project=project,
        flow=flow,
        expires_at=expires_at,
        created_by=visit.token.name,
    )
    visit.note(id=row["id"])
    await visit.guard.tokens.refreshed()
    return JsonReply(jsonio.dumps({**_view(row), "token": secret}), 200, "Cache-Control: no-store")


def _expiry(fields: dict[str, Any]) -> datetime | None:
    now, moment = datetime.now(UTC), fields.get("expires_at")
    if "expires_in" in fields:
        if moment is not None:
            raise Invalid("Give `expires_in` or `expires_at`, not both")
        moment = now + timedelta(seconds=fields["expires_in"])
    if moment is not None and moment <= now:
        raise Invalid("The token would have expired already; leave the expiry out for one that lasts")
    return moment


async def _check_reach(visit: Visit, scopes: list[str], project: str | None, flow: str | None) -> None:
    if not scopes:
        raise Invalid("`scopes` is empty, so the token could do nothing")
    if flow is not None and project is None:
        raise Invalid("A token for a `flow` needs its `project`")
    if flow is not None and (wide := [scope for scope in scopes if scope in ("write", "admin")]):
        raise Invalid(f"The scope `{wide[0]}` concerns a whole project, and cannot be for one flow")
    # An `admin` token may be the one that uploads its project.
    if project is not None and not ("admin" in scopes and re.fullmatch(r"[a-z0-9-]{1,48}", project)):
        row = await projects.by_name(visit.services.database.pool, project)
        if flow is not None:
            (await declared_version(visit.services, row["id"], row["active_version"])).plan(flow)


@route(
    "DELETE /v1/tokens/{token}",
    "Revoke a token, by its name or id",
    scope="admin",
    audit="token.revoke",
    answer=Token,
)
async def revoke(visit: Visit) -> Reply:
    given = visit.names["token"]
    if given == ADMIN:
        raise Conflict("The hub's own token is changed in admin.token or HUBD_ADMIN_TOKEN, with a restart")
    if SECRET.search(given):
        raise Invalid("That is a token itself; give its name or id, which the list of tokens shows")
    row = await tokens.remove(visit.services.database.pool, given)
    visit.note(name=row["name"], id=row["id"], project=row["project"], flow=row["flow"])
    await visit.guard.tokens.refreshed()
    return answer(_view(row))
