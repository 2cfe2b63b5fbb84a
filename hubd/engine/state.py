"""The state of a run, which only records change. Nothing here decides what happens next."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from hubd.engine import records as r
from hubd.engine import rules
from hubd.engine.rerun import reset_for_retry, resume_if_answered
from hubd.engine.rewind import mark_rolled_back, rewind
from hubd.engine.tasks import (
    CANCELLED,
    COMPENSATED,
    COMPLETED,
    FAILED,
    NEVER_SENT,
    ROLLED_BACK,
    RUNNING,
    SKIPPED,
    SUSPENDED,
    UNDO_FAILED,
    WENT_THROUGH,
    Frame,
    Loop,
    Task,
)
from hubd.project.plan import CHECK, Plan


class RunState:
    def __init__(self, plan: Plan, history: Iterable[r.Record] = ()) -> None:
        # None of these is a default on the class, which would make each reading of it slower.
        self.plan = plan
        self.begun: r.Begun
        self.started_at: float | None = None
        # Unlike `started_at`, this begins anew when a finished run is retried.
        self.admitted_at: float | None = None
        self.deadline: float | None = None
        self.stop: r.Stopping | None = None
        self.failure: r.Failure | None = None
        self.finished: r.Finished | None = None
        self.given_up = False
        self.retries = 0
        self.retried_after: r.Failure | None = None
        self.retry_at: float | None = None
        # Since a step last ended.
        self.recoveries = 0
        # How often its transaction has started over, and whether that has begun to commit.
        self.rewinds = 0
        self.committing = False
        self.main = Frame(0, plan.main)
        self.frames = [self.main]
        # Tasks that have a compensation or staged writes, oldest first.
        self.undoable: list[Task] = []
        self.staged: list[Task] = []
        self.unaccounted: list[Task] = []
        for record in history:
            self.apply(record)

    def apply(self, record: r.Record) -> None:
        if isinstance(record, r.TaskRecord):
            task = self.frames[record.frame].task(record.step, record.item)
            TASK_RULES[type(record)](self, task, record)
        else:
            _RUN_RULES[type(record)](self, record)

    @property
    def standing(self) -> bool:
        """Whether the run has left an effect or a write behind."""
        return any(map(_stands, self._work()))

    @property
    def harmless_to_repeat(self) -> bool:
        """Whether all that it has left behind is the work of idempotent steps, such as reading a file."""
        left = filter(_stands, self._work())
        return not self.unaccounted and all(task.node.effect == "idempotent" for task in left)

    def _work(self) -> Iterator[Task]:
        frames = (frame for frame in self.frames if not frame.undoes)
        return (part for frame in frames for task in frame.tasks.values() for part in task.parts())

    def discard(self) -> None:
        """Breaks the cycles between frames and tasks, which spares the collector a pass a run."""
        for frame in self.frames:
            frame.tasks.clear()


def _stands(task: Task) -> bool:
    if task.error is not None:
        return task.error.standing or task.error.unaccounted
    if task.status != COMPLETED or task.node.effect == "pure" or task.undone == COMPENSATED:
        return False
    if (task.node.effect == "internal" or task.provisional) and not task.child:
        return task.undone != ROLLED_BACK and task.node.seals is None and not task.node.action.rests
    return True


def _begun(state: RunState, record: r.Begun) -> None:
    state.begun = record
    if state.main.committed is None and (record.shared or state.plan.transactional):
        state.main.committed = set()


def _admitted(state: RunState, record: r.Admitted) -> None:
    state.admitted_at = record.at
    state.started_at = state.started_at or record.at
    if state.plan.timeout is not None and not state.given_up:
        state.deadline = record.at + state.plan.timeout


def _recovered(state: RunState, record: r.Recovered) -> None:
    state.recoveries += 1


def _stopping(state: RunState, record: r.Stopping) -> None:
    state.stop = record
    state.retry_at = None
    if state.failure is None or record.reason == r.Halt.CANCEL:
        state.failure = record.error


def _retried(state: RunState, record: r.Retried) -> None:
    reset_for_retry(state.main)
    if state.main.committed is not None:
        rewind(state.main, retrying=True)
        state.rewinds, state.committing = 0, False
    state.undoable = [task for task in state.undoable if _is_current(task)]
    state.staged = []
    state.retried_after = state.failure
    state.stop = state.failure = state.finished = None
    state.retry_at = record.until
    state.given_up = False
    state.recoveries = 0
    if record.until is None:
        state.admitted_at = state.deadline = None
    else:
        state.retries += 1


def _rolled_back(state: RunState, record: r.RolledBack) -> None:
    mark_rolled_back(state.main, state.unaccounted)
    state.committing = False


def _rewound(state: RunState, record: r.Rewound) -> None:
    state.main.committed = set(record.committed)
    rewind(state.main, retrying=False)
    state.undoable = [task for task in state.undoable if _is_current(task)]
    state.rewinds += 1
    state.committing = False
    if state.finished is not None:
        state.stop = state.failure = state.finished = state.admitted_at = state.deadline = None
    elif state.admitted_at is not None and state.plan.timeout is not None:
        state.deadline = state.admitted_at + state.plan.timeout


def _note_commit(state: RunState, what: str) -> None:
    assert state.main.committed is not None
    if what == CHECK:
        state.committing = state.stop is None
        state.deadline = None
    else:
        state.main.committed.add(what)


def _given_up(state: RunState, record: r.GivenUp) -> None:
    state.given_up = True
    state.stop = state.finished = state.admitted_at = state.deadline = None
    state.recoveries = 0
    for task in state.undoable:
        if task.undone == UNDO_FAILED and task.undo is not None and resume_if_answered(task.undo):
            task.undone = None


def _is_current(task: Task) -> bool:
    step = task.frame.tasks[task.node.name]
    kept = step if task.item == r.WHOLE else step.loop and step.loop.tasks.get(task.item)
    return kept is task and task.status == COMPLETED


def _finished(state: RunState, record: r.Finished) -> None:
    state.finished = record


def _started(state: RunState, task: Task, record: r.Started) -> None:
    task.status = RUNNING
    task.attempts += 1
    task.error = task.until = None
    task.kept = record.kept or task.kept
    if task.started_at is None:
        task.started_at = record.at


def _completed(state: RunState, task: Task, record: r.Completed) -> None:
    task.status = COMPLETED
    task.ended_at = record.at
    task.output = record.output
    task.route = record.route
    task.cached = record.cached
    task.gate = task.gate if record.gate is None else record.gate
    task.restored = record.restored
    state.recoveries = 0
    if record.staged is not None:
        _stage(state, task, record.staged)
    if task.node.compensate is not None and not task.iterates:
        task.inputs = record.inputs or task.inputs
        state.undoable.append(task)
    if task.node.seals is not None:
        _end_group(state, task)
    elif task.node.commits is not None:
        _note_commit(state, task.node.commits)


def _failed(state: RunState, task: Task, record: r.Failed) -> None:
    error = task.error = record.error
    task.failures += 1
    state.recoveries = 0
    if record.retry_at is not None:
        task.status = SUSPENDED
        task.until = record.retry_at
        return
    task.status = CANCELLED if error.cancelled and not error.unaccounted else FAILED
    task.ended_at = record.at
    task.left_out = record.skipped
    task.cut_short = state.stop is not None and task.frame is state.main and task.item == r.WHOLE
    if record.staged is not None:
        _stage(state, task, record.staged)
    if error.unaccounted and not task.iterates:
        task.inputs = record.inputs or task.inputs
        state.unaccounted.append(task)
        if task.node.compensate is not None:
            state.undoable.append(task)  # It keeps its turn, in case it went through.
    counts = task.frame is state.main or error.unaccounted
    if state.failure is None and counts and task.item == r.WHOLE and task.faulted:
        state.failure = error
    if task.node.seals is not None:
        _end_group(state, task)


def _stage(state: RunState, task: Task, writes: bytes) -> None:
    task.staged = writes
    state.staged.append(task)


def _skipped(state: RunState, task: Task, record: r.Skipped) -> None:
    task.status = SKIPPED
    task.why = record.why
    task.error = task.until = None
    if task.node.seals is not None:
        _end_group(state, task)


def _end_group(state: RunState, seal: Task) -> None:
    group = seal.node.seals
    assert group is not None
    state.staged = [task for task in state.staged if task.node.group is not group]
    for name in group.members:
        for task in state.main.task(name).with_items():
            if seal.status == COMPLETED:
                task.sealed = True
            elif group.policy == "rollback" and not task.sealed and (task.status == COMPLETED or task.staged):
                task.undone = ROLLED_BACK
                task.output = None
                task.value = msgspec.UNSET


def _expanded(state: RunState, task: Task, record: r.Expanded) -> None:
    task.status = RUNNING
    task.started_at = record.at
    task.error = task.until = None
    task.loop = Loop(record.items, record.count)
    if task.shelved is not None:
        task.loop.tasks = {index: item for index, item in task.shelved.tasks.items() if index < record.count}
        task.shelved = None


def _waiting(state: RunState, task: Task, record: r.Waiting) -> None:
    task.status = SUSPENDED
    task.until = record.until
    task.child = record.child
    task.gate = record.gate
    task.call = record.call
    task.inputs = record.inputs


def _opened(state: RunState, task: Task, record: r.Opened) -> None:
    block = task.node.compensate if record.undo else task.node.on_error
    assert block is not None
    frame = Frame(len(state.frames), block, task, record.undo)
    state.frames.append(frame)
    if record.undo:
        task.undo = frame
    else:
        task.handling = frame


def _undone(state: RunState, task: Task, record: r.Undone) -> None:
    task.undone = COMPENSATED if record.succeeded else UNDO_FAILED


def _resolved(state: RunState, task: Task, record: r.Resolved) -> None:
    assert task.error is not None and state.failure is not None
    state.unaccounted.remove(task)
    task.answer = WENT_THROUGH if record.went_through else NEVER_SENT
    commits = task.node.commits
    unknown_output = record.went_through and record.output is None and commits is None
    if commits is not None and record.went_through:
        _note_commit(state, commits)
    elif commits is not None:
        mark_rolled_back(state.main, state.unaccounted)
    if record.went_through and not unknown_output:
        task.status, task.error = COMPLETED, None
        task.output, task.route = record.output, record.route
    else:
        task.error = _accounted(task.error, standing=unknown_output)
    step = task.frame.tasks[task.node.name]
    if step is not task and step.error is not None:
        step.answer = task.answer
        if not any(other.node is task.node and other.frame is task.frame for other in state.unaccounted):
            step.error = _accounted(step.error, standing=unknown_output)
    if not state.unaccounted and state.failure.unaccounted:
        state.failure = _accounted(state.failure, standing=unknown_output)
    for frame in task.frame.owners():
        frame.answered = True
        if frame.undoes and frame.owner is not None and rules.succeeded(frame):
            frame.owner.undone = COMPENSATED


def _accounted(error: r.Failure, *, standing: bool) -> r.Failure:
    return replace(error, unaccounted=False, in_doubt=False, final=False, standing=standing or error.standing)


_RUN_RULES: dict[type[r.Record], Callable[[RunState, Any], None]] = {
    r.Begun: _begun,
    r.Admitted: _admitted,
    r.Recovered: _recovered,
    r.Stopping: _stopping,
    r.Retried: _retried,
    r.Finished: _finished,
    r.GivenUp: _given_up,
    r.RolledBack: _rolled_back,
    r.Rewound: _rewound,
}
TASK_RULES: dict[type[r.Record], Callable[[RunState, Task, Any], None]] = {
    r.Started: _started,
    r.Completed: _completed,
    r.Failed: _failed,
    r.Skipped: _skipped,
    r.Expanded: _expanded,
    r.Waiting: _waiting,
    r.Opened: _opened,
    r.Undone: _undone,
    r.Resolved: _resolved,
}
