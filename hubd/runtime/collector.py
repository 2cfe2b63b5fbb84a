"""Keeps short the pauses that Python itself makes: for its cycle collector, and for other threads."""

import asyncio
import gc
import sys

from hubd.values import disposal

_LOOK_SECONDS = 10
# In collections of the middle generation, since the last full one.
_DUE, _OVERDUE = 20, 2000


async def keep_collecting() -> None:
    # What start-up loaded stays for good, so the collector need not look at it again.
    gc.freeze()
    gc.set_threshold(10_000, 2, _OVERDUE)
    # The event loop waits this long for a busy thread, after each of its system calls.
    sys.setswitchinterval(0.001)
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        # A full collection walks through every large value, so it waits until there is none.
        if gc.get_count()[2] >= _DUE and not disposal.holds_any():
            gc.collect()
