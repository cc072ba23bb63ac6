"""A work queue: one reconcile at a time for each key, with timers and back-off."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from contextvars import Context
from functools import partial

import structlog
from prometheus_client import Counter

from sandkeeper.kube.errors import ApiError, Conflict, NotFound
from sandkeeper.kube.resource import Key
from sandkeeper.kube.scheduler import Lane, Priority, Scheduler

log = structlog.get_logger()
RECONCILES = Counter("sandkeeper_reconcile", "Reconciles, by their result", ["queue", "result"])
_LONGEST_BACKOFF = 30
_LONGEST_REST = 0.5
_SLOW_SECONDS = 1  # a reconcile that has run this long may be stuck in a request
# A retry sooner than this follows a lost race or a blip, and the user is still waiting for it.
_PROMPT_RETRY = 0.05

# A reconcile returns the wall-clock time at which it wants the next one, if any.
Reconcile = Callable[[Key], Awaitable[float | None]]


class Retry(Exception):
    """The reconcile met an obstacle and reported it. Back off, but not beyond `wake_at`."""

    def __init__(self, wake_at: float | None) -> None:
        self.wake_at = wake_at


class Queue:
    def __init__(self, name: str, handle: Reconcile, scheduler: Scheduler, workers: int) -> None:
        """`workers` limits the reconciles that run at once in one namespace."""
        self._name, self._handle, self._scheduler, self._workers = name, handle, scheduler, workers
        # The owner may replace these four.
        self.priority_of: Callable[[Key], Priority] = lambda key: Priority.BACKGROUND
        self.skips: Callable[[Key], bool] = lambda key: False
        self.is_costly: Callable[[Key], bool] = lambda key: False
        self.on_failure: Callable[[Key, Exception], None] = lambda key, error: None
        self._lanes: dict[str, Lane] = {}
        self._queued: set[Key] = set()
        self._added_at: dict[Key, float] = {}  # of those that are queued or running
        self._started_at: dict[Key, float] = {}
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._again: set[Key] = set()  # added while running
        self._gathering: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}

    def __len__(self) -> int:
        return len(self._queued) + len(self._running) + len(self._gathering)

    def is_behind(self, key: Key, at: float) -> bool:
        """Whether a reconcile that was asked for by that time is queued, or has just begun."""
        begun = self._started_at.get(key, math.inf)
        return self._added_at.get(key, math.inf) <= at and time.time() - begun < _SLOW_SECONDS

    def add(self, key: Key, *, first: bool = False, retry: bool = False) -> None:
        """Ask for a reconcile. `first` puts it ahead of its namespace's others of that priority."""
        if key in self._running:
            self._again.add(key)
            return
        priority = self._priority(key)
        if retry and priority is Priority.WAITING:
            # Otherwise hundreds of claims that a quota refuses would stay urgent for ever.
            priority = Priority.BACKGROUND
        if key[0] not in self._lanes:
            self._lanes[key[0]] = Lane(key[0], self._start, self._workers)
        self._queued.add(key)
        self._added_at.setdefault(key, time.time())
        self._scheduler.add(self._lanes[key[0]], key, priority, first=first)

    def hurry(self, key: Key) -> None:
        """If a reconcile of the key is queued, have it go with the deadlines that are due."""
        if key in self._queued:
            self._scheduler.add(self._lanes[key[0]], key, Priority.DEADLINE)

    def gather(self, key: Key, seconds: float) -> None:
        """Ask for one reconcile for all the changes of the next moment."""

        def release() -> None:
            self._gathering.discard(key)
            self.add(key)

        if key not in self._gathering:
            self._gathering.add(key)
            asyncio.get_running_loop().call_later(seconds, release)

    def cancel_timer(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()

    def stop(self) -> None:
        for task in self._running.values():
            task.cancel()
        for timer in self._timers.values():
            timer.cancel()

    def _priority(self, key: Key) -> Priority:
        try:
            return self.priority_of(key)
        except Exception:  # its reconcile will meet the same fault, and report it
            return Priority.BACKGROUND

    def _start(self, key: Key, priority: Priority) -> None:
        self._queued.remove(key)
        self._started_at[key] = time.time()
        self.cancel_timer(key)
        # A fresh context, so that what one reconcile binds to its log lines reaches no other.
        self._running[key] = asyncio.create_task(self._run(key, priority), context=Context())

    async def _run(self, key: Key, priority: Priority) -> None:
        delay = await self._attempt(key)
        del self._running[key], self._added_at[key], self._started_at[key]
        lane = self._lanes[key[0]]
        if key in self._again:
            self._again.remove(key)
            self.add(key)
        elif delay is not None:
            retry = key in self._failures and delay > _PROMPT_RETRY
            again = partial(self.add, key, retry=retry)
            self._timers[key] = asyncio.get_running_loop().call_later(delay, again)
        self._scheduler.done(lane, priority)
        if not lane.running.total() and not any(lane.queued):
            del self._lanes[key[0]]

    async def _reconcile(self, key: Key) -> float | None:
        """Costly objects of a namespace go one at a time, and get at most half of the thread."""
        if not self.is_costly(key):
            return await self._handle(key)
        async with self._lanes[key[0]].costly:
            started = time.thread_time()
            try:
                return await self._handle(key)
            finally:
                await asyncio.sleep(min(time.thread_time() - started, _LONGEST_REST))

    async def _attempt(self, key: Key) -> float | None:
        """Return the seconds until the next reconcile."""
        raced, latest, named = False, math.inf, {"queue": self._name, "object": "/".join(key)}
        try:
            wake_at = None if self.skips(key) else await self._reconcile(key)
        except (Conflict, NotFound) as error:
            raced = True
            log.debug("reconcile lost a race", **named, error=str(error))
        except Retry as retry:
            latest = _seconds_until(retry.wake_at) if retry.wake_at else latest
            log.debug("reconcile will be retried", **named)
        except ApiError as error:
            log.warning("pass failed", **named, error=str(error))
            if error.refused:
                self.on_failure(key, error)
        except Exception as error:  # one bad object must not stop the others
            log.exception("pass failed", **named)
            self.on_failure(key, error)
        else:
            log.debug("reconciled", **named, next_at=wake_at)
            RECONCILES.labels(self._name, "success").inc()
            self._failures.pop(key, None)
            return wake_at and _seconds_until(wake_at)
        RECONCILES.labels(self._name, "conflict" if raced else "error").inc()
        failures = self._failures[key] = min(self._failures.get(key, 0) + 1, 20)
        backoff = min((0.005 if raced else 0.1) * 2 ** (failures - 1), _LONGEST_BACKOFF)
        return min(backoff * random.uniform(0.8, 1), latest)


def earliest(*times: float | None) -> float | None:
    return min(filter(None, times), default=None)


def _seconds_until(at: float) -> float:
    # Timers count whole milliseconds and must not fire early. The cap bounds the harm of a clock
    # that is set, and keeps far dates within what the event loop accepts.
    return min(max(at - time.time(), 0) + 0.002, 3600)
