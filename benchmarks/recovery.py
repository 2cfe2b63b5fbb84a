"""How soon another node takes over, and how soon a restarted hub has finished what it had begun."""

import argparse
import asyncio
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import BenchmarkError, Endpoint, Hub, hub_in, load, print_table, scratch, start_runs, wait_until

from hubd.store.private import PrivatePostgres

YAML = """
name: work
flows:
  one: {triggers: [call], steps: [{handler: fn.one}]}
  stuck:
    triggers: [call]
    steps: [{handler: fn.stuck, effect: idempotent, timeout: 1h}, {handler: fn.one}]
"""
CODE = """
import asyncio, os
def one(): return 1
async def stuck():
    if os.path.exists({flag!r}):
        await asyncio.sleep(3600)
"""
TTL = 10


def files(flag: Path) -> dict[str, str]:
    return {"project.yaml": YAML, "fn.py": CODE.format(flag=str(flag))}


@contextmanager
def two_nodes() -> Iterator[tuple[Hub, Hub]]:
    """The first holds the project."""
    with scratch() as folder, ExitStack() as stack:
        postgres = PrivatePostgres(folder)
        url = asyncio.run(postgres.start())
        stack.callback(lambda: asyncio.run(postgres.stop()))
        holder, other = (stack.enter_context(hub_in(folder / name, "--database-url", url)) for name in "ab")
        holder.deploy(files(folder / "flag"))
        other.call("work", "one")
        yield holder, other


def takeover(stop: str, pause: float) -> float:
    """From the signal until a call to the other node has completed. No step is running, so nothing drains."""
    with two_nodes() as (holder, other):
        time.sleep(pause)
        began = time.perf_counter()
        getattr(holder.server.process, stop)()
        if other.call("work", "one")["result"] != 1:
            raise BenchmarkError("the call did not complete")
        return time.perf_counter() - began


def relayed() -> list[str]:
    with two_nodes() as (_, other):
        endpoint = Endpoint(other.call_url("work", "one"), {}, 1, other.headers)
        alone, together = load(endpoint, 1, 3), load(endpoint, 64, 3)
    return [
        "A call to a node without the lease",
        f"{alone.median_ms:.1f} ms; {together.per_second:,.0f} a second",
    ]


def recovery(count: int) -> float:
    """From starting the process, with its private Postgres, until every run has completed."""
    with scratch() as folder:
        (flag := folder / "flag").touch()
        with hub_in(folder / "data") as hub:
            hub.deploy(files(flag))
            start_runs(hub, "work", "stuck", count)
            hub.server.process.kill()
            hub.server.process.wait()
        flag.unlink()
        done = f'hubd_runs_total{{flow="stuck",project="work",status="completed"}} {float(count)}'.encode()
        began = time.perf_counter()
        with hub_in(folder / "data") as hub:
            wait_until(lambda: done in hub.request("GET", "/metrics"))
            return time.perf_counter() - began


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--times", type=int, default=3)
    arguments = parser.parse_args()
    # Spread over the time between two renewals of the lease.
    pauses = [TTL / 4 * n / arguments.times for n in range(arguments.times)]
    rows = [
        [
            f"Takeover after SIGKILL, with a TTL of {TTL} s",
            spread([takeover("kill", pause) for pause in pauses]),
        ],
        ["Takeover after SIGTERM", spread([takeover("terminate", pause) for pause in pauses])],
        [f"Restart, and finish {arguments.runs:,} runs", spread([recovery(arguments.runs) for _ in pauses])],
        relayed(),
    ]
    print_table(["", "Median (range)"], rows)


if __name__ == "__main__":
    main()
