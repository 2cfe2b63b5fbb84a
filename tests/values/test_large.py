"""The ways in which large values are kept from holding up other work must change no value."""

import asyncio
import json
import random
from decimal import Decimal

import pytest

from hubd.engine import records as r
from hubd.store.long_rows import encode_in_parts
from hubd.values import disposal, jsonio
from hubd.values.codec import MAX_DEPTH, Unstorable, decode, encode
from hubd.values.large import LARGE_BYTES
from hubd.values.parts import LONG_BYTES
from tests.support.hub import eventually


def rows(count):
    return [{"id": n, "tags": [str(n)]} for n in range(count)]


def test_a_value_that_is_read_in_pieces_is_whole():
    value = {"rows": rows(30_000), "blob": b"\xc7" * LARGE_BYTES, "odd": [(Decimal("1.0"), {2})] * 3000}
    assert decode(encode(value, pausing=True)) == value


def test_depth_is_checked_beyond_the_first_piece():
    deep = []
    for _ in range(MAX_DEPTH):
        deep = [deep]
    with pytest.raises(Unstorable, match="nested deeper"):
        encode(["x" * LARGE_BYTES, deep])


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    "shape", ["%s", ' \n {"a": %s, "b": 0.10}', '{"a": {"b": {"c": {"d": %s}}}}', '{"a": 1, "a": [%s, null]}']
)
def test_json_that_is_read_in_parts_is_the_same(shape, as_text):
    text = shape % json.dumps([*rows(12_000), 1.5, 10**30, "ä", None, [0.1]])
    data = text if as_text else text.encode()
    assert repr(jsonio.loads(data, pausing=True)) == repr(jsonio.loads(data))
    for broken in (data[:-1], data + data[-1:]):
        with pytest.raises(ValueError, match=r"JSON is malformed|truncated"):
            jsonio.loads(broken, pausing=True)


@pytest.mark.parametrize("seed", range(5))
def test_records_in_parts_join_to_the_stored_format(seed):
    chance = random.Random(seed)

    def value():
        return chance.randbytes(chance.choice([0, 9, LONG_BYTES, LONG_BYTES + 1, 2 * LONG_BYTES]))

    records = [r.Begun(1.0, value(), value()), r.Completed(2.0, 0, "s", -1, value(), None, value())]
    assert bytes(encode_in_parts(records)) == r.encode_records(records)


async def test_disposal_frees_what_is_unused_and_leaves_the_rest_untouched():
    freed = []

    class Noticed:
        def __del__(self):
            freed.append(True)

    whole, part = {"rows": rows(20_000)}, rows(20_000)
    disposal.dispose_later(whole)
    disposal.dispose_later({"mine": [Noticed(), *rows(20_000)], "shared": part, "row": whole["rows"][0]})

    await eventually(lambda: freed)
    await asyncio.sleep(0.3)
    assert (whole, part) == ({"rows": rows(20_000)}, rows(20_000))

    part.append(Noticed())
    del whole, part
    await eventually(lambda: len(freed) == 2)
