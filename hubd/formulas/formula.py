"""A formula or template: parsed once, evaluated many times."""

import decimal
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from jinja2 import nodes

from hubd.errors import StepError
from hubd.formulas import syntax, uses
from hubd.formulas.compiler import Run, Scope, compile_result
from hubd.formulas.meter import Meter, TooHeavy
from hubd.values.scalars import as_plain
from hubd.values.views import ListView, NeedRows

__all__ = ["Formula", "TooHeavy", "formula_error"]

MAX_PARTS = 10_000

_MAX_INLINE_NODES = 1000
_MAX_FREE_REPEATS = 4
_PLAIN_PATH = re.compile(
    r"(?!(?:[Tt]rue|[Ff]alse|[Nn]one|not)\b)[A-Za-z_]\w{0,99}(\.[A-Za-z_]\w{0,99}){0,9}", re.A
)


def formula_error(message: str) -> StepError:
    return StepError("FormulaError", message, final=True)


class Formula:
    """Make one with `parse` or `template`. Results may share parts with the scope, so do not change them."""

    __slots__ = (
        *("_is_template", "_nodes", "_parts", "_path", "_repeats", "_run", "_tree", "_uses", "_value"),
        *("is_constant", "names", "paths", "source"),
    )

    def __init__(self, source: Any, is_template: bool, parts: Any = None) -> None:
        self.source = source
        self.is_constant = False
        self._is_template = is_template
        self._parts: dict[Any, Formula] | list[Formula] | None = parts
        self._value = source
        self._tree: nodes.Node | None = None
        self._path: uses.Path = ()
        self._run: Run | None = None
        self._uses: Sequence[uses.Path] = ()
        self._nodes = 1
        if parts is not None:
            self._read_parts(parts)
        elif not isinstance(source, str) or (is_template and "{{" not in source and "{%" not in source):
            self.is_constant = True
        else:
            self._read_text(source)
        self.paths: frozenset[uses.Path] = frozenset(self._uses)
        self.names = frozenset(path[0] for path in self.paths)
        # [big, big, big, ...] is cheap to build, but not to store.
        self._repeats = (
            len(self._uses) > _MAX_FREE_REPEATS and max(Counter(self._uses).values()) > _MAX_FREE_REPEATS
        )

    def _read_text(self, source: str) -> None:
        if not self._is_template and _PLAIN_PATH.fullmatch(source):
            self._path = tuple(source.split("."))
            self._uses = [self._path]
        else:
            tree = self._tree = syntax.parse(source, self._is_template)
            if isinstance(tree, nodes.Const):
                self.is_constant, self._value = True, tree.value
            self._path = uses.path_of(tree) or ()
            self._uses = list(uses.find_paths(tree))
            self._nodes += sum(1 for _ in tree.find_all(nodes.Node))
        if self._path == ("lists",):
            self._path = ()  # Its views must become tables, which the shortcut in `inline` would skip.

    def _read_parts(self, parts: "dict[Any, Formula] | list[Formula]") -> None:
        members = list(parts.values()) if isinstance(parts, dict) else parts
        self._uses = [path for part in members for path in part._uses]
        if all(part.is_constant for part in members):
            self.is_constant, self._value = True, self._compiled()({}, None)
        else:
            self._nodes += sum(part._nodes for part in members)

    @staticmethod
    def parse(source: Any) -> "Formula":
        """A bare formula, or a list or mapping of them. Raises ValueError."""
        return _build(source, False, iter(range(MAX_PARTS)), 0)

    @staticmethod
    def template(source: Any) -> "Formula":
        """Text with {{ }}, or a list or mapping of such texts. Raises ValueError."""
        return _build(source, True, iter(range(MAX_PARTS)), 0)

    @property
    def bare_name(self) -> str | None:
        """The name that is the whole formula, if one is."""
        return self._path[0] if len(self._path) == 1 else None

    @property
    def spec(self) -> list[Any]:
        return ["template" if self._is_template else "formula", self.source]

    @staticmethod
    def from_spec(spec: Sequence[Any]) -> "Formula":
        return Formula.template(spec[1]) if spec[0] == "template" else Formula.parse(spec[1])

    def inline(self, scope: Scope) -> Any:
        """The value, if it takes little time and memory to find. Otherwise raises TooHeavy."""
        if self.is_constant:
            return self._value
        if self._path:
            value: Any = scope
            for key in self._path:
                if type(value) is not dict or key not in value:
                    break
                value = value[key]
            else:
                return value.rows() if type(value) is ListView else value
        if self._nodes > _MAX_INLINE_NODES:
            raise TooHeavy
        meter = Meter()
        value = self._evaluate(scope, meter)
        if self._repeats:
            meter.charge(value)
        return value

    def evaluate(self, scope: Scope) -> Any:
        """The value, whatever it costs. For workers, which can be killed."""
        return self._evaluate(scope, None)

    def prune(self, scope: Scope) -> Scope:
        """Only the part of the scope that the formula reads."""
        pruned: Scope = uses.prune(scope, self.paths)
        return pruned

    def _evaluate(self, scope: Scope, meter: Meter | None) -> Any:
        if self.is_constant:
            return self._value
        try:
            return (self._run or self._compiled())(scope, meter)
        except (TooHeavy, NeedRows, StepError, OSError):
            raise  # None of these is this formula's fault.
        except Exception as error:
            raise formula_error(f"in {syntax.quote(self.source)}: {_reason(error)}") from None

    def _compiled(self) -> Run:
        parts = self._parts
        if isinstance(parts, dict):
            self._run = lambda scope, meter: {
                key: part._evaluate(scope, meter) for key, part in parts.items()
            }
        elif parts is not None:
            self._run = lambda scope, meter: [part._evaluate(scope, meter) for part in parts]
        else:
            self._run = compile_result(self._tree or syntax.parse(self.source, self._is_template))
        return self._run

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"Formula.{'template' if self._is_template else 'parse'}({self.source!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula.from_spec, (self.spec,)


_from_text = lru_cache(maxsize=16_384)(Formula)


def _build(source: Any, is_template: bool, allowance: Iterator[int], depth: int) -> Formula:
    if next(allowance, None) is None or depth > syntax.MAX_DEPTH:
        raise ValueError(
            f"the structure is over the limit of {MAX_PARTS:,} parts or {syntax.MAX_DEPTH} levels"
        )
    source = as_plain(source)
    if isinstance(source, str):
        return _from_text(source, is_template)
    if isinstance(source, dict):
        fields = {
            as_plain(key): _build(item, is_template, allowance, depth + 1) for key, item in source.items()
        }
        return Formula({key: part.source for key, part in fields.items()}, is_template, fields)
    if isinstance(source, list | tuple):
        items = [_build(item, is_template, allowance, depth + 1) for item in source]
        return Formula([part.source for part in items], is_template, items)
    return Formula(source, is_template)


def _reason(error: Exception) -> str:
    if isinstance(error, ZeroDivisionError):
        return "division by zero"
    if isinstance(error, decimal.DecimalException):
        return "the decimal result is undefined or out of range"
    if isinstance(error, MemoryError):
        return "it ran out of memory"
    return str(error)[:500] or type(error).__name__
