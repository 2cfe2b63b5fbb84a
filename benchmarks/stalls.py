"""How long the daemon keeps others waiting while a flow does something large, or a project is flooded."""

import argparse
import http.client
import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Manager
from threading import Event
from typing import Any
from urllib.parse import urlsplit

from bulk import latencies, meanwhile, timed
from harness import BenchmarkError, Endpoint, Hub, load, print_table, running_hub

CODE = """
import os
def one(): return 1
def blob(n): return os.urandom(n)
def rows(n): return [{"id": i, "name": f"part {i}", "qty": i % 97} for i in range(n)]
def numbers(n): return list(range(n))
def text(n): return "ä" * n
def nested(n): return [{"id": i, "tags": [i, [i]]} for i in range(n)]
def fail(): raise ValueError
def size(value): return len(value)
def spin(n): return sum(range(n))
"""
YAML = """
name: heavy
variables: {kept: {type: list, default: []}}
flows:
  blob: {triggers: [call], params: {n: int}, steps: [{name: a, handler: fn.blob, inputs: {n: int}},
         &size {handler: fn.size, inputs: {value: a}}]}
  rows: {triggers: [call], params: {n: int},
         steps: [&rows {name: a, handler: fn.rows, inputs: {n: int}}, *size]}
  result: {triggers: [call], params: {n: int}, steps: [*rows]}
  count: {triggers: [call], params: {n: int}, steps: [*rows], result: a | length}
  write: {triggers: [call], params: {n: int}, steps: [*rows, {write: {list: parts, rows: a, mode: replace}}]}
  filter:
    triggers: [call]
    params: {n: int}
    steps: [*rows, {name: b, filter_list: {over: a, where: item.qty > 50}}]
    result: b | length
  loop:
    triggers: [call]
    params: {n: int}
    steps: [*rows, {name: b, for_each: {over: a, concurrency: 1000}, handler: fn.size, inputs: {value: item}},
            {handler: fn.size, inputs: {value: b}}]
  numbers: {triggers: [call], params: {n: int}, steps: [{name: a, handler: fn.numbers, inputs: {n: int}}]}
  text: {triggers: [call], params: {n: int}, steps: [{name: a, handler: fn.text, inputs: {n: int}}]}
  nested: {triggers: [call], params: {n: int}, steps: [{name: a, handler: fn.nested, inputs: {n: int}}]}
  checked: {triggers: [call], params: {n: int}, safe_mode: true,
            steps: [*rows, {<<: *size, effect: pure, cache: 1m}]}
  variable: {triggers: [call], params: {n: int}, steps: [*rows, {set: {kept: a}}], result: vars.kept | length}
  subflow: {triggers: [call], params: {n: int}, steps: [*rows, {subflow: {flow: given, params: {a: a}}}]}
  given: {triggers: [call], params: {a: list}, steps: [{handler: fn.size, inputs: {value: params.a}}]}
  spin: {triggers: [call], params: {n: int}, steps: [{handler: fn.spin, inputs: {n: int}}]}
  formula: {triggers: [call], params: {n: int},
            steps: [{assert: "range(params.n) | map('string') | join | length"}]}
  one: {triggers: [call], steps: [{handler: fn.one}]}
"""
QUIET = {
    "project.yaml": "name: quiet\nflows: {one: {triggers: [call], steps: [{handler: fn.one}]}}",
    "fn.py": CODE,
}


def wide_graph(steps: int) -> dict[str, str]:
    branches = "".join(f"      s{n}: {{handler: fn.one}}\n" for n in range(steps))
    flow = f"name: wide\nflows:\n  graph:\n    triggers: [call]\n    steps:\n{branches}"
    return {"project.yaml": flow, "fn.py": CODE}


def longest_wait(url: str, stop: Event) -> float:
    """In a process of its own, so that the benchmark's own work does not count."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc)

    def ask() -> None:
        connection.request("GET", "/healthz")
        connection.getresponse().read()

    longest = timed(ask)
    while not stop.wait(0.002):
        longest = max(longest, timed(ask))
    return longest


def cases(hub: Hub, rows: int) -> Iterator[tuple[str, Callable[[], object]]]:
    ids = {}

    def flow(name: str, body: Any, project: str = "heavy") -> Callable[[], None]:
        def call() -> None:
            reply = hub.call(project, name, body)
            if reply["status"] != "completed":
                raise BenchmarkError(f"{name} failed: {reply['error']}")
            ids[name] = reply["id"]

        return call

    many = {"n": rows}
    yield "Pass 30 MB of bytes between functions", flow("blob", {"n": 30 * 10**6})
    yield f"Pass a list of {rows:,} mappings", flow("rows", many)
    yield "Count them in a formula", flow("count", many)
    yield "Filter them", flow("filter", many)
    yield "Write them to a list", flow("write", many)
    yield "Answer a call with them", flow("result", many)
    yield "Show that run", lambda: hub.request("GET", f"/v1/runs/{ids['result']}")
    given = json.dumps({"a": [{"id": n, "name": f"part {n}", "qty": n % 97} for n in range(rows)]}).encode()
    yield "Take them as a call's parameter", flow("given", given)
    yield "Check them in safe mode, and cache a step on them", flow("checked", many)
    yield "Keep them in a variable", flow("variable", many)
    yield "Pass them to a subflow", flow("subflow", many)
    yield f"Answer with {rows:,} nested mappings", flow("nested", many)
    yield f"Answer with {rows * 10:,} numbers", flow("numbers", {"n": rows * 10})
    yield "Answer with 30 MB of text", flow("text", {"n": 15 * 10**6})
    yield f"Loop over {rows // 10:,} items, 1,000 at once", flow("loop", {"n": rows // 10})
    yield "Show that run", lambda: hub.request("GET", f"/v1/runs/{ids['loop']}")
    yield "Deploy a graph of 1,000 branches", lambda: hub.deploy(wide_graph(1000))
    yield "Run it", flow("graph", {}, "wide")
    yield "A function that spins", flow("spin", {"n": 10**8})
    yield "A heavy formula", flow("formula", {"n": 100_000})


def stalls(hub: Hub, rows: int) -> Iterator[list[str]]:
    with Manager() as manager, ProcessPoolExecutor(1) as pool:
        for name, work in cases(hub, rows):
            stop = manager.Event()
            probe = pool.submit(longest_wait, hub.url, stop)
            time.sleep(0.1)
            try:
                seconds = timed(work)
            finally:
                stop.set()
            yield [name, f"{seconds:.2f} s", f"{probe.result() * 1000:.0f} ms"]


def flood(hub: Hub) -> Iterator[list[str]]:
    def ping() -> float:
        return timed(lambda: hub.call("quiet", "one"))

    yield ["Idle", latencies([ping() for _ in range(200)][50:])]
    endpoint = Endpoint(hub.call_url("heavy", "one"), {}, 1, hub.headers)
    for callers in (64, 1000):
        _, waits = meanwhile(lambda: load(endpoint, callers, 3), ping, 0.01)  # noqa: B023
        yield [f"Flooded by {callers:,} callers", latencies(waits)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    arguments = parser.parse_args()
    with running_hub({"project.yaml": YAML, "fn.py": CODE}, QUIET) as hub:
        print_table(["Work", "Time", "Longest wait for /healthz"], list(stalls(hub, arguments.rows)))
        print()
        print_table(["While another project is", "A call takes"], list(flood(hub)))


if __name__ == "__main__":
    main()
