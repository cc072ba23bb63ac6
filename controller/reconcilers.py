"""Makes the reconcilers, and gives each its queue."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from sandkeeper.controller.claims.binding import Binder
from sandkeeper.controller.claims.reconciler import ClaimReconciler
from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.concurrency import Concurrency
from sandkeeper.controller.lifetime import policy_status
from sandkeeper.controller.lifetime.ending import EndingReconciler
from sandkeeper.controller.lifetime.kept_volumes import KeptVolumeReconciler
from sandkeeper.controller.metrics.collector import MetricsCollector
from sandkeeper.controller.pools.members import Members
from sandkeeper.controller.pools.network_policy import TemplateReconciler
from sandkeeper.controller.pools.quota import Quotas
from sandkeeper.controller.pools.reconciler import PoolReconciler
from sandkeeper.controller.queue import Reconcile, Retry
from sandkeeper.controller.sandboxes.orphans import OrphanReconciler
from sandkeeper.controller.sandboxes.reconciler import SandboxReconciler
from sandkeeper.kube.resource import Key
from sandkeeper.kube.store import Store
from sandkeeper.policies.kinds import View
from sandkeeper.policies.size import is_wide

T = TypeVar("T", bound=View)
_LONGEST_REST = 0.5


class Reconcilers:
    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster, queues = cluster, cluster.queues
        self.concurrency, self.members = Concurrency(cluster), Members(cluster)
        self.quotas, self.orphans = Quotas(cluster), OrphanReconciler(cluster)
        self.templates, self.endings = TemplateReconciler(cluster), EndingReconciler(cluster)
        self.pools, self.metrics = PoolReconciler(cluster, self.quotas), MetricsCollector(cluster)
        self.binder = Binder(cluster, self.members, self.pools, self.concurrency)
        claims = ClaimReconciler(cluster, self.binder, self.concurrency)
        sandboxes = SandboxReconciler(cluster, self.concurrency)
        policies = partial(policy_status.reconcile, cluster, self.concurrency)

        queues.claims.serve(self._of(cluster.claims, claims.reconcile, self.binder.forget))
        queues.sandboxes.serve(self._of(cluster.sandboxes, sandboxes.reconcile, sandboxes.forget))
        queues.pools.serve(self._of(cluster.pools, self.pools.reconcile))
        queues.policies.serve(self._of(cluster.sandbox_policies, policies))
        queues.templates.serve(self.templates.reconcile)
        queues.deadlines.serve(self.endings.reconcile)
        queues.orphans.serve(self.orphans.reconcile)
        queues.places.serve(self.concurrency.await_grace)
        queues.quotas.serve(self.quotas.reconcile)
        queues.volumes.serve(KeptVolumeReconciler(cluster).reconcile)
        queues.events.serve(cluster.events.send)

    def _of(
        self,
        store: Store[T],
        reconcile: Callable[[T], Awaitable[float | None]],
        forget: Callable[[Key], None] | None = None,
    ) -> Reconcile:
        """Load the object, leave terminating namespaces alone, and report failures on it."""
        cluster = self._cluster

        async def run(key: Key) -> float | None:
            obj = store.get(key)
            if obj is None or obj.is_deleting:
                return forget(key) if forget else None
            try:
                return None if cluster.is_terminating(key[0]) else await reconcile(obj)
            except Exception as error:
                if not isinstance(error, Retry):
                    cluster.report_failure(store.get(key) or obj, error)
                raise

        return in_turns(run, lambda key: bool((obj := store.get(key)) and is_wide(obj)))


def in_turns(reconcile: Reconcile, is_costly: Callable[[Key], bool]) -> Reconcile:
    """A namespace's costly objects go one at a time, and get at most half of the thread."""
    turns = WeakValueDictionary[str, asyncio.Lock]()

    async def run(key: Key) -> float | None:
        if not is_costly(key):
            return await reconcile(key)
        async with turns.setdefault(key[0], asyncio.Lock()):
            started = time.thread_time()
            try:
                return await reconcile(key)
            finally:
                await asyncio.sleep(min(time.thread_time() - started, _LONGEST_REST))

    return run
