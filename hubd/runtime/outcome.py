"""How a run stands or ended, as its callers and its parent see it."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hubd.engine.records import Failure, encode_records
from hubd.engine.rerun import obstacle
from hubd.engine.state import RunState
from hubd.engine.tasks import CANCELLED
from hubd.store.runs import RunRow


class Outcome(Struct, gc=False):
    id: str
    project_id: int
    status: str
    result: bytes | None = None
    error: Failure | None = None


def outcome_of(run_id: str, project_id: int, state: RunState) -> Outcome:
    """The flags of the error describe the whole run, since a parent step takes them over."""
    finished, error = state.finished, state.failure
    assert finished is not None
    if error is not None:
        error = replace(
            error,
            in_doubt=False,
            cancelled=False,
            unaccounted=bool(state.unaccounted),
            standing=state.standing,
            final=finished.status == CANCELLED or obstacle(state.main) is not None,
        )
    return Outcome(run_id, project_id, finished.status, finished.result, error)


def history_row(row: RunRow, outcome: Outcome, finished_at: float) -> tuple[Any, ...]:
    """The values for `checkpoint.FINISH_RUN`."""
    if (error := outcome.error) is None:
        return (*row, outcome.status, finished_at, True, False, None)
    return (*row, outcome.status, finished_at, error.standing, error.unaccounted, encode_records(error))
