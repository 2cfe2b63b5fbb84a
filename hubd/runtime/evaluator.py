"""Evaluates formulas: here if they are light, else in a worker, reading lists only as far as needed."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from hubd.errors import StepError
from hubd.formulas.formula import Formula, TooHeavy
from hubd.project.plan import Uses
from hubd.runtime.session import Session
from hubd.runtime.versions import Version
from hubd.values.spool import references
from hubd.values.tables import Table
from hubd.values.threaded import decoded, encoded
from hubd.values.views import NeedRows
from hubd.worker.pool import Seat, WorkerLost
from hubd.worker.protocol import NOT_BEGUN, Call

if TYPE_CHECKING:
    from hubd.runtime.host import Host

# Each lookup evaluates the formula again, so past this many it is quicker to read the whole list.
_MAX_LOOKUPS = 8
_SECONDS_AN_ITEM = 0.001


class _Reading(Struct):
    """What the formulas have needed of the lists so far, and the lists' revisions when that was read."""

    keys: dict[str, list[Any]] = {}
    whole: set[str] = set()
    revisions: list[int] = []


class Evaluator(Struct, eq=False):
    host: "Host"
    version: Version
    flow: str
    uses: Uses
    scope: dict[str, Any]
    # The large tables that this work needs in the spool.
    pinned: set[str] | None = None
    timeout: float | None = None
    session: Session | None = None
    seat: Seat | None = None
    stop_error: StepError | None = None
    _reading: _Reading | None = None

    async def open(self, session: Session | None = None) -> None:
        """Puts `vars` and `lists` in scope, as they are now."""
        session = self.session = session or Session(self.host, self.version.project)
        self.scope["vars"] = await session.variables(self.uses.variables)
        self._reading = _Reading()
        await self._read_lists()

    async def _read_lists(self) -> None:
        names, reading = self.uses.lists, self._reading
        assert self.session is not None and reading is not None
        reading.revisions = self._current_revisions()
        self.scope["lists"] = (
            await self.session.read(names, reading.keys, reading.whole, self.job) if names else {}
        )

    async def _supply(self, need: NeedRows) -> None:
        assert self._reading is not None
        keys = self._reading.keys.setdefault(need.name, [])
        if need.whole or len(keys) >= _MAX_LOOKUPS:
            self._reading.whole.add(need.name)
            keys.clear()
        else:
            keys.append(need.key)
        await self._read_lists()

    async def evaluate(self, formula: Formula) -> Any:
        while True:
            try:
                return formula.inline(self.scope)
            except NeedRows as need:
                await self._supply(need)
            except TooHeavy:
                return await self._in_worker("evaluate", formula, {}, 0.0)

    async def evaluate_all(self, formulas: Mapping[str, Formula]) -> dict[str, Any]:
        """All of them see the lists as of one moment."""
        while True:
            views, revisions = self.scope.get("lists"), self._reading and self._reading.revisions
            values = {name: await self.evaluate(formula) for name, formula in formulas.items()}
            # If a write came between two reads, the next pass finds all that it needs at hand.
            if len(values) < 2 or views is self.scope.get("lists") or revisions == self._current_revisions():
                return values

    def _current_revisions(self) -> list[int]:
        return [self.host.data.revision(name) for name in self.uses.lists]

    async def keep_matching(self, where: Formula, items: Any) -> Any:
        return await self._in_worker("keep_matching", where, {"items": items}, len(items) * _SECONDS_AN_ITEM)

    async def tables(self, lists: list[str]) -> dict[str, Table]:
        if lists:
            assert self._reading is not None
            self._reading.whole.update(lists)
            await self._read_lists()
        return {name: self.scope["lists"][name].rows() for name in lists}

    async def _in_worker(self, job: str, formula: Formula, more: dict[str, Any], extra_seconds: float) -> Any:
        limit = self.host.services.settings.formula_timeout + extra_seconds
        while True:
            arguments = {"spec": formula.spec, "scope": formula.prune(self.scope), **more}
            try:
                answer = await self.job(f"hubd.formulas.jobs.{job}", arguments, limit)
            except StepError as error:
                if error.type not in ("Timeout", "OutOfMemory") or self.stop_error:
                    raise
                message = f"the formula {formula.source!r:.200} ran away: {error.message}"
                raise StepError("FormulaError", message, final=True) from None
            if "value" in answer:
                return answer["value"]
            await self._supply(NeedRows(**answer["need"]))

    async def job(self, target: str, kwargs: dict[str, Any], timeout: float | None = None) -> Any:
        # Apart from the flow's functions, so that killing a runaway job cuts off no side effect.
        call = Call(target, self.pin(await encoded(kwargs)))
        try:
            return await decoded(
                self.pin(await self.in_worker(call, f"{self.flow} jobs", timeout, Seat.send))
            )
        except StepError as error:
            error.in_doubt = False  # Jobs change nothing outside.
            raise

    def pin(self, data: bytes) -> bytes:
        if self.pinned is not None and len(data) > 64:
            self.pinned.update(references(data))
        return data

    async def in_worker(
        self,
        call: Call,
        lane: str,
        timeout: float | None,
        send: Callable[[Seat], None],
        alone: bool = False,
        repeatable: bool = True,
        beside: Seat | None = None,
    ) -> bytes:
        """`send` is given the call once a worker has room for it, which must be `beside`'s if given."""
        timeout = timeout or self.timeout or self.host.services.settings.step_timeout
        pool = self.version.pool
        while self.stop_error is None:
            seat = pool.reserve_now(lane, alone) if beside is None else beside.neighbour()
            seat = self.seat = seat or await pool.reserve(lane, alone=alone)
            try:
                seat.hold(call, timeout)
                send(seat)
                return await seat.result
            except WorkerLost as lost:
                # It may have been a neighbour's fault. Alone, only the culprit fails again.
                if not (repeatable and lost.shared) or alone or self.stop_error:
                    raise
                alone = True
            except StepError as error:
                if error.type != NOT_BEGUN:
                    raise
            finally:
                self.seat = None
                if not seat.sent:
                    seat.release()
        raise self.stop_error
