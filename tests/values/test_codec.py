import collections
import enum
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hubd.values import jsonio
from hubd.values.codec import (
    MAX_DEPTH,
    MAX_VALUE_BYTES,
    Unstorable,
    check_size,
    decode,
    encode,
    encode_fields,
)
from hubd.values.encoded import Encoded
from hubd.values.views import ListView

BERLIN = ZoneInfo("Europe/Berlin")

zones = st.sampled_from([None, UTC, BERLIN, timezone(timedelta(hours=-3, minutes=-30))])
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers() | st.integers(-(2**200), 2**200),
    st.floats(),
    st.decimals(allow_nan=False) | st.just(Decimal("NaN")),
    st.text("a\0é\ud800\udc00😀"),
    st.binary() | st.just(b"\xc7\x00\x01"),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(timezones=zones),
    st.timedeltas(),
)
keys = scalars | st.tuples(scalars, scalars) | st.frozensets(st.integers(), max_size=1)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner) | st.sets(keys),
    max_leaves=12,
)


def exactly(value):
    """Tells apart what == does not: types, key order, zones, folds, trailing zeros and NaN."""
    if isinstance(value, dict):
        return "dict", [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    if isinstance(value, list | tuple):
        return type(value), list(map(exactly, value))
    return repr(value)


def nested(depth, kind=list):
    value = 1
    for _ in range(depth):
        value = kind([value])
    return value


@settings(derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=HealthCheck)
@given(values)
def test_any_value_comes_back_exactly_and_is_valid_json(value):
    assert exactly(decode(encode(value))) == exactly(value)
    json.loads(jsonio.dumps(value), parse_constant=pytest.fail)


GOLDEN = [
    (
        {"b": [None, True, -1, 0.5], "a": b"\0"},
        b"\x82\xa1b\x94\xc0\xc3\xff\xcb?\xe0\0\0\0\0\0\0\xa1a\xc4\x01\0",
    ),
    ("\0\ud800", b"\xa4\0\xed\xa0\x80"),
    (2**64, b"\xc7\x09\x02\x01\0\0\0\0\0\0\0\0"),
    (-(2**63) - 1, b"\xc7\x09\x02\xff\x7f\xff\xff\xff\xff\xff\xff\xff"),
    (Decimal("7.690"), b"\xc7\x05\x037.690"),
    (date(2027, 3, 28), b"\xc7\x0a\x042027-03-28"),
    (time(6, 0), b"\xc7\x0b\x0506:00:00 0 "),
    (datetime(2027, 3, 28, 12), b"\xc7\x16\x062027-03-28T12:00:00 0 "),
    (
        datetime(2027, 10, 31, 2, 30, tzinfo=BERLIN, fold=1),
        b"\xc7\x29\x062027-10-31T02:30:00+01:00 1 Europe/Berlin",
    ),
    (timedelta(seconds=-1.5), b"\xd7\x07-1500000"),
    ((1, 2), b"\x94\xc7\0\x01\0\x01\x02"),
    ({"b", "a"}, b"\x94\xc7\0\x01\x01\xa1a\xa1b"),
    (frozenset(), b"\x92\xc7\0\x01\x02"),
]


@pytest.mark.parametrize(("value", "data"), GOLDEN, ids=range(len(GOLDEN)))
def test_the_stored_format_does_not_change(value, data):
    assert encode(value) == data
    assert exactly(decode(data)) == exactly(value)


def test_the_stored_format_of_views_and_tables_does_not_change():
    table = b"\xc7\x4f\x09\0\0\0\0\0\0\0\x07\xc1spool:" + b"ab" * 32
    data = b"\x97\xc7\0\x01\x03\xa1L\x07\x93\xc7\0\x01\0\xa1k\x81\x01\xc0" + table
    view = decode(data)
    assert type(view) is ListView
    assert (view.name, len(view), view.key, view.found, len(view.table)) == ("L", 7, ("k",), {1: None}, 7)
    assert encode(view) == data


def test_another_machine_zone_reads_the_same_values():
    value = [Decimal("7.69"), 1234567890123456789, float("nan"), datetime(2027, 6, 1, 12), GOLDEN[8][0]]
    code = "import sys; from hubd.values.codec import decode; print(decode(sys.stdin.buffer.read()))"
    environment = os.environ | {"TZ": "Pacific/Auckland"}
    printed = subprocess.check_output([sys.executable, "-c", code], input=encode(value), env=environment)
    assert printed.decode().strip() == repr(value)


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (collections.OrderedDict(b=1, a=2), {"b": 1, "a": 2}),
        (collections.namedtuple("Point", "x y")(1, 2), (1, 2)),
        (type("Rows", (list,), {})([1]), [1]),
        (enum.Enum("Colour", {"RED": "red"}, type=str).RED, "red"),
        (enum.IntEnum("Level", "LOW").LOW, 1),
        (np.int64(3), 3),
        (np.float64(0.5), 0.5),
        (np.bool_(True), True),
        (np.str_("a"), "a"),
        (np.datetime64("2027-01-02T03:04:05", "ns"), datetime(2027, 1, 2, 3, 4, 5)),
        (np.timedelta64(1000, "ns"), timedelta(microseconds=1)),
        (pd.Timestamp("2027-01-02 03:00", tz=BERLIN), datetime(2027, 1, 2, 3, tzinfo=BERLIN)),
        (pd.Timedelta("1h"), timedelta(hours=1)),
        (pd.NaT, None),
    ],
)
def test_subclasses_and_foreign_scalars_become_plain(value, plain):
    assert exactly(decode(encode(value))) == exactly(plain)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (object(), "the value cannot be stored: object is not"),
        ({"rows": [1, {"a b": (0, print)}]}, "at rows[1]['a b'][1] cannot be stored: builtin_function"),
        ({"x": np.arange(3)}, "at x cannot be stored: ndarray"),
        ({"x": {1j: 1}}, "at x[1j] cannot be stored: complex"),
        ([pd.Timestamp("2027-01-01 00:00:00.000000001")], "at [0] cannot be stored: a time with nanoseconds"),
        ({"f": pd.DataFrame({"a": [1, "x"]})}, "at f cannot be stored: these rows do not make a table"),
    ],
)
def test_a_failure_gives_the_path(value, message):
    with pytest.raises(Unstorable) as caught:
        encode(value)
    assert message in caught.value.message
    assert caught.value.final


