"""The group committer, against a real Postgres."""

import asyncio
from dataclasses import dataclass
from uuid import uuid4

import asyncpg
import pytest

from hubd.engine.records import Finished, encode_records
from hubd.errors import LeaseLost
from hubd.store import leases
from hubd.store.checkpoint import CURSOR, JOURNAL, LOGS, VARIABLE
from hubd.store.committer import Committer, Outbox
from hubd.store.database import Database
from hubd.store.long_rows import encode_in_parts
from hubd.store.migrate import migrate
from tests.support.hub import eventually
from tests.support.proxy import Proxy


@dataclass
class Bench:
    pool: asyncpg.Pool
    proxy: Proxy
    committer: Committer
    leases: list

    def outbox(self, *rows, lease=0):
        outbox = Outbox(self.committer, self.leases[lease])
        outbox.rows = list(rows)
        return outbox

    async def stored(self, table="journal"):
        return sorted(row[2] for row in await self.pool.fetch(f"table hubd.{table}"))


def row(data, write=JOURNAL):
    return write, (str(uuid4()), 1, data)


async def outcomes(*outboxes):
    results = await asyncio.gather(*(outbox.durable() for outbox in outboxes), return_exceptions=True)
    return [result and type(result) for result in results]


@pytest.fixture
async def bench(database_url):
    await migrate(database_url)
    proxy = Proxy(database_url)
    committer = Committer(Database(await proxy.start(), "node"))
    running = asyncio.create_task(committer.run())
    async with asyncpg.create_pool(database_url, min_size=1) as pool:
        await pool.execute("insert into hubd.projects (name) values ('a'), ('b')")
        yield Bench(pool, proxy, committer, [await leases.take(pool, n, "node", 60) for n in (1, 2)])
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    proxy.server.close()


async def test_what_arrives_together_is_one_commit_and_the_latest_value_wins(bench):
    outboxes = [bench.outbox(row(b"%03d" % n), (VARIABLE, (1, "v", b"%d" % n, n))) for n in range(100)]

    assert await outcomes(*outboxes) == [None] * 100

    assert bench.committer.commits == 1
    assert len(await bench.stored()) == 100
    assert await bench.stored("variables") == [b"99"]


@pytest.mark.parametrize("bad", [(JOURNAL, (None, 1, b"")), (CURSOR, (1, "\0", "", 0, "{}", 0)), row(7)])
async def test_one_bad_row_does_not_sink_its_batch(bench, bad):
    culprit = bench.outbox(row(b"beside the bad row"), bad)

    first, failure, last = await outcomes(bench.outbox(row(b"a")), culprit, bench.outbox(row(b"b")))

    assert (first, last) == (None, None) and failure is not None
    culprit.rows.append(row(b"after the bad row"))
    assert await outcomes(culprit) == [failure]
    assert await bench.stored() == [b"a", b"b"]


async def test_a_lost_lease_stops_only_its_own_rows(bench):
    await leases.take(bench.pool, 1, "node", 60)

    results = await outcomes(bench.outbox(row(b"a")), bench.outbox(row(b"b"), lease=1))

    assert results == [LeaseLost, None]
    assert [lease.lost for lease in bench.leases] == [True, False]
    assert await bench.stored() == [b"b"]


@pytest.mark.parametrize("write", [JOURNAL, LOGS], ids=lambda write: write.name)
@pytest.mark.parametrize("lost", ["request", "reply"])
async def test_a_commit_whose_reply_was_lost_counts_once(bench, write, lost):
    await bench.outbox(row(b"a", write)).durable()
    bench.proxy.loses = lost

    assert await outcomes(bench.outbox(row(b"b", write)), bench.outbox(row(b"c", write))) == [None, None]

    assert bench.proxy.loses is None
    assert await bench.stored(write.name) == [b"a", b"b", b"c"]


async def test_a_refused_variable_gives_the_lease_up_as_later_values_rest_on_it(bench):
    culprit = bench.outbox((VARIABLE, (1, "n", b"\x01", 0)), (JOURNAL, (None, 1, b"")))
    later = bench.outbox((VARIABLE, (1, "n", b"\x02", 1)))

    assert None not in await outcomes(culprit, later)

    assert culprit.lease.lost
    assert await bench.pool.fetch("select * from hubd.variables") == []


async def test_a_new_holders_row_of_the_same_number_is_not_taken_for_our_own(bench):
    await outcomes(bench.outbox(row(b"warm")))
    ours = row(b"ours")
    await bench.pool.execute("insert into hubd.journal values ($1, 1, 'theirs')", ours[1][0])
    await bench.pool.execute("update hubd.leases set epoch = epoch + 1 where project_id = 1")
    bench.proxy.loses = "request"

    results = await outcomes(bench.outbox(ours), bench.outbox(row(b"other project"), lease=1))

    assert results == [LeaseLost, None]
    assert await bench.stored() == [b"other project", b"theirs", b"warm"]


def long_row(output):
    record = Finished(0.0, "completed", output)
    return row(encode_in_parts([record])), encode_records([record])


@pytest.mark.parametrize("lost", [None, "request", "reply"])
async def test_much_bulk_goes_in_pieces_of_one_commit(bench, lost):
    await bench.outbox().durable()
    bench.proxy.loses = lost
    (long, whole), middling = long_row(b"z" * (3 << 20)), [bytes([n]) * (900 << 10) for n in range(12)]
    latest, older = (VARIABLE, (1, "v", b"new", 2)), (VARIABLE, (1, "v", b"old", 1))

    outboxes = bench.outbox(latest, long), bench.outbox(*map(row, middling), older)

    assert await outcomes(*outboxes) == [None, None]
    assert await bench.stored() == [*middling, whole]
    assert await bench.stored("variables") == [b"new"]


async def test_a_long_row_is_fenced_too(bench):
    await leases.take(bench.pool, 1, "node", 60)

    assert await outcomes(bench.outbox(long_row(b"z" * (3 << 20))[0])) == [LeaseLost]

    assert await bench.stored() == []


async def test_a_connection_that_is_lost_amid_a_long_row_is_replaced(bench):
    long, whole = long_row(b"z" * (30 << 20))
    async with bench.pool.acquire() as blocker, blocker.transaction():
        await blocker.execute("lock hubd.journal")
        storing = asyncio.ensure_future(outcomes(bench.outbox(long)))
        waiting = "from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()"
        await eventually(lambda: bench.pool.fetchval(f"select pg_terminate_backend(pid) {waiting}"))

    assert await asyncio.wait_for(storing, 30) == [None]
    assert await bench.stored() == [whole]
