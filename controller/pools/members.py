"""Reads a pool's members from the cache."""

import asyncio

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.policies.kinds import Pool
from sandkeeper.policies.lifetime.limits import member_lifetime
from sandkeeper.policies.pools.member import Member

# After this many members, other work gets a turn on the event loop.
_CHUNK = 500


class Members:
    """Those of one pool. Each is worked out again only once its Sandbox or its pod has changed."""

    def __init__(self) -> None:
        self._known: dict[str, Member] = {}  # by UID
        self._known_for: object = None  # what they all depend on

    async def read(self, cluster: CachedCluster, pool: Pool) -> list[Member]:
        owned = list(cluster.sandboxes_by_owner[pool.uid])
        home, template = cluster.namespaces.get(("", pool.namespace)), cluster.template_of(pool)
        newest = next(filter(is_member, reversed(owned)), None)
        lifetime = newest and home and member_lifetime(cluster.sandbox_policies.all(), home, newest)
        current = cluster.revision(template) if template else None
        known = self._known if self._known_for == (current, lifetime) else {}
        members: dict[str, Member] = {}
        for count, sandbox in enumerate(owned, 1):
            key, pod = sandbox.uid, cluster.pod_of(sandbox)
            if (member := known.get(key)) and member.sandbox is sandbox and member.pod is pod:
                members[key] = member
            elif sandbox.is_member:
                ready = sandbox.is_ready and (pod and pod.is_ready)
                outdated = bool(current and current.is_outdated(sandbox))
                lacks_setup = bool(current and current.lacks_setup(sandbox))
                members[key] = Member(sandbox, pod, ready, outdated, lifetime or None, lacks_setup)
            if count % _CHUNK == 0:
                await asyncio.sleep(0)
        self._known, self._known_for = members, (current, lifetime)
        return list(members.values())
