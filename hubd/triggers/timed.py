"""What the time triggers share: one run a slot, catching up, and overlap.

The clock only says when to look. Which slots are due follows from the stored position.
"""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field

from hubd.kinds.compiler import Compiler
from hubd.kinds.model import Several, ZoneName
from hubd.kinds.trigger import Trigger, TriggerConfig, TriggerContext
from hubd.triggers.schedules import Schedule
from hubd.values.types import conform

MAX_CATCH_UP = 100
_TICK = timedelta(microseconds=1)
# How late a slot may be and still not count as missed: right after a start, and otherwise.
_GRACE_AT_START = timedelta(seconds=1)
_GRACE = timedelta(seconds=60)
# A hold-up this short, such as a switch of versions, is no outage, so all its slots are still due.
_HOLD_UP = timedelta(seconds=5)


class TimedConfig(TriggerConfig):
    timezone: ZoneName | None = None
    """By default the project's."""
    catch_up: Literal["last", "none", "all"] = "last"
    """Which of the slots that an outage missed still run."""

    def zone(self, compiler: Compiler) -> ZoneInfo:
        return ZoneInfo(self.timezone) if self.timezone else compiler.timezone

    def trigger(self, what: str, schedule: Schedule) -> Trigger:
        key = " ".join(filter(None, (self.kind, what, self.timezone)))
        return Timed(self.kind, key, schedule, self.catch_up)


class CalendarConfig(TimedConfig):
    except_: Several[Annotated[date, BeforeValidator(lambda text: conform(text, "date"))]] = Field(
        default=[], alias="except"
    )
    """Dates on which it does not fire."""


class Timed(Trigger):
    timed = True
    _known: tuple[float, datetime | None] = 0.0, None

    def __init__(self, kind: str, key: str, schedule: Schedule, catch_up: str) -> None:
        self.kind, self.key, self.schedule, self.catch_up = kind, key, schedule, catch_up

    def next_fire(self, after: datetime) -> datetime | None:
        """Views and gauges ask this of every trigger, again and again, and the answer seldom changes."""
        since, fire = self._known
        if fire is None or not since <= after.timestamp() < fire.timestamp():
            self._known = after.timestamp(), (fire := self.schedule.after(after))
        return fire

    def last_fire(self, before: datetime) -> datetime | None:
        return self.schedule.before(before)

    async def serve(self, context: TriggerContext) -> None:
        grace = _GRACE_AT_START
        while True:
            now = datetime.now(UTC)
            if context.position > (now + _GRACE).timestamp():
                context.skip("clock_went_back", 0, now.timestamp())
            await self._fire_due(context, now, grace)
            grace = _GRACE
            # A slot that the backlog held up is still due, so the wait is counted from the position.
            await context.sleep_until(self.schedule.after(datetime.fromtimestamp(context.position, UTC)))

    async def _fire_due(self, context: TriggerContext, now: datetime, grace: timedelta) -> None:
        reached = datetime.fromtimestamp(context.position, UTC)
        count = self.schedule.count(reached, now)
        if count <= 0:
            return None
        # The slots that may run, newest first, and then the one before them.
        slots = [self.schedule.before(now + _TICK)]
        latest = slots[0]
        assert latest is not None
        if context.paused:
            return context.skip("paused", count, latest.timestamp())
        earliest = latest if count == 1 else self.schedule.after(reached) or latest
        outage = earliest.timestamp() < context.since or now - earliest > _HOLD_UP
        policy = self.catch_up if outage else "all"
        wanted = {"last": 1, "all": min(count, MAX_CATCH_UP), "none": int(now - latest <= grace)}[policy]
        for _ in range(wanted):
            slots.append(slots[-1] and self.schedule.before(slots[-1]))
        if count > wanted and slots[-1] is not None:
            context.skip("missed", count - wanted, slots[-1].timestamp())
        # Slots that are caught up with were asked for, so they queue rather than skip each other.
        catching_up = outage and policy == "all"
        for index in reversed(range(wanted)):
            slot = slots[index]
            assert slot is not None
            if context.overlap == "skip" and context.unfinished() and not catching_up:
                context.skip("overlap", 1, slot.timestamp())
            elif context.backlog_full:
                context.skip("backlog", 1, slot.timestamp())
            else:
                await context.fire(
                    {"slot": slot, "previous_slot": slots[index + 1]}, slot.timestamp(), slot=slot
                )
        return None