@settings(derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=HealthCheck)
@given(values)
def test_pauses_change_no_byte(value):
    for whole in (value, {"rows": [value] * 1100, "by_key": dict.fromkeys(range(40), value)}):
        assert encode(whole, pausing=True) == encode(whole)
        assert jsonio.dumps(whole, pausing=True) == jsonio.dumps(whole)


def test_a_cycle_is_named():
    value = {"a": []}
    value["a"].append((value,))
    with pytest.raises(Unstorable, match=r"at a\[0\]\[0\] cannot be stored: it contains itself"):
        encode(value)


@pytest.mark.parametrize("kind", [list, tuple, frozenset])
def test_nesting_has_a_limit(kind):
    deepest = nested(MAX_DEPTH, kind)
    assert decode(encode(deepest)) == deepest
    assert jsonio.dumps(deepest) == b"[" * MAX_DEPTH + b"1" + b"]" * MAX_DEPTH
    for depth in (MAX_DEPTH + 1, 2000):
        with pytest.raises(Unstorable, match=f"limit of {MAX_DEPTH} levels"):
            encode(nested(depth, kind))


def test_threads_do_not_mix_their_values():
    batches = [[(Decimal(n), {n}) for _ in range(2000)] for n in range(8)]
    with ThreadPoolExecutor(4) as threads:
        assert [decode(data) for data in threads.map(encode, batches)] == batches


def test_size_limit_names_what_size_and_limit():
    assert check_size(b"abc", "x") == b"abc"
    with pytest.raises(Unstorable, match=r"the output of fetch is 33\.0 MiB, over the limit of 32 MiB"):
        check_size(bytes(MAX_VALUE_BYTES + 2**20), "the output of fetch")


@settings(max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.text(max_size=40), st.tuples(values, st.booleans()), max_size=20))
def test_fields_that_are_encoded_already_give_the_same_bytes(fields):
    mixed = {name: Encoded(encode(value)) if ready else value for name, (value, ready) in fields.items()}
    assert encode_fields(mixed) == encode({name: value for name, (value, _) in fields.items()})
