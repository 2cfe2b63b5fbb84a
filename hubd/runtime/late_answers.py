"""The one thing that a node does for a project after losing its lease: it says how its calls ended."""

import asyncio
from typing import TYPE_CHECKING, Any

from hubd.engine import records as r
from hubd.engine.tasks import Task

if TYPE_CHECKING:
    from hubd.runtime.run import Run


def see_calls_out(run: "Run") -> None:
    """Lets the side effects that have left run to their end, and cuts everything else off."""
    begun = {
        (task, task.attempts): attempt.lane
        for task, attempt in run.attempts.items()
        if task.node.effect == "side_effect" and attempt.called
    }
    run.cancel(run.lanes.difference(begun.values()))
    run.host.runs.lanes -= run.lanes
    if begun or run.ends or run.sent_ends:
        run.host.services.in_background(_report(run, set(begun)))


async def _report(run: "Run", begun: set[tuple[Task, int]]) -> None:
    """Only a call that left proves that its intent was stored. Any other attempt of the same number may be
    the new holder's, and an answer for it would be a lie.
    """
    from hubd.runtime.operating import answer_when_possible

    await asyncio.gather(*run.lanes, return_exceptions=True)
    for task, attempt, record in run.sent_ends + run.ends:
        answer: dict[str, Any] = {
            "place": [task.frame.id, task.node.name, task.item, task.generation, attempt]
        }
        if isinstance(record, r.Completed):
            answer.update(went_through=True, output=record.output, route=record.route)
        elif isinstance(record, r.Failed) and not record.error.in_doubt:
            # A traceback comes from the function's own frames.
            if not ((task, attempt) in begun or record.error.traceback or record.error.standing):
                continue
            # A function that raised may be tried again, just as one that was never called.
            answer.update(went_through=record.error.standing)
        else:
            continue
        await answer_when_possible(run.host.services, run.host.name, run.id, answer)
