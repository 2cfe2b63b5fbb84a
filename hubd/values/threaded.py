"""Work on values for code on an event loop: large ones in a thread, small ones in place."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from hubd.values.codec import decode, encode
from hubd.values.disposal import dispose_later
from hubd.values.large import LARGE_BYTES, is_large

T = TypeVar("T")


async def apart(make: Callable[..., T], *arguments: Any) -> T:
    """Makes a value that may be large, and sees to it that freeing it holds nothing up either."""
    value = await asyncio.to_thread(make, *arguments)
    if is_large(value):
        dispose_later(value)
    return value


async def encoded(value: Any) -> bytes:
    return await asyncio.to_thread(encode, value, pausing=True) if is_large(value) else encode(value)


async def decoded(data: bytes) -> Any:
    return await apart(decode, data) if len(data) > LARGE_BYTES else decode(data)
