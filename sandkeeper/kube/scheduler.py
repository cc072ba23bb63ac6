"""Decides which of the queued reconciles start next.

Work has one of three priorities. Each priority has slots of its own, which the namespaces take in
turns, so no priority and no namespace can starve another. Background work also yields to the other
two priorities, less and less as it waits.
"""

import asyncio
import math
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from sandkeeper.kube.fair import may_take
from sandkeeper.kube.resource import Key

# Background work waits at least this long for urgent work, which is enough for a lone claim.
_YIELD_SECONDS = 0.1
# With this many urgent reconciles a namespace is in a burst, and its background work waits longer.
_BURST_SIZE, _BURST_SECONDS = 5, 4
# Bursts that follow each other this closely are one lasting load, which must not wait again.
_BURST_GAP_SECONDS = 1


class Priority(IntEnum):
    DEADLINE = 0  # a deadline is due
    WAITING = 1  # a user waits for the result
    BACKGROUND = 2


_PRIORITIES = tuple(Priority)


def background_allowance(waited: float, *, in_burst: bool) -> float:
    """How many background reconciles a namespace may run while urgent work is under way.

    It is none at first, so that a burst has the API server to itself. Then it doubles each
    second, so that under a lasting load background work soon stops yielding.
    """
    if waited < (_BURST_SECONDS if in_burst else _YIELD_SECONDS):
        return 0
    return 2 ** min(max(waited - _BURST_SECONDS, 0), 30) // 1


@dataclass
class _Burst:
    began: float
    last_seen: float

    @property
    def lasts(self) -> bool:
        return self.last_seen - self.began > _BURST_SECONDS


@dataclass(eq=False)
class Lane:
    """The work of one queue in one namespace."""

    namespace: str
    start: Callable[[Key, Priority], None]
    workers: int  # the most reconciles that may run at once, of each priority
    running: Counter[Priority] = field(default_factory=Counter)
    costly: asyncio.Lock = field(default_factory=asyncio.Lock)  # held by one costly reconcile
    # For each priority, the queued keys in order, each with the time at which it joined.
    queued: tuple[OrderedDict[Key, float], ...] = field(
        default_factory=lambda: tuple(OrderedDict() for _ in _PRIORITIES)
    )


