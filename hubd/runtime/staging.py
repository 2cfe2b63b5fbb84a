"""The writes of a rollback group: set aside with each member's checkpoint, and published at its end."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from hubd.engine import records as r
from hubd.engine.tasks import COMPLETED, PENDING, Task
from hubd.errors import StepError
from hubd.kinds.step import WriteMode
from hubd.project.plan import Group, Node, Uses
from hubd.runtime.data import ProjectData
from hubd.runtime.session import Session, Writes
from hubd.values.codec import check_size, decode, encode
from hubd.values.large import LARGE_BYTES
from hubd.values.threaded import decoded, encoded

if TYPE_CHECKING:
    from hubd.runtime.attempt import Attempt
    from hubd.runtime.run import Run


@dataclass
class Stage:
    """What the run's open groups have staged, kept up so that each member need not read it all again."""

    tasks: list[Task]
    seen: int = 0
    writes: dict[Group | None, Writes] = field(default_factory=dict)
    # Large writes, and what a thread has decoded them to.
    decoded: dict[Task, tuple[bytes, Any]] = field(default_factory=dict)


def staged(run: "Run", node: Node) -> Writes | None:
    """What the node's group has written so far, if it is a rollback group."""
    if node.group is None or node.group.policy != "rollback":
        return None
    return _staged_by(run, node.group)


def _staged_by(run: "Run", group: Group) -> Writes:
    tasks = run.machine.state.staged
    if run.stage is None or run.stage.tasks is not tasks:
        run.stage = Stage(tasks)
    stage = run.stage
    for task in tasks[stage.seen :]:
        assert task.staged is not None
        data, value = stage.decoded.pop(task, (b"", ()))
        lists, variables, _ = value if data is task.staged else decode(task.staged)
        writes = stage.writes.setdefault(task.node.group, Writes())
        writes.lists += lists
        writes.variables.update(variables)
    stage.seen = len(tasks)
    writes = stage.writes.setdefault(group, Writes())
    writes.latest = partial(_staged_by, run, group)
    return writes


def write_untried(session: Session, name: str, mode: WriteMode, rows: Any) -> dict[str, Any]:
    """Trying each item's write on top of all earlier ones would take quadratic time."""
    session.writes.lists.append((name, mode, rows))
    count = 0 if rows is None else 1 if isinstance(rows, dict) else len(rows)
    return {"rows": count, "changed": None}


def basis(data: ProjectData, uses: Uses) -> list[Any]:
    """The committed state that a step reads."""
    revisions = [data.revision(name) for name in sorted(uses.lists)]
    return [revisions, [data.stored_variables.get(name) for name in sorted(uses.variables)]]


async def set_aside(attempt: "Attempt", session: Session) -> bytes | None:
    writes = session.writes
    if not writes.lists and not writes.variables:
        return None
    data = await encoded([writes.lists, writes.variables, basis(session.data, attempt.uses)])
    await attempt.run.keep_tables(check_size(data, f"the writes of step '{attempt.node.name}'"))
    if len(data) > LARGE_BYTES and (stage := attempt.run.stage) is not None:
        stage.decoded[attempt.task] = data, await decoded(data)
    return data


async def lock_all(session: Session, all_uses: list[Uses]) -> None:
    await session.lock(
        (name for uses in all_uses for name in uses.lists | uses.writes_lists),
        (name for uses in all_uses for name in uses.variables | uses.sets_variables),
    )


async def publish(seal: "Attempt") -> None:
    """Makes all the writes in one transaction. One whose basis has changed is computed again."""
    tasks = [task for task in seal.run.machine.state.staged if task.node.group is seal.node.seals]
    session = seal.session = seal.new_session()
    await lock_all(session, [node.uses for node in {task.node for task in tasks}])
    seal.start()
    # A publication that was cut off may have revised outputs, which the staged writes then don't match.
    stale = seal.task.attempts > 1
    writers = {task.node.name for task in tasks if task.status == COMPLETED}
    revised: set[str] = set()
    for task in tasks:
        assert task.staged is not None
        lists, variables, read = await decoded(task.staged)
        uses = task.node.uses
        stale = stale or read != basis(session.data, uses)
        if stale and (uses.lists or uses.variables or uses.steps & writers) and task.status == COMPLETED:
            output = await _write_again(seal, session, task)
            if output != task.output:
                if task.node.name not in revised:
                    revised.add(task.node.name)
                    _check_unused(seal.run, task.node.name, writers)
                _revise(seal.run, task, output)
            continue
        for name, mode, rows in lists:
            await session.write(name, mode, rows, seal.job)
        session.writes.variables.update(variables)
    await seal.commit(seal.record(r.Completed))


def _conflict(detail: str) -> StepError:
    return StepError("Conflict", f"another writer changed what the group had read, and {detail}")


async def _write_again(seal: "Attempt", session: Session, task: Task) -> bytes:
    node = task.node
    again = seal.at(seal.run, task)
    again.started = True
    await again.open(session)
    when = node.when if node.for_each is None else node.for_each.when
    if when is not None and not await again.evaluate(when):
        raise _conflict(f"the `when` of step '{node.name}' is no longer true")
    return encode(await node.action.run(again, await again.resolve_inputs()))


def _check_unused(run: "Run", name: str, writers: set[str]) -> None:
    """Writes can be computed again from a step's new output, but nothing else that has used the old one."""
    for frame in run.machine.state.frames:
        for task in frame.tasks.values():
            node = task.node
            ran = task.status != PENDING and task.why in (None, r.Skip.PASSED_OVER)
            if not ran or name not in node.uses.steps:
                continue
            once = (node.for_each.over, node.when) if node.for_each else ()
            if node.name not in writers or any(f and f.names & {name, "steps"} for f in once):
                raise _conflict(f"step '{node.name}' has already used the output of '{name}'")


def _revise(run: "Run", task: Task, output: bytes) -> None:
    assert task.ended_at is not None
    where = task.frame.id, task.node.name, task.item
    run.machine.record(r.Completed(task.ended_at, *where, output, task.route, task.inputs))
    task.value = task.frame.tasks[task.node.name].value = msgspec.UNSET
