"""A replay: a new run whose journal begins with what an earlier run has done."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from hubd.engine import rules
from hubd.engine.machine import Machine
from hubd.engine.records import encode_records
from hubd.engine.tasks import COMPLETED, PENDING, UNDO_FAILED
from hubd.errors import Conflict, Invalid, NotFound, suggest
from hubd.project.params import check_params, fit
from hubd.runtime.past import PastRun, read_runs
from hubd.runtime.relay import on_holder
from hubd.runtime.replay_code import definitions
from hubd.runtime.replay_family import Family, Work, left_by_subflows, replaced, unsettled
from hubd.runtime.replay_walk import RUN, Walk
from hubd.runtime.retention import spared
from hubd.runtime.run import Run
from hubd.runtime.runs import Request
from hubd.runtime.versions import Version
from hubd.store import holds, reruns, table_chunks
from hubd.values.spool import references
from hubd.values.threaded import decoded

if TYPE_CHECKING:
    from hubd.runtime.host import Host

MAX_REPLAYS = 100
MAX_RESTORED_BYTES = 256 << 20
Code = dict[Version, dict[str, Any]]


@on_holder
async def replay(
    host: "Host", run_id: str, start: str | None, number: int | None, dry_run: bool, confirm: bool
) -> dict[str, Any]:
    async with (
        spared(host, run_id),
        _settled_family(host, run_id) as family,
        AsyncExitStack() as unless_started,
    ):
        request = await _prepare(host, family.runs[run_id], number)
        if request.tables:
            pool = host.services.database.pool
            unless_started.push_async_callback(table_chunks.forget, pool, host.id, request.row.id)
        flow, nodes = request.plan.name, request.plan.main.nodes
        steps = [name for name, node in nodes.items() if node.seals is None and node.commits is None]
        if start is not None and start not in steps:
            raise Invalid(f"`from`: flow '{flow}' has no step '{start:.100}'{suggest(start[:100], steps)}")
        versions = {request.version, *(run.version for run in family.runs.values())}
        code = {version: await asyncio.to_thread(definitions, version, flow) for version in versions}
        walk = await _plan(host, request, family, code, run_id, start)
        warnings = list(dict.fromkeys([warning async for warning in _warnings(walk, code, run_id)]))
        answer = {
            "id": None,
            "status": None,
            "source": run_id,
            "version": request.row.version,
            "steps": [asdict(walk.verdicts[name]) for name in steps],
            "needs_confirm": bool(warnings),
            "warnings": warnings,
        }
        if dry_run:
            return answer
        if warnings and not confirm:
            why = "; ".join(warnings[:10])
            raise Conflict(f"The run was not replayed, as {why}; send `confirm` to replay it all the same")
        unless_started.pop_all()
        return {**answer, "id": request.row.id, "status": await _start(walk, run_id)}


@asynccontextmanager
async def _settled_family(host: "Host", run_id: str) -> AsyncIterator[Family]:
    """Meanwhile none of its runs is retried, answered for or replayed."""
    pool = host.services.database.pool
    root = next(iter(await reruns.family(pool, host.id, run_id)))
    async with host.turn(root), AsyncExitStack() as turns:
        await host.barrier()
        sources = await reruns.family(pool, host.id, root)
        if len(sources) > MAX_REPLAYS:
            raise Conflict(f"A run and its replays may be replayed {MAX_REPLAYS} times in all")
        for member in list(sources)[1:]:
            await turns.enter_async_context(host.turn(member))
        family = Family(sources, await read_runs(host.services, list(sources)))
        if run_id not in family.runs:
            raise NotFound(f"There is no run {run_id}")
        why = unsettled(host.services, family.runs.values())
        if why is None and root in family.runs and (parent := family.runs[root].row.parent_id):
            why = unsettled(host.services, await read_runs(host.services, [parent]))
        if why is not None:
            raise Conflict(f"The run cannot be replayed, as {why}")
        yield family


async def _prepare(host: "Host", source: PastRun, number: int | None) -> Request:
    if number is None:
        number = host.active_number or source.row.version
    version = await host.services.versions.get(host.id, number)
    plan, begun = version.plan(source.row.flow), source.machine.state.begun
    if begun.shared:
        raise Conflict("The run was part of its parent's transaction; replay the parent")
    params = check_params(plan, source.params, fit)
    trigger = {**await decoded(begun.trigger), "kind": "replay", "run": source.row.id}
    return await host.runs.prepare(number, version, plan, params, trigger)


async def _plan(
    host: "Host", request: Request, family: Family, code: Code, source: str, start: str | None
) -> Walk:
    offers: dict[str, list[Work]] = {}
    forced: dict[str, str] = {}
    for name, sealed in family.gates(source).items():
        now = code[request.version].get(name)
        same = {version for version in code if code[version].get(name) == now}
        offers[name] = [work for work in sealed if work.run.version in same]
        if not offers[name]:
            forced[name] = "its definition or its function has changed"
    if start is not None:
        forced[start] = "the replay starts from it"
    while True:
        walk = Walk(host, request, family, offers, forced)
        await walk.walk()
        # A rollback group's writes are made together or not at all, so none of them can be taken over alone.
        torn = {
            node.name: f"its group '{node.group.name}' runs again"
            for node in (request.plan.main.nodes[origin.step] for origin in walk.restored)
            if node.group is not None and node.group.policy == "rollback"
            if node.uses.writes_lists or node.uses.sets_variables
            if walk.verdicts[node.group.seal].action == RUN
        }
        if not torn:
            return walk
        forced |= torn


async def _warnings(walk: Walk, code: Code, source: str) -> AsyncIterator[str]:
    """What the replay would do that needs confirming."""
    family, nodes, now = walk.family, walk.request.plan.main.nodes, code[walk.request.version]
    running = {name for name, verdict in walk.verdicts.items() if verdict.action == RUN}
    running = {name for name in running if nodes[name].commits is None}
    if not running:
        return
    if gone := family.deleted_after(source):
        yield f"its replay {gone} has been deleted, so what that did is not known"
    if why := await replaced(walk.host.services, family.runs[source]):
        yield why
    effects = [name for name in running if not nodes[name].repeatable]
    pool = walk.host.services.database.pool
    if effects and (why := await holds.doubt(pool, family.runs[source].row.created_at)):
        yield why
    new = {old: sorted(name for name in effects if code[old].get(name) != now[name]) for old in code}
    children: dict[str, set[str]] = {}
    for work in family.ledger.standing():
        name, old, task = work.origin.step, work.run.version, work.task
        undo_failed = family.ledger.undone.get(work.origin) == UNDO_FAILED
        if work.origin in walk.restored:
            continue
        # A step may have been renamed, as an unnamed one is when another is put before it.
        if name not in running and not (new[old] and code[old][name] != now.get(name)):
            continue
        if undo_failed:
            yield f"the compensation of step '{name}' failed"
        elif task.child:
            children.setdefault(name, set()).add(task.child)
        elif name in running:
            yield f"it would repeat step '{name}'"
        else:
            yield f"step '{name}' has been done, and may be what is now '{new[old][0]}'"
    for name, ids in children.items():
        if left := await left_by_subflows(walk.host.services, ids):
            yield f"step '{name}' would repeat {left}"
    if family.runs[source].status == COMPLETED:
        for task in filter(rules.needs_undo, walk.machine.state.undoable):
            yield f"if it failed it would undo step '{task.node.name}' of a run that has completed"


async def _start(walk: Walk, source: str) -> str:
    host, request, family = walk.host, walk.request, walk.family
    row, records = request.row, walk.machine.records
    journal = encode_records(records)
    if len(journal) > MAX_RESTORED_BYTES:
        raise Conflict(
            f"A replay restores at most {MAX_RESTORED_BYTES >> 20} MiB; start it `from` earlier on"
        )
    if tables := set(references(journal)):
        await table_chunks.keep(host.services.database.pool, host.id, row.id, tables)
    host.check_open()
    if row.version in host.deleted:
        raise Conflict(f"Version {row.version} of project '{host.name}' is being deleted")
    # The walk's own machine has seen items that it then left to the run.
    machine = Machine(request.plan)
    for record in records:
        machine.record(record)
    ticket = host.runs.add_ticket(row, request.plan, PENDING)
    run = ticket.run = Run(host, ticket, row, request.version, machine, request.params)
    run.pinned, run.kept_tables = tables, set(tables)
    run.rows.append(
        (reruns.REPLAY, (host.id, next(iter(family.sources)), len(family.sources), row.id, source))
    )
    host.runs.admit(run)
    status = machine.status
    await run.durable()
    return status
