"""A JSON reply. aiohttp's `Response` costs a short call a twentieth of its time."""

import asyncio
import time
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

from aiohttp import HttpVersion11, web

_PIECE_BYTES = 1 << 20


class JsonReply:
    """Has as much of a `StreamResponse` as aiohttp's server uses."""

    __slots__ = ("_header", "body", "keep_alive", "status")

    def __init__(self, body: bytes, status: int, header: str = "") -> None:
        """`header` is a whole line of hubd's own, never a user's text."""
        self._header = header
        self.body = body
        self.status = status
        self.keep_alive = True

    def force_close(self) -> None:
        self.keep_alive = False

    async def prepare(self, request: web.BaseRequest) -> None:
        self.keep_alive = self.keep_alive and request.keep_alive
        old_client = request.version < HttpVersion11
        head = _head(self.status, self._header, self.keep_alive, old_client, int(time.time()))
        body = b"" if request.method == "HEAD" else self.body
        await request.writer.write(head % (len(self.body), body[:_PIECE_BYTES]))
        for start in range(_PIECE_BYTES, len(body), _PIECE_BYTES):
            await asyncio.sleep(0)
            await request.writer.write(body[start : start + _PIECE_BYTES])

    async def write_eof(self) -> None:
        pass


Reply = JsonReply | web.StreamResponse


@lru_cache(maxsize=16)
def _head(status: int, header: str, keep_alive: bool, old_client: bool, second: int) -> bytes:
    lines = [
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
        f"Date: {formatdate(second, usegmt=True)}",
        "Connection: close" if not keep_alive else "Connection: keep-alive" if old_client else "",
        header,
        "Content-Type: application/json",
        "Content-Length: %d",
    ]
    return "\r\n".join(filter(None, lines)).encode() + b"\r\n\r\n%b"
