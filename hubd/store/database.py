"""Connections, and which of their failures pass by themselves."""

import asyncio
import errno
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import asyncpg
import structlog

T = TypeVar("T")
log = structlog.get_logger()

# SQLSTATE classes: connection, read-only standby, deadlock, resources, locks, shutdown, I/O.
_PASSING_STATES = ("08", "25", "40", "53", "55", "57", "58")
_FIRST_PAUSE = 0.05
_KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_USER_TIMEOUT: 30_000}
_HAS_LZ4 = "select 'lz4' = any(enumvals) from pg_settings where name = 'default_toast_compression'"
POOL_SIZE = 16
# How long a caller is kept waiting for a database that does not answer.
OUTAGE_SECONDS = 5.0


def is_outage(error: BaseException) -> bool:
    """Whether the database, rather than what was sent to it, is at fault."""
    if isinstance(error, asyncpg.PostgresError):
        return str(error.sqlstate).startswith(_PASSING_STATES)
    if isinstance(error, OSError) and error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH):
        return True
    return isinstance(error, ConnectionError | TimeoutError | Unreachable) or (
        isinstance(error, asyncpg.InterfaceError | asyncpg.InternalClientError)
        and not isinstance(error, ValueError)
    )


class Unreachable(Exception):
    """No connection could be opened. Keeps a missing socket apart from a missing file."""


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats an attempt until the database is back."""
    pause = _FIRST_PAUSE
    while True:
        try:
            return await attempt()
        except Exception as error:
            if not is_outage(error):
                raise
            if pause == _FIRST_PAUSE:
                log.warning("database unavailable", error=str(error) or repr(error))
        await asyncio.sleep(pause)
        pause = min(pause * 2, 0.5)


async def copy_in(connection: asyncpg.Connection, table: str, **options: Any) -> None:
    """asyncpg's own waits for ever if the connection is lost while its socket is full."""
    copying = asyncio.create_task(connection.copy_to_table(table, **options))
    closed = asyncio.get_running_loop().create_future()
    connection.add_termination_listener(on_close := lambda _: closed.set_result(None))
    try:
        await asyncio.wait([copying, closed], return_when=asyncio.FIRST_COMPLETED)
    finally:
        copying.cancel()
        await asyncio.gather(copying, return_exceptions=True)
        with suppress(asyncpg.InterfaceError):  # The pool has taken a lost one back.
            connection.remove_termination_listener(on_close)
    if closed.done():
        raise ConnectionResetError("the connection was lost during a COPY")
    copying.result()


class Database:
    """One node's way into Postgres."""

    pool: asyncpg.Pool

    def __init__(self, url: str, node: str) -> None:
        self.url = url
        self.node = node
        # Whether each transaction may get another session, as behind PgBouncer. Assumed until it is known.
        self.pooled = True
        self._settings = {"jit": "off"}

    async def open(self) -> None:
        probe = await self.connect()
        try:
            # A pooler cannot tell a client which process will serve it, and so makes a number up.
            self.pooled = await probe.fetchval("select pg_backend_pid()") != probe.get_server_pid()
            if await probe.fetchval(_HAS_LZ4):
                self._settings["default_toast_compression"] = "lz4"  # Several times as quick as the default.
        finally:
            await probe.close(timeout=10)
        self.pool = await asyncpg.create_pool(
            min_size=0, max_size=POOL_SIZE, connect=lambda *_, **__: self.connect(), reset=_keep_session
        )

    async def connect(self, **settings: str) -> asyncpg.Connection:
        """`settings` only tune the planner. A pooler refuses them, and keeps no prepared statements."""
        settings = {} if self.pooled else {**self._settings, **settings}
        # A takeover finds the old holder's sessions by this name, which PgBouncer passes on.
        settings["application_name"] = f"hubd {self.node}"
        try:
            connection = await asyncpg.connect(
                self.url, timeout=10, server_settings=settings, statement_cache_size=0 if self.pooled else 100
            )
        except (OSError, ValueError, asyncpg.PostgresError) as error:
            raise Unreachable(f"Cannot connect to the database: {error}") from error
        _notice_silence(connection)
        return connection

    async def ping(self) -> None:
        await self.pool.execute("select")

    def close(self) -> None:
        self.pool.terminate()


async def _keep_session(_: Any) -> None:
    """hubd leaves no session state behind, so the usual reset would only cost a round trip."""


def _notice_silence(connection: asyncpg.Connection) -> None:
    """By default TCP waits for a vanished peer for a quarter of an hour, or for ever."""
    channel = connection._transport.get_extra_info("socket")  # asyncpg has no setting for this.
    if channel.family != socket.AF_UNIX:
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            channel.setsockopt(socket.IPPROTO_TCP, option, value)
