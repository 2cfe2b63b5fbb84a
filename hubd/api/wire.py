"""JSON, in and out."""

import asyncio
from collections.abc import Sequence
from typing import Any

from hubd.api.reply import JsonReply, Reply
from hubd.errors import BadRequest, Invalid, TooLarge
from hubd.values import jsonio
from hubd.values.large import LARGE_BYTES
from hubd.values.threaded import apart

# Each takes about 100 bytes of memory, however short it is on the wire.
MAX_JSON_VALUES = 4_000_000


def answer(value: Any, status: int = 200) -> JsonReply:
    return JsonReply(jsonio.dumps(value), status)


async def large_answer(value: Any, status: int = 200) -> Reply:
    """Made in a thread, so that other requests get their turns."""
    body = await asyncio.to_thread(jsonio.dumps, value, pausing=True)
    return JsonReply(body, status)


def collection(items: Sequence[Any], cursor: str | None = None) -> Reply:
    return answer({"items": items, "next": cursor})


async def parse_json(body: bytes) -> Any:
    try:
        return jsonio.loads(body) if len(body) < LARGE_BYTES else await apart(_parse_large, body)
    except jsonio.TooDeep as error:
        raise Invalid(f"The body is refused: {error}") from None
    except ValueError as error:
        raise BadRequest(f"The body is not JSON: {error}") from None


def _parse_large(body: bytes) -> Any:
    if value_marks(body) > MAX_JSON_VALUES and _marks_outside_text(body) > MAX_JSON_VALUES:
        raise TooLarge(f"The JSON has more values than the limit of {MAX_JSON_VALUES:,}")
    return jsonio.loads(body, pausing=True)


def value_marks(part: bytes) -> int:
    """One of these comes before each value."""
    return part.count(b",") + part.count(b"[") + part.count(b"{")


def _marks_outside_text(body: bytes) -> int:
    body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = quotes = 0
    for start in range(0, len(body), LARGE_BYTES):
        parts = body[start : start + LARGE_BYTES].split(b'"')
        marks += value_marks(b"".join(parts[quotes % 2 :: 2]))
        quotes += len(parts) - 1
    return marks
