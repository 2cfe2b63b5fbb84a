"""Which names a formula may use, and what it does use."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from hubd.formulas.formula import Formula
from hubd.project.plan import Node, Uses
from hubd.project.spot import Spot

if TYPE_CHECKING:
    from hubd.project.compiler import Build

BEFORE_THE_RUN = frozenset({"params", "vars", "lists", "trigger"})
IN_A_RUN = BEFORE_THE_RUN | {"run", "steps"}
IN_A_STEP = IN_A_RUN | {"idempotency_key"}
PER_ITEM = frozenset({"item", "index"})
RESERVED = IN_A_STEP | PER_ITEM | {"error", "output", "secrets"}

_ONLY_IN = {
    "item": "with `for_each`, and in `where`",
    "index": "with `for_each`, and in `where`",
    "error": "in `on_error` steps and `skip_if`",
    "output": "in `compensate` steps",
    "secrets": "in connections and trigger authentication",
}
_FIELDS = {"run": ("id", "started_at"), "error": ("step", "type", "message", "item", "status", "data")}


@dataclass(frozen=True, slots=True)
class Sight:
    """What is in scope at one place."""

    extras: frozenset[str]
    # None where any flow's parameters may be meant.
    params: Collection[str] | None = None
    upstream: Callable[[str], Node | None] = lambda name: None
    all_steps: Collection[str] = ()
    # The arguments that a clean-up function gets without being given them as `inputs`.
    offered: frozenset[str] = frozenset()

    def plus(self, *extras: str) -> "Sight":
        return replace(self, extras=self.extras.union(extras)) if extras else self


def note_uses(formula: Formula, uses: Uses) -> None:
    for root, *rest in formula.paths:
        if root not in RESERVED:
            uses.steps.add(root)
        elif root != "params":
            uses.extras.add(root)
        if rest and root in ("lists", "vars", "steps"):
            {"lists": uses.lists, "vars": uses.variables, "steps": uses.steps}[root].add(rest[0])


def handed_on(node: Node) -> set[str]:
    """The steps whose outputs the node passes to a function whole, and reads in no other way."""
    if not node.action.hands_on or "steps" in node.uses.extras:
        return set()
    inputs, each = node.action.inputs.values(), node.for_each
    readers = [node.when, *(formula for formula in inputs if formula.bare_name is None)]
    readers += (each.over, each.when, each.skip_if, each.reject) if each else ()
    return node.uses.steps.difference(*(formula.names for formula in readers if formula))


def check_names(formula: Formula, spot: Spot, sight: Sight, build: "Build", uses: Uses) -> None:
    project = build.project
    for path in sorted(formula.paths, key=str):
        root, rest = path[0], path[1:]
        if root not in RESERVED:
            _check_step(path, spot, sight)
        elif root not in sight.extras:
            where = f"; it is in scope only {_ONLY_IN[root]}" if root in _ONLY_IN else ""
            spot.problem(f"'{root}' is not in scope here{where}")
        elif root == "steps":
            if rest:
                _check_step(rest, spot, sight)
            else:
                build.effort.spend(len(sight.all_steps), spot, "formulas that take all of `steps`")
                uses.steps.update(name for name in sight.all_steps if sight.upstream(name))
        elif not rest:
            lists = project.lists if root == "lists" else {}
            variables = project.variables if root == "vars" else {}
            build.effort.spend(len(lists) + len(variables), spot, f"formulas that take all of `{root}`")
            uses.lists.update(lists)
            uses.variables.update(variables)
        elif root != "lists" or not build.excuses(rest[0]):
            fields: dict[str, tuple[str, Collection[str] | None]] = {
                "lists": ("list", project.lists),
                "vars": ("variable", project.variables),
                "params": ("parameter", sight.params),
            }
            what, valid = fields.get(root, (f"field of {root}", _FIELDS.get(root)))
            if valid is not None and rest[0] not in valid:
                spot.unknown(what, rest[0], valid)


def _check_step(path: tuple[str, ...], spot: Spot, sight: Sight) -> None:
    name = path[0]
    node = sight.upstream(name)
    if node is not None:
        declared = node.action.outputs
        if declared and node.for_each is None and len(path) > 1 and path[1] not in declared:
            spot.unknown(f"output of step '{name}':", path[1], declared)
    elif name in sight.all_steps:
        message = f"step '{name}' is not upstream of this formula, so it may not have run"
        spot.problem(message, hint=lambda: _name_some(_visible(sight)))
    elif name in (sight.params or ()):
        spot.problem(f"unknown name '{name}'; did you mean 'params.{name}'?")
    else:
        message = f"unknown name '{name:.120}'"
        spot.problem(message, hint=lambda: spot.suggestion(name, [*sight.extras, *_visible(sight)]))


def _visible(sight: Sight) -> list[str]:
    return [step for step in sight.all_steps if sight.upstream(step)]


def _name_some(upstream: list[str]) -> str:
    return f"; upstream are {', '.join(upstream[-8:])}" if upstream else ""
