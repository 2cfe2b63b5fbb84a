"""Accepts connections, and keeps slow or idle ones from using the hub up."""

import asyncio
import os
import resource
import socket
import ssl
from contextlib import suppress
from typing import Any

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError, LineTooLong

from hubd.api.failures import failure
from hubd.config import Settings
from hubd.errors import BadRequest, TooLarge

MAX_CONNECTIONS = 20_000
_HANDSHAKE_SECONDS = 10
_ACCEPTED_A_TURN = 32
# Longer than a load balancer's, or it would now and then send a request into a closing connection.
_IDLE_SECONDS = 3630
_FULL_BODY = b'{"error":{"code":"busy","message":"The hub has its limit of connections","problems":[]}}'
_FULL = (
    b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nConnection: close\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(_FULL_BODY), _FULL_BODY)
)


class Connection(web.RequestHandler):
    def __init__(self, listener: "Listener") -> None:
        super().__init__(
            listener.server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=_IDLE_SECONDS,
            access_log=None,  # type: ignore[arg-type]
        )
        self._listener = listener
        # Whether a valid token has come over it.
        self.vouched = False
        self._first_request: asyncio.TimerHandle | None = None

    @property
    def spare(self) -> bool:
        return not (self.vouched and self._request_in_progress)

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._first_request = asyncio.get_running_loop().call_later(self._listener.timeout, self._end_if_mute)
        # Ends a connection whose client has stopped reading its answer.
        milliseconds = min(int(self._listener.timeout * 1000), 2**31 - 1)
        transport.get_extra_info("socket").setsockopt(
            socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds
        )
        if not self._listener.admits(self):
            transport.write(_FULL)
            self.force_close()

    def _end_if_mute(self) -> None:
        if not self._request_count:
            self.force_close()

    def connection_lost(self, exc: BaseException | None) -> None:
        if self._first_request is not None:
            self._first_request.cancel()
        self._listener.open.pop(self, None)
        super().connection_lost(exc)

    def finish_response(self, request: web.BaseRequest, resp: web.StreamResponse, start_time: Any) -> Any:
        # aiohttp reads what is left of a body, and would inflate it too, for anybody and without a pause.
        if not request.content.is_eof() and "Content-Encoding" in request.headers:
            resp.force_close()
            self.close()
        return super().finish_response(request, resp, start_time)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> Any:
        """aiohttp would log each malformed request, and quote it, token and all."""
        if not isinstance(exc, HttpProcessingError):
            return super().handle_error(request, status, exc, message)
        response = failure(
            TooLarge(f"The URL or a header is longer than the limit of {self.max_line_size:,} bytes")
            if isinstance(exc, LineTooLong)
            else BadRequest(f"The request is not valid HTTP: {exc.message.splitlines()[0].rstrip(':'):.100}"),
            request,
        )
        response.force_close()
        return response

    def log_exception(self, *args: Any, **options: Any) -> None:
        if not isinstance(options.get("exc_info"), web.RequestPayloadError | HttpProcessingError):
            super().log_exception(*args, **options)


class Listener:
    def __init__(self, server: web.Server, settings: Settings) -> None:
        self.server = server
        self.timeout = settings.client_timeout
        self.open: dict[Connection, None] = {}
        self._settings = settings
        self._tls: dict[str, Any] = {}
        self._adopting: set[asyncio.Task[None]] = set()
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    async def start(self, tls: ssl.SSLContext | None) -> asyncio.Server:
        handshake = min(_HANDSHAKE_SECONDS, self.timeout) if tls else None
        self._tls = {"ssl": tls, "ssl_handshake_timeout": handshake}
        self._listening = await asyncio.get_running_loop().create_server(
            self._first_of_a_turn, self._settings.host, self._settings.port, backlog=1024, **self._tls
        )
        return self._listening

    def _first_of_a_turn(self) -> Connection:
        asyncio.get_running_loop().call_soon(self._accept_more)
        return Connection(self)

    def _accept_more(self) -> None:
        """uvloop accepts one connection a turn, and a busy hub has only some hundred turns a second."""
        for listening in self._listening.sockets or ():
            with suppress(OSError), socket.socket(fileno=os.dup(listening.fileno())) as same:
                for _ in range(_ACCEPTED_A_TURN):
                    task = asyncio.create_task(self._adopt(same.accept()[0]))
                    self._adopting.add(task)
                    task.add_done_callback(self._adopting.discard)

    async def _adopt(self, accepted: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):  # It hung up, or failed the handshake.
            await loop.connect_accepted_socket(lambda: Connection(self), accepted, **self._tls)

    def admits(self, newcomer: Connection) -> bool:
        """Makes room by closing the oldest spare connections, strangers' first."""
        # The other half of the files is for the database and the workers.
        most = min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        if len(self.open) >= most:
            spare = sorted((one for one in self.open if one.spare), key=lambda one: one.vouched)
            if not spare:
                return False
            for connection in spare[: most // 10 + 1]:
                del self.open[connection]
                if connection.transport is not None:
                    connection.transport.abort()
        self.open[newcomer] = None
        return True
