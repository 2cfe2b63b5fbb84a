"""Subflows that share their parent's transaction."""

import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hubd.engine import records as r
from hubd.engine.rerun import obstacle
from hubd.errors import HubError, StepError
from hubd.kinds.step import Subflow
from hubd.project.params import check_params, fit
from hubd.runtime import subflows
from hubd.runtime.gates import fingerprint
from hubd.runtime.past import read_runs
from hubd.runtime.transaction import LOST, Transaction
from hubd.store import table_chunks
from hubd.values.codec import check_size
from hubd.values.spool import references
from hubd.values.threaded import decoded, encoded

if TYPE_CHECKING:
    from hubd.runtime.attempt import Attempt


async def start(attempt: "Attempt", subflow: Subflow, transaction: Transaction) -> None:
    """After a rollback the same child runs again, so that its outside calls are not repeated."""
    host, child = attempt.host, attempt.task.child
    if child is None:
        return await subflows.start(attempt, subflow, transaction.invited)
    try:
        params = check_params(attempt.version.plan(subflow.flow), subflow.params, fit)
    except HubError as error:
        raise StepError(type(error).__name__, error.message) from None
    data = check_size(await encoded(params), "the parameters")
    params = await decoded(data)
    if tables := set(references(data)):
        await table_chunks.keep(host.services.database.pool, host.id, child, tables)
    await host.barrier()
    found = await read_runs(host.services, [child])
    attempt.check_not_draining()
    if not found:
        raise StepError("NotFound", f"the subflow's run {child} has been deleted", final=True)
    past, now = found[0], time.time()
    machine, state = past.machine, past.machine.state
    if state.finished is None or child in host.services.tickets:
        raise StepError("Conflict", f"the subflow's run {child} is running by itself")
    if state.failure is not None and state.failure.type != LOST:
        # An obstacle that can be confirmed has been, since it was one to the parent's retry too.
        if (why := obstacle(state.main)) and not why.confirmable:
            raise StepError("Conflict", f"the subflow's run {child} cannot go on, as {why}", final=True)
        machine.retry(now)
    machine.record(replace(state.begun, params=data))
    machine.record(r.Rewound(now, tuple(transaction.committed)))
    past.params = params
    past.tables |= tables
    transaction.invited.add(child)
    attempt.report(r.Waiting, attempt.timeout and now + attempt.timeout, child, fingerprint(attempt))
    host.runs.reopen(past)
    return None
