"""Webhooks. They need no token of the hub's, since each checks its sender itself."""

import asyncio
from typing import Any

from msgspec.structs import replace

from hubd.api import answers
from hubd.api.reply import Reply
from hubd.api.routes import PUBLIC, Media, Routes
from hubd.api.runs import outcome_answer
from hubd.api.visit import Visit
from hubd.api.wire import answer
from hubd.engine.records import Failure
from hubd.errors import HubError, StepError, Unauthorized, Unavailable
from hubd.runtime import webhooks
from hubd.triggers.webhook import MAX_BODY_BYTES
from hubd.triggers.webhook_body import by_name
from hubd.values.large import LARGE_BYTES

route = Routes()
# The same for every webhook, so that it tells a stranger nothing about this one.
_REFUSAL = (
    "The webhook's token or signature is missing or wrong. Send `Authorization: Bearer SECRET` or "
    "`X-Hub-Signature-256: sha256=HEX`, unless the trigger names another way in `token_header`, "
    "`token_query` or `signature`"
)


class _WrongMethod(HubError):
    code = "method_not_allowed"
    status = 405


@route(
    "* /hooks/{project}/{path:.*}",
    "Deliver a webhook",
    scope=PUBLIC,
    audit=False,
    query=dict,
    body=Media("*/*"),
    answer=answers.Called,
    statuses={202: "Stored, now or before", 200: "With `wait`: completed", 424: "With `wait`: failed"},
)
async def hook(visit: Visit) -> Reply:
    services, request, project = visit.services, visit.request, visit.names["project"]
    target = await webhooks.find(services, project, visit.names["path"].removesuffix("/"))
    trigger = target.hook
    if request.method not in trigger.methods:
        raise _WrongMethod(f"This webhook takes {', '.join(trigger.methods)}")
    headers = {name.lower(): value for name, value in request.headers.items()}
    if len(headers) < len(request.headers):
        headers = {name: ", ".join(request.headers.getall(name)) for name in headers}
    query = by_name(request.query.items()) if request.rel_url.raw_query_string else {}
    raw = await _proven_body(visit, target, headers, query)
    for name in trigger.private_headers:
        headers.pop(name, None)
    query.pop(trigger.proof.token_query or "", None)
    values = {"method": request.method, "path": trigger.path, "headers": headers, "query": query, "raw": raw}
    outcome = await webhooks.deliver(services, project, trigger, values)
    if not trigger.wait:
        return answer({"id": outcome.id, "status": outcome.status, "result": None, "error": None}, 202)
    if outcome.error and trigger.secret is None:
        # What failed inside, and what other systems answered, is no stranger's business.
        error = Failure(outcome.error.type, "The hub's record of the run says why")
        outcome = replace(outcome, error=error)
    return await outcome_answer(services, project, outcome)


async def _proven_body(
    visit: Visit, target: webhooks.Target, headers: dict[str, str], query: dict[str, Any]
) -> bytes:
    """A stranger's body is read only if it claims to be signed."""
    trigger, proof = target.hook, target.hook.proof
    if trigger.secret is None:
        return await visit.body(MAX_BODY_BYTES)
    try:
        secret = trigger.secret.fill(target.secrets, trigger.key).encode()
    except StepError as error:
        await webhooks.note_refusal(visit.services, visit.names["project"], target, error.message)
        raise Unavailable("This webhook's secret has not been set yet") from None
    if proof.has_token(secret, headers, query):
        visit.request.protocol.vouched = True  # type: ignore[attr-defined]
        return await visit.body(MAX_BODY_BYTES)
    if signature := proof.signature and proof.signature.read(headers):
        given = secret, (raw := await visit.body(MAX_BODY_BYTES)), signature
        if proof.signed(*given) if len(raw) < LARGE_BYTES else await asyncio.to_thread(proof.signed, *given):
            visit.request.protocol.vouched = True  # type: ignore[attr-defined]
            return raw
    await webhooks.note_refusal(visit.services, visit.names["project"], target)
    raise Unauthorized(_REFUSAL)
