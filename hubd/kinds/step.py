"""What a step kind provides, and what the runtime offers it while it runs."""

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Literal, Protocol

from pydantic import BeforeValidator, Field, WithJsonSchema

from hubd.errors import StepError
from hubd.formulas.formula import Formula
from hubd.kinds.compiler import Compiler
from hubd.kinds.connection import C
from hubd.kinds.model import Count, Described, Duration, Identifier, Model, Several, Span
from hubd.values.masking import Masker
from hubd.values.tables import Table
from hubd.values.types import describe

Effect = Literal["pure", "idempotent", "side_effect", "internal"]
WriteMode = Literal["append", "replace", "upsert", "delete"]
MAX_ITEMS = 1_000_000
MAX_ITEMS_AT_ONCE = 1_000


class Retry(Model):
    attempts: Count = 3
    """All attempts, the first included."""
    delay: Span = 1.0
    backoff: Annotated[float, Field(ge=1, le=100)] = 2.0
    """Each wait is this many times the one before."""
    max_delay: Duration | None = None
    """The longest wait. By default an hour, or `delay` if that is longer."""

    def wait_after(self, failures: int) -> float:
        longest = self.max_delay or max(self.delay, 3600.0)
        return min(self.delay * self.backoff ** min(failures - 1, 100), longest)


RetryField = Annotated[
    Retry | None,
    BeforeValidator(
        lambda value: {"attempts": value} if type(value) is int else value,
        json_schema_input_type=Retry | int | None,
    ),
]


class Rejects(Model):
    list: Identifier
    row: Annotated[dict[str, Any], Field(min_length=1)] | None = None
    """Formulas by column, which also see `item`, `index` and `error`."""


RejectsField = Annotated[
    Rejects | None,
    BeforeValidator(
        lambda value: {"list": value} if isinstance(value, str) else value,
        json_schema_input_type=Rejects | str | None,
    ),
]


class ForEach(Model):
    over: Any
    """A formula that gives a list or a table."""
    on_failure: Literal["fail", "skip"] = "fail"
    concurrency: Annotated[Count, Field(le=MAX_ITEMS_AT_ONCE)] = 1
    delay: Span = 0.0
    """The pause between items."""
    max_items: Annotated[Count, Field(le=MAX_ITEMS)] = MAX_ITEMS
    skip_if: Any = None
    """A formula over `error`; only failures for which it is true are skipped."""
    rejects: RejectsField = None
    """A list that keeps each skipped item with its error."""


_STEP = {"$ref": "#/$defs/Step"}
_ONE = [{"type": "string"}, _STEP]
SideSteps = Annotated[Any, WithJsonSchema({"anyOf": [*_ONE, {"type": "array", "items": {"anyOf": _ONE}}]})]
ContinueIf = Annotated[
    Literal["always", True, False],
    BeforeValidator(lambda value: value == "true" if value in ("true", "false") else value),
]


class StepConfig(Described):
    """The keys of any step. A kind adds its own, one of which is named like the kind."""

    kind: ClassVar[str]

    name: str | None = None
    next: Several[str] = []
    enabled: bool = True
    when: Any = None
    """A formula; if it is false the step is passed over."""
    continue_if: ContinueIf = "always"
    run_if: Literal["all_succeeded", "all_done"] = "all_succeeded"
    on_error: SideSteps = None
    optional: bool = False
    compensate: SideSteps = None
    retry: RetryField = None
    timeout: Duration | None = None
    for_each: ForEach | None = None
    effect: Literal["pure", "idempotent", "side_effect"] | None = None
    version: str | None = None
    cache: Duration | None = None

    def compile(self, compiler: Compiler) -> "Action":
        raise NotImplementedError


@dataclass(slots=True)
class Routed:
    """An output, and which of the step's children it lets through."""

    output: Any
    route: tuple[str, ...]


@dataclass(slots=True)
class Sleep:
    until: datetime


@dataclass(slots=True)
class Subflow:
    project: str | None
    flow: str
    params: dict[str, Any]


class StepContext(Protocol):
    """Writes become visible with the step's checkpoint, and only then."""

    @property
    def root(self) -> Path:
        """The folder of the version's files."""

    def connection(self, name: str, kind: type[C]) -> C:
        """With its secrets as they are now. Raises StepError if one is not set."""

    @property
    def mask(self) -> Masker:
        """Of the project's secrets, for what is sent to people."""

    def call(
        self, handler: str, inputs: dict[str, Any], *, isolate: bool = False, as_table: bool = False
    ) -> Awaitable[bytes]:
        """Runs a user's function, once all that it rests on is durable."""

    async def read(self, output: bytes) -> Any:
        """The value of what `call` gave."""

    async def job(self, target: str, kwargs: dict[str, Any]) -> Any:
        """Runs one of hubd's own functions in a worker."""

    async def perform(self, target: str, kwargs: dict[str, Any], *, connection: str | None = None) -> Any:
        """Runs one of hubd's own functions that works outside, once the step's intent is durable.

        It is in doubt if it is cut off, or if it raises a StepError that says so.
        """

    async def evaluate(self, formula: Formula) -> Any: ...

    async def keep_matching(self, where: Formula, items: Any) -> Any: ...

    async def tables(self, lists: list[str]) -> dict[str, Table]: ...

    async def write(self, name: str, mode: WriteMode, rows: Any) -> dict[str, Any]:
        """Gives `rows`, a count, and `changed`."""

    async def assign(self, variable: str, value: Any) -> Any:
        """Gives the value as the variable's type has it."""


class Action:
    """A compiled step. The runtime evaluates `inputs`, then calls `run`."""

    effect: Effect = "pure"
    inputs: Mapping[str, Formula] = MappingProxyType({})
    outputs: Mapping[str, str] | None = None
    # Whether an internal step leaves the same state when it runs twice.
    repeatable = True
    # Whether it picks among its children, and those that run if it is passed over (None is all).
    routes = False
    idle_route: tuple[str, ...] | None = None
    # Whether the run gives up its place under `concurrency` while this step waits.
    rests = False
    # Whether it needs `bind`, and whether `run` gives the output as a worker has encoded it.
    binds = False
    encodes = False
    # Whether it only hands its inputs on, so that one which is a step's whole output may come as Encoded.
    hands_on = False
    # The SQL connection whose transaction it shares, in a transactional flow.
    joins: str | None = None

    def bind(self, inputs: dict[str, Any], params: dict[str, Any]) -> None:
        """Adds inputs that are not formulas."""

    def run(self, step: StepContext, inputs: dict[str, Any]) -> Awaitable[Any]:
        """Gives the output, or a Routed, Sleep or Subflow."""
        raise NotImplementedError


def as_items(over: Any) -> Sequence[Any]:
    """What an `over` formula gave, if it can be walked. Text and mappings would be walked wrongly."""
    if isinstance(over, list | tuple | Table):
        return over
    if isinstance(over, set | frozenset):
        return sorted(over, key=repr)
    raise StepError("TypeError", f"`over` must give a list or a table, but gave {describe(over)}", final=True)
