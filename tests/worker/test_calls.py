import asyncio
import os
import random
import subprocess
import sys
from decimal import Decimal

import pytest

from hubd.values import codec, spool
from hubd.worker import capture, protocol
from tests.support.hub import eventually
from tests.worker.support import error_of, run, start


async def test_values_come_back_unchanged_from_every_kind_of_function(pool):
    values = [Decimal("7.69"), 2**70, "a\0b", (1, {2}), None, b"x" * 3_000_000]
    for name in ("echo", "echo_async", "echo_wrapped"):
        assert await asyncio.gather(*(run(pool, name, {"x": x}) for x in values)) == values


async def test_each_of_many_calls_gets_its_own_result(make_pool):
    pool = make_pool(max_workers=2)
    names = random.Random(1).choices(["echo", "echo_async", "echo_wrapped"], k=3000)
    results = await asyncio.gather(*(run(pool, name, {"x": x}) for x, name in enumerate(names)))
    assert results == list(range(3000))


async def test_a_function_that_was_quick_can_block_64_times_at_once(pool):
    for _ in range(20):
        pid = await run(pool, "meet", {"wait": False})
    assert await asyncio.gather(*(run(pool, "meet", {"wait": True}) for _ in range(64))) == [pid] * 64
    assert await run(pool, "meet", {"wait": False}) == pid


async def test_async_calls_are_not_limited_by_threads(make_pool):
    pool = make_pool(max_workers=1)
    assert len(set(await asyncio.gather(*(run(pool, "meet_async") for _ in range(200))))) == 1


async def test_offered_arguments_go_only_where_they_are_wanted(pool):
    offered = codec.encode([{"rows": 1, "a": "loses"}, {"error": 2}])
    assert await run(pool, "named", {"a": 0}, offered=offered) == {"a": 0, "rows": 1}
    assert await run(pool, "open_ended", {"a": 0}, offered=offered) == {"a": 0, "error": 2}


async def test_context_belongs_to_one_call(pool):
    fields = {"run_id": "r", "step": "s", "attempt": 2, "idempotency_key": "k"}
    assert await run(pool, "about", error=codec.encode({"type": "T"}), **fields) == [
        *fields.values(),
        {"type": "T"},
    ]
    assert await run(pool, "about") == ["", "", 1, "", None]
    assert await run(pool, "precision", {"new": 3}) == 3
    assert await run(pool, "precision") == 28


async def test_a_large_table_goes_through_the_daemons_spool(pool):
    rows = [{"n": n, "text": f"row {n}"} for n in range(100_000)]
    output = await (await start(pool, "echo", {"x": rows}, as_table=True)).future
    [digest] = spool.references(output)
    assert spool.path_of(digest).exists()
    assert len(codec.decode(output)) == len(rows)
    assert (await error_of(pool, "echo", {"x": 5}, as_table=True)).final


async def test_exceptions_fail_the_call_and_spare_the_worker(pool):
    pid = await run(pool, "pid")

    error = await error_of(pool, "fail", {"text": "a\0b\ud800"})
    assert (error.type, error.message, error.final, error.in_doubt) == ("ValueError", "a\0b\\ud800", 0, 0)
    assert "functions/h.py" in error.traceback
    assert error.traceback.count("File ") == 1

    error = await error_of(pool, "fail_as_job")
    assert (error.type, error.message, error.final, error.traceback) == ("Refused", "no", True, "here")

    for name in ("leave", "leave_async"):
        error = await error_of(pool, name)
        assert (error.type, error.message, error.in_doubt) == ("SystemExit", "3", False)

    assert (await error_of(pool, "fail_unprintably")).type == "Odd"
    assert len((await error_of(pool, "fail", {"text": "x" * 10**6})).message) < 20_000
    assert "unexpected keyword argument 'y'" in (await error_of(pool, "echo", {"y": 1})).message
    assert await run(pool, "pid") == pid


async def test_results_that_cannot_be_stored_fail_for_good(make_pool):
    pool = make_pool(memory=700 * 2**20)
    error = await error_of(pool, "huge", step="export")
    assert error.final
    assert all(part in error.message for part in ("'export'", "476.8 MiB", "32 MiB"))
    assert "34.0 MiB" in (await error_of(pool, "just_too_large")).message
    assert "contains itself" in (await error_of(pool, "cyclic")).message
    error = await error_of(pool, "unstorable")
    assert error.final
    assert "a[0]" in error.message


async def test_a_call_that_cannot_be_sent_spares_its_batch(pool):
    await run(pool, "pid")
    calls = [await start(pool, "echo", {"x": key}, idempotency_key=key) for key in ("a", "b", "\ud800", "c")]
    assert (await calls.pop(2).error()).final
    assert [await call.result() for call in calls] == ["a", "b", "c"]


async def test_output_goes_to_its_own_call(pool):
    calls = [await start(pool, ("talk", "talk_async")[n % 2], {"name": str(n)}) for n in range(40)]
    for n, call in enumerate(calls):
        await call.result()
        rest = [(level, str(n)) for level in ("warning", "info", "error", "info")]
        assert call.logs == [("info", f"{n} \0 \\ud800"), *rest]


async def test_output_is_capped_with_a_note(pool):
    call = await start(pool, "chatter")
    await call.result()
    assert len(call.logs) == capture.MAX_LINES + 1
    assert "dropped" in call.logs[-1][1]


async def test_low_level_output_goes_to_stderr(pool, capfd):
    await run(pool, "write_raw")
    await eventually(lambda: os.fstat(2).st_size)  # A thread passes it on.
    assert tuple(capfd.readouterr()) == ("", "raw output\n")


async def test_a_function_can_use_multiprocessing(pool):
    assert await run(pool, "fork") == [1, 2]


async def test_the_environment_is_scrubbed(pool, monkeypatch):
    for name in ("HUBD_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "TZ", "LC_TIME"):
        monkeypatch.setenv(name, "C")
    environment = await run(pool, "environment")
    assert {"PATH", "TZ", "LC_TIME"} <= set(environment)
    assert not {"HUBD_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY"} & set(environment)


def test_frames_survive_any_cut():
    batches = [[(1, b"a"), (2, protocol.Unwound())], [], [(3, b"b" * 300)]]
    stream = b"".join(map(protocol.frame, batches))
    for cut in range(len(stream)):
        frames = protocol.replies()
        assert frames.feed(stream[:cut]) + frames.feed(stream[cut:]) == batches[0] + batches[2]


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("hubd", {"hubd.worker", "hubd.client"}), ("hubd.worker.child", {"asyncio", "pyarrow", "pydantic"})],
)
def test_imports_stay_light(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert module in loaded
    assert not loaded & unwanted
