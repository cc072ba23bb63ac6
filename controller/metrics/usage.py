"""Counts what sandboxes use, from the changes that the caches bring. It makes no request."""

import asyncio
import time
from collections.abc import Iterable
from itertools import product
from typing import get_args

import structlog
from prometheus_client import Counter

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.policies import usage
from sandkeeper.policies.kinds import Pod, Pool, Sandbox

log = structlog.get_logger()
_IDLE_SECONDS = 1200  # long enough for a few of the slowest scrapes
_CHUNK = 100  # Sandboxes, after which other work gets a turn on the event loop
_LABELS = ["namespace", "pool", "state"]
_SECONDS = Counter(
    "sandkeeper_sandbox_seconds",
    "The time that sandboxes spent running, paused, or warm in a pool",
    _LABELS,
    registry=None,
)
_REQUESTED = Counter(
    "sandkeeper_requested_seconds",
    "That time, multiplied by their requests: cpu in cores, memory in bytes, gpu in devices",
    [*_LABELS, "resource"],
    registry=None,
)
FAMILIES = (_SECONDS, _REQUESTED)


def expect(pools: Iterable[Pool], namespaces: Iterable[str]) -> None:
    """Create the usual series at 0, so that each leader serves them from its start to its end."""
    usual = [
        (pool.namespace, pool.name, state) for pool in pools for state in get_args(usage.State)
    ]
    usual += product(namespaces, [""], ("running", "paused"))
    for series in usual:
        _SECONDS.labels(*series)
        for resource in ("cpu", "memory"):
            _REQUESTED.labels(*series, resource)


class Meter:
    # The counters outlive a term of leading, so a later term must not count this time again.
    _counted_until = 0.0

    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster, self._ledger = cluster, usage.Ledger()
        self._uses: dict[str, usage.Use] = {}  # by the Sandbox's UID

    async def start(self, last_led_at: float | None) -> None:
        """Call once the caches are filled. What runs now counts from when the last leader left."""
        cluster = self._cluster
        uncounted_since = max(last_led_at or 0, Meter._counted_until) or time.time()
        cluster.sandboxes.listeners.append(self._sandbox_changed)
        cluster.pods.listeners.append(self._pod_changed)
        for count, sandbox in enumerate(list(cluster.sandboxes.all()), 1):
            if count % _CHUNK == 0:
                await asyncio.sleep(0)
            # The listeners have counted any that changed meanwhile.
            if cluster.sandboxes.get(sandbox.key) is not sandbox or sandbox.uid in self._uses:
                continue
            now, ticks = time.time(), time.monotonic()
            try:
                if used := self._use(sandbox):
                    began = usage.in_state_since(sandbox, cluster.pod_of(sandbox), used.state)
                    already = max(0, now - max(began or now, uncounted_since))
                    self._ledger.start(used, ticks, already=already)
                    self._uses[sandbox.uid] = used
            except Exception:  # one bad object must not stop the leader
                log.exception("usage not counted", object=f"{sandbox.namespace}/{sandbox.name}")

    def update_counters(self) -> None:
        """Call for each scrape."""
        for series, seconds in self._ledger.read(time.monotonic()).items():
            if series.resource:
                _REQUESTED.labels(*series).inc(seconds)
            else:
                _SECONDS.labels(series.namespace, series.pool, series.state).inc(seconds)
            if seconds:
                Meter._counted_until = time.time()

    def drop_idle(self) -> None:
        self._ledger.drop_idle(time.monotonic() - _IDLE_SECONDS)

    def _sandbox_changed(self, old: Sandbox | None, new: Sandbox | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._set(old.uid, None)
        if new:
            self._set(new.uid, self._use(new))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        refs = ((pod, pod.owner("Sandbox")) for pod in (old, new) if pod)
        for key in {(pod.namespace, ref["name"]) for pod, ref in refs if ref}:
            self._sandbox_changed(None, self._cluster.sandboxes.get(key))

    def _set(self, sandbox_uid: str, used: usage.Use | None) -> None:
        if used == self._uses.get(sandbox_uid):
            return
        now = time.monotonic()
        if before := self._uses.pop(sandbox_uid, None):
            self._ledger.stop(before, now)
        if used:
            self._ledger.start(used, now)
            self._uses[sandbox_uid] = used

    def _use(self, sandbox: Sandbox) -> usage.Use | None:
        return usage.use(sandbox, self._cluster.pod_of(sandbox), self._pool(sandbox))

    def _pool(self, sandbox: Sandbox) -> str:
        """A Sandbox keeps the pool that it was first counted under, though its claim goes first.

        Anybody who may write claims chooses the name, so only a pool that exists makes a series.
        """
        if (known := self._uses.get(sandbox.uid)) and known.pool:
            return known.pool
        pool = usage.pool_name(sandbox, self._cluster.claim_of(sandbox))
        return pool if pool and self._cluster.pools.get((sandbox.namespace, pool)) else ""
