"""Secrets, their key, and tests of connections."""

from datetime import datetime
from typing import TypedDict

from hubd.api.fields import Duration
from hubd.api.projects import PROJECT
from hubd.api.reply import Reply
from hubd.api.routes import Page, Routes
from hubd.api.visit import Visit
from hubd.api.wire import answer, collection
from hubd.errors import BadRequest
from hubd.runtime import connection_tests, secrets
from hubd.runtime.project_secrets import secret_views
from hubd.runtime.project_views import declared_version

route = Routes()
_SECRET = PROJECT + "/secrets/{secret}"


class Secret(TypedDict):
    name: str
    set_at: datetime | None
    used_by: list[str]


class SecretValue(TypedDict):
    value: str


class SecretChanged(TypedDict):
    project: str
    name: str
    deleted: bool


class KeyRotated(TypedDict):
    key: str
    new_key: bool
    resealed: int


class ConnectionTestQuery(TypedDict, total=False):
    connection: str
    version: int
    timeout: Duration


class ConnectionTried(TypedDict):
    name: str
    type: str
    ok: bool
    error: str | None
    message: str
    duration: float


@route(f"GET {PROJECT}/secrets", "Name the secrets that are set or needed", scope="read", answer=Page[Secret])
async def list_secrets(visit: Visit) -> Reply:
    row = await visit.project()
    version = await declared_version(visit.services, row["id"], row["active_version"])
    return collection(await secret_views(visit.services, row["id"], version.project))


@route(
    f"PUT {_SECRET}",
    "Set a secret",
    scope="admin",
    audit="secret.set",
    body=SecretValue,
    answer=SecretChanged,
)
async def set_secret(visit: Visit) -> Reply:
    # Not by its model, whose errors quote what they were given.
    fields, _ = await visit.untyped_fields()
    if fields.keys() != {"value"}:
        raise BadRequest('The body must be {"value": "..."}')
    project, name = visit.names["project"], visit.names["secret"]
    await secrets.set_secret(visit.services, project, name, fields["value"])
    visit.note(secret=name)
    return answer(SecretChanged(project=project, name=name, deleted=False))


@route(f"DELETE {_SECRET}", "Delete a secret", scope="admin", audit="secret.delete", answer=SecretChanged)
async def delete_secret(visit: Visit) -> Reply:
    project, name = visit.names["project"], visit.names["secret"]
    await secrets.delete_secret(visit.services, project, name)
    visit.note(secret=name)
    return answer(SecretChanged(project=project, name=name, deleted=True))


@route(
    "POST /v1/secrets/rotate",
    "Encrypt all secrets with a new key",
    scope="admin",
    audit="secret.rotate",
    answer=KeyRotated,
)
async def rotate(visit: Visit) -> Reply:
    return answer(await secrets.rotate_key(visit.services))


@route(
    f"POST {PROJECT}/connections/test",
    "Try a project's connections",
    scope="operate",
    audit="connection.test",
    query=ConnectionTestQuery,
    answer=Page[ConnectionTried],
)
async def try_connections(visit: Visit) -> Reply:
    given = visit.query
    seconds = given.get("timeout", connection_tests.DEFAULT_SECONDS)
    if not 0 < seconds <= connection_tests.MAX_SECONDS:
        raise BadRequest(f"`timeout` must be above zero and at most {connection_tests.MAX_SECONDS:g}s")
    project, only, number = visit.names["project"], given.get("connection"), given.get("version")
    return collection(await connection_tests.try_connections(visit.services, project, only, number, seconds))
