"""What a worker does for formulas that are too heavy for the daemon."""

from collections.abc import Callable, Iterator
from typing import Any

from hubd.errors import StepError
from hubd.formulas.access import in_order
from hubd.formulas.compiler import Scope
from hubd.formulas.formula import Formula, formula_error
from hubd.formulas.uses import prune
from hubd.values.tables import Table
from hubd.values.types import describe
from hubd.values.views import NeedRows


def evaluate(spec: Any, scope: Scope) -> dict[str, Any]:
    return _answer(lambda: Formula.from_spec(spec).evaluate(scope))


def keep_matching(spec: Any, scope: Scope, items: Any) -> dict[str, Any]:
    """The items for which the formula is true: a table from a table, and otherwise a list."""
    return _answer(lambda: _matching(Formula.from_spec(spec), scope, in_order(items)))


def _answer(compute: Callable[[], Any]) -> dict[str, Any]:
    try:
        return {"value": compute()}
    except NeedRows as need:
        return {"need": {"name": need.name, "key": need.key, "whole": need.whole}}


def _matching(where: Formula, scope: Scope, items: Any) -> Any:
    if not isinstance(items, Table | list | tuple):
        raise formula_error(f"only a list or a table can be filtered, not {describe(items)}")
    try:
        positions = list(_positions(where, scope, items))
    except NeedRows as need:
        # Asking for one key at a time would start the pass again for each item.
        raise NeedRows(need.name, whole=True) from None
    return items.take(positions) if isinstance(items, Table) else [items[position] for position in positions]


def _positions(where: Formula, scope: Scope, items: Any) -> Iterator[int]:
    scope = dict(scope)
    for index, item in enumerate(_narrowed(items, where) if isinstance(items, Table) and items else items):
        scope["item"], scope["index"] = item, index
        try:
            if where.evaluate(scope):
                yield index
        except StepError as error:
            raise formula_error(f"{error.message} (at index {index})") from None


def _narrowed(table: Table, where: Formula) -> Table:
    """Only the columns that the formula reads, since making rows takes longer than testing them."""
    read = prune(dict.fromkeys(table.columns), [path[1:] for path in where.paths if path[0] == "item"])
    columns = [name for name in table.columns if name in read]
    return table.select(columns) if columns else table
