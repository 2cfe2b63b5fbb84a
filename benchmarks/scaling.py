"""Whether cost stays flat as flows grow, and what suspended runs cost while they wait."""

import argparse
import statistics
import time

import psutil
from calls import chain_flow
from harness import BenchmarkError, Hub, print_table, running_hub, start_runs

CODE = "def increment(x):\n    return x + 1\n"
EACH = """
triggers: [call]
params: {{n: int}}
steps:
  - name: each
    for_each: {{over: range(params.n) | list, concurrency: {concurrency}}}
    handler: functions.steps.increment
    inputs: {{x: item}}
result: each | length
"""
SLEEPER = "triggers: [call]\nsteps: [{delay: 1d}]\n"


def fan_flow(steps: int) -> str:
    """One step, then all but two in parallel, then their join."""
    middle = [f"s{n}" for n in range(2, steps)]
    call = "handler: functions.steps.increment, inputs: {x: %s}"
    lines = ["triggers: [call]", "params: {x: int}", "steps:"]
    lines.append(f"  s1: {{{call % 'params.x'}, next: [{', '.join(middle)}]}}")
    lines += [f"  {name}: {{{call % 's1'}, next: last}}" for name in middle]
    return "\n".join([*lines, f"  last: {{{call % 's2'}}}", "result: last", ""])


def nested_flow(depth: int) -> str:
    """Adds one, and has the flow one level down do the rest."""
    lines = ["triggers: [call]", "params: {x: int}", "steps:"]
    lines.append("  - {name: more, handler: functions.steps.increment, inputs: {x: params.x}}")
    if depth > 1:
        lines.append(f"  - subflow: {{flow: nested{depth - 1}, params: {{x: more}}}}")
    return "\n".join(lines)


FILES = {
    **{f"flows/nested{depth}.yaml": nested_flow(depth) for depth in range(1, 31)},
    "project.yaml": "name: scale\n",
    "functions/steps.py": CODE,
    **{f"flows/chain{n}.yaml": chain_flow(n) for n in (100, 1000)},
    **{f"flows/fan{n}.yaml": fan_flow(n) for n in (100, 1000)},
    **{f"flows/each{n}.yaml": EACH.format(concurrency=n) for n in (1, 32)},
    "flows/sleeper.yaml": SLEEPER,
}


def microseconds_each(hub: Hub, flow: str, params: dict[str, int], size: int, result: int) -> float:
    times = []
    for _ in range(10):
        began = time.perf_counter()
        reply = hub.call("scale", flow, params)
        times.append(time.perf_counter() - began)
        if reply["result"] != result:
            raise BenchmarkError(f"{flow} should give {result}, but gave {reply}")
    return statistics.median(times[1:]) / size * 1e6


def flatness(hub: Hub) -> None:
    rows = []
    cases = {
        "Steps in a chain": [(f"chain{n}", {"x": 0}, n, n) for n in (100, 1000)],
        "Steps in parallel": [(f"fan{n}", {"x": 0}, n, 3) for n in (100, 1000)],
        "Nested subflows, each with a function": [(f"nested{n}", {"x": 0}, n, n) for n in (3, 30)],
        "Items, one at a time": [("each1", {"n": n}, n, n) for n in (1000, 10_000)],
        "Items, 32 at a time": [("each32", {"n": n}, n, n) for n in (1000, 10_000)],
    }
    for name, sizes in cases.items():
        small, large = (microseconds_each(hub, *size) for size in sizes)
        cells = [
            f"{cost:.0f} µs each of {size[2]:,}" for cost, size in zip((small, large), sizes, strict=True)
        ]
        rows.append([name, *cells, f"{large / small:.2f}"])
    print_table(["", "Small", "Ten times that", "Ratio"], rows)


def idle_cpu(hub: Hub, seconds: int) -> float:
    """The daemon's share of one core, in percent."""
    daemon = psutil.Process(hub.server.process.pid)
    daemon.cpu_percent()
    time.sleep(seconds)
    return daemon.cpu_percent()


def suspended(hub: Hub, count: int, idle_seconds: int) -> None:
    hub.call("scale", "chain100", {"x": 0})
    memory, cpu = hub.server.memory(), idle_cpu(hub, idle_seconds)
    start_runs(hub, "scale", "sleeper", count)
    time.sleep(3)
    series = 'hubd_runs_unfinished{flow="sleeper",project="scale",status="suspended"}'
    if f"{series} {float(count)}" not in hub.request("GET", "/metrics").decode():
        raise BenchmarkError(f"{count} runs should be suspended")
    rows = [
        ["None", f"{memory / 1e6:.0f} MB", f"{cpu:.2f} %"],
        [f"{count:,}", f"{hub.server.memory() / 1e6:.0f} MB", f"{idle_cpu(hub, idle_seconds):.2f} %"],
    ]
    print_table(["Suspended runs", "Memory", "Idle CPU"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suspended", type=int, default=100_000)
    parser.add_argument("--idle-seconds", type=int, default=30)
    arguments = parser.parse_args()
    with running_hub(FILES) as hub:
        flatness(hub)
    print()
    with running_hub(FILES) as hub:
        suspended(hub, arguments.suspended, arguments.idle_seconds)


if __name__ == "__main__":
    main()
