"""A hub with many projects and schedules: how late they fire, and how little it does in between."""

import argparse
import random
import statistics
import time
from datetime import datetime, timedelta

from harness import BenchmarkError, Hub, print_table, running_hub

FLOWS = 25
STEP = "steps: [{data_transform: {fields: {x: 1}}}]"
LATENESS = """select extract(epoch from runs.created_at - slot)
    from hubd.slots join hubd.finished_runs runs on runs.id = run_id where slot >= to_timestamp({since})"""


def deploy_all(hub: Hub, triggers: list[str]) -> float:
    began = time.perf_counter()
    for number, start in enumerate(range(0, len(triggers), FLOWS)):
        mine = enumerate(triggers[start : start + FLOWS])
        flows = [f"  f{n}: {{triggers: [{{{trigger}}}], {STEP}}}" for n, trigger in mine]
        hub.deploy({"project.yaml": "\n".join([f"name: p{number}", "flows:", *flows])})
    return time.perf_counter() - began


def cpu_share(hub: Hub, seconds: float) -> tuple[float, float]:
    """Of one core: the daemon's, and that of its workers and Postgres."""
    family = hub.server.family()
    before = [sum(member.cpu_times()[:2]) for member in family]
    time.sleep(seconds)
    used = [
        sum(m.cpu_times()[:2]) - was if m.is_running() else 0 for m, was in zip(family, before, strict=True)
    ]
    return used[0] / seconds, sum(used[1:]) / seconds


def lateness(hub: Hub, since: float) -> str:
    late = [float(line) * 1000 for line in hub.psql(LATENESS.format(since=since)).split()]
    if len(late) < 2:
        raise BenchmarkError("No schedule fired")
    median, tail = statistics.median(late), statistics.quantiles(late, n=100, method="inclusive")[-1]
    return f"{len(late):,} fires: median {median:.0f} ms, 99% within {tail:.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--projects", type=int, default=200)
    parser.add_argument("--seconds", type=int, default=30)
    arguments = parser.parse_args()
    count, chance, seconds = arguments.projects * FLOWS, random.Random(1), arguments.seconds
    with running_hub() as hub:
        far = datetime.now().astimezone() + timedelta(days=100)
        nightly = [
            f"cron: '{chance.randrange(60)} {chance.randrange(24)} * {far.month} *'" for _ in range(count)
        ]
        rows = [["Deploying them all", f"{deploy_all(hub, nightly):.1f} s"]]
        time.sleep(5)
        daemon, rest = cpu_share(hub, seconds)
        rows.append(["CPU with nothing due", f"daemon {daemon:.1%}, Postgres {rest:.1%} of a core"])
        rows.append(["Memory", f"{hub.server.memory() / 1e6:.0f} MB"])
        deploy_all(hub, [f"every: {chance.randrange(10, 600)}s" for _ in range(count)])
        since = time.time()
        time.sleep(seconds)
        rows.append(["Intervals from 10 s to 10 min", lateness(hub, since)])
        for due in (count // 10, count):
            deploy_all(
                hub, ["every: 20s" if n % (count // due) == 0 else rare for n, rare in enumerate(nightly)]
            )
            since = time.time()
            time.sleep(20 - since % 20 + 10)
            rows.append([f"{due:,} due at the same moment", lateness(hub, since)])
    print_table([f"{arguments.projects} projects, {count:,} schedules", ""], rows)


if __name__ == "__main__":
    main()
