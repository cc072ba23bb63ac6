"""The members that claims can have, sorted so that choosing one does not look at them all."""

import bisect
from collections import Counter
from collections.abc import Callable, Hashable

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.kube.resource import Key, key_of
from sandkeeper.policies import keys
from sandkeeper.policies.claims import adoption
from sandkeeper.policies.claims.adoption import Candidate
from sandkeeper.policies.objects import Obj, annotations, dig, labels, namespace, owner, owns, uid
from sandkeeper.policies.pools.plan import strategy
from sandkeeper.policies.states import is_member


class AvailableMembers:
    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster = cluster
        # By pool UID, rows of members that differ only in age. Only a row's first can be the best.
        self._rows: dict[str, dict[Hashable, list[Candidate]]] = {}
        self._places: dict[Key, tuple[str, Hashable, Candidate]] = {}
        self._reserved: set[Key] = set()
        self._in_flight: dict[Key, str] = {}  # adoptions that the cache does not show yet
        self._in_flight_by_node: Counter[str] = Counter()
        self.on_available: Callable[[str], None] = lambda pool_uid: None
        self.on_release: Callable[[Key], None] = lambda key: None

    def refresh(self, key: Key) -> None:
        """Call when a Sandbox or its Pod has changed."""
        self._take_off(key)
        sandbox = self._cluster.sandboxes.get(key)
        if sandbox is None or not is_member(sandbox):
            self._land(key)
        elif key not in self._reserved:
            self._put_on(key, sandbox)

    def best(self, pool: Obj) -> tuple[Obj | None, bool]:
        """The member to adopt; and whether any member at all is on offer, or soon will be."""
        offers = [self._judged(pool, row[0]) for row in self._rows.get(uid(pool), {}).values()]
        usable = [offer for offer in offers if offer]
        rolling = strategy(pool) == "RollingUpdate"
        chosen = adoption.choose(usable, self._node, current_first=rolling)
        return chosen and self._cluster.sandboxes.get((namespace(pool), chosen.name)), bool(usable)

    def is_available(self, pool: Obj, sandbox: Obj) -> bool:
        """Whether this member may be adopted, with or without an IP."""
        place = self._places.get(key_of(sandbox))
        return bool(place and owns(pool, sandbox) and self._judged(pool, place[2]))

    def reserve(self, sandbox: Obj) -> None:
        key = key_of(sandbox)
        self._reserved.add(key)
        self._in_flight[key] = node = self._places[key][2].node
        self._in_flight_by_node[node] += 1
        self._take_off(key)

    def release(self, key: Key) -> None:
        self._reserved.discard(key)
        self._land(key)
        self.refresh(key)
        self.on_release(key)

    def is_reserved(self, key: Key) -> bool:
        return key in self._reserved

    def _judged(self, pool: Obj, member: Candidate) -> Candidate | None:
        template, updates = self._cluster.template_of(pool), strategy(pool)
        sandbox = self._cluster.sandboxes.get((namespace(pool), member.name))
        if sandbox is None:
            return None
        if updates == "OnReplenish" or not template:
            return member
        if not self._cluster.revision(template).is_outdated(sandbox):
            return member
        return None if updates == "Recreate" else member._replace(outdated=True)

    def _node(self, name: str) -> adoption.Node:
        node = self._cluster.nodes.get(("", name))
        claimed = len(self._cluster.claimed_by_node[name]) + self._in_flight_by_node[name]
        return adoption.Node(healthy=bool(node and adoption.is_healthy(node)), claimed=claimed)

    def _put_on(self, key: Key, sandbox: Obj) -> None:
        if member := adoption.candidate(sandbox, self._cluster.pod_of(sandbox)):
            pool_uid = dig(owner(sandbox), "uid")
            origin = (
                labels(sandbox).get(keys.TEMPLATE_HASH),
                annotations(sandbox).get(keys.TEMPLATE_REF),
            )
            row = member.node, member.has_ip, member.ready, origin
            bisect.insort(self._rows.setdefault(pool_uid, {}).setdefault(row, []), member)
            self._places[key] = pool_uid, row, member
            if member.has_ip:
                self.on_available(pool_uid)

    def _take_off(self, key: Key) -> None:
        if key not in self._places:
            return
        pool_uid, row, member = self._places.pop(key)
        rows = self._rows[pool_uid]
        del rows[row][bisect.bisect_left(rows[row], member)]
        if not rows[row]:
            del rows[row]
        if not rows:
            del self._rows[pool_uid]

    def _land(self, key: Key) -> None:
        if key in self._in_flight:
            self._in_flight_by_node -= Counter([self._in_flight.pop(key)])
