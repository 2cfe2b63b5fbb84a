"""Carries out the machine's commands that take time, and turns whatever goes wrong into a failure."""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import structlog
from msgspec.structs import replace

from hubd.engine import records as r
from hubd.engine import rules
from hubd.engine.machine import Do
from hubd.engine.tasks import SUSPENDED, Task
from hubd.errors import HubError, StepError
from hubd.runtime.attempt import Attempt, Postponed
from hubd.runtime.large_values import decode_ahead
from hubd.runtime.passed_secrets import adopt_from_result
from hubd.runtime.rejects import reject_row
from hubd.runtime.scope import error_value
from hubd.store.database import is_outage, patiently
from hubd.values.codec import encode
from hubd.values.durations import format_duration
from hubd.values.encoded import Encoded
from hubd.values.masking import Masker
from hubd.worker.protocol import printable

if TYPE_CHECKING:
    from hubd.runtime.run import Run

log = structlog.get_logger()
_OUTAGE_PAUSE = 0.5
_MAX_MESSAGE = 10_000


def failure_from(error: Exception, mask: Masker) -> r.Failure:
    """Errors are stored masked, as they go on to logs, lists and notifications."""

    def shown(text: str, limit: int = _MAX_MESSAGE) -> str:
        return printable(mask.text(text), limit)

    if isinstance(error, StepError):
        message, traceback = shown(error.message), shown(error.traceback)
        kind = printable(error.type, 200)
        return r.Failure(
            kind,
            message,
            traceback=traceback,
            in_doubt=error.in_doubt,
            final=error.final,
            details=encode({k: mask.value(v) for k, v in error.details.items()}) if error.details else None,
            retry_after=error.retry_after,
        )
    if not isinstance(error, HubError):
        log.error("a step failed by the hub's own fault", exc_info=error)
    return r.Failure(type(error).__name__, shown(str(error)))


async def carry_out(
    run: "Run", verb: Do, task: Task, lane: "asyncio.Task[None]", kind: type[Attempt] = Attempt
) -> None:
    """Ends in one report to the machine, unless the node is stopping or has lost the run."""
    machine = run.machine
    while True:
        if run.bulky:
            await decode_ahead(run, task.node.uses, task.frame, task)
        attempt = run.attempts[task] = kind.at(run, task, lane)
        timer = None
        try:
            if verb is Do.COLLECT:
                failure = await _collect(attempt)
            elif verb is Do.GIVE_UP or (machine.state.stop is not None and machine.stopping(task)):
                failure = machine.interruption(task)
            else:
                if run.version.libraries.missing:
                    await _wait_for_libraries(attempt)
                if task.node.stateful and task.node.effect == "internal":
                    timer = _limit_time(attempt)
                await (attempt.execute() if verb is Do.EXECUTE else attempt.expand())
                return None
        except Postponed:
            return None
        except asyncio.CancelledError:
            if attempt.stop_error is None or run.failure is not None or lane.uncancel():
                raise
            failure = _failure_of(attempt, attempt.stop_error)
        except Exception as error:
            if (run.failure is not None or run.lease.lost) and not isinstance(error, StepError):
                raise
            outage = is_outage(error) and not (attempt.called and task.node.effect == "side_effect")
            failure = None if outage else _failure_of(attempt, error)
        finally:
            attempt.committing = True
            del run.attempts[task]
            if timer is not None:
                timer.cancel()
            if attempt.session is not None:
                await attempt.session.close()
        if failure is not None:
            return await _fail(attempt, failure, counts=verb is Do.EXECUTE)
        if verb is Do.COLLECT and task.status != SUSPENDED:
            return None
        await asyncio.sleep(_OUTAGE_PAUSE)


async def _wait_for_libraries(attempt: Attempt) -> None:
    """Before the step takes a lock, uses up an attempt or starts its clock."""
    attempt.check_not_draining()
    await attempt.version.libraries.wait()
    attempt.check_not_draining()


def _limit_time(attempt: Attempt) -> asyncio.TimerHandle:
    """A list write is several pieces of work, and its timeout covers them all."""
    services = attempt.host.services
    seconds = attempt.timeout or services.settings.step_timeout
    error = StepError("Timeout", f"the step did not finish within {format_duration(seconds)}")
    return services.loop.call_later(seconds, attempt.stop, error)


