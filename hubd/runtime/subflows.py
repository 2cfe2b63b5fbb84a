"""Subflows: starting a child run, waiting for it, and passing a cancel down."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from hubd.engine import records as r
from hubd.engine.tasks import FAILED, Task
from hubd.errors import BrokenVersion, Conflict, HubError, LeaseLost, NotFound, StepError, Unavailable
from hubd.kinds.step import Subflow
from hubd.runtime import far_subflows
from hubd.runtime.gate import Ticket, ancestors
from hubd.runtime.gates import fingerprint
from hubd.runtime.outcome import Outcome, outcome_of
from hubd.runtime.past import read_runs
from hubd.runtime.run_ids import new_run_id
from hubd.store import requests
from hubd.store.database import is_outage
from hubd.values.codec import check_size, decode
from hubd.values.threaded import decoded, encoded
from hubd.worker.protocol import printable

if TYPE_CHECKING:
    from hubd.runtime.attempt import Attempt
    from hubd.runtime.run import Run
    from hubd.runtime.services import Services

MAX_DEPTH = 32
MAX_FAMILY = 5000
_PAUSE_SECONDS = 0.2


def _root(services: "Services", ticket: Ticket) -> Ticket:
    return [ticket, *ancestors(ticket, services.tickets)][-1]


async def start(attempt: "Attempt", subflow: Subflow, invited: set[str] | None = None) -> None:
    """`invited` is given if the child shares a transaction, and takes its id."""
    run, task = attempt.run, attempt.task
    until = attempt.timeout and time.time() + attempt.timeout
    if task.child is not None:
        return await _retry(attempt, task.child, until)
    begun, root = run.machine.state.begun, _root(attempt.host.services, run.ticket)
    _check_limits(root, begun.depth + 1)
    sent = await attempt.stored_inputs() if attempt.node.compensate else None
    call = {
        "project": subflow.project,
        "flow": subflow.flow,
        "params": subflow.params,
        "parent": run.id,
        "step": attempt.node.name,
        "depth": begun.depth + 1,
        "chain": begun.chain,
    }
    if subflow.project not in (None, run.host.name):
        child = call["id"] = new_run_id(time.time())
        call["from"] = run.host.id
        data = check_size(await encoded(call), "the parameters")
        await run.keep_tables(data)
        attempt.report(r.Waiting, until, child, fingerprint(attempt), data, sent)
    else:
        try:
            request = await far_subflows.prepare_child(run.host, run.row.version, run.version, call)
        except (StepError, LeaseLost):
            raise
        except HubError as error:
            attempt.check_not_draining()
            raise StepError(type(error).__name__, error.message) from None
        if invited is not None:
            request.begun.shared = True
            invited.add(request.row.id)
        # Under one lease, the parent's wait and the child's start share a commit.
        attempt.report(r.Waiting, until, request.row.id, fingerprint(attempt), None, sent)
        run.host.runs.start(request)
    root.family += 1


def _check_limits(root: Ticket, depth: int) -> None:
    """Once a limit is hit, the whole family stops growing, or its other branches would go on for ever."""
    if depth > MAX_DEPTH or root.ran_away or root.family >= MAX_FAMILY:
        root.ran_away = True
        message = f"subflows may nest {MAX_DEPTH} deep, with at most {MAX_FAMILY:,} unfinished under one run"
        raise StepError(
            "SubflowLimit", f"depth limit reached: {message}" if depth > MAX_DEPTH else message, final=True
        )


async def _retry(attempt: "Attempt", child: str, until: float | None) -> None:
    """The same child goes on from its failure, so that what it has done is not done again."""
    host, call = attempt.host, attempt.task.call
    past = None
    if call is None:
        past = await far_subflows.reopenable(host, child)
    else:
        await attempt.run.durable()
        with suppress(NotFound):
            await _insist(
                attempt.run, lambda: far_subflows.retry_child(host.services, decode(call)["project"], child)
            )
    attempt.check_not_draining()
    attempt.report(r.Waiting, until, child, attempt.task.gate, call, attempt.task.inputs)
    _root(host.services, attempt.run.ticket).family += 1
    if past is not None:
        past.machine.retry(time.time())
        host.runs.reopen(past)


async def _insist(run: "Run", request: Callable[[], Awaitable[object]]) -> None:
    """Asks another project's holder until there is one that answers, or this node stops."""
    while not run.host.services.draining:
        try:
            await request()
            return
        except Exception as error:
            if not (isinstance(error, Unavailable) or is_outage(error)):
                raise
        await asyncio.sleep(_PAUSE_SECONDS)


