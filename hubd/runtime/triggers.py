"""Keeps the active version's triggers running, and stores how far each has come."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from datetime import UTC, datetime
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any

import asyncpg
import structlog

from hubd.errors import Busy, Conflict, Invalid, StepError, Unavailable
from hubd.kinds.connection import C
from hubd.kinds.trigger import Trigger
from hubd.project.plan import Plan, Project
from hubd.runtime.connections import connection_of
from hubd.runtime.evaluator import Evaluator
from hubd.runtime.events import Inlet
from hubd.runtime.lists import Changes
from hubd.runtime.services import Duty, cancel_all, keep_running
from hubd.runtime.trigger_health import Health
from hubd.store import projects
from hubd.store.checkpoint import CURSOR, SLOT, Row
from hubd.store.database import patiently
from hubd.triggers.change import list_watched_by
from hubd.values import jsonio
from hubd.values.codec import decode
from hubd.values.tables import as_table

if TYPE_CHECKING:
    from hubd.runtime.host import Host
    from hubd.runtime.past import PastRun
    from hubd.runtime.run import Run

log = structlog.get_logger()
_stamps = count()


def automatic_triggers(project: Project | None) -> dict[tuple[str, str], tuple[Plan, Trigger]]:
    plans = project.flows.values() if project else ()
    return {(plan.name, t.key): (plan, t) for plan in plans for t in plan.triggers if t.automatic}


def watched_lists(project: Project | None) -> set[str]:
    return {trigger.watches for _, trigger in automatic_triggers(project).values() if trigger.watches}


class Link:
    """The `TriggerContext` of one trigger."""

    plan: Plan
    trigger: Trigger
    position: float
    # False while the active version lacks the trigger. It then has no position.
    on = False
    inlet: Inlet | None = None

    def __init__(self, host: "Host", flow: str, key: str, skipped: dict[str, int]) -> None:
        self.host, self.flow, self.key = host, flow, key
        self.skipped = Counter(skipped)
        self.since = time.time()
        # No slot after this has had a run, as far as this node knows.
        self.furthest = self.since
        self.sleep_until = host.services.clock.sleep_until
        self._last_reason: str | None = None

    @property
    def paused(self) -> bool:
        return self.host.paused or self.flow in self.host.paused_flows

    @property
    def overlap(self) -> str:
        return self.plan.overlap

    @property
    def backlog_full(self) -> bool:
        return self.host.runs.backlog_full

    @property
    def revision(self) -> int:
        return self.host.data.revision(self.trigger.watches or "")

    def connection(self, name: str, kind: type[C]) -> C:
        return connection_of(self.host, self.host.active_version()[1].project, name, kind)

    async def events(self) -> Inlet:
        if self.inlet is None:
            loaded = await patiently(lambda: Inlet.load(self))
            self.inlet = self.inlet or loaded
        return self.inlet

    def unfinished(self, kind: str | None = None) -> int:
        gate = self.host.runs.gate(self.flow)
        return len(gate.unfinished) if kind is None else gate.by_trigger[kind]

    async def until(self, condition: Callable[[], object]) -> None:
        await self.host.until(condition)

    async def changes(self) -> Changes:
        host, revision = self.host, self.revision
        job = Evaluator(host, host.active_version()[1], self.flow, self.plan.key_uses, {}).job
        changes = await patiently(
            lambda: host.data.lists.changes(str(self.trigger.watches), int(self.position), job)
        )
        # An activation that adds a column changes the list, but none of its rows.
        return changes or Changes(revision, as_table([]), as_table([]), as_table([]), 0)

    def move_to(self, position: float) -> Row:
        self.position, self.furthest = position, max(self.furthest, position)
        skipped = jsonio.dumps(self.skipped).decode()
        return CURSOR, (self.host.id, self.flow, self.key, position, skipped, next(_stamps))

    def skip(self, reason: str, count: int, position: float) -> None:
        # After the clock was set back, every slot would otherwise look like one from an outage.
        self.since = min(self.since, time.time())
        if count:
            self.skipped[reason] += count
        # Only the first of a row of like skips, as a paused flow would otherwise fill the log.
        if reason != self._last_reason:
            say = log.info if reason == "paused" else log.warning
            say(
                "trigger skipped",
                project=self.host.name,
                flow=self.flow,
                trigger=self.key,
                reason=reason,
                count=count,
            )
        self._last_reason = reason
        self.host.post([self.move_to(position)])

    async def _has_run(self, slot: datetime) -> bool:
        pool = self.host.services.database.pool
        return await patiently(lambda: projects.slot_has_run(pool, self.host.id, self.flow, self.key, slot))

    async def fire(
        self, values: dict[str, Any], position: float, *, slot: datetime | None = None, chain: int = 0
    ) -> None:
        host, plan = self.host, self.plan
        # The insert would be refused too, but only after the run's pure steps had begun.
        if slot is not None and position <= self.furthest and await self._has_run(slot):
            return self.skip("duplicate", 1, position)
        params = {name: param.default for name, param in plan.params.items()}
        trigger = {"kind": self.trigger.kind, **values}
        try:
            request = await host.runs.prepare(*host.active_version(), plan, params, trigger)
        except Busy:
            return await host.until(lambda: not self.backlog_full)
        except (Conflict, Invalid, StepError) as error:
            log.error("a run could not start", project=host.name, flow=self.flow, error=error.message)
            return self.skip("error", 1, position)
        request.begun.chain = chain
        rows = [self.move_to(position)]
        if slot is not None:
            rows.append((SLOT, (host.id, self.flow, self.key, slot.astimezone(UTC), request.row.id)))
        self._last_reason = None
        try:
            await host.runs.start(request, rows).durable()
        except asyncpg.UniqueViolationError:
            return self.skip("duplicate", 1, position)
        if self.trigger.watches is not None:
            await host.triggers.forget_seen_changes(self.trigger.watches)


class Triggers:
    def __init__(self, host: "Host") -> None:
        self.host = host
        self._links: dict[tuple[str, str], Link] = {}
        self._serving: list[asyncio.Task[None]] = []

    async def load(self) -> None:
        host = self.host
        for (flow, key), row in (await projects.cursors(host.services.database.pool, host.id)).items():
            link = self._links[flow, key] = Link(host, flow, key, json.loads(row["skipped"]))
            link.on, link.position = row["position"] is not None, row["position"]
            link.furthest = max(link.furthest, link.position or 0, row["furthest"] or 0)
        # A write may come before the triggers start.
        host.data.watched = self._watched()

    def _dormant(self) -> dict[tuple[str, str], str]:
        """A deactivated project's change triggers keep their places, and these lists their changes."""
        links = self._links.items() if self.host.active is None else ()
        return {name: watched for name, link in links if link.on and (watched := list_watched_by(link.key))}

    def _watched(self) -> set[str]:
        return watched_lists(self._project) | set(self._dormant().values())

    @property
    def _project(self) -> Project | None:
        host = self.host
        return host.active.project if host.active and host.services.fires_triggers else None

    def start(self, since: float | None = None) -> None:
        """A trigger that was on goes on from its position, and a new one from `since` or now."""
        host = self.host
        # To the triggers, a version that no longer compiles is an outage: they keep their positions.
        if self._serving or host.runs.closed or host.broken:
            return
        wanted = automatic_triggers(self._project)
        host.data.watched, dormant = self._watched(), self._dormant()
        for name, link in self._links.items():
            link.on = link.on and (name in wanted or name in dormant)
        for name, (plan, trigger) in wanted.items():
            link = self._links.setdefault(name, Link(host, *name, {}))
            link.plan, link.trigger = plan, trigger
            if not link.on:
                link.on, link.since = True, since or time.time()
                host.post([link.move_to(link.revision if trigger.watches else link.since)])
            if not (host.services.draining or host.held):
                self._serving.append(keep_running(_serving(link), project=host.name, trigger=trigger.key))

    async def stop(self) -> None:
        serving, self._serving = self._serving, []
        await cancel_all(serving)
        for inlet in self._inlets():
            inlet.report()

    def link(self, flow: str, key: str) -> Link | None:
        link = self._links.get((flow, key))
        return link if link is not None and link.on and self._project is not None else None

    def retrying(self, past: "PastRun", confirm: bool) -> AbstractAsyncContextManager[None]:
        row, state = past.row, past.machine.state
        values = decode(state.begun.trigger)
        for trigger in state.plan.triggers:
            if trigger.kind == row.trigger and trigger.started(values):
                link = self.link(row.flow, trigger.key)
                return (link.trigger if link else trigger).retrying(link, row.id, values, confirm)
        return nullcontext()

    def _inlets(self) -> list[Inlet]:
        return [link.inlet for link in self._links.values() if link.inlet is not None]

    def healths(self) -> list[Health]:
        return [inlet.health for inlet in self._inlets() if inlet.link.on]

    def run_refused(self, run: "Run") -> None:
        """A trigger's memory may count on this run, so nothing more of this lease may be stored."""
        for inlet in () if run.has_committed or self.host.lease.lost else self._inlets():
            if inlet.kept.in_use and (inlet.link.flow, inlet.link.trigger.kind) == (
                run.flow,
                run.row.trigger,
            ):
                log.error("a run could not be stored", project=self.host.name, error=repr(run.failure))
                self.host.lease.lost = True

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Slots that fall into this short stop are fired right after it, by the version then active."""
        stopped = time.time()
        await self.stop()
        try:
            yield
        finally:
            self.start(stopped)

    async def forget_seen_changes(self, name: str) -> None:
        seen = min(link.position for link in self._links.values() if link.on and link.trigger.watches == name)
        await self.host.barrier()
        await patiently(lambda: self.host.data.lists.forget_changes(name, int(seen)))

    def position(self, flow: str, key: str) -> float:
        """Nothing up to here will be fired any more."""
        link = self._links.get((flow, key))
        return link.position if link is not None and link.on else inf

    def skipped(self) -> Counter[tuple[str, str]]:
        totals: Counter[tuple[str, str]] = Counter()
        for link in self._links.values():
            totals.update({(link.flow, reason): count for reason, count in link.skipped.items()})
        return totals


def _serving(link: Link) -> Duty:
    async def serve() -> None:
        try:
            await link.trigger.serve(link)
        except Unavailable:
            return  # The node is stopping or has lost the lease; the position says where to go on.

    return serve
