"""Counts the stages of each Sandbox's life, by comparing each version of it with the last.

The first version that the cache gets has nothing to be compared with, and the cache passes on each
later version once. So a restart or a new LIST counts nothing again.
"""

import time
from typing import NamedTuple

from prometheus_client import Counter, Histogram

from sandkeeper.controller.metrics.counters import CREATION_MS, launch, owned_by
from sandkeeper.policies.conditions import readiness
from sandkeeper.policies.objects import Obj, condition, dig, is_true, namespace, uid
from sandkeeper.policies.states import is_suspended, ready_reason
from sandkeeper.policies.times import created, read_time

_WHOSE = ["namespace", "sandbox_template", "owned_by"]
_ERRORS = ("ReconcilerError", "InvalidConfiguration", "MultiplePods", "PodFailed")


def _counter(stem: str, text: str, label: str) -> Counter:
    return Counter(f"agent_sandbox_{stem}", text, [*_WHOSE, label], registry=None)


def _latency(stem: str, text: str, label_names: list[str]) -> Histogram:
    metric = f"agent_sandbox_{stem}_latency_ms"
    return Histogram(metric, text, label_names, buckets=CREATION_MS, registry=None)


class _Direction(NamedTuple):
    """What tells a suspension from a resume."""

    results: Counter
    latency: Histogram
    done_when: str  # the condition that turns True at its end
    done: str  # the result that is then counted


_SUSPEND = _Direction(
    _counter("suspend", "Suspensions: requested, pod_terminated or error", "result"),
    _latency("suspend", "From a suspension's request to its pod's being gone", _WHOSE),
    "Suspended",
    "pod_terminated",
)
_RESUME = _Direction(
    _counter("resume", "Resumes: requested, ready or error", "result"),
    _latency("resume", "From a resume's request to Ready", _WHOSE),
    "Ready",
    "ready",
)
_FINISHED = _counter("finished", "Sandboxes whose pod has finished", "reason")
_EXPIRED = _counter("expired", "Sandboxes that met their own shutdownTime", "shutdown_policy")
_CREATION = _latency(
    "creation",
    "From a Sandbox's creation to its first being Ready",
    ["launch_type", "sandbox_template", "namespace"],
)
FAMILIES: tuple[Counter | Histogram, ...] = (
    _SUSPEND.results,
    _SUSPEND.latency,
    _RESUME.results,
    _RESUME.latency,
    _FINISHED,
    _EXPIRED,
    _CREATION,
)


class Lifecycle:
    def __init__(self) -> None:
        # By UID, when each suspension or resume that is still under way was requested.
        self._requested_at: dict[str, float] = {}

    def changed(self, old: Obj | None, new: Obj | None) -> None:
        """A listener for the cache of Sandboxes."""
        if old is None:
            return
        if new is None or uid(new) != uid(old):
            self._requested_at.pop(uid(old), None)
            return
        if _is_first_ready(old, new) and uid(new) not in self._requested_at:
            ready = read_time(new["status"]["firstReadyTime"]) or time.time()
            _CREATION.labels(*launch(new), namespace(new)).observe(
                max(0, ready - created(new)) * 1000
            )
        self._follow_mode(old, new)
        if is_true(new, "Finished") and not is_true(old, "Finished"):
            reason = dig(condition(new, "Finished"), "reason", default="")
            _FINISHED.labels(*_whose(new), reason).inc()
        if ready_reason(new) == "SandboxExpired" != ready_reason(old):
            _EXPIRED.labels(*_whose(new), new["spec"].get("shutdownPolicy", "Retain")).inc()
            self._requested_at.pop(uid(new), None)

    def _follow_mode(self, old: Obj, new: Obj) -> None:
        direction = _SUSPEND if is_suspended(new) else _RESUME
        if is_suspended(new) != is_suspended(old):
            direction.results.labels(*_whose(new), "requested").inc()
            self._requested_at[uid(new)] = time.monotonic()
        # A status that was written for the earlier spec says nothing about this request.
        if uid(new) not in self._requested_at or not readiness(new):
            return
        if is_true(new, direction.done_when):
            took = time.monotonic() - self._requested_at.pop(uid(new))
            direction.results.labels(*_whose(new), direction.done).inc()
            direction.latency.labels(*_whose(new)).observe(took * 1000)
        elif ready_reason(new) in _ERRORS and readiness(old).get("reason") not in _ERRORS:
            direction.results.labels(*_whose(new), "error").inc()


def _is_first_ready(old: Obj, new: Obj) -> bool:
    # A Sandbox that was Ready under agent-sandbox gets its `firstReadyTime` only after the move.
    was_ready = is_true(old, "Ready") or dig(old, "status", "firstReadyTime")
    return bool(not was_ready and dig(new, "status", "firstReadyTime"))


def _whose(sandbox: Obj) -> tuple[str, str, str]:
    return namespace(sandbox), launch(sandbox)[1], owned_by(sandbox)
