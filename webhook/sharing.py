"""Letting many requests share one call to the API server."""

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
    """Whoever asks while a call runs joins it. With `min_askers` or more, its answer is kept."""

    def __init__(self, *, keep_seconds: float, min_askers: int) -> None:
        self._keep_seconds, self._min_askers = keep_seconds, min_askers
        self._calls: dict[Hashable, _Call] = {}

    def get(self, key: Hashable, fetch: Callable[[], Any], deadline: float) -> Any:
        """Raises ApiError if the call fails or `deadline`, on the monotonic clock, passes."""
        call = self._calls.pop(key, None)
        if call is None or not self._is_usable(call):
            call = _Call(gevent.spawn(_outcome, fetch), time.monotonic())
        call.askers += 1
        self._calls[key] = call
        if len(self._calls) > _MAX_ENTRIES:
            del self._calls[next(iter(self._calls))]
        if not call.task.ready():
            call.task.join(max(deadline - time.monotonic(), 0))
        if not call.task.ready():
            raise ApiError(0, "no answer in time")
        if isinstance(outcome := call.task.get(), ApiError):
            raise ApiError(outcome.status, str(outcome))
        return outcome

    def _is_usable(self, call: _Call) -> bool:
        if not call.task.ready():
            return True
        failed = not call.task.successful() or isinstance(call.task.value, ApiError)
        fresh = time.monotonic() - call.started < self._keep_seconds
        return fresh and not failed and call.askers >= self._min_askers


def _outcome(fetch: Callable[[], Any]) -> Any:
    try:
        return fetch()
    except ApiError as error:
        return error
