"""The members that claims can adopt, sorted so that choosing one does not read them all."""

import bisect
from collections import Counter
from collections.abc import Callable, Hashable

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.kube.resource import Key, key_of
from sandkeeper.policies import keys
from sandkeeper.policies.claims import adoption
from sandkeeper.policies.claims.adoption import Candidate
from sandkeeper.policies.kinds import Pod, Pool, Sandbox
from sandkeeper.policies.objects import dig


class AvailableMembers:
    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster = cluster
        # For each pool's UID, groups of members that differ only in age, each with its oldest
        # first. A claim need only compare the first member of each group.
        self._groups: dict[str, dict[Hashable, list[Candidate]]] = {}
        self._entries: dict[Key, tuple[str, Hashable, Candidate]] = {}
        self._reserved: set[Key] = set()
        self._in_flight: dict[Key, str] = {}  # the nodes of adoptions that are not cached yet
        self._in_flight_by_node: Counter[str] = Counter()
        self.on_available: Callable[[str], None] = lambda pool_uid: None
        self.on_release: Callable[[Key], None] = lambda key: None
        cluster.sandboxes.listeners.append(lambda old, new: self._refresh(key_of(new or old or {})))
        cluster.pods.listeners.append(self._pod_changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        refs = ((pod, pod.owner("Sandbox")) for pod in (old, new) if pod)
        for key in {(pod.namespace, ref["name"]) for pod, ref in refs if ref}:
            self._refresh(key)

    def _refresh(self, key: Key) -> None:
        self._remove(key)
        sandbox = self._cluster.sandboxes.get(key)
        if sandbox is None or not sandbox.is_member:
            self._end_adoption(key)
        elif key not in self._reserved:
            self._add(key, sandbox)

    def best(self, pool: Pool) -> tuple[Sandbox | None, bool]:
        """The member to adopt, and whether the pool has any, counting those without an IP yet."""
        oldest = (group[0] for group in self._groups.get(pool.uid, {}).values())
        usable = [found for member in oldest if (found := self._under_strategy(pool, member))]
        rolling = pool.strategy == "RollingUpdate"
        chosen = adoption.choose(usable, self._node, current_first=rolling)
        return chosen and self._cluster.sandboxes.get((pool.namespace, chosen.name)), bool(usable)

    def is_available(self, pool: Pool, sandbox: Sandbox) -> bool:
        """Whether this member may be adopted, with or without an IP."""
        entry = self._entries.get(sandbox.key)
        return bool(entry and pool.owns(sandbox) and self._under_strategy(pool, entry[2]))

    def reserve(self, sandbox: Sandbox) -> None:
        key = sandbox.key
        self._reserved.add(key)
        self._in_flight[key] = node = self._entries[key][2].node
        self._in_flight_by_node[node] += 1
        self._remove(key)

    def release(self, key: Key) -> None:
        self._reserved.discard(key)
        self._end_adoption(key)
        self._refresh(key)
        self.on_release(key)

    def is_reserved(self, key: Key) -> bool:
        return key in self._reserved

    def _under_strategy(self, pool: Pool, member: Candidate) -> Candidate | None:
        sandbox = self._cluster.sandboxes.get((pool.namespace, member.name))
        # The member's own template counts here: the pool may point at another by now.
        if sandbox is None or self._cluster.pod_obstacle(sandbox):
            return None
        template = self._cluster.template_of(pool)
        revision = self._cluster.revision(template) if template else None
        return adoption.under_strategy(member, sandbox, pool, revision)

    def _node(self, name: str) -> adoption.Node:
        node = self._cluster.nodes.get(("", name))
        claimed = len(self._cluster.claimed_by_node[name]) + self._in_flight_by_node[name]
        return adoption.Node(healthy=bool(node and adoption.is_healthy(node)), claimed=claimed)

    def _add(self, key: Key, sandbox: Sandbox) -> None:
        if member := adoption.candidate(sandbox, self._cluster.pod_of(sandbox)):
            pool_uid = sandbox.owner_uid
            origin = (
                sandbox.labels.get(keys.TEMPLATE_HASH),
                sandbox.annotations.get(keys.TEMPLATE_REF),
                keys.ISOLATED in sandbox.annotations,
            )
            group = member._replace(created=0, name=""), origin
            bisect.insort(self._groups.setdefault(pool_uid, {}).setdefault(group, []), member)
            self._entries[key] = pool_uid, group, member
            if member.has_ip:
                self.on_available(pool_uid)

    def _remove(self, key: Key) -> None:
        if key not in self._entries:
            return
        pool_uid, group, member = self._entries.pop(key)
        groups = self._groups[pool_uid]
        del groups[group][bisect.bisect_left(groups[group], member)]
        if not groups[group]:
            del groups[group]
        if not groups:
            del self._groups[pool_uid]

    def _end_adoption(self, key: Key) -> None:
        if key in self._in_flight:
            self._in_flight_by_node -= Counter([self._in_flight.pop(key)])
