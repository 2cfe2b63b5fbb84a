import pytest

from hubd.errors import StepError
from hubd.formulas.formula import Formula
from hubd.formulas.jobs import evaluate, keep_matching
from hubd.values.tables import Table, as_table
from tests.formulas.support import ORDERS, scope


def keep(source, items):
    return keep_matching(Formula.parse(source).spec, scope(), items)


def test_evaluate_gives_a_value_or_a_need():
    assert evaluate(Formula.template("{{ n }}!").spec, scope()) == {"value": "3!"}
    need = evaluate(Formula.parse("lists.unread.get(n)").spec, scope())
    assert need == {"need": {"name": "unread", "key": 3, "whole": False}}


def test_a_list_gives_a_list():
    assert keep("item.price == price or index == 2", ORDERS) == {"value": [ORDERS[0], ORDERS[2]]}


def test_a_table_gives_a_table_with_its_columns():
    assert keep("item.line == 'b'", scope()["lists"]["orders"])["value"] == [ORDERS[1]]
    empty = keep("false", as_table(ORDERS))["value"]
    assert (type(empty), len(empty), empty.columns) == (Table, 0, ["id", "line", "price"])


def test_lookups_for_many_items_ask_for_the_whole_list_once():
    whole = {"need": {"name": "unread", "key": None, "whole": True}}
    assert keep("lists.unread.get(item.id)", ORDERS) == whole
    assert keep("true", scope()["lists"]["unread"]) == whole


@pytest.mark.parametrize(
    ("source", "items", "message"),
    [
        ("line == 'a'", ORDERS, "'line' is undefined"),
        ("item > 1", [1, None], r"cannot compare none > int \(at index 1\)"),
        ("true", "abc", "only a list or a table can be filtered, not str"),
    ],
)
def test_errors(source, items, message):
    with pytest.raises(StepError, match=message):
        keep(source, items)


@pytest.mark.parametrize(
    "source",
    [
        "item.id > 1",
        "item['line'] == 'b'",
        "item | length == 3",
        "item.get('id') == 1",
        "item.colour is undefined",
    ],
)
def test_a_table_is_filtered_like_its_rows_whichever_columns_the_formula_reads(source):
    kept = keep(source, ORDERS)["value"]
    assert kept and list(keep(source, as_table(ORDERS))["value"]) == kept


def test_a_misspelt_column_of_a_table_gets_a_suggestion():
    with pytest.raises(StepError, match="did you mean 'price'"):
        keep("item.id and item.prise", as_table(ORDERS))
