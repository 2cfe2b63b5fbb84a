"""How many runs one Postgres can store: the checkpoints of three-step runs, with no hub to wait for.

Each writer stands for a node. It sends the batches that 64 callers make, under a lease of its own.
"""

import argparse
import asyncio
import time

import asyncpg
import psutil
from harness import print_table, scratch

from hubd.runtime.run_ids import new_run_id
from hubd.store import checkpoint, leases
from hubd.store.committer import Committer, Outbox
from hubd.store.database import Database
from hubd.store.migrate import migrate
from hubd.store.private import PrivatePostgres

COMMITS_A_RUN = 4
RECORDS = bytes(range(90))


async def store_runs(committer: Committer, lease: leases.Lease, at_once: int, until: float) -> int:
    """Each batch begins `at_once` runs, takes twice as many a step further, and ends as many as it begins."""
    waves: list[list[str]] = []
    ended = 0
    while (now := time.time()) < until:
        waves = [[new_run_id(now) for _ in range(at_once)], *waves[: COMMITS_A_RUN - 1]]
        outbox, row = (
            Outbox(committer, lease),
            (lease.project_id, "flow", 1, "call", None, now, '{"x":0}', None),
        )
        outbox.rows += [
            (checkpoint.JOURNAL, (run, seq, RECORDS)) for seq, wave in enumerate(waves) for run in wave
        ]
        outbox.rows += [(checkpoint.BEGIN_RUN, (run, *row, "running", None, False)) for run in waves[0]]
        for run in waves[-1] if len(waves) == COMMITS_A_RUN else ():
            outbox.rows.append((checkpoint.LEAVE_LIVE, (run,)))
            outbox.rows.append((checkpoint.FINISH_RUN, (run, *row, "completed", now, True, False, None)))
            ended += 1
        await outbox.durable()
    return ended


def postgres_seconds() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


async def measure(url: str, writers: int, at_once: int, seconds: int) -> list[str]:
    async with asyncpg.create_pool(url, min_size=1) as pool:
        database = Database(url, "node")
        await database.open()
        committers = [Committer(database) for _ in range(writers)]
        running = [asyncio.create_task(committer.run()) for committer in committers]
        held = []
        for number in range(writers):
            name = f"p{writers}-{at_once}-{number}"
            project = await pool.fetchval("insert into hubd.projects (name) values ($1) returning id", name)
            held.append(await leases.take(pool, project, "node", 3600))
        until, before = time.time() + seconds, postgres_seconds()
        stores = (store_runs(*pair, at_once, until) for pair in zip(committers, held, strict=True))
        runs = sum(await asyncio.gather(*stores))
        used = postgres_seconds() - before
        for task in running:
            task.cancel()
        database.close()
    return [
        str(writers),
        str(at_once * COMMITS_A_RUN),
        f"{runs / seconds:,.0f}",
        f"{used / runs * 1e6:.0f} µs",
    ]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=6)
    seconds = parser.parse_args().seconds
    with scratch() as folder:
        postgres = PrivatePostgres(folder)
        url = await postgres.start()
        try:
            await migrate(url)
            rows = [await measure(url, *case, seconds) for case in ((1, 8), (2, 8), (4, 8), (4, 64))]
        finally:
            await postgres.stop()
    print_table(["Writers", "Checkpoints a commit", "Runs a second", "Postgres's CPU for a run"], rows)


if __name__ == "__main__":
    asyncio.run(main())
