"""How long each feature takes through each interface, on small and large inputs."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import psycopg
from harness import BenchmarkError, Endpoint, Hub, load, print_table, request, running_hub, scratch

from hubd import Client

YAML = """
name: bench
variables: {{counter: {{type: int, default: 0}}}}
sources:
  small: {{file: "{folder}/small.csv", columns: &columns {{qty: int, price: decimal, due: date}}}}
  large: {{file: "{folder}/large.csv", columns: *columns}}
dataflows:
  totals: {{sql: "select line, sum(qty * price) as revenue from large group by line"}}
lists:
  events: {{columns: {{n: int}}}}
  watched: {{columns: {{n: int}}}}
  parts: {{columns: {{id: int, name: str}}, key: id}}
flows:
  one: {{triggers: [call], steps: [{{handler: fn.one}}]}}
  formula: {{triggers: [call], steps: [{{data_transform: {{fields: {{x: 1 + 0}}}}, name: t}}], result: t.x}}
  set: {{triggers: [call], steps: [{{set: {{counter: vars.counter + 1}}}}], result: 1}}
  append: {{triggers: [call], steps: [{{write: {{list: events, rows: {{n: 1}}}}}}], result: 1}}
  lookup: {{triggers: [call], steps: [{{assert: "lists.parts.get(7).id == 7"}}], result: 1}}
  subflow: {{triggers: [call], steps: [{{subflow: one}}]}}
  blob:
    triggers: [call]
    params: {{size: int}}
    steps:
      - {{name: made, handler: fn.blob, inputs: {{size: int}}}}
      - {{handler: fn.size, inputs: {{value: made}}}}
  small: {{triggers: [call], steps: [{{reload: small}}]}}
  large: {{triggers: [call], steps: [{{reload: large}}]}}
  totals: {{triggers: [call], steps: [{{reload: totals}}]}}
  filter:
    triggers: [call]
    steps: [{{name: kept, filter_list: {{over: lists.large, where: item.qty > 90}}}}]
    result: kept | length
  changed: {{triggers: [{{change: watched}}], steps: [{{handler: fn.now}}]}}
