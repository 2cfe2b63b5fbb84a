"""Run ids: UUIDs of version 7. They sort by time, which keeps the indexes' writes together."""

import secrets

_COUNTS = [f"{count:03x}" for count in range(0x1000)]


class _RunIds:
    def __init__(self) -> None:
        self._millisecond = self._count = 0
        self._head = ""
        tail = secrets.token_hex(8)
        self._tail = f"-a{tail[1:4]}-{tail[4:]}"

    def new(self, now: float) -> str:
        # The time in an id may lag a little, since writing it out costs more than counting.
        if now * 1000 > self._millisecond + 10 or self._count == 0xFFF:
            self._millisecond, self._count = max(self._millisecond + 1, int(now * 1000)), 0
            self._head = f"{self._millisecond >> 16:08x}-{self._millisecond & 0xFFFF:04x}-7"
        self._count += 1
        return f"{self._head}{_COUNTS[self._count]}{self._tail}"


new_run_id = _RunIds().new
