"""The values behind the names in a step's formulas, but for lists and variables."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

import msgspec

from hubd.engine.records import WHOLE, Failure
from hubd.engine.tasks import COMPLETED, Frame, Task
from hubd.project.plan import Uses
from hubd.values.codec import decode
from hubd.values.encoded import Encoded

if TYPE_CHECKING:
    from hubd.runtime.run import Run


def stored_output(task: Task) -> bytes | None:
    """None also for a step with `for_each`, whose items hold its output."""
    return task.output if task.has_output else None


def output_of(task: Task) -> Any:
    """Always read from what was stored, so that it is the same after a restart as without one."""
    if task.value is not msgspec.UNSET:
        return task.value
    if not task.has_output:
        return None
    task.value = read_output(task)
    return task.value


def read_output(task: Task) -> Any:
    """Of a completed task. It changes nothing, so a thread may call it."""
    if task.loop is None:
        return None if task.output is None else decode(task.output)
    items = map(task.loop.tasks.__getitem__, range(task.loop.count))
    return [read_output(item) if item.has_output else None for item in items if item.status == COMPLETED]


def item_of(task: Task) -> Any:
    loop = task.frame.tasks[task.node.name].loop
    assert loop is not None
    if loop.values is None:
        loop.values = decode(loop.items)
    return loop.values[task.item]


def error_value(error: Failure) -> dict[str, Any]:
    item = None if error.item == WHOLE else error.item
    details = decode(error.details) if error.details else {"status": None, "data": None}
    return {"step": error.step, "type": error.type, "message": error.message, "item": item, **details}


def idempotency_key(run_id: str, task: Task) -> str:
    if task.item == WHOLE and not task.generation and task.frame.owner is None:
        return f"{run_id}.{task.node.tag}"
    return f"{run_id}.{task.frame.id}.{task.node.tag}.{task.item + 1}.{task.generation}"


def scope_for(run: "Run", uses: Uses, frame: Frame, task: Task | None) -> dict[str, Any]:
    scope = {}
    for name in uses.steps:
        source = frame.tasks.get(name) or frame.find(name)
        data = stored_output(source) if name in uses.handed_on else None
        scope[name] = output_of(source) if data is None else Encoded(data)
    if uses.extras:
        if "steps" in uses.extras:
            scope["steps"] = dict(scope)
        _add_extras(scope, run, uses.extras, frame, task)
    scope["params"] = run.params
    return scope


def _add_extras(scope: dict[str, Any], run: "Run", extras: set[str], frame: Frame, task: Task | None) -> None:
    state = run.machine.state
    if "trigger" in extras:
        scope["trigger"] = run.trigger
    if "run" in extras:
        started_at = datetime.fromtimestamp(
            state.started_at or run.row.created_at, run.version.project.timezone
        )
        scope["run"] = {"id": run.row.id, "started_at": started_at}
    if task is None:
        return
    if "idempotency_key" in extras:
        scope["idempotency_key"] = idempotency_key(run.row.id, task)
    for around in reversed(list(frame.owners())):
        owner = around.owner
        assert owner is not None
        if around.undoes:
            scope["output"] = output_of(owner)
        elif owner.error is not None:
            scope["error"] = error_value(owner.error)
        if owner.item != WHOLE:
            scope["item"], scope["index"] = item_of(owner), owner.item
    if task.item != WHOLE and not extras.isdisjoint(("item", "index")):
        scope["item"], scope["index"] = item_of(task), task.item
