"""When time triggers fire. Nothing here reads a clock.

Python compares and subtracts two datetimes of one zone by their wall clocks, which is wrong around
a change of daylight saving. So all the arithmetic is on instants: whole microseconds since the epoch.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Set
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from math import isfinite
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from hubd.errors import suggest

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_DAY = timedelta(days=1)
_DAY_MICROSECONDS = _DAY // _MICROSECOND
# The rarest cron, a 29 February on one weekday, can pause for 40 years.
_SEARCH_DAYS = 100 * 366
# Looking at a day also looks at its neighbours, which must be dates too.
_FIRST_DAY, _LAST_DAY = date.min.toordinal() + 3, date.max.toordinal() - 3

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_CRON_FIELDS = {
    "minute": "0-59",
    "hour": "0-23",
    "day-of-month": "1-31 or L",
    "month": "1-12 or jan-dec",
    "day-of-week": "0-7 or sun-sat",
}


def _instant(t: datetime) -> int:
    return (t - _EPOCH) // _MICROSECOND


@lru_cache(maxsize=1024)
def _steady_midnight(day: date, zone: ZoneInfo) -> int | None:
    """When the day begins, unless the clocks change on it or next to it."""
    midnight = datetime.combine(day, time(), zone)
    if (midnight - _DAY).utcoffset() != (midnight + 2 * _DAY).utcoffset():
        return None
    return _instant(midnight)


class Schedule(ABC):
    """An endless, strictly rising series of slots. Arguments are aware datetimes of any zone."""

    def __init__(self, zone: ZoneInfo) -> None:
        self.zone = zone

    def after(self, t: datetime) -> datetime | None:
        """The first slot strictly later than `t`."""
        return self._slot(self._after(_instant(t)))

    def before(self, t: datetime) -> datetime | None:
        """The last slot strictly earlier than `t`."""
        return self._slot(self._before(_instant(t)))

    def count(self, start: datetime, end: datetime) -> int:
        """How many slots are later than `start` and no later than `end`."""
        low, high = _instant(start), _instant(end)
        return self._count(low, high) if low < high else 0

    def _local(self, instant: int) -> datetime:
        return (_EPOCH + instant * _MICROSECOND).astimezone(self.zone)

    def _slot(self, instant: int | None) -> datetime | None:
        try:
            return None if instant is None else self._local(instant)
        except OverflowError:
            return None

    @abstractmethod
    def _after(self, instant: int) -> int | None: ...

    @abstractmethod
    def _before(self, instant: int) -> int | None: ...

    @abstractmethod
    def _count(self, low: int, high: int) -> int: ...


class Every(Schedule):
    """Multiples of an interval since the epoch, so that all nodes agree on them."""

    def __init__(self, seconds: float, zone: ZoneInfo) -> None:
        super().__init__(zone)
        if not isfinite(seconds) or seconds < 0.001:
            raise ValueError("the interval must be at least 1ms")
        self.seconds = seconds
        self._step = round(seconds * 1_000_000)

    def _after(self, instant: int) -> int:
        return (instant // self._step + 1) * self._step

    def _before(self, instant: int) -> int:
        return (instant - 1) // self._step * self._step

    def _count(self, low: int, high: int) -> int:
        return high // self._step - low // self._step


class _Daily(Schedule):
    """The same times of day on chosen days.

    A time that the clocks skip fires when the gap ends, and one that they repeat fires the first time.
    A `frequent` schedule instead fires whenever the clock shows one of its times.
    """

    def __init__(
        self, times: Iterable[time], except_dates: Set[date], zone: ZoneInfo, *, frequent: bool = False
    ) -> None:
        super().__init__(zone)
        self.times = sorted(set(times))
        self.except_dates = frozenset(except_dates)
        self._frequent = frequent
        self._since_midnight = [_instant(datetime.combine(_EPOCH, t, UTC)) for t in self.times]

    @abstractmethod
    def _is_chosen(self, day: date) -> bool: ...

    def _after(self, instant: int) -> int | None:
        first = self._day_of(instant) - 2
        found: list[int] = []
        for day in self._days(range(first, first + _SEARCH_DAYS)):
            base, offsets = self._slots_on(day)
            if (index := bisect_right(offsets, instant - base)) < len(offsets):
                found.append(base + offsets[index])
            if len(found) == 2:  # Two days interleave where the clocks go back across midnight.
                break
        return min(found, default=None)

    def _before(self, instant: int) -> int | None:
        last = self._day_of(instant) + 1
        found: list[int] = []
        for day in self._days(range(last, last - _SEARCH_DAYS, -1)):
            base, offsets = self._slots_on(day)
            if index := bisect_left(offsets, instant - base):
                found.append(base + offsets[index - 1])
            if len(found) == 2:
                break
        return max(found, default=None)

    def _count(self, low: int, high: int) -> int:
        steady = 0
        unsteady: set[int] = set()  # A gap that ends at midnight gives two days the same slot.
        for day in self._days(range(self._day_of(low) - 2, self._day_of(high) + 2)):
            if (midnight := _steady_midnight(day, self.zone)) is None:
                unsteady.update(slot for slot in self._slots_near_a_change(day) if low < slot <= high)
            else:
                times = self._since_midnight
                steady += bisect_right(times, high - midnight) - bisect_right(times, low - midnight)
        return steady + len(unsteady)

    @staticmethod
    def _day_of(instant: int) -> int:
        """The ordinal of the UTC date, which is within a day of the local one."""
        return _EPOCH.toordinal() + instant // _DAY_MICROSECONDS

    def _days(self, ordinals: range) -> Iterator[date]:
        days = (date.fromordinal(n) for n in ordinals if _FIRST_DAY <= n <= _LAST_DAY)
        return (day for day in days if self._is_chosen(day) and day not in self.except_dates)

    def _slots_on(self, day: date) -> tuple[int, list[int]]:
        """An instant, and how long after it each slot comes."""
        midnight = _steady_midnight(day, self.zone)
        return (0, self._slots_near_a_change(day)) if midnight is None else (midnight, self._since_midnight)

    def _slots_near_a_change(self, day: date) -> list[int]:
        walls = (datetime.combine(day, t, self.zone) for t in self.times)
        return sorted({slot for wall in walls for slot in self._slots_at(wall)})

    def _slots_at(self, wall: datetime) -> tuple[int, ...]:
        by_old_offset, by_new_offset = _instant(wall), _instant(wall.replace(fold=1))
        if by_old_offset <= by_new_offset:
            return (by_old_offset, by_new_offset) if self._frequent else (by_old_offset,)
        if self._frequent:
            return ()
        around_change = range(by_new_offset, by_old_offset + 1)
        old = wall.utcoffset()
        change = bisect_left(around_change, True, key=lambda i: self._local(i).utcoffset() != old)
        return (around_change[change],)


class At(_Daily):
    """Times of day on some weekdays (0 is Monday), or on all if none is given."""

    def __init__(self, times: list[time], days: Set[int], except_dates: Set[date], zone: ZoneInfo) -> None:
        if not times:
            raise ValueError("at least one time of day is needed")
        if not days <= set(range(7)):
            raise ValueError("weekdays run from 0 (Monday) to 6 (Sunday)")
        super().__init__(times, except_dates, zone)
        self.days = frozenset(days or range(7))

    def _is_chosen(self, day: date) -> bool:
        return day.weekday() in self.days


class Cron(_Daily):
    """Five-field cron. It is frequent if its minute or hour starts with `*`, or it names every hour.

    cronsim says which wall-clock times match. Its own iteration is not used, as it can answer with a
    time that is already past when asked from inside a repeated hour.
    """

    def __init__(self, expression: str, zone: ZoneInfo, except_dates: Set[date] = frozenset()) -> None:
        self.expression = expression
        fields = _cron_fields(expression)
        never = ValueError(f"cron '{expression}' never fires: no day fits its day and month fields")
        try:
            self._cron = cron = CronSim(" ".join(fields), _EPOCH)
        except CronSimError:
            raise never from None
        times = (time(hour, minute) for hour in cron.hours for minute in cron.minutes)
        frequent = fields[0].startswith("*") or fields[1].startswith("*") or len(cron.hours) == 24
        super().__init__(times, except_dates, zone, frequent=frequent)
        if self.after(datetime(2025, 1, 1, tzinfo=UTC)) is None:
            raise never

    def _is_chosen(self, day: date) -> bool:
        return day.month in self._cron.months and self._cron.match_day(day)


def _cron_fields(expression: str) -> list[str]:
    """The five fields, each one checked alone so that an error can name it."""
    text = expression.strip().lower()
    if text.startswith("@") and text not in _NICKNAMES:
        raise ValueError(f"unknown cron nickname '{text}'{suggest(text, _NICKNAMES)}")
    fields = _NICKNAMES.get(text, text).split()
    if len(fields) != len(_CRON_FIELDS):
        raise ValueError(
            f"cron needs five fields ({' '.join(_CRON_FIELDS)}); '{expression}' has {len(fields)}"
        )
    for (name, allowed), field in zip(_CRON_FIELDS.items(), fields, strict=True):
        try:
            CronSim(" ".join(field if other == name else "*" for other in _CRON_FIELDS), _EPOCH)
        except CronSimError:
            raise ValueError(
                f"bad {name} '{field}' in cron '{expression}': "
                f"use {allowed}, or *, a list, a rising range or a /step of them"
            ) from None
    return fields
