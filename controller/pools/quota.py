"""Who waits for room in a ResourceQuota. Members give way to them, one at a time."""

import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from sandkeeper.api_resources import DEVICE_CLAIMS, PODS
from sandkeeper.controller.cluster import SECONDS_PER_MEMBER, CachedCluster
from sandkeeper.controller.pools.members import members_of
from sandkeeper.kube.errors import ApiError, Conflict
from sandkeeper.kube.resource import Key
from sandkeeper.policies import keys
from sandkeeper.policies.conditions import Condition
from sandkeeper.policies.kinds import Claim, Pod, Pool, Sandbox, Template, View
from sandkeeper.policies.pools import quota
from sandkeeper.policies.pools.member import Member, worth

_RETRY_SECONDS = 30  # when only members whose deletion was refused could help
# When room comes free, those who have waited longest are retried ahead of their back-off.
# Kubernetes recounts a quota shortly after a deletion. The second retry is for a slow recount.
_RETRIES = {"soon": 0.2, "later": 2}


@dataclass
class _Shortage:
    """What is remembered of a namespace for as long as somebody in it waits."""

    waiters: quota.Waiters = field(default_factory=dict)
    wanted: Counter[tuple[str, str]] = field(default_factory=Counter)  # by quota and resource
    usages: dict[Hashable, quota.Amounts] = field(default_factory=dict)  # by group of members
    pools: set[str | None] = field(default_factory=set)  # the UIDs of those that gave up a member
    member: str = ""  # the UID of the member that last gave way
    protected: set[str] = field(default_factory=set)  # those whose deletion was refused
    pacing: quota.Pacing = field(default_factory=quota.Pacing)


class Quotas:
    """The waiters are read from the objects' status, so a new leader knows of them at once."""

    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster, self._queue = cluster, cluster.queues.quotas
        self._shortages: dict[str, _Shortage] = {}  # by namespace

    def changed(self, old: View | None, new: View | None) -> None:
        cluster, obj = self._cluster, new or old or View({})
        shortage, waiter = self._shortages.get(where := obj.namespace), (obj["kind"], obj.name)
        before = shortage.waiters.get(waiter) if shortage else None
        after = quota.refusal(new) if isinstance(new, Sandbox | Claim) else None
        if before != after:
            shortage = self._shortages.setdefault(where, _Shortage())
            known = set(shortage.wanted)
            shortage.wanted += quota.wants(after)
            shortage.wanted -= quota.wants(before)
            if after:
                shortage.waiters[waiter] = after
            else:
                del shortage.waiters[waiter]
            for pool in (
                cluster.pools_by_namespace[where] if shortage.wanted.keys() != known else ()
            ):
                cluster.queues.pools.add(pool.key, cluster.pool_delay(pool.key))
        elif not shortage or not shortage.waiters or (old and new) or isinstance(obj, Claim):
            return
        # What has gone, or what let a waiter through, may have left enough for the next.
        for name, seconds in _RETRIES.items() if new is None or (before and not after) else ():
            self._queue.remind((where, name), seconds)
        size = len(cluster.sandboxes_by_namespace[where])
        self._queue.add((where, ""), 0.3 + size * SECONDS_PER_MEMBER)

    def yielding(self, pool: Pool, template: Template | None) -> Condition | None:
        """Why the pool may not add a member, if it would take room that somebody waits for."""
        shortage = self._shortages.get(pool.namespace) or _Shortage()
        for quota_name, resource in sorted(shortage.wanted):
            if pool.uid in shortage.pools or (template and quota.would_use(template, resource)):
                return quota.yielding(quota_name, resource)
        return None

    async def reconcile(self, key: Key) -> float | None:
        where, shortage, queues = key[0], self._shortages.get(key[0]), self._cluster.queues
        if shortage is None or not shortage.waiters:
            self._shortages.pop(where, None)
        elif key[1] in _RETRIES:
            for kind, name in quota.first_in_line(shortage.waiters):
                (queues.sandboxes if kind == "Sandbox" else queues.claims).add((where, name))
        else:
            return await self._make_room(where, shortage)
        return None

    async def _make_room(self, where: str, shortage: _Shortage) -> float | None:
        cluster, now = self._cluster, time.time()
        waiters, pacing = dict(shortage.waiters), shortage.pacing
        if not cluster.dependents(shortage.member):
            pacing.observe(waiters, now)
        if now < pacing.next_at:
            return pacing.next_at

        member = quota.giving_way(waiters.values(), await self._groups(where, shortage))
        if member is None:
            retry_at = now + _RETRY_SECONDS if shortage.protected else None
            shortage.protected.clear()
            return retry_at
        if quota.has_eased(waiters, shortage.waiters):
            return now + quota.SETTLE_SECONDS
        sandbox = member.sandbox
        shortage.pools.add(sandbox.owner_uid)
        try:
            await cluster.sandboxes.delete(sandbox)
        except ApiError as error:
            if error.refused:
                shortage.protected.add(sandbox.uid)
            raise
        shortage.member = sandbox.uid
        pacing.gave_way(member, waiters, now)
        if (key := sandbox.owner_key("SandboxWarmPool")) and (pool := cluster.pools.get(key)):
            message = f'Deleted member "{sandbox.name}" for a sandbox that waits for quota'
            cluster.events.record(pool, "MemberGaveWay", message)
        return pacing.next_at

    async def _groups(self, where: str, shortage: _Shortage) -> list[quota.Group]:
        """The namespace's members, grouped so that one of each group shows what they all use."""
        cluster, alike = self._cluster, dict[Hashable, list[Member]]()
        for pool in list(cluster.pools_by_namespace[where]):
            for member in await members_of(cluster, pool):
                # The pool's own reconcile removes the members that still lack a child.
                no_help = member.sandbox.is_deleting or member.sandbox.uid in shortage.protected
                if member.pod and not member.refused and not no_help:
                    made_from = member.sandbox.labels.get(keys.TEMPLATE_HASH) or member.sandbox.uid
                    alike.setdefault((made_from, member.finished), []).append(member)
        for group, members in alike.items():
            if group not in shortage.usages:
                shortage.usages[group] = await self._usage(max(members, key=worth))
        return [quota.Group(members, shortage.usages[group]) for group, members in alike.items()]

    async def _usage(self, member: Member) -> quota.Amounts:
        """Read live: the cache keeps no resources, and admission may have added to the spec's."""
        cluster, uid = self._cluster, member.sandbox.uid
        if not (pod := member.pod and await cluster.fetch(PODS, member.pod.key)):
            raise Conflict(409, "the member's pod has gone")
        made = (
            each.get("resourceClaimName") for each in pod.status.get("resourceClaimStatuses", ())
        )
        devices = [
            await cluster.fetch(DEVICE_CLAIMS, (pod.namespace, name)) for name in made if name
        ]
        volumes = *cluster.volumes_by_owner[uid], *cluster.volumes_by_owner[pod.uid]
        service = bool(cluster.services_by_owner[uid])
        return quota.usage(Pod(pod), volumes, filter(None, devices), service=service)
