"""Journals of many megabytes travel in pieces, as copying one whole would hold up the event loop."""

import asyncio
import struct
from collections.abc import AsyncIterator
from itertools import groupby
from operator import itemgetter
from typing import Any
from uuid import UUID

import asyncpg

from hubd.engine.records import encode_records
from hubd.store.database import copy_in
from hubd.values.parts import LONG_BYTES, Gaps

# The framing of a binary COPY.
_COPY_HEAD = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_COPY_END = b"\xff\xff"
_ROW_HEAD = struct.Struct(">hi16siii")


class Parts:
    """Bytes that have not been joined."""

    def __init__(self, parts: list[bytes]) -> None:
        self.parts = parts

    def __bytes__(self) -> bytes:
        return b"".join(self.parts)


def encode_in_parts(records: list[Any]) -> bytes | Parts:
    gaps = Gaps()
    parts = gaps.fill(encode_records(list(map(gaps.cut_out, records))))
    return parts[0] if len(parts) == 1 else Parts(parts)


async def copy_to_journal(connection: asyncpg.Connection, run_id: str, seq: int, records: Parts) -> None:
    async def pieces() -> AsyncIterator[bytes]:
        size = sum(map(len, records.parts))
        yield _COPY_HEAD + _ROW_HEAD.pack(3, 16, UUID(run_id).bytes, 4, seq, size)
        for part in records.parts:
            for start in range(0, len(part), LONG_BYTES):
                yield part[start : start + LONG_BYTES]
                await asyncio.sleep(0)
        yield _COPY_END

    await copy_in(connection, "journal", schema_name="hubd", source=pieces(), format="binary")


async def read_journal(pool: asyncpg.Pool, run_id: str, last_seq: int) -> list[bytes]:
    # Adding nothing to a row unpacks it once, and not for each piece.
    pieces = await pool.fetch(
        f"""select seq, start, substr(whole, start, {LONG_BYTES})
            from (select seq, records || ''::bytea as whole from hubd.journal
                  where run_id = $1 and seq <= $2 offset 0) unpacked,
                 generate_series(1, length(whole), {LONG_BYTES}) start""",
        run_id,
        last_seq,
    )
    return await asyncio.to_thread(_joined, pieces)


def _joined(pieces: list[Any]) -> list[bytes]:
    rows = groupby(sorted(pieces, key=itemgetter(0, 1)), key=itemgetter(0))
    return [b"".join([piece for _, _, piece in row]) for _, row in rows]
