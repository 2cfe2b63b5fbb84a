"""How errors are answered."""

import structlog
from aiohttp import web

from hubd.api.reply import JsonReply
from hubd.errors import BadRequest, HubError, Invalid, Problem, StepError, TooSlow, Unavailable
from hubd.store.database import is_outage
from hubd.values import jsonio

log = structlog.get_logger()
_HEADERS = {401: "WWW-Authenticate: Bearer", 429: "Retry-After: 1", 503: "Retry-After: 1"}


def failure(error: Exception, request: web.BaseRequest) -> JsonReply:
    if isinstance(error, StepError):
        error = Invalid(error.message)  # A request does a step's work, such as a write, but is no step.
    elif isinstance(error, web.RequestPayloadError):
        error = BadRequest("The body is cut short, or does not match its Content-Encoding")
    elif not isinstance(error, HubError):
        if is_outage(error):
            error = Unavailable(f"The database is unavailable: {error}")
        else:
            log.error("a request failed", method=request.method, path=request.path, exc_info=error)
            error = HubError("The hub failed; its log says why")
    problems = error.problems or ([Problem(error.message)] if error.status == 422 else [])
    body = {"code": error.code, "message": error.message, "problems": [p._asdict() for p in problems]}
    response = JsonReply(jsonio.dumps({"error": body}), error.status, _HEADERS.get(error.status, ""))
    if request.content.exception() is not None or isinstance(error, TooSlow):
        response.force_close()  # The server will hang up, so the client must not send more.
    return response
