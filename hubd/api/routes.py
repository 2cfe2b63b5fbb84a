"""Declaring routes. The guard, the reading of requests and /openapi.json all derive from the declaration."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar

from hubd.api.reply import Reply

if TYPE_CHECKING:
    from hubd.api.visit import Visit

T = TypeVar("T")
Handler = Callable[["Visit"], Awaitable[Reply]]
Scope = Literal["metrics", "read", "call", "write", "operate", "admin"]
PUBLIC: Literal["public"] = "public"
ANY_METHOD = "*"


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: str | None


@dataclass(frozen=True)
class Media:
    """A body or an answer that is not JSON."""

    type: str


@dataclass(frozen=True, kw_only=True)
class Route:
    method: str
    path: str
    summary: str
    handler: Handler
    # A token needs one of them. None at all means that no token is needed.
    scopes: frozenset[str]
    audit: str | None
    narrows: bool
    query: Any
    body: Any
    answer: Any
    statuses: Mapping[int, str]
    headers: Mapping[str, str]

    @property
    def plain_path(self) -> str:
        """Without the patterns of its variables."""
        return re.sub(r"\{(\w+):(?:[^{}]|\{[^{}]*\})*\}", r"{\1}", self.path)


class Routes:
    def __init__(self) -> None:
        self._declared: list[Route] = []

    def __iter__(self) -> Iterator[Route]:
        return iter(self._declared)

    def __call__(
        self,
        request: str,
        summary: str,
        *,
        scope: Scope | tuple[Scope, ...] | Literal["public"],
        answer: Any,
        audit: str | Literal[False] | None = None,
        narrows: bool = False,
        query: Any = None,
        body: Any = None,
        statuses: Mapping[int, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Callable[[Handler], Handler]:
        """Declares `request`, such as "GET /v1/projects/{project}".

        scope: A token needs it, or one of several. `admin` always does.
        audit: The action's name in the audit log. Anything but a GET must give one, or False.
        narrows: A token for one project or flow gets in only where the path's `{project}`, `{flow}` or
            `{run}` is its own. With this it also gets in where the path does not say, and the handler
            must leave out what `visit.token.sees` denies.
        query: A TypedDict, which gives `visit.query`; `dict` takes any query, and leaves it unread.
        body, answer: A TypedDict or another type, a Media, or a tuple of them.
        statuses: Those that come with `answer`, if not 200 alone.
        """
        method, path = request.split(" ")
        scopes = () if scope == PUBLIC else (scope,) if isinstance(scope, str) else scope
        if not scopes and scope != PUBLIC:
            raise TypeError(f"{request} has no scope")
        if audit is None and method != "GET":
            raise TypeError(f"{request} must name its `audit` action, or say audit=False")

        def declare(handler: Handler) -> Handler:
            route = Route(
                method=method,
                path=path,
                summary=summary,
                handler=handler,
                scopes=frozenset(scopes),
                audit=audit or None,
                narrows=narrows,
                query=query,
                body=body,
                answer=answer,
                statuses=statuses or {200: "Done"},
                headers=headers or {},
            )
            self._declared.append(route)
            return handler

        return declare