def watch(run: "Run", task: Task) -> None:
    assert task.child is not None
    run.children[task.child] = task
    if task.child not in run.host.services.tickets:
        run.spawn(_look_up(run, task, task.child))


def watch_again(parent: Ticket) -> None:
    """For when a child may have left this node."""
    if parent.run is None:
        parent.gate.wake(parent)
    else:
        for task in list(parent.run.children.values()):
            watch(parent.run, task)


async def _look_up(run: "Run", task: Task, child: str) -> None:
    """For a child that is yet to start in another project, runs on another node, or has ended unheard."""
    services = run.host.services
    await run.durable()
    try:
        found = await read_runs(services, [child])
    except BrokenVersion:
        return _watch_from_afar(run, child)
    if found and found[0].machine.state.finished is not None:
        return _deliver(run, outcome_of(child, found[0].row.project_id, found[0].machine.state))
    if not found and task.call is None:
        gone = r.Failure("NotFound", f"the subflow's run {child} has been deleted", final=True)
        return _deliver(run, Outcome(child, run.host.id, FAILED, None, gone))
    if not found and (stop := run.machine.state.stop) is not None and stop.error.type == r.RESTORED:
        return _deliver(run, Outcome(child, run.host.id, FAILED, None, stop.error))  # It may have run since.
    if not found and task.call is not None:
        call = await decoded(task.call)
        try:
            await _insist(run, lambda: far_subflows.start_child(services, call["project"], call))
        except HubError as error:
            message = run.host.secrets.mask.text(error.message)
            refused = r.Failure(type(error).__name__, printable(message, 10_000))
            return _deliver(run, Outcome(child, run.host.id, FAILED, None, refused))
    return _watch_from_afar(run, child)


def _watch_from_afar(run: "Run", child: str) -> None:
    services = run.host.services
    if child in run.children and child not in services.tickets:
        services.far_children[child] = run.id
        services.far_child_ended.set()


def child_finished(child: "Run", parent_id: str, outcome: Outcome) -> None:
    services = child.host.services
    parent = services.tickets.get(parent_id)
    if parent is not None and parent.gate.runs is child.host.runs:
        tell_parent(services, parent_id, outcome)
    else:
        services.in_background(_tell_once_stored(child, parent_id, outcome))


async def _tell_once_stored(child: "Run", parent_id: str, outcome: Outcome) -> None:
    """The parent is under another lease, so its commit could succeed where the child's fails."""
    services = child.host.services
    try:
        await child.durable()
    except Exception:
        # The child will be taken up again, perhaps on another node.
        services.far_children[child.id] = parent_id
        return services.far_child_ended.set()
    if parent_id in services.tickets:
        tell_parent(services, parent_id, outcome)
    else:
        await requests.hint(services.database.pool, requests.SUBFLOW_ENDED)


def tell_parent(services: "Services", parent_id: str, outcome: Outcome) -> None:
    if (parent := services.tickets.get(parent_id)) is None:
        return
    root = _root(services, parent)
    root.family = max(root.family - 1, 0)  # The count starts at zero after a restart.
    if root is parent and not root.family:
        root.ran_away = False  # Its clean-up steps may be subflows too.
    if parent.run is None:
        parent.gate.wake(parent)
    else:
        _deliver(parent.run, outcome)


def _deliver(run: "Run", outcome: Outcome) -> None:
    if task := run.children.pop(outcome.id, None):
        run.child_outcomes[outcome.id] = outcome
        run.machine.child_ended(task)
        run.pump()


async def cancel(run: "Run", task: Task) -> None:
    services, child = run.host.services, str(task.child)
    while child in run.children and not services.draining:
        if ticket := services.tickets.get(child):
            return await ticket.gate.runs.cancel(ticket)
        if task.call is None:
            return None
        try:
            return await _insist(
                run, lambda: far_subflows.cancel_run(services, decode(task.call or b"")["project"], child)
            )
        except BrokenVersion as error:
            left = r.Failure("Conflict", printable(error.message, 10_000), final=True, standing=True)
            return _deliver(run, Outcome(child, run.host.id, FAILED, None, left))
        except (Conflict, NotFound):
            await asyncio.sleep(_PAUSE_SECONDS)  # It has just ended, or it is only now being started.
