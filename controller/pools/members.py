"""Reads a pool's members from the cache."""

import asyncio

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.policies import pods
from sandkeeper.policies.lifetime.limits import member_lifetime
from sandkeeper.policies.objects import Obj, is_true, namespace, uid
from sandkeeper.policies.pools.member import Member
from sandkeeper.policies.states import is_member

# After this many members, other work gets a turn on the event loop.
_CHUNK = 500


async def members_of(cluster: CachedCluster, pool: Obj) -> list[Member]:
    owned = list(cluster.sandboxes_by_owner[uid(pool)])
    home, template = cluster.namespaces.get(("", namespace(pool))), cluster.template_of(pool)
    newest = next(filter(is_member, reversed(owned)), None)
    lifetime = newest and home and member_lifetime(cluster.sandbox_policies.all(), home, newest)
    current = cluster.revision(template) if template else None
    members: list[Member] = []
    for sandbox in filter(is_member, owned):
        pod = cluster.pod_of(sandbox)
        ready = is_true(sandbox, "Ready") and pods.is_ready(pod)
        outdated = bool(current and current.is_outdated(sandbox))
        lacks_setup = bool(current and current.lacks_setup(sandbox))
        members.append(Member(sandbox, pod, ready, outdated, lifetime or None, lacks_setup))
        if len(members) % _CHUNK == 0:
            await asyncio.sleep(0)
    return members
