"""A work queue: one pass at a time for each key, with timers and back-off."""

import asyncio
import math
import random
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable

import structlog
from prometheus_client import Counter

from sandkeeper.kube.errors import ApiError, Conflict, NotFound
from sandkeeper.kube.priority import PriorityGate
from sandkeeper.kube.resource import Key

log = structlog.get_logger()
PASSES = Counter("sandkeeper_reconcile", "Reconciles, by their result", ["queue", "result"])
_LONGEST_BACKOFF = 30

# A pass returns the wall-clock time at which it wants the next one, if any.
Pass = Callable[[Key], Awaitable[float | None]]


class Retry(Exception):
    """The pass met an obstacle and reported it. Back off, but not beyond `wake_at`."""

    def __init__(self, wake_at: float | None) -> None:
        self.wake_at = wake_at


class Queue:
    def __init__(
        self,
        name: str,
        handle: Pass,
        gate: PriorityGate,
        workers: int,
        is_urgent: Callable[[Key], bool] = lambda key: False,
        *,
        holds_others: bool = True,
    ) -> None:
        """`is_urgent` is asked each time that a key joins the queue. Urgent work never waits for
        its turn, and with `holds_others` all background work waits for it.
        """
        self._name, self._handle, self._gate, self._workers = name, handle, gate, workers
        self._is_urgent, self._holds_others = is_urgent, holds_others
        self._urgent: OrderedDict[Key, None] = OrderedDict()
        self._background: OrderedDict[Key, None] = OrderedDict()
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._running_urgent = 0
        self._again: set[Key] = set()  # woken while running
        self._gathering: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}
        self._work = asyncio.Event()
        self._started = False

    def __len__(self) -> int:
        return len(self._urgent) + len(self._background) + len(self._running) + len(self._gathering)

    def add(self, key: Key, *, first: bool = False) -> None:
        """Ask for a pass. `first` puts it ahead of the other background work."""
        if key in self._running:
            self._again.add(key)
        elif key in self._urgent:
            pass
        elif self._is_urgent(key):
            self._background.pop(key, None)
            self._urgent[key] = None
            if self._holds_others:
                self._gate.urgent_added()
            self._start_urgent()
        else:
            self._background[key] = None
            if first:
                self._background.move_to_end(key, last=False)
            self._work.set()

    def gather(self, key: Key, seconds: float) -> None:
        """Ask for one pass for all the changes of the next moment."""

        def release() -> None:
            self._gathering.discard(key)
            self.add(key)

        if key not in self._gathering:
            self._gathering.add(key)
            asyncio.get_running_loop().call_later(seconds, release)

    async def run(self) -> None:
        self._started = True
        self._start_urgent()
        try:
            while True:
                await self._work.wait()
                self._work.clear()
                while self._background and len(self._running) < self._workers:
                    await self._gate.turn()
                    if self._background:
                        self._start(self._background.popitem(last=False)[0], urgent=False)
                    else:
                        self._gate.turn_done()
        finally:
            self._started = False
            for task in self._running.values():
                task.cancel()
            for timer in self._timers.values():
                timer.cancel()

    def _start_urgent(self) -> None:
        while self._started and self._urgent and self._running_urgent < self._workers:
            self._running_urgent += 1
            self._start(self._urgent.popitem(last=False)[0], urgent=True)

    def _start(self, key: Key, *, urgent: bool) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        self._running[key] = asyncio.create_task(self._pass(key, urgent))

    async def _pass(self, key: Key, urgent: bool) -> None:
        delay = await self._attempt(key)
        del self._running[key]
        if key in self._again:
            self._again.remove(key)
            self.add(key)
        elif delay is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
        if urgent:
            self._running_urgent -= 1
            if self._holds_others:
                self._gate.urgent_done()
            self._start_urgent()
        else:
            self._gate.turn_done()
        self._work.set()

    async def _attempt(self, key: Key) -> float | None:
        """Return the seconds until the next pass."""
        raced, latest = False, math.inf
        try:
            wake_at = await self._handle(key)
        except (Conflict, NotFound):
            raced = True
        except Retry as retry:
            latest = _seconds_until(retry.wake_at) if retry.wake_at else latest
        except ApiError as error:
            log.warning("pass failed", queue=self._name, object="/".join(key), error=str(error))
        except Exception:  # one bad object must not stop the others
            log.exception("pass failed", queue=self._name, object="/".join(key))
        else:
            PASSES.labels(self._name, "success").inc()
            self._failures.pop(key, None)
            return wake_at and _seconds_until(wake_at)
        PASSES.labels(self._name, "conflict" if raced else "error").inc()
        failures = self._failures[key] = min(self._failures.get(key, 0) + 1, 20)
        backoff = min((0.005 if raced else 0.1) * 2 ** (failures - 1), _LONGEST_BACKOFF)
        return min(backoff * random.uniform(0.8, 1), latest)


def earliest(*times: float | None) -> float | None:
    return min(filter(None, times), default=None)


def _seconds_until(at: float) -> float:
    # Timers count whole milliseconds and must not fire early. The cap bounds the harm of a clock
    # that is set, and keeps far dates within what the event loop accepts.
    return min(max(at - time.time(), 0) + 0.002, 3600)
