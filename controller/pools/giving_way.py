"""Deletes members, one at a time, to make room in a ResourceQuota for somebody who waits."""

import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.pools.members import Members
from sandkeeper.controller.pools.waiters import QuotaWaiters
from sandkeeper.kube.errors import ApiError, NotFound
from sandkeeper.kube.resource import Key, Resource, key_of
from sandkeeper.policies import keys
from sandkeeper.policies.conditions import Condition
from sandkeeper.policies.kinds import Pool, Template
from sandkeeper.policies.objects import Obj, dig, namespace, uid
from sandkeeper.policies.pools import quota
from sandkeeper.policies.pools.member import Member, worth

_DEVICE_CLAIMS = Resource("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
_RETRY_SECONDS = 30  # when only members whose deletion was refused could help


@dataclass
class _Shortage:
    """What is remembered of a namespace for as long as somebody in it waits."""

    usages: dict[Hashable, quota.Amounts] = field(default_factory=dict)  # by group of members
    pools: set[str] = field(default_factory=set)  # the UIDs of those that gave up a member
    member: str = ""  # the UID of the member that last gave way
    protected: set[str] = field(default_factory=set)  # those whose deletion was refused
    pacing: quota.Pacing = field(default_factory=quota.Pacing)


class GivingWay:
    def __init__(self, cluster: CachedCluster, waiters: QuotaWaiters) -> None:
        self._cluster, self._waiters = cluster, waiters
        self._shortages: dict[str, _Shortage] = {}

    def yielding(self, pool: Pool, template: Template | None) -> Condition | None:
        """Why the pool may not add a member, if it would take room that somebody waits for."""
        shortage = self._shortages.get(pool.namespace)
        gave_way = shortage and pool.uid in shortage.pools
        for quota_name, resource in sorted(self._waiters.wanted(pool.namespace)):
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
            retry_at = now + _RETRY_SECONDS if shortage.protected else None
            shortage.protected.clear()
            return retry_at
        if quota.has_eased(waiters, self._waiters.of(where)):
            return now + quota.SETTLE_SECONDS
        pool = member.sandbox.controller or {}
        shortage.pools.add(pool["uid"])
        try:
            await cluster.sandboxes.delete(member.sandbox)
        except ApiError as error:
            if error.refused:
                shortage.protected.add(member.sandbox.uid)
            raise
        shortage.member = member.sandbox.uid
        pacing.gave_way(member, waiters, now)
        if found := cluster.pools.get((where, pool["name"])):
            message = f'Deleted member "{member.sandbox.name}" for a sandbox that waits for quota'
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
        cluster, owner_uid = self._cluster, member.sandbox.uid
        pod = await self._read(cluster.pods.resource, key_of(member.pod or {}))
        cached = [*cluster.volumes_by_owner[owner_uid], *cluster.volumes_by_owner[uid(pod)]]
        volumes = [await self._read(cluster.volumes.resource, each.key) for each in cached]
        devices: list[Obj] = []
        for each in dig(pod, "status", "resourceClaimStatuses", default=()):
            if made := each.get("resourceClaimName"):
                with suppress(NotFound):  # a finished pod's are deleted
                    devices.append(await self._read(_DEVICE_CLAIMS, (namespace(pod), made)))
        service = bool(cluster.services_by_owner[owner_uid])
        return quota.usage(pod, volumes, devices, service=service)

    async def _read(self, resource: Resource, key: Key) -> Obj:
        return await self._cluster.client.request("GET", resource.path(*key))
