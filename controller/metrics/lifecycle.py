"""Counts the stages of each Sandbox's life, by comparing each version of it with the last.

The first version that the cache gets has nothing to be compared with, and the cache passes on each
later version once. So a restart or a new LIST counts nothing again.
"""

import time
from typing import NamedTuple

from prometheus_client import Counter, Histogram

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.metrics.counters import CREATION_MS, launch, owned_by
from sandkeeper.policies.kinds import Sandbox
from sandkeeper.policies.times import read_time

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
    def __init__(self, cluster: CachedCluster) -> None:
        self._requested_at = cluster.sandboxes.memo(
            float
        )  # a suspension or resume that is under way

    def changed(self, old: Sandbox | None, new: Sandbox | None) -> None:
        if old is None or new is None:
            return
        if _is_first_ready(old, new) and not self._requested_at.get(new):
            ready = read_time(new["status"]["firstReadyTime"]) or time.time()
            _CREATION.labels(*launch(new), new.namespace).observe(
                max(0, ready - new.created) * 1000
            )
        self._follow_mode(old, new)
        if new.is_true("Finished") and not old.is_true("Finished"):
            reason = new.condition("Finished").get("reason", "")
            _FINISHED.labels(*_whose(new), reason).inc()
        if new.ready_reason == "SandboxExpired" != old.ready_reason:
            _EXPIRED.labels(*_whose(new), new.spec.get("shutdownPolicy", "Retain")).inc()
            self._requested_at.drop(new)

    def _follow_mode(self, old: Sandbox, new: Sandbox) -> None:
        direction = _SUSPEND if new.is_suspended else _RESUME
        if new.is_suspended != old.is_suspended:
            direction.results.labels(*_whose(new), "requested").inc()
            self._requested_at[new] = time.monotonic()
        # A status that was written for the earlier spec says nothing about this request.
        if not (requested_at := self._requested_at.get(new)) or not new.is_reconciled:
            return
        if new.is_true(direction.done_when):
            took = time.monotonic() - requested_at
            self._requested_at.drop(new)
            direction.results.labels(*_whose(new), direction.done).inc()
            direction.latency.labels(*_whose(new)).observe(took * 1000)
        elif new.ready_reason in _ERRORS and not (
            old.is_reconciled and old.ready_reason in _ERRORS
        ):
            direction.results.labels(*_whose(new), "error").inc()


def _is_first_ready(old: Sandbox, new: Sandbox) -> bool:
    # A Sandbox that was Ready under agent-sandbox gets its `firstReadyTime` only after the move.
    was_ready = old.is_ready or old.first_ready_time
    return bool(not was_ready and new.first_ready_time)


def _whose(sandbox: Sandbox) -> tuple[str, str, str]:
    return sandbox.namespace, launch(sandbox)[1], owned_by(sandbox)
