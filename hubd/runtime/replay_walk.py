"""Walks a plan as its run would, and writes the records of what earlier runs have already done."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from hubd.engine import records as r
from hubd.engine import rules
from hubd.engine.machine import Machine
from hubd.engine.tasks import COMPLETED, ENDED, Task
from hubd.errors import StepError
from hubd.formulas.formula import Formula
from hubd.kinds.step import Routed, as_items
from hubd.project.plan import Node
from hubd.runtime import gates
from hubd.runtime.evaluator import Evaluator
from hubd.runtime.gates import Origin
from hubd.runtime.replay_family import Family, Work
from hubd.runtime.runs import Request
from hubd.runtime.scope import idempotency_key, scope_for
from hubd.values.codec import MAX_VALUE_BYTES, decode, encode, encode_fields

if TYPE_CHECKING:
    from hubd.runtime.host import Host
    from hubd.runtime.run import Run

RESTORE, RUN, SKIP = "restore", "run", "skip"
_ITEMS_BETWEEN_YIELDS = 100
_SKIPPED = "it is passed over, or its branch is not taken"


@dataclass(slots=True)
class Verdict:
    name: str
    action: str
    reason: str | None = None
    # For a step with `for_each`, if its items are known.
    items: int | None = None
    restored_items: int = 0


class Offer:
    """The gates of one step. Each opens once, for the item with its inputs, wherever that now stands."""

    def __init__(self, work: list[Work]) -> None:
        self.used: set[Origin] = set()
        self.by_item: dict[int, list[Work]] = defaultdict(list)
        self.by_run = {one.origin.run: one for one in work}
        self._by_inputs: dict[bytes | None, list[Work]] = defaultdict(list)
        for one in work:
            self.by_item[one.task.item].append(one)
            self._by_inputs[gates.sealed_by(one.task)].append(one)
        for alike in self._by_inputs.values():
            alike.reverse()

    def find(self, sealed: bytes) -> Work | None:
        alike = self._by_inputs.get(sealed, [])
        while alike and alike[-1].origin in self.used:
            alike.pop()
        return alike[-1] if alike else None


class Walk:
    """`offers` has the work of steps whose code is unchanged; `forced` has steps that must run, and why."""

    def __init__(
        self,
        host: "Host",
        request: Request,
        family: Family,
        offers: Mapping[str, list[Work]],
        forced: Mapping[str, str],
    ) -> None:
        self.host, self.request, self.family, self.offers, self.forced = host, request, family, offers, forced
        self.machine = Machine(request.plan)
        self.machine.record(request.begun)
        self.main = self.machine.state.main
        self.verdicts: dict[str, Verdict] = {}
        self.restored: dict[Origin, Work] = {}
        known = {"params": request.params, "row": request.row, "version": request.version}
        trigger = decode(request.begun.trigger)
        self._run = cast("Run", SimpleNamespace(machine=self.machine, trigger=trigger, **known))

    async def walk(self) -> None:
        for name, node in self.main.block.nodes.items():
            self.verdicts[name] = await self._step(self.main.task(name), node)

    def _record(self, kind: type[r.TaskRecord], task: Task, *fields: Any, **named: Any) -> None:
        self.machine.record(kind(time.time(), 0, task.node.name, task.item, *fields, **named))

    async def _step(self, step: Task, node: Node) -> Verdict:
        name = node.name
        if node.commits is not None:
            return Verdict(name, RUN)
        for earlier in (*node.parents, *node.after):
            if self.main.task(earlier).status not in ENDED:
                return Verdict(name, RUN, f"it follows '{earlier}'")
        if (why := rules.reason_to_skip(self.main, node, False)) is not None:
            self._record(r.Skipped, step, why)
            return Verdict(name, SKIP, _SKIPPED)
        if node.seals is not None:
            self._record(r.Completed, step)
            return Verdict(name, RESTORE)
        offer = Offer([] if name in self.forced else self.offers.get(name, []))
        # A step that has been done stays done, though its `when` may be false by now for that very reason.
        if node.for_each is None and await self._restore(step, offer):
            return Verdict(name, RESTORE)
        if not (step.iterates and offer.by_run) and await self._passed_over(step, node.when):
            return Verdict(name, SKIP, _SKIPPED)
        reason = self.forced.get(name) or ("its inputs have changed" if offer.by_run else "it has no gate")
        if step.iterates and name not in self.forced:
            return await self._items(step, offer, reason)
        return Verdict(name, RUN, reason)

    async def _items(self, step: Task, offer: Offer, reason: str) -> Verdict:
        name, each = step.node.name, step.node.for_each
        assert each is not None
        try:
            items = as_items(await (await self._evaluator(step)).evaluate(each.over))
            data = encode(items)
        except StepError:
            return Verdict(name, RUN, reason)
        if len(items) > each.config.max_items or len(data) > MAX_VALUE_BYTES:
            return Verdict(name, RUN, reason)
        start = len(self.machine.records)
        self._record(r.Expanded, step, data, len(items))
        left = 0
        for index in range(len(items)):
            item = self.main.task(name, index)
            left += not (await self._restore(item, offer) or await self._passed_over(item, each.when))
            if index % _ITEMS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        if not left:
            self._record(r.Completed, step, restored=True)
            return Verdict(name, RESTORE, None, len(items), len(offer.used))
        if offer.used:
            reason = f"{left:,} of its items have no gate that matches"
        else:
            del self.machine.records[start:]  # The run asks for its items when it gets there.
        return Verdict(name, RUN, reason, len(items), len(offer.used))

    async def _passed_over(self, task: Task, when: Formula | None) -> bool:
        try:
            if when is None or await (await self._evaluator(task)).evaluate(when):
                return False
        except StepError:
            return False  # The run meets the same error, and deals with it as the flow says.
        self._record(r.Skipped, task, r.Skip.PASSED_OVER)
        return True

    async def _evaluator(self, task: Task, as_in: Origin | None = None) -> Evaluator:
        """With `as_in`, the names that differ in every run have the values that they had there."""
        node, request = task.node, self.request
        scope = scope_for(self._run, node.uses, self.main, task)
        if as_in is not None and (past := self.family.runs.get(as_in.run)):
            state, zone = past.machine.state, past.version.project.timezone
            started = datetime.fromtimestamp(state.started_at or past.row.created_at, zone)
            then = replace(task, item=as_in.item, generation=as_in.generation)
            scope["run"] = {"id": as_in.run, "started_at": started}
            scope["trigger"] = decode(state.begun.trigger)
            scope["idempotency_key"] = idempotency_key(as_in.run, then)
        evaluator = Evaluator(self.host, request.version, request.plan.name, node.uses, scope)
        if node.stateful:
            await evaluator.open()
        return evaluator

    async def _restore(self, task: Task, offer: Offer) -> bool:
        node = task.node
        if "idempotency_key" in node.uses.extras:
            views = offer.by_item.get(task.item, [])
        else:
            views = list(offer.by_run.values())[: None if node.uses.extras & {"run", "trigger"} else 1]
        for view in views:
            try:
                evaluator = await self._evaluator(task, view.origin)
                inputs = await evaluator.evaluate_all(node.action.inputs)
                node.action.bind(inputs, self.request.params)
                sealed = gates.digest(data := encode_fields(inputs))
                work = offer.find(sealed)
                if work is not None and await _routes_alike(node, evaluator, inputs, work.task):
                    offer.used.add(work.origin)
                    self._take_over(task, work, sealed, data)
                    return True
            except StepError:
                continue
        return False

    def _take_over(self, task: Task, work: Work, sealed: bytes, inputs: bytes) -> None:
        done = work.task
        assert done.status == COMPLETED
        self.restored[work.origin] = work
        if done.child is not None:
            self._record(r.Waiting, task, None, done.child)
        self._record(
            r.Completed,
            task,
            done.output,
            done.route,
            inputs if task.node.compensate else None,
            gate=gates.restored_gate(sealed, work.origin),
            restored=True,
        )


async def _routes_alike(node: Node, evaluator: Any, inputs: dict[str, Any], done: Task) -> bool:
    """The tests that pick a branch are not among a step's inputs. They are pure, so they are made again."""
    if not node.action.routes:
        return True
    outcome = await node.action.run(evaluator, inputs)
    output, route = (outcome.output, outcome.route) if isinstance(outcome, Routed) else (outcome, None)
    return (encode(output), route) == (done.output, done.route)
