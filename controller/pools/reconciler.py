"""The SandboxWarmPool reconciler: keep enough current members, and say why there are too few."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable

from sandkeeper.controller.cluster import CachedCluster, hashed_name, pool_key, template_key
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.queue import Queue, Retry, earliest
from sandkeeper.kube.resource import Key, key_of
from sandkeeper.policies import conditions, keys, pods
from sandkeeper.policies.conditions import Condition
from sandkeeper.policies.lifetime.limits import member_lifetime
from sandkeeper.policies.objects import (
    Obj,
    compact,
    condition,
    dig,
    is_deleting,
    is_true,
    name,
    namespace,
    owner_reference,
    uid,
)
from sandkeeper.policies.pools import autoscaling
from sandkeeper.policies.pools.plan import Member, degraded, error_reason, is_stray, plan, shortage
from sandkeeper.policies.pools.template import new_member
from sandkeeper.policies.states import is_member

_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # those of generateName
# Writes in one pass. Each pass looks at the spec again, so a mistyped size stops when corrected.
_BATCH, _BATCH_WHILE_BUSY = 16, 2


class PoolReconciler:
    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster = cluster
        self._demand: dict[str, autoscaling.Demand] = {}
        self._delayed_until: dict[str, float] = {}  # by the replenish delay
        self._throttled_until: dict[str, float] = {}  # by the refill rate
        self.queue = Queue(
            "pool", self._reconcile, cluster.scheduler, cluster.settings.pool_workers
        )

    def claim_arrived(self, claim: Obj) -> None:
        pool = self._cluster.pools.get(pool_key(claim))
        if pool and "autoscaling" in pool["spec"]:
            self._demand_of(pool).record(pool, time.time())
            self.wake_soon(key_of(pool))

    def wake_soon(self, key: Key) -> None:
        """Members change in crowds, and a pass looks at all of them: a large pool waits longer."""
        pool = self._cluster.pools.get(key)
        size = len(self._cluster.sandboxes_by_owner[uid(pool)]) if pool else 0
        self.queue.gather(key, min(0.02 + size / 2000, 1))

    def member_claimed(self, pool_uid: str) -> None:
        # From the first claim of a run, so that a steady stream cannot put refills off for ever.
        if delay := self._cluster.settings.replenish_delay:
            self._delayed_until.setdefault(pool_uid, time.time() + delay)

    def forget(self, pool: Obj) -> None:
        for notes in (self._demand, self._delayed_until, self._throttled_until):
            notes.pop(uid(pool), None)

    def _demand_of(self, pool: Obj) -> autoscaling.Demand:
        if uid(pool) not in self._demand:
            self._demand[uid(pool)] = autoscaling.Demand(pool, time.time())
        return self._demand[uid(pool)]

    async def _reconcile(self, key: Key) -> float | None:
        cluster, now = self._cluster, time.time()
        pool = cluster.pools.get(key)
        if pool is None or is_deleting(pool):
            return None
        size, shrink_at = pool["spec"].get("replicas", 1), None
        if "autoscaling" in pool["spec"]:
            size, shrink_at = self._demand_of(pool).size(pool, now)

        template, wake_at, problem = cluster.template_of(pool), None, None
        try:
            wake_at = await self._resize(pool, template, size)
        except ApiError as error:
            if not error.refused:
                raise
            problem = degraded(error_reason(str(error)), str(error))
        await self._report(pool, template, size, problem)
        if problem:
            raise Retry(earliest(wake_at, shrink_at))
        return earliest(wake_at, shrink_at)

    def _members(self, pool: Obj, template: Obj | None) -> list[Member]:
        cluster = self._cluster
        owned = [s for s in cluster.sandboxes_by_owner[uid(pool)] if is_member(s)]
        found = cluster.namespaces.get(("", namespace(pool)))
        policies = cluster.sandbox_policies.all()
        lifetime = owned and found and member_lifetime(policies, found, owned[-1])
        current = cluster.revision(template) if template else None
        members = []
        for sandbox in owned:
            pod = cluster.pod_of(sandbox)
            ready = is_true(sandbox, "Ready") and pods.is_ready(pod)
            outdated = bool(current and current.is_outdated(sandbox))
            members.append(Member(sandbox, pod, ready, outdated, lifetime or None))
        return members

    async def _resize(self, pool: Obj, template: Obj | None, size: int) -> float | None:
        cluster, now = self._cluster, time.time()
        if template:
            await self._take_in_strays(pool, template)
        members = self._members(pool, template)
        # With no template, nothing could replace a member.
        stuck_after = cluster.settings.stuck_after if template else math.inf
        planned = plan(pool, size, members, stuck_after, now)
        batch = min(
            _BATCH_WHILE_BUSY if cluster.scheduler.busy else _BATCH, cluster.settings.max_batch
        )
        if planned.delete:
            await _all(*map(cluster.sandboxes.delete, planned.delete[:batch]))
            return now
        if not template or not planned.create:
            self._delayed_until.pop(uid(pool), None)
            return planned.wake_at
        # Their first pass is still to come. The pod or the status that it makes wakes the pool.
        backlog = sum(not member.pod and "status" not in member.sandbox for member in members)
        room = min(batch, cluster.settings.max_batch - backlog)
        return earliest(await self._refill(pool, template, planned.create, room), planned.wake_at)

    async def _refill(self, pool: Obj, template: Obj, missing: int, room: int) -> float | None:
        now, count = time.time(), min(missing, room)
        held = (self._delayed_until, self._throttled_until)
        if now < (start := max(until.get(uid(pool), 0) for until in held)):
            return start
        if rate := self._cluster.settings.max_refill_rate:
            count = min(count, max(1, int(rate)))
            self._throttled_until[uid(pool)] = now + count / rate
        await _all(*(self._add_member(pool, template) for _ in range(count)))
        return now if count > 0 else None

    async def _add_member(self, pool: Obj, template: Obj) -> None:
        suffix = "".join(random.choices(_SUFFIX_LETTERS, k=5))
        evictable = self._cluster.settings.evictable_members
        member = new_member(pool, template, suffix, evictable=evictable)
        try:
            await self._cluster.sandboxes.create(member)
        except ApiError as error:
            # The message goes into status. If it differed each time, each write would wake us.
            raise ApiError(error.status, str(error).replace(suffix, "*")) from None

    async def _take_in_strays(self, pool: Obj, template: Obj) -> None:
        """Members that lost their pool, as when it is deleted with `--cascade=orphan`."""
        cluster = self._cluster
        for stray in list(cluster.strays_by_pool_hash[hashed_name(pool)]):
            if is_deleting(stray) or not is_stray(stray, pool):
                continue
            await cluster.pools.require_unchanged(
                pool, "generation"
            )  # it may be the one that let them go
            if cluster.revision(template).matches(stray):
                owners = [*stray["metadata"].get("ownerReferences", ()), owner_reference(pool)]
                await cluster.sandboxes.patch(stray, {"metadata": {"ownerReferences": owners}})
            else:
                await cluster.sandboxes.delete(stray)

    async def _report(
        self, pool: Obj, template: Obj | None, size: int, problem: Condition | None
    ) -> None:
        members = [m for m in self._members(pool, None) if not is_deleting(m.sandbox)]
        if template is None:
            message = f'SandboxTemplate "{template_key(pool)[1]}" not found'
            problem = degraded("TemplateNotFound", message)
        problem = problem or shortage(members)
        status = {
            "replicas": len(members) or None,
            "readyReplicas": sum(member.ready for member in members) or None,
            "observedGeneration": pool["metadata"]["generation"],
            "selector": f"{keys.POOL}={keys.name_hash(name(pool))}",
            "conditions": conditions.stamped([problem], pool, time.time()),
        }
        if "autoscaling" in pool["spec"]:
            warm_up = autoscaling.warm_up_seconds(pool, (member.sandbox for member in members))
            status |= {"desiredReplicas": size, "warmUpSeconds": warm_up}
        reported = await self._cluster.pools.set_status(pool, compact(status))

        was_held = dig(condition(pool, "Degraded"), "reason") == "Unschedulable"
        if problem and problem.reason == "Unschedulable":
            if not was_held:
                self._cluster.events.record(
                    reported, "WarmPoolNotProgressing", problem.message, warning=True
                )
        elif was_held:
            self._cluster.events.record(
                reported, "WarmPoolProgressing", "Its members have nodes again"
            )


async def _all(*writes: Awaitable[None]) -> None:
    """Wait for every write even if one fails, so that the next pass sees what became of each."""
    for outcome in await asyncio.gather(*writes, return_exceptions=True):
        if outcome:
            raise outcome
