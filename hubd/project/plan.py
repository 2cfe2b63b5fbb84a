"""What every flow compiles to, whether it was a list, a graph or a `flow:` file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Literal
from zoneinfo import ZoneInfo

from hubd.formulas.formula import Formula
from hubd.kinds.connection import Connection
from hubd.kinds.notify import Notify
from hubd.kinds.source import Source
from hubd.kinds.step import Action, Effect, ForEach, Retry
from hubd.kinds.trigger import Trigger
from hubd.project.requirements import Requirements
from hubd.values.lists import ListSpec

GroupPolicy = Literal["rollback", "compensate", "abort"]
REQUIRED: Any = object()
# What a transaction commits besides its connections, none of which can have these names.
CHECK, LISTS = "(check)", "(lists)"


@dataclass(frozen=True, slots=True)
class Place:
    file: str | None
    line: int | None


@dataclass(slots=True)
class Uses:
    """What some formulas name, and what the step around them reads and writes."""

    steps: set[str] = field(default_factory=set)
    # Those of `steps` whose outputs are only handed on whole, and so need no decoding.
    handed_on: set[str] = field(default_factory=set)
    # Names in scope other than steps and `params`, such as `vars` or `item`.
    extras: set[str] = field(default_factory=set)
    lists: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    writes_lists: set[str] = field(default_factory=set)
    sets_variables: set[str] = field(default_factory=set)
    flows: set[str] = field(default_factory=set)
    connections: set[str] = field(default_factory=set)

    @property
    def stateful(self) -> bool:
        named = "lists" in self.extras or "vars" in self.extras
        return named or bool(self.lists or self.writes_lists or self.sets_variables)


@dataclass(frozen=True, slots=True, eq=False)
class Group:
    name: str
    members: tuple[str, ...]
    policy: GroupPolicy
    no_cache: bool
    no_parallel: bool
    place: Place

    @property
    def seal(self) -> str:
        """The name of the node that ends the group. No step can have it."""
        return f"group:{self.name}"


@dataclass(frozen=True, slots=True)
class Iteration:
    config: ForEach
    over: Formula
    skip_if: Formula | None
    # `when` if it names the item, and so is asked once for each.
    when: Formula | None
    # The row for `rejects`, if the step shapes its own.
    reject: Formula | None


@dataclass(slots=True, eq=False)
class Node:
    name: str
    kind: str
    action: Action
    effect: Effect
    place: Place
    uses: Uses = field(default_factory=Uses)
    # The step as it was written, for lint and for cache keys.
    definition: Mapping[str, Any] = field(default_factory=dict)

    parents: list[str] = field(default_factory=list)
    # Steps that must end first, and whose failure stops this one, but which let nothing through.
    after: list[str] = field(default_factory=list)
    children: list["Node"] = field(default_factory=list, repr=False)
    incoming: int = 0

    # Whether it is a key of the flow's graph, rather than written inline.
    named: bool = False
    enabled: bool = True
    when: Formula | None = None
    continue_if: bool | None = None
    all_done: bool = False
    optional: bool = False
    repeatable: bool = True
    retry: Retry | None = None
    timeout: float | None = None
    cache: float | None = None
    for_each: Iteration | None = None
    items_at_once: int = 1
    on_error: "Block | None" = None
    compensate: "Block | None" = None
    group: Group | None = None
    seals: Group | None = None
    # In a transaction: the connection, or LISTS, whose commit makes this step final.
    joins: str | None = None
    # For the nodes that end a transactional flow: CHECK, a connection or LISTS.
    commits: str | None = None
    # For a subflow in a transaction: whether it has side effects that no rollback takes back.
    calls_out: bool = False
    # `uses.stateful`, once the whole project is known.
    stateful: bool = False
    # Stands for the name in idempotency keys, which must be safe in any header.
    tag: str = ""

    def __post_init__(self) -> None:
        self.tag = blake2b(self.name.encode(errors="replace"), digest_size=6).hexdigest()


@dataclass(slots=True, eq=False)
class Block:
    """A graph of steps: a flow's own, or those of one `on_error` or `compensate`."""

    # Parents come before their children.
    nodes: dict[str, Node]
    roots: list[Node]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes.values():
            yield node
            for side in (node.on_error, node.compensate):
                if side is not None:
                    yield from side.walk()


@dataclass(frozen=True, slots=True)
class Param:
    type: str
    default: Any = REQUIRED


@dataclass(slots=True, eq=False)
class Plan:
    name: str
    place: Place
    main: Block
    style: Literal["list", "graph", "vertices"]
    title: str | None = None
    description: str | None = None
    params: dict[str, Param] = field(default_factory=dict)
    triggers: list[Trigger] = field(default_factory=list)
    callable: bool = False
    groups: list[Group] = field(default_factory=list)
    # The steps whose outputs make the result, if there is no formula for it.
    finals: list[str] = field(default_factory=list)
    result: Formula | None = None
    # The step whose output is the whole result, if one is.
    result_step: str | None = None
    result_uses: Uses = field(default_factory=Uses)
    overlap: str = "skip"
    # The kinds of trigger whose runs wait for all earlier runs of the flow.
    queued_triggers: set[str] = field(default_factory=set)
    concurrency: int | None = None
    concurrency_key: Formula | None = None
    key_uses: Uses = field(default_factory=Uses)
    retry: Retry | None = None
    timeout: float | None = None
    safe_mode: bool = False
    transactional: bool = False
    notify: Notify | None = None


@dataclass(frozen=True, slots=True)
class HandlerUse:
    handler: str
    # None if the arguments are known only when it is called.
    inputs: frozenset[str] | None
    offered: frozenset[str]
    place: Place


@dataclass(slots=True, eq=False)
class Project:
    name: str
    timezone: ZoneInfo
    title: str | None = None
    description: str | None = None
    variables: dict[str, Param] = field(default_factory=dict)
    connections: dict[str, Connection] = field(default_factory=dict)
    lists: dict[str, ListSpec] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    source_uses: dict[str, Uses] = field(default_factory=dict)
    source_places: dict[str, Place] = field(default_factory=dict)
    flows: dict[str, Plan] = field(default_factory=dict)
    handlers: list[HandlerUse] = field(default_factory=list)
    requirements: Requirements | None = None
