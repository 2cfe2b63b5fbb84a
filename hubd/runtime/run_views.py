"""Runs as users see them."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from hubd.engine.records import WHOLE, Failure, decode_failure
from hubd.engine.state import RunState
from hubd.engine.tasks import COMPENSATED, COMPLETED, PENDING, ROLLED_BACK, SKIPPED, UNDO_FAILED, Frame, Task
from hubd.runtime.outcome import Outcome
from hubd.runtime.past import PastRun
from hubd.runtime.run_log import LogLine
from hubd.runtime.scope import error_value, output_of
from hubd.values.codec import decode
from hubd.values.tables import Table

MAX_SHOWN_ROWS = 1000
_POSTGRES_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
_decode_lines = msgspec.msgpack.Decoder(list[LogLine]).decode


def _time(seconds: float | None) -> datetime | None:
    """Rounded as Postgres's `to_timestamp` does, so that a run and a list of runs agree."""
    if seconds is None:
        return None
    return _POSTGRES_EPOCH + timedelta(microseconds=round((seconds - _POSTGRES_EPOCH.timestamp()) * 1e6))


def _error(error: Failure | None) -> dict[str, Any] | None:
    return None if error is None else {**error_value(error), "unaccounted": error.unaccounted}


def call_view(outcome: Outcome) -> dict[str, Any]:
    result = None if outcome.result is None else decode(outcome.result)
    return {"id": outcome.id, "status": outcome.status, "result": result, "error": _error(outcome.error)}


def summary(row: Any) -> dict[str, Any]:
    created, finished = row["created_at"], row["finished_at"]
    return {
        "id": str(row["id"]),
        **{key: row[key] for key in ("project", "flow", "version", "status")},
        "trigger": {"kind": row["trigger"]},
        "parent": row["parent_id"] and str(row["parent_id"]),
        "created_at": created,
        "finished_at": finished,
        "duration": finished and (finished - created).total_seconds(),
        "error": row["error"] and _error(decode_failure(row["error"])),
    }


def run_view(past: PastRun) -> dict[str, Any]:
    row, state = past.row, past.machine.state
    finished, trigger = state.finished, decode(state.begun.trigger)
    error = state.failure or (state.retried_after if finished is None else None)
    return {
        **call_view(
            Outcome(row.id, row.project_id, past.status, finished.result if finished else None, error)
        ),
        "project": past.version.project.name,
        "flow": row.flow,
        "version": row.version,
        "parent": row.parent_id,
        "trigger": _abridged(trigger),
        "replays": trigger.get("run") if trigger["kind"] == "replay" else None,
        "params": _abridged(past.params),
        "created_at": _time(row.created_at),
        "started_at": _time(state.started_at),
        "finished_at": _time(finished.at if finished else None),
        "duration": finished.at - row.created_at if finished else None,
        "attempts": state.retries + 1,
        "steps": list(_steps(state, state.main)),
        "unaccounted": [
            {
                "step": task.node.name,
                "item": None if task.item == WHOLE else task.item,
                "inputs": task.inputs and _abridged(decode(task.inputs)),
                "run": task.child,
            }
            for task in state.unaccounted
        ],
    }


def _steps(state: RunState, frame: Frame) -> Iterator[dict[str, Any]]:
    """Each step is followed by those that cleaned up after it."""
    for name, node in frame.block.nodes.items():
        task = frame.task(name)
        if (node.seals is None and node.commits is None) or task.error is not None or task.answer:
            yield _step(task)
        undos = [part.undo for part in task.parts() if part.undo is not None]
        for side in ([task.handling] if task.handling else []) + undos[:MAX_SHOWN_ROWS]:
            yield from _steps(state, side)
    if frame.owner is None:
        ran = {name for other in state.frames for name in other.block.nodes}
        status = PENDING if state.finished is None else SKIPPED
        for node in {node.name: node for node in frame.block.walk() if node.named}.values():
            if node.name not in ran:
                yield {**_step(Task(node, frame)), "status": status}


def _step(task: Task) -> dict[str, Any]:
    parts = task.parts()
    done = [part for part in parts if part.status == COMPLETED]
    undone = task.status == COMPLETED and done and all(part.undone == COMPENSATED for part in done)
    error = _error(task.error)
    view = {
        "name": task.node.name,
        "type": task.node.kind,
        "status": COMPENSATED if undone else "restored" if task.restored else task.status,
        "attempts": max((part.attempts for part in parts), default=0),
        "started_at": _time(task.started_at),
        "duration": task.ended_at - task.started_at if task.started_at and task.ended_at else None,
        "output": _abridged(output_of(task)),
        "error": error and task.error and {**error, "traceback": task.error.traceback},
    }
    if task.loop is not None:
        view["items"], view["completed_items"] = task.loop.count, len(done)
        view["skipped_items"] = sum(part.left_out for part in parts)
    if (owner := task.frame.owner) is not None:
        view["compensates" if task.frame.undoes else "handles"] = owner.node.name
        if owner.item != WHOLE:
            view["item"] = owner.item
    extras = {
        "run": task.child,
        "until": _time(task.until) if task.ended_at is None else None,
        "cached": task.cached,
        "rolled_back": task.undone == ROLLED_BACK,
        "undo_failed": any(part.undone == UNDO_FAILED for part in parts),
        "reason": task.why is not None and task.why.name.lower(),
        "answer": task.answer,
    }
    return view | {key: value for key, value in extras.items() if value}


def _abridged(value: Any) -> Any:
    """A run may have passed millions of rows around, and showing it must stay cheap. Changes the value."""
    if isinstance(value, Table) and len(value) > MAX_SHOWN_ROWS:
        return {"table": {"rows": len(value), "first": value[:10]}}
    if isinstance(value, dict | list):
        for place, item in value.items() if isinstance(value, dict) else enumerate(value):
            value[place] = _abridged(item)
    return value


def log_lines(rows: list[Any]) -> list[dict[str, Any]]:
    return [
        {
            "time": _time(line.at),
            "step": line.step,
            "item": None if line.item == WHOLE else line.item,
            "attempt": line.attempt,
            "level": line.level,
            "message": line.text,
        }
        for row in rows
        for line in _decode_lines(row["lines"])
    ]
