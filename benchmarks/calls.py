"""How fast an HTTP call runs a chain of durable steps: hubd beside DBOS and Restate.

Each step is a Python function that adds one, and the caller waits for the result. The systems take turns,
with default settings and fsync on, and each figure is the median of its rounds. Compare only within a run.
"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple

import peers
from harness import BenchmarkError, Endpoint, load, print_table, require, running_hub
from peers import Contender

SHORT, LONG, CROWD = 3, 100, 64
WARM_UP_SECONDS = 2


class Figures(NamedTuple):
    runs_per_second: float
    short_ms: float
    long_ms: float
    megabytes: float


def chain_flow(steps: int) -> str:
    lines = ["triggers: [call]", "params: {x: int}", "steps:"]
    for n in range(1, steps + 1):
        previous = f"s{n - 1}" if n > 1 else "params.x"
        lines.append(f"  - {{name: s{n}, handler: functions.steps.increment, inputs: {{x: {previous}}}}}")
    return "\n".join([*lines, f"result: s{steps}", ""])


@contextmanager
def hubd() -> Iterator[Contender]:
    project = {
        "project.yaml": "name: bench\n",
        "functions/steps.py": "def increment(x):\n    return x + 1\n",
        **{f"flows/chain{steps}.yaml": chain_flow(steps) for steps in (SHORT, LONG)},
    }
    with running_hub(project) as hub:
        yield Contender(
            "hubd",
            [hub.server],
            lambda steps: Endpoint(hub.call_url("bench", f"chain{steps}"), {"x": 0}, steps, hub.headers),
        )


SYSTEMS = {"hubd": hubd, "dbos": peers.dbos, "restate": peers.restate}


def measure(contender: Contender, seconds: int) -> Figures:
    short, long = contender.chain(SHORT), contender.chain(LONG)
    long.check()
    load(short, CROWD, WARM_UP_SECONDS)
    return Figures(
        load(short, CROWD, seconds).per_second,
        load(short, 1, seconds).median_ms,
        load(long, 1, seconds).median_ms,
        sum(server.memory() for server in contender.servers) / 1e6,
    )


def report(results: dict[str, Figures]) -> None:
    rows = [
        [name, f"{rate:,.0f} runs/s", f"{short:.1f} ms", f"{long:.0f} ms", f"{memory:.0f} MB"]
        for name, (rate, short, long, memory) in results.items()
    ]
    others = [figures for name, figures in results.items() if name != "hubd"]
    if others and (ours := results.get("hubd")):
        rates, *costs = zip(*others, strict=True)
        ratios = [ours.runs_per_second / max(rates)]
        ratios += [min(theirs) / mine for theirs, mine in zip(costs, ours[1:], strict=True)]
        rows.append(["hubd's lead over the best peer", *(f"{ratio:.1f}x" for ratio in ratios)])
    columns = [f"{SHORT} steps, {CROWD} callers", f"{SHORT} steps, 1 caller", f"{LONG} steps, 1 caller"]
    print_table(["", *columns, "Memory"], rows)
    print("\nTimes are medians. Memory is resident size after the load, without Postgres.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(SYSTEMS), help="some of %(default)s")
    parser.add_argument("--seconds", type=int, default=6, help="for each measurement (%(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each system (%(default)s)")
    options = parser.parse_args()
    chosen = options.only.split(",")
    if not SYSTEMS.keys() >= set(chosen):
        parser.error(f"--only takes some of {','.join(SYSTEMS)}")
    require("wrk")
    rounds: dict[str, list[Figures]] = {}
    for name in chosen * options.rounds:
        with SYSTEMS[name]() as contender:
            figures = measure(contender, options.seconds)
        print(f"{contender.name}: {', '.join(f'{figure:,.1f}' for figure in figures)}", file=sys.stderr)
        rounds.setdefault(contender.name, []).append(figures)
    report({name: Figures(*map(median, zip(*each, strict=True))) for name, each in rounds.items()})


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
