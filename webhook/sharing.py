"""Lets many reviews share one call to the API server."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import gevent

from sandkeeper.kube.errors import ApiError

_MAX_ENTRIES = 2048


@dataclass
class _Call:
    task: Any
    started: float
    askers: int = 0


class SharedCalls:
    """A review that asks while the same call is running waits for that call's answer.

    The answer is then kept for `keep_seconds`, if at least `min_askers` reviews waited for it and
    `worth_keeping` accepts it.
    """

    def __init__(
        self,
        *,
        keep_seconds: float,
        min_askers: int,
        worth_keeping: Callable[[Any], bool] = lambda _: True,
    ) -> None:
        self._keep_seconds, self._min_askers = keep_seconds, min_askers
        self._worth_keeping = worth_keeping
        self._running: dict[Hashable, _Call] = {}
        self._kept: dict[Hashable, tuple[float, Any]] = {}  # oldest first

    def get(self, key: Hashable, fetch: Callable[[], Any], deadline: float) -> Any:
        """Raises ApiError if the call fails or `deadline`, on the monotonic clock, passes."""
        now = time.monotonic()
        if key in self._kept and now < self._kept[key][0]:
            return self._kept[key][1]
        if now >= deadline:
            raise ApiError(0, "no answer in time")
        if key not in self._running:
            self._running[key] = _Call(gevent.spawn(self._run, key, fetch), now)
        call = self._running[key]
        call.askers += 1
        call.task.join(deadline - now)
        if not call.task.ready():
            raise ApiError(0, "no answer in time")
        if isinstance(outcome := call.task.get(), ApiError):
            raise ApiError(outcome.status, str(outcome))
        return outcome

    def _run(self, key: Hashable, fetch: Callable[[], Any]) -> Any:
        try:
            answer = fetch()
        except ApiError as error:
            return error
        finally:
            call = self._running.pop(key)
        self._kept.pop(key, None)
        if call.askers >= self._min_askers and self._worth_keeping(answer):
            self._kept[key] = call.started + self._keep_seconds, answer
        while self._kept:
            oldest = next(iter(self._kept))
            if len(self._kept) <= _MAX_ENTRIES and time.monotonic() < self._kept[oldest][0]:
                break
            del self._kept[oldest]
        return answer