class Scheduler:
    def __init__(self, slots: int) -> None:
        """`slots` is for each urgent priority. Background work has half as many."""
        self._free = [slots, slots, max(1, slots // 2)]
        # Each claim leaves more background work than it takes urgent work. So under a lasting load
        # a namespace may run this much, slots or none, or its claims would outrun its refills.
        self._most = slots * 3 // 2
        self._extra: Counter[str] = Counter()  # background work that runs without a slot
        self._held: list[Counter[str]] = [Counter() for _ in Priority]
        self._lanes: list[dict[Lane, None]] = [{} for _ in Priority]  # with queued keys, in turn
        self._urgent = 0  # reconciles that are running
        self._bursts: dict[str, _Burst] = {}  # by namespace
        self.active = False
        self._recheck: asyncio.TimerHandle | None = None

    def allowance(self, namespace: str, waited: float = 0) -> float:
        """How much background work the namespace may do at once, if that has waited so long."""
        now, burst = time.monotonic(), self._bursts.get(namespace)
        # A burst outlasts the short gaps between its reconciles.
        recent = (now - each.last_seen < _YIELD_SECONDS for each in self._bursts.values())
        if not self._urgent and not any(recent):
            return math.inf
        waited = max(waited, now - burst.began) if burst else waited
        in_burst = bool(burst and now - burst.last_seen < _YIELD_SECONDS)
        return background_allowance(waited, in_burst=in_burst)

    @property
    def is_idle(self) -> bool:
        """Whether no reconcile is running."""
        return not any(self._held) and not self._extra

    def start(self) -> None:
        self.active = True
        self._dispatch()

    def stop(self) -> None:
        self.active = False

    def add(self, lane: Lane, key: Key, priority: Priority, *, first: bool = False) -> None:
        """Queue the key, or raise the priority that it is queued with."""
        for higher in lane.queued[:priority]:
            if key in higher:
                return
        for lower in _PRIORITIES[priority + 1 :]:
            if lane.queued[lower].pop(key, None) is not None and not lane.queued[lower]:
                del self._lanes[lower][lane]
        queued, now = lane.queued[priority], time.monotonic()
        if first:
            queued[key] = next(iter(queued.values()), now)  # the lane has still waited that long
            queued.move_to_end(key, last=False)
        else:
            queued.setdefault(key, now)
        self._lanes[priority].setdefault(lane)
        self._dispatch()

    def done(self, lane: Lane, priority: Priority) -> None:
        self._count(lane, priority, -1)
        self._dispatch()

    def _dispatch(self) -> None:
        for namespace, burst in list(self._bursts.items()):
            if self._is_crowded(namespace):
                burst.last_seen = time.monotonic()
            elif time.monotonic() - burst.last_seen > _BURST_GAP_SECONDS:
                del self._bursts[namespace]
        for priority in _PRIORITIES if self.active else ():
            lanes = self._lanes[priority]
            while lanes and (lane := self._next_lane(priority)):
                key, _ = lane.queued[priority].popitem(last=False)
                del lanes[lane]
                if lane.queued[priority]:
                    lanes[lane] = None  # behind the other lanes
                self._count(lane, priority, 1)
                lane.start(key, priority)
        if self.active and self._lanes[Priority.BACKGROUND] and not self._recheck:
            # The allowance grows with time alone, even if the urgent work never ends.
            self._recheck = asyncio.get_running_loop().call_later(_YIELD_SECONDS, self._look_again)

    def _look_again(self) -> None:
        self._recheck = None
        self._dispatch()

    def _next_lane(self, priority: Priority) -> Lane | None:
        background = priority is Priority.BACKGROUND
        lanes: Iterable[Lane] = self._lanes[priority]
        if not self._free[priority]:
            # This runs for every queued key, and thousands of lanes may be waiting for a slot.
            loaded = {where for where, burst in self._bursts.items() if background and burst.lasts}
            lanes = (lane for lane in lanes if lane.namespace in loaded) if loaded else ()
        for lane in lanes:
            if lane.running[priority] < lane.workers and (
                self._may_run_background(lane) if background else self._has_slot(lane, priority)
            ):
                return lane
        return None

    def _has_slot(self, lane: Lane, priority: Priority) -> bool:
        return may_take(self._held[priority].get(lane.namespace, 0), self._free[priority])

    def _may_run_background(self, lane: Lane) -> bool:
        now, where, burst = time.monotonic(), lane.namespace, self._bursts.get(lane.namespace)
        running = self._held[Priority.BACKGROUND].get(where, 0) + self._extra.get(where, 0)
        lasts = burst is not None and burst.lasts
        if running >= self._most or not (lasts or self._has_slot(lane, Priority.BACKGROUND)):
            return False
        waited = now - next(iter(lane.queued[Priority.BACKGROUND].values()))
        return running < self.allowance(where, waited)

    def _is_crowded(self, namespace: str) -> bool:
        deadlines, waiting, _ = self._held
        return deadlines.get(namespace, 0) + waiting.get(namespace, 0) >= _BURST_SIZE

    def _count(self, lane: Lane, priority: Priority, step: int) -> None:
        where, held = lane.namespace, self._held[priority]
        lane.running[priority] += step
        # Work that ends gives back a slot before an extra place, so that others get their turns.
        if self._has_slot(lane, priority) if step > 0 else where in held:
            self._free[priority] -= step
        else:
            held = self._extra
        held[where] += step
        if not held[where]:
            del held[where]
        if priority is not Priority.BACKGROUND:
            self._urgent += step
            if self._is_crowded(where):
                now, burst = time.monotonic(), self._bursts.get(where)
                goes_on = burst and now - burst.last_seen <= _BURST_GAP_SECONDS
                self._bursts[where] = _Burst(burst.began if burst and goes_on else now, now)
