"""A request that the guard has let in: who sent it, and what it holds."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from aiohttp import web

from hubd.api import fields
from hubd.api.intake import SMALL_BYTES
from hubd.api.routes import Route
from hubd.api.wire import parse_json, value_marks
from hubd.errors import BadRequest, TooLarge
from hubd.project.params import Convert
from hubd.runtime.tokens import Token
from hubd.store import projects
from hubd.values.codec import MAX_VALUE_BYTES
from hubd.values.types import conform, describe, from_text

if TYPE_CHECKING:
    from hubd.api.guard import Guard

_FORM = "application/x-www-form-urlencoded"
_MAX_FORM_FIELDS = 10_000
# About what a value takes once it is parsed.
_BYTES_A_VALUE = 64


class Visit:
    __slots__ = ("guard", "held", "names", "noted", "query", "request", "route", "services", "token")

    def __init__(
        self, guard: "Guard", route: Route, request: web.BaseRequest, names: dict[str, str], token: Token
    ) -> None:
        self.guard = guard
        self.services = guard.services
        self.route = route
        self.request = request
        self.token = token
        # The path's variables, and the query's values in their declared types.
        self.names = names
        self.query: dict[str, Any] = {}
        self.noted: dict[str, Any] = {}
        # Bytes of the body that count against the node's allowance until the request is answered.
        self.held = 0

    def note(self, **details: Any) -> None:
        """Adds to the audit entry, which has the path's names and the query already. Never note a value."""
        self.noted.update(details)

    def narrowed(self) -> dict[str, Any]:
        """The query, with the token's project and flow as its `project` and `flow` filters."""
        query = dict(self.query)
        for name, own in (("project", self.token.project), ("flow", self.token.flow)):
            if own is not None and query.setdefault(name, own) != own:
                raise self.token.out_of_reach()
        return query

    async def project(self) -> Any:
        """The row of the path's `{project}`."""
        return await projects.by_name(self.services.database.pool, self.names["project"])

    async def check_token(self) -> None:
        """For a long answer: raises once the token has expired or been revoked. It reads no database."""
        await self.guard.authenticate(self.request, self.route)

    async def chunks(self, limit: int) -> AsyncIterator[bytes]:
        """The body, decompressed. The limit holds whatever its headers say."""
        size, stream = 0, self.request.content
        if (self.request.content_length or 0) <= limit:
            pace = self.guard.intake.pace()
            while chunk := await pace.read(stream):
                if (size := size + len(chunk)) > limit:
                    break
                yield chunk
            else:
                return
        raise TooLarge(f"The request's body is larger than the limit of {limit / 2**20:,g} MiB")

    async def body(self, limit: int = MAX_VALUE_BYTES) -> bytes:
        stream = self.request.content
        if stream.is_eof() and stream.total_bytes <= min(limit, SMALL_BYTES):
            return stream.read_nowait()
        parts = []
        async for chunk in self.chunks(limit):
            self.guard.intake.hold(self, len(chunk) + _BYTES_A_VALUE * value_marks(chunk))
            parts.append(chunk)
        return b"".join(parts)

    async def untyped_fields(self) -> tuple[dict[str, Any], Convert]:
        """A JSON object or a form, and how to give its values their types. A form's are all text."""
        body = await self.body()
        if not body:
            return {}, conform
        # `curl -d` calls anything a form.
        if (
            body[0] != ord("{")
            and self.request.content_type == _FORM
            and b"=" in body
            and body.lstrip()[:1] not in b"{["
        ):
            if body.count(b"&") >= _MAX_FORM_FIELDS:
                raise TooLarge(f"The form has more fields than the limit of {_MAX_FORM_FIELDS:,}")
            return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True)), from_text
        given = await parse_json(body)
        if not isinstance(given, dict):
            raise BadRequest(f"The body must be a JSON object, not {describe(given)}")
        return given, conform

    async def fields(self) -> dict[str, Any]:
        """The body, read by the route's `body` model."""
        return fields.read(self.route.body, *await self.untyped_fields())
