"""Creates the reconcilers, and says which change in the cluster wakes which of them."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain

from sandkeeper.controller import priorities
from sandkeeper.controller.claims.binder import Binder
from sandkeeper.controller.claims.reconciler import ClaimReconciler
from sandkeeper.controller.cluster import CachedCluster, hashed_name
from sandkeeper.controller.concurrency import Concurrency
from sandkeeper.controller.lifetime.kept_volumes import KeptVolumeReconciler
from sandkeeper.controller.lifetime.overdue import OverdueReconciler
from sandkeeper.controller.lifetime.policy_status import PolicyStatusReconciler
from sandkeeper.controller.pools.available import AvailableMembers
from sandkeeper.controller.pools.reconciler import PoolReconciler
from sandkeeper.controller.pools.templates import TemplateReconciler
from sandkeeper.controller.pools.waiters import QuotaRetries
from sandkeeper.controller.sandboxes.orphans import OrphanReconciler
from sandkeeper.controller.sandboxes.reconciler import SandboxReconciler
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.queue import Queue
from sandkeeper.kube.resource import Key
from sandkeeper.kube.scheduler import Priority
from sandkeeper.kube.store import Store
from sandkeeper.policies import keys
from sandkeeper.policies.concurrency import REASON as QUEUED
from sandkeeper.policies.conditions import unexpected
from sandkeeper.policies.kinds import Claim, Pod, Policy, Pool, Sandbox, Template, View
from sandkeeper.policies.objects import Obj, dig, is_true
from sandkeeper.policies.pools import isolation, network_policy
from sandkeeper.policies.size import is_wide

# After this many of the objects that a new leader finds, other work gets a turn on the event loop.
_CHUNK = 50


class Reconcilers:
    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster, self._starting = cluster, True
        self._available = AvailableMembers(cluster)
        concurrency = Concurrency(cluster)
        self._binder = Binder(cluster, self._available, concurrency)
        self._policies = PolicyStatusReconciler(cluster, concurrency)
        self.sandboxes = SandboxReconciler(cluster, self._available, self._policies, concurrency)
        self._claims = ClaimReconciler(cluster, self._binder, concurrency)
        self._pools = PoolReconciler(cluster)
        self._templates = TemplateReconciler(cluster)
        self._overdue = OverdueReconciler(cluster, self.sandboxes.queue, self._claims.queue)
        everyone = (
            self._overdue,
            self.sandboxes,
            self._claims,
            self._pools,
            self._templates,
            self._policies,
        )
        self.queues = [reconciler.queue for reconciler in everyone] + [cluster.events.queue]
        self.queues += [OrphanReconciler(cluster).queue, concurrency.queue]
        self.queues.append(KeptVolumeReconciler(cluster, self._wake_sandbox).queue)

        self._claims.queue.priority_of = partial(priorities.of_claim, cluster)
        self.sandboxes.queue.priority_of = partial(priorities.of_sandbox, cluster, self._available)
        self._templates.queue.priority_of = priorities.of_template
        self._overdue.queue.priority_of = lambda key: Priority.DEADLINE
        cluster.events.skips = cluster.is_terminating
        self._serve(cluster.sandboxes, self.sandboxes.queue)
        self._serve(cluster.claims, self._claims.queue)
        self._serve(cluster.pools, self._pools.queue)
        self._serve(cluster.templates, self._templates.queue)
        self._serve(cluster.sandbox_policies, self._policies.queue)

        QuotaRetries(
            cluster, {"Sandbox": self._wake_sandbox, "SandboxClaim": self._claims.queue.add}
        )
        concurrency.wake_claim = self._claims.queue.add
        concurrency.wake_sandbox = self._wake_sandbox
        self._claims.early_setup = self.sandboxes.setups.early_record
        self.sandboxes.setups.wake_claim = self._claims.queue.add
        self._available.on_available = self._member_available
        self._binder.on_demand = self._pools.member_wanted
        self._templates.on_checked = self._isolation_checked
        self._available.on_release = self._wake_sandbox
        cluster.sandboxes.listeners.append(self._templates.sandbox_changed)
        _listen(cluster.sandboxes, self._sandbox_changed)
        _listen(cluster.claims, self._claim_changed)
        _listen(cluster.pools, self._pool_changed)
        _listen(cluster.templates, self._template_changed)
        _listen(cluster.pods, self._pod_changed)
        _listen(cluster.services, self._child_changed)
        _listen(cluster.volumes, self._child_changed)
        _listen(cluster.network_policies, self._network_policy_changed)
        _listen(cluster.sandbox_policies, self._policy_changed)
        _listen(cluster.namespaces, self._namespace_changed)

    async def start(self, label_domains: tuple[str, ...]) -> None:
        """Act on every change from now on, and on all that is in the caches."""
        cluster, self._binder.label_domains = self._cluster, label_domains
        # A pool wakes the claims that wait for it, so those are served ahead of the many others.
        stores = [cluster.templates, cluster.network_policies, cluster.pools, cluster.claims]
        stores += [cluster.sandboxes, cluster.volumes, cluster.pods, cluster.services]
        found = [store.start_triggers() for store in stores]
        # Shown as new, each policy and each namespace would wake all of the above once more.
        cluster.sandbox_policies.start_triggers()
        cluster.namespaces.start_triggers()
        cluster.scheduler.start()
        for count, _ in enumerate(chain(*found), 1):
            if count % _CHUNK == 0:
                await asyncio.sleep(0)
        _wake_each(self._policies.queue, cluster.sandbox_policies.all())
        self._starting = False

    def pending(self) -> int:
        return self._starting + sum(map(len, self.queues))

    def _serve(self, store: Store, queue: Queue) -> None:
        """Have the queue leave terminating namespaces alone, and report failures on the object."""
        cluster = self._cluster

        def report(key: Key, error: Exception) -> None:
            if obj := store.get(key):
                cause = error if isinstance(error, ApiError) else unexpected(error)
                cluster.events.record(
                    obj, "ReconcileFailed", f"Cannot be served: {cause}", warning=True
                )

        # The reconcile of an object that is gone still runs, to drop what is remembered of it.
        queue.skips = lambda key: cluster.is_terminating(key[0]) and bool(store.get(key))
        queue.on_failure = report
        queue.is_costly = lambda key: is_wide(store.get(key))

    def _wake_sandbox(self, key: Key) -> None:
        sandbox = self._cluster.sandboxes.get(key)
        if sandbox:
            self._overdue.check_soon(sandbox)
        # A Sandbox that was just adopted goes first, since its pod stays evictable until then.
        claimed = sandbox and sandbox.owner("SandboxClaim")
        adopted = bool(claimed and not (sandbox and sandbox.claimed_time))
        self.sandboxes.queue.add(key, first=adopted)

    def _wake_owner(self, sandbox: Sandbox | None) -> None:
        if sandbox and (ref := sandbox.owner("SandboxClaim")):
            self._claims.queue.add((sandbox.namespace, ref["name"]))
        elif sandbox and (ref := sandbox.owner("SandboxWarmPool")):
            self._pools.wake_soon((sandbox.namespace, ref["name"]))

    def _wake_pool_and_claims(self, key: Key) -> None:
        self._pools.queue.add(key)
        _wake_each(self._claims.queue, self._cluster.unbound_claims_by_pool[key])

    def _isolation_checked(self, template: Key) -> None:
        """Wake all that may be waiting for the template's NetworkPolicy."""
        cluster = self._cluster
        for sandbox in cluster.sandboxes_by_template[template]:
            if sandbox.ready_reason in (None, isolation.REASON):
                self._wake_sandbox(sandbox.key)
            if sandbox.is_member:  # its pool may point at another template by now
                self._wake_owner(sandbox)
        for pool in cluster.pools_by_template[template]:
            self._pools.wake_soon(pool.key)
            unbound = cluster.unbound_claims_by_pool[pool.key]
            _wake_each(self._claims.queue, (c for c in unbound if c.ready_reason != QUEUED))

    def _member_available(self, pool_uid: str) -> None:
        if key := self._binder.next_waiting(pool_uid):
            self._claims.queue.add(key)

    def _sandbox_changed(self, sandbox: Sandbox, old: Sandbox | None, new: Sandbox | None) -> None:
        key = sandbox.key
        self._wake_sandbox(key)
        self._wake_owner(old)
        self._wake_owner(new)
        if old and new and (pool := old.owner("SandboxWarmPool")) and new.controller != pool:
            self._pools.member_claimed(pool["uid"])
        if keys.POOL in (new.labels if new else {}) and not sandbox.controller:
            pools = self._cluster.pools_by_hash[key[0], sandbox.labels[keys.POOL]]
            _wake_each(self._pools.queue, pools)
        if old is None:
            for twin in self._cluster.sandboxes_by_hash[hashed_name(sandbox)]:
                self._wake_sandbox(twin.key)
        if new is None and self._cluster.claims.get(key):
            self._claims.queue.add(key)  # its name is free again

    def _claim_changed(self, claim: Claim, old: Claim | None, new: Claim | None) -> None:
        self._claims.queue.add(claim.key)
        if new and old is None and "status" not in new:
            self._binder.attempt(new)  # notes when we first saw it
        for sandbox in self._cluster.sandboxes_by_owner[claim.uid]:
            self._wake_sandbox(sandbox.key)

    def _pool_changed(self, pool: Pool, old: Pool | None, new: Pool | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._pools.forget(old)
        if _spec_changed(old, new):
            self._wake_pool_and_claims(pool.key)
        else:
            self._pools.wake_soon(pool.key)

    def _template_changed(
        self, template: Template, old: Template | None, new: Template | None
    ) -> None:
        self._templates.queue.add(template.key)
        cluster = self._cluster
        if old is None:
            _wake_each(self._templates.queue, cluster.templates_by_hash[hashed_name(template)])
            _wake_each(self._claims.queue, cluster.claims_lacking_template[template.namespace])
        if _spec_changed(old, new):
            for pool in cluster.pools_by_template[template.key]:
                self._wake_pool_and_claims(pool.key)

    def _pod_changed(self, pod: Pod, old: Pod | None, new: Pod | None) -> None:
        for key in self._child_changed(pod, old, new):
            sandbox = self._cluster.sandboxes.get(key)
            # A claim that is not Ready may wait for the pod's metadata, or report its troubles.
            if sandbox and not is_true(self._cluster.claim_of(sandbox), "Ready"):
                self._wake_owner(sandbox)

    def _child_changed(self, child: View, old: View | None, _new: View | None) -> set[Key]:
        """Wake its owner, and the Sandbox whose name it has. Return their keys."""
        refs = filter(None, (obj and obj.owner("Sandbox") for obj in (old, child)))
        concerned = {(child.namespace, ref["name"]) for ref in refs} or {child.key}
        for key in concerned:
            self._wake_sandbox(key)
        return concerned

    def _network_policy_changed(self, policy: Policy, _old: View | None, _new: View | None) -> None:
        template = policy.name.removesuffix(network_policy.SUFFIX)
        self._templates.queue.add((policy.namespace, template))

    def _policy_changed(self, policy: Policy, old: Policy | None, new: Policy | None) -> None:
        self._policies.queue.gather(policy.key, 0.2)
        if _spec_changed(old, new):
            for found in self._cluster.namespaces.all():
                self._wake_all_in(found.name)

    def _namespace_changed(self, found: View, old: View | None, new: View | None) -> None:
        if new and (old is None or old.labels != new.labels):
            self._wake_all_in(found.name)

    def _wake_all_in(self, where: str) -> None:
        for sandbox in self._cluster.sandboxes_by_namespace[where]:
            self._wake_sandbox(sandbox.key)
        _wake_each(self._templates.queue, self._cluster.templates_by_namespace[where])
        _wake_each(self._pools.queue, self._cluster.pools_by_namespace[where])


def _wake_each(queue: Queue, objects: Iterable[View]) -> None:
    for obj in objects:
        queue.add(obj.key)


def _listen(store: Store, handle: Callable[[Obj, Obj | None, Obj | None], object]) -> None:
    """Call `handle` with the latest version that there is, then the old and the new."""

    def listener(old: Obj | None, new: Obj | None) -> None:
        if latest := new or old:
            handle(latest, old, new)

    store.triggers.append(listener)


def _spec_changed(old: View | None, new: View | None) -> bool:
    before, after = ([dig(obj, "metadata", f) for f in ("uid", "generation")] for obj in (old, new))
    return before != after
