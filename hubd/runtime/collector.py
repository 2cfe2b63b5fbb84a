"""Keeps short and rare the pauses that Python makes for its cycle collector, and for other threads."""

import asyncio
import gc
import sys
import time

from hubd.runtime.elector import Elector
from hubd.values import disposal

_LOOK_SECONDS = 10
_NEVER = 2**31 - 1
_SPARE_BLOCKS = 200_000
# Unless memory grows, a full collection of 10 ms is followed by a quarter of an hour without one.
_REST_FOR_EACH_SECOND = 90_000
_FIRST_REST_SECONDS = 900
# How long one that is due waits for a lull.
_PATIENCE_SECONDS = 600


async def keep_collecting(elector: Elector) -> None:
    """A full collection stops everything, for as long as there are objects. So it waits for a reason."""
    # What start-up loaded stays for good, so the collector need not look at it again.
    gc.freeze()
    gc.set_threshold(10_000, 2, _NEVER)
    # The event loop waits this long for a busy thread, after each of its system calls.
    sys.setswitchinterval(0.001)
    loaded = elector.services.versions.by_digest
    versions, usual, rested_at = len(loaded), sys.getallocatedblocks(), time.monotonic() + _FIRST_REST_SECONDS
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        if not gc.get_count()[2]:
            continue  # Nothing has grown old since the last one.
        blocks = sys.getallocatedblocks()
        if len(loaded) > versions:
            usual = blocks  # New plans are no garbage.
        versions, growth = len(loaded), blocks / (usual + _SPARE_BLOCKS)
        lull = not disposal.holds_any() and all(host.quiet for host in elector.hosts.values())
        overdue = (
            growth > 3 and not disposal.holds_any()
        ) or time.monotonic() > rested_at + _PATIENCE_SECONDS
        if overdue or (lull and (growth > 1.5 or time.monotonic() > rested_at)):
            began = time.monotonic()
            gc.collect()
            usual, rested_at = (
                sys.getallocatedblocks(),
                began + (time.monotonic() - began) * _REST_FOR_EACH_SECOND,
            )
