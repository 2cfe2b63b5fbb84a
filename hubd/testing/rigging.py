"""Makes a compiled project follow a test's script. A real hub has none of this on its path."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from os.path import normpath
from pathlib import Path
from typing import Any
from weakref import WeakSet

from hubd.errors import Invalid, StepError, suggest
from hubd.kinds.source import Loaded, Source
from hubd.kinds.step import Retry, Sleep
from hubd.project.plan import Node, Plan, Project
from hubd.runtime.attempt import Attempt
from hubd.sources.file import FileSource
from hubd.steps.file_read import FileRead
from hubd.steps.handler import Handler
from hubd.steps.subflow import StartSubflow
from hubd.testing.script import Script
from hubd.values.codec import decode, encode
from hubd.values.tables import as_table
from hubd.values.types import conform
from hubd.worker.protocol import Call

_rigged: WeakSet[object] = WeakSet()


def rig(project: Project, script: Callable[[], Script]) -> None:
    for plan, node in _steps(project):
        if node.action not in _rigged:
            _rigged.add(node.action)
            _rig_step(project, plan, node, script)
            node.uses.handed_on.clear()  # A stand-in takes values.
            plan.retry, node.retry = _at_once(plan.retry), _at_once(node.retry)
            if each := node.for_each:
                node.for_each = replace(each, config=each.config.model_copy(update={"delay": 0.0}))
    for name, source in project.sources.items():
        if source not in _rigged:
            _rigged.add(source)
            _rig_source(project, name, source, script)


def check_names(project: Project, script: Script) -> None:
    """A misspelt name would leave its step as it is."""
    steps = {name for plan, node in _steps(project) for name in _names(plan, node)}
    real = () if isinstance(script.real, bool) else script.real
    for what, given, known in (
        ("step or handler", script.steps.given, steps),
        ("source or dataflow", script.sources.given, project.sources),
        ("step, handler or source", real, {*steps, *project.sources}),
    ):
        for name in given:
            if name not in known:
                raise Invalid(f"Project '{project.name}' has no {what} '{name}'{suggest(name, known)}")


def _steps(project: Project) -> Iterator[tuple[Plan, Node]]:
    for plan in project.flows.values():
        yield from ((plan, node) for node in plan.main.walk() if not (node.seals or node.commits))


def _names(plan: Plan, node: Node) -> list[str]:
    """The most exact first."""
    return [
        f"{plan.name}/{node.name}",
        node.name,
        *([node.action.path] if isinstance(node.action, Handler) else []),
    ]


def _at_once(retry: Retry | None) -> Retry | None:
    return retry and retry.model_copy(update={"delay": 0.0})


def _rig_step(project: Project, plan: Plan, node: Node, current: Callable[[], Script]) -> None:
    action, really, names = node.action, node.action.run, _names(plan, node)

    async def run(step: Attempt, inputs: dict[str, Any]) -> Any:
        script = current()
        # Names mean the project under test, and no other that it calls.
        own = names if project.name == script.project else []
        if name := next((name for name in own if name in script.steps.given), None):
            # Only now, since another flow may use the name for a step of another kind.
            if action.routes:
                message = f"Step '{node.name}' only chooses a branch; replace what its condition reads"
                script.refuse(Invalid(message))
            step.start()
            step.called = True
            offered, bare = await _offered(step, inputs)
            output = await script.stand_in(script.steps, name, {**bare, **inputs}, offered)
            return await really(_Returning(output), inputs) if isinstance(action, Handler) else output  # type: ignore[arg-type]
        if not _stays_inside(project, node, step.root, inputs):
            script.allow(own, f"Step '{node.name}' of {project.name}/{plan.name}", "replace")
        try:
            outcome = await really(step, inputs)
        except StepError as error:
            error.retry_after = 0
            raise
        if isinstance(outcome, Sleep):
            now = datetime.now(UTC)
            given = inputs.get("duration")
            script.delays.append(outcome.until - now if given is None else conform(given, "duration"))
            return Sleep(now)
        return outcome

    action.run = run  # type: ignore[method-assign, assignment]


class _Returning:
    """Stands in for the worker, so that a handler step still checks its declared outputs."""

    def __init__(self, output: Any) -> None:
        self._output = output

    async def call(self, *_: Any, **options: Any) -> bytes:
        return encode(self._output)

    async def read(self, output: bytes) -> Any:
        return decode(output)


async def _offered(step: Attempt, inputs: dict[str, Any]) -> list[dict[str, Any]]:
    """What a clean-up function may ask for, and what it gets unasked."""
    if step.task.frame.owner is None or not isinstance(step.node.action, Handler):
        return [{}, {}]
    await step._offer(call := Call("", b""), bare=not inputs)
    return list(decode(call.offered or b""))


def _stays_inside(project: Project, node: Node, root: Path, inputs: dict[str, Any]) -> bool:
    action = node.action
    if isinstance(action, Handler):
        return node.effect == "pure"
    if isinstance(action, StartSubflow):
        return action.project in ("", project.name)
    if isinstance(action, FileRead):
        return _is_packed(action.source, root, inputs)
    # The kind's own effect, as a request that is declared pure still leaves the machine.
    return action.effect in ("pure", "internal")


def _is_packed(source: Source, root: Path, inputs: dict[str, Any]) -> bool:
    if not isinstance(source, FileSource) or source.config.connection:
        return False
    return Path(normpath(root / str(inputs["file"]))).is_relative_to(root)


def _rig_source(project: Project, name: str, source: Source, current: Callable[[], Script]) -> None:
    really = source.load

    async def load(step: Attempt, inputs: dict[str, Any]) -> Loaded:
        script = current()
        own = [name] if project.name == script.project else []
        if own and name in script.sources.given:
            return Loaded(as_table(await script.stand_in(script.sources, name, inputs, {})), as_table([]))
        if not (source.is_dataflow or _is_packed(source, step.root, inputs)):
            script.allow(own, f"Source '{name}' of {project.name}", "sources")
        return await really(step, inputs)

    source.load = load  # type: ignore[method-assign, assignment]
