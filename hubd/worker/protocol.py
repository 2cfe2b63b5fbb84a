"""What a daemon and its workers say to each other: length-prefixed batches of (call id, message)."""

import struct
from collections.abc import Sequence
from typing import Generic, TypeVar

import msgspec

from hubd.errors import StepError
from hubd.values import codec
from hubd.values.parts import Gaps

NOT_BEGUN = "hubd: not begun"


class Call(msgspec.Struct, array_like=True):
    """One call of a user's handler or of one of hubd's jobs. The bytes are codec-encoded."""

    target: str
    inputs: bytes
    run_id: str = ""
    step: str = ""
    attempt: int = 1
    idempotency_key: str = ""
    error: bytes | None = None
    # [by_name, always]: further keyword arguments. The first are passed only to a function that
    # names them, the second also to one that takes **kwargs.
    offered: bytes | None = None
    as_table: bool = False
    # On the monotonic clock. A call that would begin later, as after a freeze, fails as NOT_BEGUN.
    not_after: float = 0.0


class _Tagged(msgspec.Struct, array_like=True, tag_field="kind"):
    pass


class Ready(_Tagged, tag=0):
    """The worker has started."""


class Failure(_Tagged, tag=1):
    type: str
    message: str
    final: bool = False
    in_doubt: bool = False
    traceback: str = ""
    details: bytes | None = None
    retry_after: float = 0.0

    def to_error(self) -> StepError:
        return StepError(
            self.type,
            self.message,
            final=self.final,
            in_doubt=self.in_doubt,
            traceback=self.traceback,
            details=codec.decode(self.details) if self.details else None,
            retry_after=self.retry_after,
        )


class Log(_Tagged, tag=2):
    time: float
    level: str
    text: str


class IsAsync(_Tagged, tag=3):
    """Calls of this target hold no thread."""

    target: str


class Unwound(_Tagged, tag=4):
    """A stopped call has left its function, so there is no clean-up left to wait for."""


Request = Call | dict[str, str] | None  # None stops the call, and a mapping is the project's secrets.
Reply = bytes | Ready | Failure | Log | IsAsync | Unwound  # Bytes are the call's output.

_HEADER = struct.Struct("<Q")
_encode_into = msgspec.msgpack.Encoder().encode_into
_Message = TypeVar("_Message")


def frame(batch: Sequence[tuple[int, Request | Reply]]) -> bytearray:
    data = bytearray(_HEADER.size)
    _encode_into(batch, data, _HEADER.size)
    _HEADER.pack_into(data, 0, len(data) - _HEADER.size)
    return data


def frame_in_parts(batch: Sequence[tuple[int, Request]]) -> list[bytes]:
    gaps = Gaps()
    parts = gaps.fill(msgspec.msgpack.encode([(call_id, gaps.cut_out(call)) for call_id, call in batch]))
    return [_HEADER.pack(sum(map(len, parts))) + parts[0], *parts[1:]]


class Frames(Generic[_Message]):
    """Turns the bytes of a stream, however they were cut, back into messages."""

    def __init__(self, decoder: msgspec.msgpack.Decoder[list[tuple[int, _Message]]]) -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[int, _Message]]:
        buffer = self._buffer
        buffer += data
        messages: list[tuple[int, _Message]] = []
        while len(buffer) >= _HEADER.size:
            end = _HEADER.size + _HEADER.unpack_from(buffer)[0]
            if len(buffer) < end:
                break
            messages += self._decode(memoryview(buffer)[_HEADER.size : end])
            del buffer[:end]
        return messages


def requests() -> Frames[Request]:
    return Frames(msgspec.msgpack.Decoder(list[tuple[int, Request]]))


def replies() -> Frames[Reply]:
    return Frames(msgspec.msgpack.Decoder(list[tuple[int, Reply]]))


def printable(text: str, limit: int) -> str:
    """Text that a message can carry: of bounded length, and without lone surrogates."""
    if len(text) > limit:
        text = f"{text[:limit]}... ({len(text) - limit} more characters)"
    return text.encode(errors="backslashreplace").decode()
