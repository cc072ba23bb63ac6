"""The Sandboxes and claims that wait for room in a ResourceQuota, and their prompt retry."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.kube.resource import Key
from sandkeeper.policies.kinds import View
from sandkeeper.policies.objects import name, namespace
from sandkeeper.policies.pools import quota

# Kubernetes recounts a quota shortly after a deletion. The second retry is for a slow recount.
_RETRY_SECONDS = (0.2, 2)


class QuotaWaiters:
    """Read from the objects' status, so a new leader knows of them at once."""

    def __init__(self, cluster: CachedCluster) -> None:
        self._waiters: dict[str, quota.Waiters] = {}
        self._wanted: dict[str, Counter[tuple[str, str]]] = {}
        # Each is called with a namespace: after any change among its waiters, when `wanted` has
        # changed, and when room may have come free.
        self.on_change: Callable[[str], None] = lambda where: None
        self.on_wanted: Callable[[str], None] = lambda where: None
        self.on_room: Callable[[str], None] = lambda where: None
        for store in (cluster.sandboxes, cluster.claims):
            store.listeners.append(self._status_changed)
        for store in (cluster.sandboxes, cluster.pods, cluster.volumes, cluster.services):
            store.listeners.append(self._holder_changed)

    def of(self, where: str) -> quota.Waiters:
        return self._waiters.get(where, {})

    def wanted(self, where: str) -> Collection[tuple[str, str]]:
        """Each quota and resource that somebody in this namespace waits for."""
        return self._wanted.get(where, ())

    def _status_changed(self, old: View | None, new: View | None) -> None:
        obj, after = new or old or {}, quota.refusal(new)
        where, waiter = namespace(obj), (obj["kind"], name(obj))
        before = self.of(where).get(waiter)
        if before == after:
            return
        waiters = self._waiters.setdefault(where, {})
        wanted = self._wanted.setdefault(where, Counter())
        known = set(wanted)
        wanted += _wants(after)
        wanted -= _wants(before)
        if after:
            waiters[waiter] = after
        else:
            del waiters[waiter]
            self.on_room(where)  # what let this waiter through may be enough for the next
        if not waiters:
            del self._waiters[where], self._wanted[where]
        if wanted.keys() != known:
            self.on_wanted(where)
        self.on_change(where)

    def _holder_changed(self, old: View | None, new: View | None) -> None:
        if (old is None or new is None) and (where := namespace(new or old or {})) in self._waiters:
            if new is None:
                self.on_room(where)
            self.on_change(where)


def _wants(refusal: quota.QuotaRefusal | None) -> Counter[tuple[str, str]]:
    return Counter((refusal.quota, key) for key in refusal.lacking) if refusal else Counter()


class QuotaRetries:
    """When room comes free, retries those who have waited longest, ahead of their back-off."""

    def __init__(self, cluster: CachedCluster, wake: Mapping[str, Callable[[Key], None]]) -> None:
        """`wake` asks for a reconcile, for each kind of waiter."""
        self._scheduler, self._wake = cluster.scheduler, wake
        self._planned: set[tuple[str, float]] = set()
        self._waiters = QuotaWaiters(cluster)
        self._waiters.on_room = self._retry_soon

    def _retry_soon(self, where: str) -> None:
        for delay in _RETRY_SECONDS if self._scheduler.active else ():
            if (where, delay) not in self._planned:
                self._planned.add((where, delay))
                asyncio.get_running_loop().call_later(delay, self._retry, where, delay)

    def _retry(self, where: str, delay: float) -> None:
        self._planned.remove((where, delay))
        for kind, waiter in quota.first_in_line(self._waiters.of(where)):
            self._wake[kind]((where, waiter))
