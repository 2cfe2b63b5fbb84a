"""Compiles one flow to its plan."""

from collections.abc import Iterable
from typing import Any

from hubd.formulas.formula import Formula
from hubd.project.compiler import Build, FlowFacts, PartCompiler
from hubd.project.config import FLOW_NAME, Flow
from hubd.project.groups import add_groups
from hubd.project.notify import checked_notify
from hubd.project.params import declare
from hubd.project.plan import REQUIRED, Plan, Uses
from hubd.project.scope import BEFORE_THE_RUN, IN_A_RUN, Sight
from hubd.project.spot import Spot, keys_of
from hubd.project.steps import StepsCompiler
from hubd.project.transactions import add_commits

MAX_TRIGGERS = 100


def add_flow(build: Build, name: str, spot: Spot) -> None:
    spot = spot.called(f"flow '{name}'")
    config = spot.read(Flow) or Flow()
    params, steps, triggers = (spot.meant(key, keys_of(Flow)) for key in ("params", "steps", "triggers"))
    facts = FlowFacts(name, declare(params))
    if not isinstance(params.value, dict | None):
        facts.any_params = True
    plan = add_plan(build, name, spot, facts, steps, spot.at("atomic_groups").entries())
    plan.title, plan.description = config.title, config.description
    plan.overlap, plan.concurrency, plan.safe_mode = config.overlap, config.concurrency, config.safe_mode
    plan.retry, plan.timeout, plan.transactional = config.retry, config.timeout, config.transactional
    plan.notify = config.notify and checked_notify(build, config.notify, spot.at("notify"))
    if plan.transactional and plan.main.nodes:
        build.later.append(lambda: add_commits(build, plan, spot))

    def formula(key: str, source: Any, sight: Sight) -> tuple[Formula, Uses]:
        compiler = PartCompiler(build, spot)
        compiler.sight = sight
        return compiler.formula(source, key), compiler.uses

    if config.result is not None and plan.main.nodes:
        sight = Sight(IN_A_RUN, facts.known_params, plan.main.nodes.get, facts.step_names)
        plan.result, plan.result_uses = formula("result", config.result, sight)
        plan.result_step = plan.result.bare_name if plan.result.bare_name in plan.result_uses.steps else None
    if config.concurrency_key is not None:
        sight = Sight(BEFORE_THE_RUN, facts.known_params, all_steps=facts.step_names)
        plan.concurrency_key, plan.key_uses = formula("concurrency_key", config.concurrency_key, sight)
    written = triggers.items()
    if len(written) > MAX_TRIGGERS:
        triggers.problem(f"a flow may have at most {MAX_TRIGGERS} triggers")
    for trigger in written[:MAX_TRIGGERS]:
        _add_trigger(build, plan, trigger)
    if not written and plan.main.nodes:
        build.later.append(lambda: _check_reachable(build, name, spot))


def add_plan(
    build: Build, name: str, spot: Spot, facts: FlowFacts, steps: Spot, groups: Iterable[tuple[str, Spot]]
) -> Plan:
    spot.check(FLOW_NAME, name)
    if other := build.project.flows.get(name):
        spot.problem(f"a flow of this name is already at {other.place.file}:{other.place.line}")
    if isinstance(spot.value, dict | None) and steps.value in (None, [], {}):
        steps.problem("the flow is empty; it needs at least one step", "E000")
    block = StepsCompiler(build, facts, steps).compile()
    if not block.nodes:
        build.pass_over(spot)
        groups = ()
    finals = [node.name for node in block.nodes.values() if not node.children]
    block, compiled_groups = add_groups(block, groups, build.effort)
    plan = Plan(name, spot.place, block, "list", params=facts.params, groups=compiled_groups, finals=finals)
    if isinstance(steps.value, dict):
        plan.style = "vertices" if facts.vertices else "graph"
    elif finals:
        plan.result_step = finals[-1]
    build.project.flows[name] = plan
    return plan


def _add_trigger(build: Build, plan: Plan, spot: Spot) -> None:
    if isinstance(spot.value, str):
        spot = spot.holding({spot.value: None})
    config = spot.read_kind("trigger", build.kinds.triggers)
    if config is None:
        return None
    compiler = PartCompiler(build, spot)
    compiler.sight = Sight(BEFORE_THE_RUN - {"params"})
    try:
        trigger = config.compile(compiler)
    except ValueError as error:
        return spot.problem(str(error))
    if any(other.key == trigger.key for other in plan.triggers):
        spot.problem(f"the flow already has the trigger '{trigger.key}'")
    if (
        trigger.exclusive
        and (flow := build.exclusive_triggers.setdefault(trigger.key, plan.name)) != plan.name
    ):
        spot.problem(f"flow '{flow}' already has the trigger '{trigger.key}', which only one flow can have")
    plan.triggers.append(trigger)
    if trigger.timed and plan.overlap != "allow":
        plan.queued_triggers.add(trigger.kind)
    plan.callable = plan.callable or not trigger.automatic
    for name, param in plan.params.items():
        if trigger.automatic and param.default is REQUIRED:
            spot.problem(f"this trigger passes no parameters, so '{name}' needs a default")
    return None


def _check_reachable(build: Build, name: str, spot: Spot) -> None:
    if not (build.callers.get(name, set()) - {name} or build.excuses(name)):
        spot.problem("the flow has no trigger and is no other flow's subflow; add `triggers: [call]`")
