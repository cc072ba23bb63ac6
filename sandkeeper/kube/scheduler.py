"""Decides which of the queued reconciles start next.

Work has one of three priorities. Each priority has slots of its own, which the namespaces take in
turns, so no priority and no namespace can starve another. Background work also yields to the other
two priorities, less and less as it waits.
"""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

from sandkeeper.kube.fair import may_take
from sandkeeper.kube.resource import Key

# Background work waits at least this long for urgent work, which is enough for a lone claim.
_YIELD_SECONDS = 0.1
# With this many urgent reconciles a namespace is in a burst, and its background work waits longer.
_BURST_SIZE, _BURST_SECONDS = 5, 4


class Priority(IntEnum):
    DEADLINE = 0  # a deadline is due
    WAITING = 1  # a user waits for the result
    BACKGROUND = 2


def background_allowance(waited: float, *, in_burst: bool) -> float:
    """How many background reconciles a namespace may run while urgent work is under way.

    It is none at first, so that a burst has the API server to itself. Then it doubles each
    second, so that under a lasting load the backlog settles at an even age of a few seconds.
    """
    if waited < (_BURST_SECONDS if in_burst else _YIELD_SECONDS):
        return 0
    return 2 ** min(max(waited - _BURST_SECONDS, 0), 30) // 1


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
        default_factory=lambda: tuple(OrderedDict() for _ in Priority)
    )


class Scheduler:
    def __init__(self, slots: int) -> None:
        """`slots` is for each urgent priority. Background work has half as many."""
        self._free = [slots, slots, max(1, slots // 2)]
        self._held: list[Counter[str]] = [Counter() for _ in Priority]
        self._lanes: list[dict[Lane, None]] = [{} for _ in Priority]  # with queued keys, in turn
        self._urgent = 0  # reconciles that are running
        # By namespace. A burst outlasts the short gaps between its reconciles.
        self._burst_until: dict[str, float] = {}
        self.active = False
        self._recheck: asyncio.TimerHandle | None = None

    @property
    def busy(self) -> bool:
        """Whether urgent work is under way."""
        return self._urgent > 0 or bool(self._burst_until)

    @property
    def is_idle(self) -> bool:
        """Whether no reconcile is running."""
        return not any(self._held)

    def start(self) -> None:
        self.active = True
        self._dispatch()

    def stop(self) -> None:
        self.active = False

    def add(self, lane: Lane, key: Key, priority: Priority, *, first: bool = False) -> None:
        """Queue the key, or raise the priority that it is queued with."""
        if any(key in lane.queued[higher] for higher in range(priority)):
            return
        for lower in range(priority + 1, len(Priority)):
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
        if self._burst_until:
            now = time.monotonic()
            self._burst_until = {
                namespace: until
                for namespace, until in self._burst_until.items()
                if until > now or self._is_crowded(namespace)
            }
        for priority in Priority if self.active else ():
            lanes = self._lanes[priority]
            while lanes and (lane := self._next_lane(priority)):
                key, _ = lane.queued[priority].popitem(last=False)
                del lanes[lane]
                if lane.queued[priority]:
                    lanes[lane] = None  # behind the other lanes
                self._count(lane, priority, 1)
                lane.start(key, priority)
        if self.active and self.busy and self._lanes[Priority.BACKGROUND] and not self._recheck:
            # The allowance grows with time alone, even if the urgent work never ends.
            self._recheck = asyncio.get_running_loop().call_later(_YIELD_SECONDS, self._look_again)

    def _look_again(self) -> None:
        self._recheck = None
        self._dispatch()

    def _next_lane(self, priority: Priority) -> Lane | None:
        free, now = self._free[priority], time.monotonic()
        yields = priority is Priority.BACKGROUND and self.busy
        for lane in self._lanes[priority] if free else ():
            held = self._held[priority][lane.namespace]
            if lane.running[priority] < lane.workers and may_take(held, free):
                waited = now - next(iter(lane.queued[priority].values()))
                in_burst = lane.namespace in self._burst_until
                if not yields or held < background_allowance(waited, in_burst=in_burst):
                    return lane
        return None

    def _is_crowded(self, namespace: str) -> bool:
        return sum(held[namespace] for held in self._held[: Priority.BACKGROUND]) >= _BURST_SIZE

    def _count(self, lane: Lane, priority: Priority, step: int) -> None:
        lane.running[priority] += step
        self._free[priority] -= step
        self._urgent += step * (priority is not Priority.BACKGROUND)
        held = self._held[priority]
        held[lane.namespace] += step
        if not held[lane.namespace]:
            del held[lane.namespace]
        if self._is_crowded(lane.namespace):
            self._burst_until[lane.namespace] = time.monotonic() + _YIELD_SECONDS
