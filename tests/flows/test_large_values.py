"""Values over the size at which the daemon converts them in a thread."""

import asyncio

from hubd.runtime.turnstile import Turnstile
from tests.flows.support import deploy_flow, failure, marked

FLOWS = """
    flows:
      pass:
        triggers: [call]
        params: {extra: list}
        steps:
          - {name: made, handler: fn.rows}
          - {name: kept, filter_list: {over: made, where: item.id % 2 == 0}}
          - {name: both, data_transform: {fields: {kept: kept, extra: params.extra}}}
          - delay: 1ms
          - {name: sizes, for_each: {over: "[both.kept, both.extra]", concurrency: 2}, handler: fn.size,
             inputs: {value: item, all: made}}
        result: "{'sizes': sizes, 'kept': both.kept}"
"""
CODE = """
    def rows():
        return [{"id": n, "name": f"part {n}"} for n in range(40_000)]

    def size(value, all):
        return [len(value), len(all), value[-1]]
"""


async def test_they_pass_through_steps_loops_and_the_result_unchanged(hub):
    project = await hub.deploy(FLOWS, CODE)
    result = await project.result("pass", extra=[f"text {n}" for n in range(50_000)])
    kept = [{"id": n, "name": f"part {n}"} for n in range(0, 40_000, 2)]
    assert result == {"sizes": [[20_000, 40_000, kept[-1]], [50_000, 40_000, "text 49999"]], "kept": kept}


async def test_the_turnstile_lets_a_crowd_through_in_order_and_a_few_a_turn():
    turnstile, passed = Turnstile(asyncio.get_running_loop()), []

    async def enter(number):
        if turn := turnstile.queue():
            await turn
        passed.append(number)

    crowd = [asyncio.create_task(enter(number)) for number in range(100)]
    await asyncio.sleep(0)
    assert len(passed) == 16
    crowd.pop(50).cancel()
    await asyncio.gather(*crowd)
    assert passed == [number for number in range(100) if number != 50]


async def test_values_of_many_megabytes_outlast_a_kill_and_are_shown(new_hub):
    hub = await new_hub()
    project = await deploy_flow(
        hub,
        """
        params: {given: str}
        steps:
          - {name: made, handler: fn.text}
          - {name: wait, handler: fn.hold, effect: idempotent}
          - {name: joined, handler: fn.join, inputs: {first: made, last: params.given}}
        result: joined
        """,
        code="""
            def text(): return "".join(map(str, range(700_000)))
            def join(first, last): return first + last
        """,
    )
    made, given = "".join(map(str, range(700_000))), "ä" * 1_000_000
    run_id = await project.begin("f", given=given)
    await marked(project, "wait")

    await hub.kill()
    project.open("wait")
    await hub.start()

    run = await hub.reaches(run_id, "completed")
    assert (run["params"], run["steps"][0]["output"], run["result"]) == ({"given": given}, made, made + given)


async def test_checks_variables_groups_and_clean_up_take_them_too(hub):
    project = await deploy_flow(
        hub,
        """
        safe_mode: true
        steps:
          - {name: made, handler: fn.wrapped, outputs: {rows: list}, compensate: fn.undo}
          - {name: count, handler: fn.count, inputs: {value: made}, effect: pure, cache: 1m}
          - {name: keep, set: {kept: made.rows}}
          - {name: save, write: {list: parts, rows: vars.kept}}
          - {name: seen, handler: fn.note, inputs: {what: "[count, lists.parts | length]"}}
          - {name: end, handler: fn.boom}
        atomic_groups: {both: {vertices: [keep, save], on_failure: rollback}}
        """,
        project="variables: {kept: {type: list, default: []}}",
        code="""
            def wrapped(): return {"rows": [{"id": n, "name": f"part {n}"} for n in range(30_000)]}
            def count(value): return len(value["rows"])
            def undo(output): mark(f"undid {output['rows'][-1]['id']}")
        """,
    )
    assert failure(await hub.ended(await project.begin("f"))) == ("end", "ValueError")
    assert project.marks == ["seen [30000, 30000]", "end", "undid 29999"]


async def test_a_long_loops_outputs_keep_their_order(hub):
    project = await deploy_flow(
        hub,
        """
        steps:
          - {name: all, for_each: {over: range(3000) | list, concurrency: 1000}, handler: fn.echo,
             inputs: {value: item}}
          - {handler: fn.echo, inputs: {value: all}}
        """,
    )
    assert await project.result("f") == list(range(3000))


async def test_an_output_is_handed_on_whole_beside_formulas_that_read_it_or_others(hub):
    project = await deploy_flow(
        hub,
        """
        steps:
          - {name: odd, handler: fn.odd}
          - {name: plain, handler: fn.echo, inputs: {value: 2}}
          - {name: absent, handler: fn.odd, when: "false"}
          - {name: first, handler: fn.show, inputs: {a: odd, b: plain + 1, c: plain, d: absent}}
          - {name: second, handler: fn.show, inputs: {a: odd, b: plain}, when: odd | length == 2}
        result: "[first, second]"
        """,
        code="""
            from decimal import Decimal
            def odd(): return Decimal("1.10"), {(1, 2): b"x"}
            def show(**given): return repr(list(given.values()))
        """,
    )
    odd = "(Decimal('1.10'), {(1, 2): b'x'})"
    assert await project.result("f") == [f"[{odd}, 3, 2, None]", f"[{odd}, 2]"]
