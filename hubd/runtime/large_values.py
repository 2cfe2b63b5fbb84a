"""Decodes a run's large values before a step needs them, so that they do not hold up the event loop."""

import asyncio
from typing import TYPE_CHECKING

import msgspec

from hubd.engine.records import WHOLE
from hubd.engine.state import RunState
from hubd.engine.tasks import Frame, Task
from hubd.project.plan import Uses
from hubd.runtime.scope import read_output
from hubd.values.disposal import dispose_later
from hubd.values.large import LARGE_BYTES
from hubd.values.threaded import apart, decoded

if TYPE_CHECKING:
    from hubd.runtime.run import Run

# Decoding this many outputs takes a few milliseconds.
MANY_ITEMS = 2000


async def decode_ahead(run: "Run", uses: Uses, frame: Frame, task: Task | None) -> None:
    """Leaves the large values that `scope_for` is about to need where it looks for them."""
    named = map(frame.find, uses.steps)
    sources = [
        source for source in named if source.node.name not in uses.handed_on or source.loop is not None
    ]
    sources += [around.owner for around in frame.owners() if around.undoes and around.owner]
    for source in sources:
        if _is_large(source):
            async with _one_at_a_time(run):
                await _decode_output(source)
    loop = frame.tasks[task.node.name].loop if task is not None and task.item != WHOLE else None
    if loop is not None and loop.values is None:
        async with _one_at_a_time(run):
            if loop.values is None:
                loop.values = await decoded(loop.items)
    if "trigger" in uses.extras and run.decoded_trigger is None:
        run.decoded_trigger = await decoded(run.machine.state.begun.trigger)


def _one_at_a_time(run: "Run") -> asyncio.Lock:
    run.decoding = run.decoding or asyncio.Lock()
    return run.decoding


def _is_large(task: Task) -> bool:
    if task.value is not msgspec.UNSET or not task.has_output:
        return False
    if task.loop is None:
        return len(task.output or b"") > LARGE_BYTES
    items = task.loop.tasks.values()
    return len(items) > MANY_ITEMS or sum([len(item.output or b"") for item in items]) > LARGE_BYTES


async def _decode_output(task: Task) -> None:
    if not _is_large(task):
        return
    stored = task.output, task.loop, task.ended_at
    value = await apart(read_output, task)
    # A group may have been rolled back meanwhile.
    if _is_large(task) and stored == (task.output, task.loop, task.ended_at):
        task.value = value


def forget(state: RunState) -> None:
    """Frees a run's tasks. A long loop's go bit by bit."""
    for frame in state.frames:
        for task in frame.tasks.values():
            if task.loop is not None and task.loop.count > MANY_ITEMS:
                dispose_later(task.loop.tasks)
    state.discard()
