"""A pool's minimum size by the clock. It follows from the time alone, so a restart changes none."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from importlib.resources import files
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from cronsim.cronsim import Field

from sandkeeper.policies.kinds import Pool
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.times import format_time

DEFAULT_LEAD = 300
# Long enough for 29 February. It bounds the search for a date that never comes.
HORIZON_YEARS = 5
_DAY = 86400
# The values that each field of a line goes through before it starts again.
CYCLES = {
    Field.MINUTE: range(60),
    Field.HOUR: range(24),
    Field.DAY: range(1, 32),
    Field.MONTH: range(1, 13),
    Field.DOW: range(7),
}
_RANGE = re.compile(r"(\w+)-(\w+)(?:/([1-9][0-9]*))?")


class Unreadable(ValueError):
    """A window's `cron` or `timeZone` cannot be used."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(problem)
        self.field = field


class Opening(NamedTuple):
    """One occurrence of a window."""

    name: str
    start: float
    end: float
    replicas: int

    def status(self) -> Obj:
        times = {"startTime": format_time(self.start), "endTime": format_time(self.end)}
        return {"name": self.name, **times, "replicas": self.replicas}


@dataclass(frozen=True)
class Capacity:
    """What a schedule asks for. It holds from `since` until just before `until`."""

    since: float
    until: float
    current: Opening | None  # the largest window that is open, or within its lead
    upcoming: Opening | None  # the next window to open
    fault: str | None  # of the first window that is ignored because it cannot be read

    def holds_at(self, now: float) -> bool:
        return self.since <= now < self.until


def capacity(windows: list[Obj], now: float) -> Capacity:
    held: list[Opening] = []
    coming: list[Opening] = []
    changes, fault = [now + _DAY], None  # the horizon moves on, too
    for position, window in enumerate(windows):
        try:
            first = next_opening(window, now - window["durationSeconds"])
        except Unreadable as error:
            fault = fault or f"spec.schedule[{position}].{error.field} {error}, so it is ignored"
            continue
        if first is None:
            continue
        # Of the openings that have not ended, the first is the first to need members. So one
        # look-up decides, however many of them overlap.
        grows_at = first.start - window.get("leadSeconds", DEFAULT_LEAD)
        if grows_at <= now:
            held.append(first)
        changes.append(first.end if grows_at <= now else grows_at)
        if following := first if first.start > now else next_opening(window, now):
            coming.append(following)
            changes.append(following.start)
    current = max(held, key=lambda each: (each.replicas, each.end), default=None)
    upcoming = min(coming, key=lambda each: (each.start, -each.replicas), default=None)
    return Capacity(now, min(changes), current, upcoming, fault)


def minimum(pool: Pool, asked: Capacity | None) -> int:
    scheduled = asked.current.replicas if asked and asked.current else 0
    return max(pool.replicas, scheduled)


def next_opening(window: Obj, after: float) -> Opening | None:
    """The window's first opening that is later than `after`. Raises Unreadable."""
    start = _next_start(window["cron"], _zone(window.get("timeZone", "UTC")), after)
    if start is None:
        return None
    return Opening(window["name"], start, start + window["durationSeconds"], window["replicas"])


@cache
def zone_names() -> frozenset[str]:
    """IANA's names. The system's list would differ between machines, and has `localtime`."""
    return frozenset(files("tzdata").joinpath("zones").read_text(encoding="utf-8").split())


@cache
def _zone(name: str) -> ZoneInfo:
    """`ZoneInfo` itself keeps only eight zones, and reads a file for any other."""
    if name not in zone_names():
        raise Unreadable("timeZone", "is not a known time zone")
    return ZoneInfo(name)


def _next_start(line: str, zone: ZoneInfo, after: float) -> float | None:
    """Follow Debian's cron: a line with a fixed time opens once, whatever the clocks do that day.

    The library is given times without a zone. With one, it skips openings where the clocks change
    by half an hour (Lord Howe), and never returns where they change at 03:45 (Chatham).
    """
    is_fixed = not any(field.startswith("*") for field in line.split()[:2])
    wall = datetime.fromtimestamp(after, zone).replace(tzinfo=None)
    # Within a repeated hour, a time that has been on the clock may come again.
    first, second = _passes(wall, zone)
    again = []
    for match in _matches(line, wall - timedelta(seconds=second - first)):
        first, second = _passes(match, zone)
        if first > second and not is_fixed:
            continue
        while first > second:
            match += timedelta(minutes=1)
            first, second = _passes(match, zone)
        if second > after and not is_fixed:
            again.append(second)
        if first > after:
            return min([first, *again])
    return min(again, default=None)


def _passes(wall: datetime, zone: ZoneInfo) -> tuple[float, float]:
    """When the clock first and last shows this time. For a skipped time, the first is the later."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return first, second


def _matches(line: str, after: datetime) -> Iterator[datetime]:
    if (count := len(line.split())) != 5:
        raise Unreadable("cron", f"has {count} field{'' if count == 1 else 's'} instead of 5")
    try:
        return _BoundedSearch(" ".join(map(_in_debians_words, CYCLES, line.split())), after)
    except CronSimError as error:
        raise Unreadable("cron", f"has a {str(error).lower()}") from None


def _in_debians_words(field: Field, text: str) -> str:
    """The library knows neither `?` for any day, nor a range that wraps, such as `22-2`."""
    if text == "?" and field in (Field.DAY, Field.DOW):
        return "*"
    cycle, terms = CYCLES[field], []
    for term in text.upper().split(","):
        span = _RANGE.fullmatch(term)
        if span and (first := field.int(span[1])) > (last := field.int(span[2])):
            values = range(first, last + len(cycle) + 1, int(span[3] or 1))
            terms += [str(cycle[(value - cycle.start) % len(cycle)]) for value in values]
        else:
            terms.append(term)
    return ",".join(terms)


class _BoundedSearch(CronSim):
    """The library would try each day of 50 years, while claims wait for the event loop."""

    def __init__(self, line: str, after: datetime) -> None:
        super().__init__(line, after)
        self._last_year = after.year + HORIZON_YEARS

    def advance_month(self) -> None:
        super().advance_month()
        if self.dt.year > self._last_year:
            raise StopIteration
