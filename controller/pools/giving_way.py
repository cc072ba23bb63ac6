"""Deletes members, one at a time, to make room in a ResourceQuota for somebody who waits."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.pools.members import Members
from sandkeeper.controller.pools.waiters import QuotaWaiters
from sandkeeper.kube.resource import Resource, key_of
from sandkeeper.policies import keys
from sandkeeper.policies.conditions import Condition
from sandkeeper.policies.objects import Obj, is_deleting, labels, name, namespace, owner, uid
from sandkeeper.policies.pools import quota
from sandkeeper.policies.pools.member import Member


@dataclass
class _Shortage:
    """What is remembered of a namespace for as long as somebody in it waits."""

    usages: dict[Hashable, quota.Amounts] = field(default_factory=dict)  # by group of members
    pools: set[str] = field(default_factory=set)  # the UIDs of those that gave up a member
    member: str = ""  # the UID of the member that last gave way
    pacing: quota.Pacing = field(default_factory=quota.Pacing)


class GivingWay:
    def __init__(self, cluster: CachedCluster, waiters: QuotaWaiters) -> None:
        self._cluster, self._waiters = cluster, waiters
        self._shortages: dict[str, _Shortage] = {}

    def yielding(self, pool: Obj, template: Obj | None) -> Condition | None:
        """Why the pool may not add a member, if it would take room that somebody waits for."""
        shortage = self._shortages.get(namespace(pool))
        gave_way = shortage and uid(pool) in shortage.pools
        for quota_name, resource in sorted(self._waiters.wanted(namespace(pool))):
            if gave_way or (template and quota.would_use(template, resource)):
                return quota.yielding(quota_name, resource)
        return None

    async def reconcile(self, where: str) -> float | None:
        cluster, now = self._cluster, time.time()
        waiters = dict(self._waiters.of(where))
        if not waiters:
            self._shortages.pop(where, None)
            return None
        shortage = self._shortages.setdefault(where, _Shortage())
        pacing = shortage.pacing
        if self._is_gone(shortage.member):
            pacing.observe(waiters, now)
        if now < pacing.next_at:
            return pacing.next_at

        member = quota.giving_way(waiters.values(), await self._groups(where, shortage))
        if member is None:
            return None
        if quota.has_eased(waiters, self._waiters.of(where)):
            return now + quota.SETTLE_SECONDS
        pool = owner(member.sandbox) or {}
        shortage.pools.add(pool["uid"])
        await cluster.sandboxes.delete(member.sandbox)
        shortage.member = uid(member.sandbox)
        pacing.gave_way(member, waiters, now)
        if found := cluster.pools.get((where, pool["name"])):
            message = f'Deleted member "{name(member.sandbox)}" for a sandbox that waits for quota'
            cluster.events.record(found, "MemberGaveWay", message)
        return pacing.next_at

    def _is_gone(self, member_uid: str) -> bool:
        cluster = self._cluster
        children = (cluster.pods_by_owner, cluster.volumes_by_owner, cluster.services_by_owner)
        return not any(index[member_uid] for index in children)

    async def _groups(self, where: str, shortage: _Shortage) -> list[quota.Group]:
        """The namespace's members, grouped so that one of each group shows what they all use."""
        cluster, alike = self._cluster, dict[Hashable, list[Member]]()
        for pool in list(cluster.pools_by_namespace[where]):
            for member in await Members().read(cluster, pool):
                # The pool's own reconcile removes the members that still lack a child.
                if member.pod and not member.refused and not is_deleting(member.sandbox):
                    made_from = labels(member.sandbox).get(keys.TEMPLATE_HASH) or uid(
                        member.sandbox
                    )
                    alike.setdefault((made_from, member.finished), []).append(member)
        for group, members in alike.items():
            if group not in shortage.usages:
                shortage.usages[group] = await self._usage(members[0])
        return [quota.Group(members, shortage.usages[group]) for group, members in alike.items()]

    async def _usage(self, member: Member) -> quota.Amounts:
        """Read live: the cache keeps no resources, and admission may have added to the spec's."""
        cluster, owner_uid = self._cluster, uid(member.sandbox)
        pod = member.pod and await self._read(cluster.pods.resource, member.pod)
        cached = list(cluster.volumes_by_owner[owner_uid])
        volumes = [await self._read(cluster.volumes.resource, volume) for volume in cached]
        return quota.usage(pod, volumes, service=bool(cluster.services_by_owner[owner_uid]))

    async def _read(self, resource: Resource, obj: Obj) -> Obj:
        return await self._cluster.client.request("GET", resource.path(*key_of(obj)))
