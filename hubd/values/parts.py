"""MessagePack whose long byte strings stay where they are. Copying one would hold up the event loop."""

import os
import struct
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

LONG_BYTES = 1 << 20
_BIN_32 = struct.Struct(">BI")


class Gaps:
    """Encode what `cut_out` gives, then `fill` the result."""

    def __init__(self) -> None:
        self._mark = os.urandom(16)
        self._values: list[bytes] = []

    def cut_out(self, message: Any) -> Any:
        for name in message.__struct_fields__ if isinstance(message, Struct) else ():
            if type(value := getattr(message, name)) is bytes and len(value) > LONG_BYTES:
                self._values.append(value)
                message = replace(message, **{name: Raw(_BIN_32.pack(0xC6, len(value)) + self._mark)})
        return message

    def fill(self, encoded: bytes) -> list[bytes]:
        first, *rest = encoded.split(self._mark)
        return [first, *(part for pair in zip(self._values, rest, strict=True) for part in pair)]