"""
TICKER = "name: ticker\nflows: {tick: {triggers: [{every: 100ms}], steps: [{handler: fn.now}]}}"
CODE = """
import os, time
def one(): return 1
def now(): return time.time()
def blob(size): return os.urandom(size)
def size(value): return len(value)
"""
SMALL_CALLS = {
    "one": "One function",
    "formula": "One `data_transform`",
    "set": "Add one to a variable",
    "append": "Append a row to a list",
    "lookup": "Look up a row by key",
    "subflow": "A subflow of one function",
}
Row = list[str]


def write_orders(file: Path, rows: int, seed: int) -> None:
    chance = random.Random(seed)
    with file.open("w") as out:
        out.write("order_id,line,sku,qty,price,due\n")
        for n in range(rows):
            sku, qty, cents = chance.randrange(10**6), chance.randrange(1, 100), chance.randrange(10**5)
            out.write(f"A{n},L{n % 12},S-{sku},{qty},{cents / 100:.2f},2027-0{n % 9 + 1}-{n % 28 + 1:02}\n")


def shown(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{int(seconds < 0.1)}f} ms"


def timed(name: str, work: Callable[[], Any], times: int = 1) -> Row:
    durations = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        durations.append(time.perf_counter() - began)
    return [name, shown(statistics.median(durations))]


def small_calls(hub: Hub, seconds: int) -> Iterator[Row]:
    hub.request("PUT", "/v1/projects/bench/lists/parts", [{"id": n, "name": f"p{n}"} for n in range(100_000)])
    for flow, name in SMALL_CALLS.items():
        endpoint = Endpoint(hub.call_url("bench", flow), {}, 1, hub.headers)
        endpoint.check()
        alone, together = load(endpoint, 1, seconds), load(endpoint, 64, seconds)
        yield [name, f"{alone.median_ms:.1f} ms", f"{together.per_second:,.0f} runs/s"]


def interfaces(hub: Hub) -> Iterator[Row]:
    token = hub.headers["Authorization"].split()[1]
    client, keys = Client(hub.url, token), count()
    yield timed("A call from `Client`", lambda: client.call("bench/one"), 300)
    yield timed(
        "The same with an idempotency key",
        lambda: client.call("bench/one", idempotency_key=f"k{next(keys)}"),
        300,
    )
    command = [Path(sys.executable).with_name("hubd"), "call", "bench/one"]
    env = {**os.environ, "HUBD_URL": hub.url, "HUBD_TOKEN": token}
    yield timed("`hubd call`", lambda: subprocess.run(command, env=env, check=True, capture_output=True), 9)
    yield timed("The newest 100 runs", lambda: hub.request("GET", "/v1/runs"), 30)
    yield ["From a list write to its `change` flow's function", shown(change_delay(hub))]
    yield ["From a slot to its flow's function", shown(slot_delay(hub))]


def completed_runs(hub: Hub, project: str, flow: str) -> list[Any]:
    runs = hub.request("GET", f"/v1/runs?project={project}&flow={flow}&status=completed")["items"]
    return [hub.request("GET", f"/v1/runs/{run['id']}") for run in reversed(runs)]


def change_delay(hub: Hub) -> float:
    sent = []
    for n in range(20):
        sent.append(time.time())
        hub.request("POST", "/v1/projects/bench/lists/watched", {"n": n})
        time.sleep(1 if n == 0 else 0.1)
    runs = completed_runs(hub, "bench", "changed")
    if len(runs) != len(sent):
        raise BenchmarkError(f"{len(sent)} writes made {len(runs)} runs")
    return statistics.median(run["result"] - at for run, at in zip(runs, sent, strict=True))


def slot_delay(hub: Hub) -> float:
    hub.deploy({"project.yaml": TICKER, "fn.py": CODE})
    time.sleep(3)
    hub.request("POST", "/v1/projects/ticker/deactivate")
    runs = completed_runs(hub, "ticker", "tick")
    return statistics.median(
        r["result"] - datetime.fromisoformat(r["trigger"]["slot"]).timestamp() for r in runs
    )


def insert_blob(hub: Hub, size: int) -> None:
    database(hub.socket_folder).execute("insert into blobs values (%b)", [os.urandom(size)])


@cache
def database(socket_folder: str) -> psycopg.Connection:
    return psycopg.connect(host=socket_folder, user="hubd", dbname="postgres", autocommit=True)


def bulk(hub: Hub, folder: Path, rows: int) -> Iterator[Row]:
    def flow(name: str, **params: int) -> Callable[[], Any]:
        return lambda: hub.call("bench", name, params)

    hub.psql("create table blobs (data bytea)")
    for size in (1, 10, 30):
        yield timed(f"Pass {size} MB from one function to the next", flow("blob", size=size * 10**6), 5)
        yield timed("Its floor: making and inserting it", partial(insert_blob, hub, size * 10**6), 5)
    yield timed("Reload a CSV file of 100 rows, unchanged", flow("small"), 21)
    yield timed(f"Load a CSV file of {rows:,} rows", flow("large"))
    yield timed("Reload it, unchanged", flow("large"))
    write_orders(folder / "large.csv", rows, seed=2)
    yield timed("Reload it, changed", flow("large"))
    yield timed("Sum it in a SQL dataflow", flow("totals"))
    yield timed("The same again", flow("totals"))
    yield timed("Filter it with `filter_list`", flow("filter"))
    path = f"{hub.url}/v1/projects/bench/lists/large"
    yield timed(
        "Get its last 1,000 rows as JSON",
        lambda: request("GET", f"{path}?offset={rows - 1000}", None, hub.headers),
        5,
    )
    yield timed("Export it as CSV", lambda: request("GET", f"{path}?format=csv", None, hub.headers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--only", default="calls,interfaces,bulk")
    arguments = parser.parse_args()
    with scratch() as folder, running_hub({"project.yaml": YAML.format(folder=folder), "fn.py": CODE}) as hub:
        if "calls" in arguments.only:
            print_table(["A flow of", "1 caller", "64 callers"], list(small_calls(hub, arguments.seconds)))
        if "interfaces" in arguments.only:
            print()
            print_table(["Interface", "Median"], list(interfaces(hub)))
        if "bulk" in arguments.only:
            write_orders(folder / "small.csv", 100, seed=1)
            write_orders(folder / "large.csv", arguments.rows, seed=1)
            print()
            print_table(["Bulk work", "Time"], list(bulk(hub, folder, arguments.rows)))


if __name__ == "__main__":
    main()
