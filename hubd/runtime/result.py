"""The result of a run whose steps have all ended well."""

import time
from typing import TYPE_CHECKING, Any

from hubd.engine.records import Halt, Skip
from hubd.errors import StepError
from hubd.project.plan import LISTS
from hubd.runtime import large_values
from hubd.runtime.evaluator import Evaluator
from hubd.runtime.lanes import failure_from
from hubd.runtime.scope import output_of, scope_for, stored_output
from hubd.runtime.session import Session
from hubd.store.database import patiently
from hubd.values import threaded
from hubd.values.codec import check_size, encode

if TYPE_CHECKING:
    from hubd.runtime.run import Run


async def conclude(run: "Run") -> None:
    machine = run.machine
    plan = machine.state.plan
    try:
        result = plan.result_step and stored_output(machine.state.main.tasks[plan.result_step])
        if not result:
            result = await encoded(run)
            await run.keep_tables(result)
    except Exception as error:
        machine.halt(time.time(), Halt.NO_RESULT, failure_from(error, run.host.secrets.mask))
    else:
        machine.conclude(time.time(), result)


async def encoded(run: "Run") -> bytes:
    value = await patiently(lambda: _value(run))
    return check_size(await threaded.encoded(value) if run.bulky else encode(value), "the run's result")


async def _value(run: "Run") -> Any:
    plan, main = run.machine.state.plan, run.machine.state.main
    if plan.result is not None:
        uses = plan.result_uses
        if run.bulky:
            await large_values.decode_ahead(run, uses, main, None)
        evaluator = Evaluator(run.host, run.version, plan.name, uses, scope_for(run, uses, main, None))
        evaluator.pinned = run.pinned
        try:
            if uses.stateful:
                await evaluator.open(await _session(evaluator, run))
            return await evaluator.evaluate(plan.result)
        except StepError as error:
            # A run that `continue_if` or a branch has cut short is complete, even with nothing to show.
            untaken = {name for name, task in main.tasks.items() if task.why == Skip.NOT_TAKEN}
            if uses.steps & untaken and (uses.steps <= untaken or untaken.issuperset(plan.finals)):
                return None
            raise StepError(error.type, f"result: {error.message}") from None
        finally:
            if evaluator.session is not None:
                await evaluator.session.close()
    if plan.style == "list":
        return output_of(main.tasks[plan.finals[-1]])
    if plan.style == "graph":
        return {name: output_of(main.tasks[name]) for name in plan.finals}
    flat = dict(run.params)
    for name in plan.main.nodes:
        if isinstance(output := output_of(main.tasks[name]), dict):
            flat.update({f"{name}.{key}": value for key, value in output.items()})
    return flat


async def _session(evaluator: Evaluator, run: "Run") -> Session:
    """Until the commit, a result sees the writes that its transaction holds."""
    member = run.member
    held = None if member is None or LISTS in member.transaction.committed else member.transaction.writes
    session = evaluator.session = Session(run.host, run.version.project, earlier=held)
    await session.lock(session.staged_among(evaluator.uses.lists))
    return session
