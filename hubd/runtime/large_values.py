"""Decodes a run's large values before a step needs them, so that they do not hold up the event loop."""

import asyncio
from typing import TYPE_CHECKING

import msgspec

from hubd.engine.records import WHOLE
from hubd.engine.tasks import Frame, Task
from hubd.project.plan import Uses
from hubd.runtime.scope import stored_output
from hubd.values.large import LARGE_BYTES
from hubd.values.threaded import decoded

if TYPE_CHECKING:
    from hubd.runtime.run import Run


async def decode_ahead(run: "Run", uses: Uses, frame: Frame, task: Task | None) -> None:
    """Leaves the large values that `scope_for` is about to need where it looks for them."""
    run.decoding = run.decoding or asyncio.Lock()
    for source in map(frame.find, uses.steps - uses.handed_on):
        if (data := _undecoded(source)) is not None:
            async with run.decoding:
                if _undecoded(source) is data:
                    value = await decoded(data)
                    if _undecoded(source) is data:
                        source.value = value
    loop = frame.tasks[task.node.name].loop if task is not None and task.item != WHOLE else None
    if loop is not None and loop.values is None:
        async with run.decoding:
            if loop.values is None:
                loop.values = await decoded(loop.items)


def _undecoded(task: Task) -> bytes | None:
    data = stored_output(task) if task.value is msgspec.UNSET else None
    return data if data and len(data) > LARGE_BYTES else None
