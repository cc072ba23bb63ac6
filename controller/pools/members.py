"""The pools' members, sorted so that choosing one for a claim does not read them all."""

import asyncio
import bisect
from collections import Counter
from collections.abc import Hashable

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.kube.resource import Key
from sandkeeper.policies import keys
from sandkeeper.policies.claims import adoption
from sandkeeper.policies.claims.adoption import Candidate
from sandkeeper.policies.kinds import Claim, Pool, Sandbox, View
from sandkeeper.policies.lifetime.limits import member_lifetime
from sandkeeper.policies.pools.member import Member

# After this many members, other work gets a turn on the event loop.
_CHUNK = 500


async def members_of(cluster: CachedCluster, pool: Pool) -> list[Member]:
    """All of them, as a pool's plan sees them."""
    owned = [each for each in cluster.sandboxes_by_owner[pool.uid] if each.is_member]
    current, members, policies = cluster.revision_of(pool), [], cluster.sandbox_policies.all()
    lifetime = (
        member_lifetime(policies, cluster.home(pool), owned[-1]) if owned and policies else None
    )
    isolated = current and not cluster.isolation_obstacle(pool.template_key)
    for count, sandbox in enumerate(owned, 1):
        pod = cluster.pod_of(sandbox)
        ready = bool(sandbox.is_ready and pod and pod.is_ready)
        outdated = bool(current and current.is_outdated(sandbox))
        # A member of the pool's former template is of no use if that template is not isolated.
        barred = cluster.pod_obstacle(sandbox) if outdated and isolated else None
        unusable = bool(barred and not barred.brief) or bool(
            current and current.lacks_setup(sandbox)
        )
        members.append(Member(sandbox, pod, ready, outdated, lifetime, unusable))
        if count % _CHUNK == 0:
            await asyncio.sleep(0)
    return members


class Members:
    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster = cluster
        # For each pool's UID, groups of members that differ only in age, each with its oldest
        # first. A claim need only compare the first member of each group.
        self._groups: dict[str | None, dict[Hashable, list[Candidate]]] = {}
        self._entries: dict[Key, tuple[str | None, Hashable, Candidate]] = {}
        self._waiting = cluster.pools.memo(dict[Key, None])  # claims, the longest waiting first

    def changed(self, old: View | None, new: View | None) -> None:
        versions = filter(None, (old, new))
        for key in {o.key if isinstance(o, Sandbox) else o.owner_key("Sandbox") for o in versions}:
            if key:
                self._refresh(key)

    def _refresh(self, key: Key) -> None:
        cluster, sandbox = self._cluster, self._cluster.sandboxes.get(key)
        if entry := self._entries.pop(key, None):
            groups, group = self._groups[entry[0]], entry[1]
            del groups[group][bisect.bisect_left(groups[group], entry[2])]
            if not groups[group]:
                del groups[group]
            if not groups:
                del self._groups[entry[0]]
        if sandbox is None or not sandbox.is_member or key in cluster.reserved:
            return
        if member := adoption.candidate(sandbox, cluster.pod_of(sandbox)):
            made = (
                sandbox.labels.get(keys.TEMPLATE_HASH),
                sandbox.annotations.get(keys.TEMPLATE_REF),
            )
            group = member[2:], made, keys.ISOLATED in sandbox.annotations
            groups = self._groups.setdefault(sandbox.owner_uid, {})
            bisect.insort(groups.setdefault(group, []), member)
            self._entries[key] = sandbox.owner_uid, group, member
            waiting = self._waiting.by_uid.get(sandbox.owner_uid or "", {})
            while member.has_ip and waiting:
                del waiting[first := next(iter(waiting))]
                if (claim := cluster.claims.get(first)) and not claim.sandbox_name:
                    cluster.queues.claims.add(first)
                    break

    def wake_for_next(self, pool: Pool, claim: Claim) -> None:
        """Have the claim woken, in its turn, when a member gets its IP."""
        self._waiting.ensure(pool, dict)[claim.key] = None

    def best(self, pool: Pool) -> tuple[Sandbox | None, bool]:
        """The member to adopt, and whether the pool has any, counting those without an IP yet."""
        cluster, groups = self._cluster, self._groups.get(pool.uid, {}).values()
        usable = [found for group in groups if (found := self._under_strategy(pool, group[0]))]
        # An adoption counts for its node from the start, though the cache does not show it yet.
        reserved = (cluster.sandboxes.get(key) for key in cluster.reserved)
        under_way = Counter(each.node for each in reserved if each and each.is_member)

        def node(name: str) -> adoption.Node:
            found, claimed = cluster.nodes.get(("", name)), len(cluster.claimed_by_node[name])
            return adoption.Node(
                bool(found and adoption.is_healthy(found)), claimed + under_way[name]
            )

        chosen = adoption.choose(usable, node, current_first=pool.strategy == "RollingUpdate")
        return cluster.sandboxes.get((pool.namespace, chosen.name)) if chosen else None, bool(
            usable
        )

    def is_available(self, pool: Pool, sandbox: Sandbox) -> bool:
        """Whether this member may be adopted, with or without an IP."""
        entry = self._entries.get(sandbox.key)
        return bool(entry and pool.owns(sandbox) and self._under_strategy(pool, entry[2]))

    def reserve(self, sandbox: Sandbox) -> Sandbox:
        self._cluster.reserved.add(sandbox.key)
        self._refresh(sandbox.key)
        return sandbox

    def release(self, key: Key) -> None:
        self._cluster.reserved.discard(key)
        self._refresh(key)
        self._cluster.queues.sandboxes.add(key)

    def _under_strategy(self, pool: Pool, member: Candidate) -> Candidate | None:
        cluster = self._cluster
        sandbox = cluster.sandboxes.get((pool.namespace, member.name))
        # The member's own template counts here: the pool may point at another by now.
        if sandbox is None or cluster.pod_obstacle(sandbox):
            return None
        return adoption.under_strategy(member, sandbox, pool, cluster.revision_of(pool))