async def _collect(attempt: Attempt) -> r.Failure | None:
    run, task = attempt.run, attempt.task
    outcome = None if task.child is None else run.child_outcomes[task.child]
    if outcome is None or outcome.error is None:
        if outcome is not None and outcome.project_id != run.host.id:
            await adopt_from_result(run.host, outcome)
        if storing := attempt.complete(outcome and outcome.result and Encoded(outcome.result)):
            await storing
        run.child_outcomes.pop(task.child or "", None)
        return None
    del run.child_outcomes[outcome.id]
    error = outcome.error
    if outcome.status == "cancelled" and run.machine.stopping(task):
        return replace(run.machine.interruption(task), unaccounted=error.unaccounted, standing=error.standing)
    if outcome.status == "cancelled" and task.until is not None and task.until <= time.time():
        return replace(
            error, type="Timeout", message="the subflow took longer than the step's timeout", final=False
        )
    return error


def _failure_of(attempt: Attempt, error: Exception) -> r.Failure:
    task, machine = attempt.task, attempt.run.machine
    failure = failure_from(error, attempt.host.secrets.mask)
    # An earlier attempt's doubt stays until a later one has really been made.
    in_doubt = failure.in_doubt if attempt.called else attempt.doubted
    if attempt.stop_error and machine.stopping(task):
        return replace(machine.interruption(task), in_doubt=in_doubt)
    if attempt.called and task.node.effect != "internal":
        # The function ran to its end, and only its output was refused.
        return replace(failure, in_doubt=in_doubt, standing=failure.final and task.node.effect != "pure")
    # What came from lists, variables or files may be different the next time. A server's refusal stands.
    may_change = task.node.stateful and failure.details is None
    return replace(failure, in_doubt=in_doubt, final=failure.final and not may_change)


async def _fail(attempt: Attempt, failure: r.Failure, *, counts: bool) -> None:
    run, task = attempt.run, attempt.task
    stopping = run.machine.stopping(task)
    if counts and not stopping:
        attempt.start()
    run.metrics.failed_attempts += 1
    record = rules.judge(task, failure, time.time(), stopping=stopping)
    attempt.stop_error = None
    if record.error.unaccounted:
        await _recall_inputs(attempt)
        if attempt.inputs is not None:
            record.inputs = await attempt.stored_inputs()
    elif task.item != r.WHOLE and record.retry_at is None and not stopping:
        try:
            if await patiently(lambda: _leave_out(attempt, record)):
                return
        except StepError as error:
            cause = run.host.secrets.mask.text(error.message)
            message = f"{record.error.message} (and the item could not be skipped: {cause})"
            record.error, record.skipped = (
                replace(record.error, message=printable(message, _MAX_MESSAGE)),
                False,
            )
    run.report(task, record)


async def _recall_inputs(attempt: Attempt) -> None:
    """Inputs are not stored with each intent. They follow from the run's records, and from what was kept."""
    if attempt.inputs is None:
        with suppress(StepError):
            if attempt.node.stateful:
                await attempt.open()
            await attempt.resolve_inputs()
        attempt.session = None


async def _leave_out(attempt: Attempt, record: r.Failed) -> bool:
    """Applies `on_failure: skip`. Gives whether it has reported the record, along with a reject."""
    each = attempt.node.for_each
    assert each is not None
    if each.config.on_failure != "skip":
        return False
    attempt.scope["error"] = error_value(record.error)
    session = attempt.session = attempt.new_session(for_reject=True)
    rejects = each.config.rejects
    try:
        await session.lock(session.staged_among(attempt.uses.lists) | ({rejects.list} if rejects else set()))
        await attempt.open(session)
        record.skipped = each.skip_if is None or bool(await attempt.evaluate(each.skip_if))
        if not record.skipped or rejects is None:
            return False
        await attempt.write(rejects.list, "append", [await reject_row(attempt, record.error)])
        await attempt.commit(record)
        return True
    finally:
        await session.close()
