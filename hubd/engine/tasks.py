"""The parts of a run's state: a task for each step or item, in frames of steps."""

from collections.abc import Iterator
from typing import Any

import msgspec

from hubd.engine.records import WHOLE, Failure, Skip
from hubd.project.plan import Block, Node

PENDING = "pending"
RUNNING = "running"
SUSPENDED = "suspended"
COMPLETED = "completed"
FAILED = "failed"
CANCELLED = "cancelled"
SKIPPED = "skipped"
ENDED = frozenset({COMPLETED, FAILED, CANCELLED, SKIPPED})

COMPENSATED = "compensated"
UNDO_FAILED = "undo_failed"
ROLLED_BACK = "rolled_back"

NEVER_SENT = "never_sent"
WENT_THROUGH = "went_through"


class Task(msgspec.Struct, eq=False):
    """One step, or one item of a step."""

    node: Node
    frame: "Frame"
    item: int = WHOLE
    # Rises when undone work runs again, so that it gets a new idempotency key.
    generation: int = 0
    attempts: int = 0
    status: str = PENDING
    failures: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    kept: bytes | None = None
    inputs: bytes | None = None
    output: bytes | None = None
    staged: bytes | None = None
    route: tuple[str, ...] | None = None
    cached: bool = False
    gate: bytes | None = None
    restored: bool = False
    why: Skip | None = None
    error: Failure | None = None
    left_out: bool = False
    until: float | None = None
    child: str | None = None
    call: bytes | None = None
    loop: "Loop | None" = None
    # The items that outlast a lost transaction, until it is expanded again.
    shelved: "Loop | None" = None
    handling: "Frame | None" = None
    undo: "Frame | None" = None
    undone: str | None = None
    # What an operator said of it, or of its items, when it was unaccounted.
    answer: str | None = None
    # It ended while the run was stopping, so it had no fair chance.
    cut_short: bool = False
    # Its atomic group completed.
    sealed: bool = False
    # The runtime keeps the decoded output here.
    value: Any = msgspec.UNSET

    def __repr__(self) -> str:
        return f"Task({self.node.name!r}, item={self.item}, frame={self.frame.id}, {self.status})"

    @property
    def iterates(self) -> bool:
        return self.item == WHOLE and self.node.for_each is not None

    @property
    def has_output(self) -> bool:
        return self.status == COMPLETED and self.undone != ROLLED_BACK

    @property
    def provisional(self) -> bool:
        """Whether it is part of a transaction."""
        return self.frame.committed is not None and self.node.joins is not None

    @property
    def faulted(self) -> bool:
        """Whether it ended in a failure that the flow does not tolerate."""
        if self.status != FAILED or self.error is None:
            return self.status == CANCELLED
        if self.error.unaccounted or self.cut_short or self.answer is not None:
            return True
        return not (self.node.optional if self.item == WHOLE else self.left_out)

    @property
    def in_doubt(self) -> bool:
        """Whether nobody knows how its latest attempt ended."""
        return self.status == RUNNING or (self.error is not None and self.error.in_doubt)

    def parts(self) -> list["Task"]:
        """The tasks that do its work: its items, or itself."""
        if not self.iterates:
            return [self]
        return list(self.loop.tasks.values()) if self.loop else []

    def with_items(self) -> list["Task"]:
        return [self, *self.loop.tasks.values()] if self.loop else [self]


class Loop(msgspec.Struct, eq=False):
    """The items of a `for_each` step."""

    items: bytes
    count: int
    tasks: dict[int, Task] = {}
    values: Any = None  # The runtime keeps the decoded items here.
    # The machine works these out again whenever it walks the run.
    cursor: int = 0
    active: int = 0
    not_before: float = 0.0
    fault: Failure | None = None


class Frame(msgspec.Struct, eq=False):
    """One pass through a block: the flow's steps, or those that clean up after `owner`."""

    id: int
    block: Block
    owner: Task | None = None
    undoes: bool = False
    tasks: dict[str, Task] = {}
    # Whether an operator's answer lets it go on from where it stopped.
    answered: bool = False
    # If its steps are in a transaction: the connections, and LISTS, that have been committed.
    committed: set[str] | None = None
    # The machine works these out again whenever it walks the run.
    arrived: dict[str, int] = {}
    unsettled: int = 0

    def task(self, step: str, item: int = WHOLE) -> Task:
        task = self.tasks.get(step)
        if task is None:
            task = self.tasks[step] = Task(self.block.nodes[step], self)
        if item == WHOLE:
            return task
        assert task.loop is not None
        if item not in task.loop.tasks:
            task.loop.tasks[item] = Task(task.node, self, item, task.generation)
        return task.loop.tasks[item]

    def find(self, step: str) -> Task:
        """The task that a formula in this frame means by a step's name."""
        if self.owner is None or step in self.block.nodes:
            return self.task(step)
        return self.owner.frame.find(step)

    def owners(self) -> Iterator["Frame"]:
        """This frame and those around it that have an owner, innermost first."""
        frame = self
        while frame.owner is not None:
            yield frame
            frame = frame.owner.frame
