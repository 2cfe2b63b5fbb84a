"""Calls: starting a run for a caller, once for each idempotency key, and waiting for it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import blake2b
from typing import Any

import msgspec

from hubd.engine.tasks import ENDED, RUNNING
from hubd.errors import Conflict, Forbidden, HubError, LeaseLost, NotFound, Unavailable
from hubd.project.params import Convert, check_params
from hubd.runtime.gate import Ticket
from hubd.runtime.host import Host
from hubd.runtime.latest_slot import latest_slot
from hubd.runtime.outcome import Outcome, outcome_of
from hubd.runtime.past import read_run
from hubd.runtime.relay import InDoubt, on_holder
from hubd.runtime.run import Run
from hubd.runtime.run_ids import new_run_id
from hubd.runtime.services import Services
from hubd.runtime.tokens import Caller
from hubd.store import run_origins, runs
from hubd.store.checkpoint import CALL_KEY
from hubd.store.database import OUTAGE_SECONDS
from hubd.values.codec import encode
from hubd.values.disposal import dispose_later
from hubd.values.large import is_large
from hubd.values.threaded import apart
from hubd.values.types import conform, from_text

_TRIGGER: dict[str, Any] = {"kind": "call"}
_MAX_RESENDS = 2


async def call(
    host: Host,
    flow: str,
    given: dict[str, Any],
    convert: Convert,
    *,
    number: int | None,
    key: str | None,
    wait: float,
    run_id: str | None = None,
    caller: Caller | None = None,
) -> Outcome:
    """A call with a `run_id` may be made again, and then joins that run."""
    services = host.services
    if not services.committer.ready:
        await host.check_database()
    if number is None:
        number, version = host.active_version()
    else:
        version = await services.versions.get(host.id, number)
    plan, trigger = version.plan(flow), _TRIGGER
    if caller is not None:
        trigger = {"kind": "call", "token": caller.token_id}
        if not (caller.operates or (plan.callable and number == host.active_number)):
            raise Forbidden("A `call` token runs only flows with a `call` trigger, on the active version")
    if not plan.callable:
        trigger = {**trigger, **latest_slot(plan)}
    large = is_large(given)
    params = await apart(check_params, plan, given, convert) if large else check_params(plan, given, convert)
    if key is None and run_id is None:
        run = host.runs.start(await host.runs.prepare(number, version, plan, params, trigger))
        return await wait_for(run.ticket, run, wait)
    name = flow, _digest(key)
    digests = await apart(_digests, params, given) if large else _digests(params, given)
    async with host.turn(run_id if key is None else name):
        earlier = run_id if run_id is not None and await host.has_run(run_id) else None
        if earlier is None and key is not None:
            earlier = await _holder_of_key(host, name, digests, caller)
        if earlier is None:
            request = await host.runs.prepare(number, version, plan, params, trigger, run_id=run_id)
            rows = [] if key is None else [(CALL_KEY, (host.id, *name, b"".join(digests), request.row.id))]
            run = host.runs.start(request, rows)
            await _stored(run)
    if earlier is None:
        return await wait_for(run.ticket, run, wait)
    try:
        return await join(host, earlier, wait)
    except NotFound:
        raise Conflict(f"This Idempotency-Key's run, {earlier}, has been deleted") from None


async def _holder_of_key(
    host: Host, name: tuple[str, bytes], digests: tuple[bytes, bytes], caller: Caller | None
) -> str | None:
    await host.barrier()  # An earlier caller may have given up waiting for its run to be stored.
    pool = host.services.database.pool
    earlier = await runs.by_call_key(pool, host.id, *name)
    if earlier is None:
        return None
    # Keys are not kept apart by token, or a call sent again with a new token would run twice.
    if caller and not (
        caller.reads or await run_origins.was_called_by(pool, earlier["run_id"], caller.token_id)
    ):
        raise Conflict("This Idempotency-Key was used with another token")
    if not (earlier["params_digest"].startswith(digests[0]) or earlier["params_digest"].endswith(digests[1])):
        raise Conflict(f"This Idempotency-Key was used with other parameters, for run {earlier['run_id']}")
    return str(earlier["run_id"])


async def _stored(run: Run) -> None:
    try:
        await asyncio.wait_for(run.durable(), OUTAGE_SECONDS)
    except TimeoutError:
        raise Unavailable(
            f"The database went away while run {run.id} was being stored, so it may still run; "
            "an Idempotency-Key makes it safe to call again"
        ) from None


@on_holder
async def _relayed(host: Host, /, flow: str, given: dict[str, Any], as_text: bool, **options: Any) -> bytes:
    if options.get("caller"):
        options["caller"] = Caller(*options["caller"])
    outcome = await call(host, flow, given, from_text if as_text else conform, **options)
    return msgspec.msgpack.encode(outcome)


async def call_elsewhere(
    services: Services,
    project: str,
    flow: str,
    given: dict[str, Any],
    convert: Convert,
    *,
    wait: float,
    **options: Any,
) -> Outcome:
    send = partial(_relayed, services, project, flow, given, convert is from_text, **options)
    return await wait_elsewhere(services, wait, send)


async def wait_elsewhere(services: Services, wait: float, send: Callable[..., Awaitable[bytes]]) -> Outcome:
    """Goes on waiting, for the same run, if the lease moves meanwhile. `send` takes `wait` and `run_id`."""
    deadline = time.monotonic() + wait
    run_id, outcome, doubts = new_run_id(time.time()), None, 0
    while True:
        left = max(deadline - time.monotonic(), 0.0)
        try:
            outcome = msgspec.msgpack.decode(await send(wait=left, run_id=run_id), type=Outcome)
            run_id = outcome.id
        except Unavailable as error:
            doubts += 1
            if outcome is None and (doubts > _MAX_RESENDS or not isinstance(error, InDoubt | LeaseLost)):
                raise
        except HubError:
            if outcome is None:
                raise
            return outcome
        if outcome and (outcome.status in ENDED or time.monotonic() >= deadline or services.draining):
            return outcome
        await asyncio.sleep(0.05)


def _digests(params: dict[str, Any], given: dict[str, Any]) -> tuple[bytes, bytes]:
    """With and without the defaults, which a new version may have changed since the first try."""
    whole = _digest(params)
    named = {name: params[name] for name in given}
    return whole, whole if len(named) == len(params) else _digest(named)


def _digest(value: Any) -> bytes:
    ordered = _in_one_order(value)
    if large := is_large(ordered):
        dispose_later(ordered)
    return blake2b(encode(ordered, pausing=large), digest_size=32).digest()


def _in_one_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_one_order(value[key]) for key in sorted(value, key=str)}
    return [_in_one_order(item) for item in value] if isinstance(value, list) else value


async def join(host: Host, run_id: str, wait: float) -> Outcome:
    if ticket := host.services.tickets.get(run_id):
        return await wait_for(ticket, ticket.run, wait)
    await host.barrier()
    return await stored_outcome(host.services, run_id)


async def stored_outcome(services: Services, run_id: str) -> Outcome:
    past = await read_run(services, run_id)
    if past.machine.state.finished is None:
        return Outcome(run_id, past.row.project_id, past.status)
    return outcome_of(run_id, past.row.project_id, past.machine.state)


async def wait_for(ticket: Ticket, run: Run | None, seconds: float) -> Outcome:
    """Whatever it gives has been stored."""
    host = ticket.gate.runs.host
    services = host.services
    try:
        # In two parts, so that a caller whose run cannot be stored does not sit out all of its wait.
        for part in (min(seconds, 1.0), seconds - 1.0):
            if part <= 0 or ticket.outcome is not None or services.draining or host.runs.closed:
                break
            watcher = services.loop.create_future()
            ticket.watchers = [*ticket.watchers, watcher] if ticket.watchers else [watcher]
            moment = services.patience.limit(watcher, ticket, part)
            try:
                await watcher
            finally:
                services.patience.forget(watcher, moment)
            # A watcher that is still listed was woken by the run's last commit.
            if ticket.outcome is not None and ticket.watchers is not None and watcher in ticket.watchers:
                return ticket.outcome
            if run is not None and (run.failure is not None or not run.has_committed):
                await _stored(run)
        outcome = ticket.outcome
        if run is None:
            await asyncio.wait_for(host.barrier(), OUTAGE_SECONDS)
        elif outcome is not None or not run.has_committed:
            await _stored(run)
        return outcome or Outcome(ticket.id, host.id, ticket.status)
    except Exception:
        if run is not None and not run.has_committed:
            raise
        # The run is stored and will be taken up again. An error would make the caller start a second one.
        return Outcome(ticket.id, host.id, RUNNING)
