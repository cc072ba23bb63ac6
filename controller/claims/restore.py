"""Finds the kept volumes for a claim with `restoreFrom`.

Creating the Sandbox commits the restore: its record then names the PVCs, and no other claim can
have them. Until then, they are reserved in memory.
"""

import json
import time

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.lifetime.kept_volumes import named_live
from sandkeeper.kube.errors import Conflict
from sandkeeper.kube.resource import Key, key_of
from sandkeeper.policies import kept_volumes as kept
from sandkeeper.policies import keys
from sandkeeper.policies.claims.inputs import Refusal
from sandkeeper.policies.conditions import error_seen
from sandkeeper.policies.objects import Obj, is_deleting, name, namespace, owner, uid
from sandkeeper.policies.states import ready_reason
from sandkeeper.policies.times import format_time

# A volume that is being restored has at least this long, for its new Sandbox to take it over.
_TAKE_OVER_SECONDS = 600


class Restores:
    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster = cluster
        self._reserved: dict[Key, str] = {}  # for each claim, the UID that its PVCs are kept for

    def release(self, claim_key: Key) -> None:
        self._reserved.pop(claim_key, None)

    async def volumes_for(self, claim: Obj) -> list[Obj]:
        """Reserve the PVCs and return them whole. Raises Refusal."""
        cluster, where = self._cluster, namespace(claim)
        for each in self._sets(claim):
            if cluster.sandboxes.get((where, each.sandbox)):
                await cluster.sandboxes.read((where, each.sandbox))
        mounted = await named_live(cluster.pods, where) if self._sets(claim) else set()
        if cluster.sandboxes_by_owner[uid(claim)]:
            raise Conflict(409, "an earlier try has made its Sandbox")
        chosen = self.choose(claim)
        for sandbox in cluster.sandboxes_by_namespace[where]:
            mounted.update(kept.mounted_by(sandbox))
        if in_use := sorted(mounted.intersection(map(name, chosen.volumes))):
            raise _not_yet(f'a pod or a Sandbox still mounts the PVC "{in_use[0]}"')
        self._reserved[key_of(claim)] = chosen.sandbox_uid
        return [await self._hold(pvc) for pvc in chosen.volumes]

    def _sets(self, claim: Obj) -> list[kept.KeptSet]:
        pvcs = self._cluster.kept_volumes_by_namespace[namespace(claim)]
        return kept.sets_of(pvcs, claim["spec"]["restoreFrom"])

    def choose(self, claim: Obj) -> kept.KeptSet:
        """The volumes that the claim would get, by the cache. Raises Refusal."""
        cluster, where = self._cluster, namespace(claim)
        wanted = json.dumps(claim["spec"]["restoreFrom"])
        taken = {
            pvc_name
            for sandbox in cluster.sandboxes_by_namespace[where]
            for pvc_name in kept.recorded_names(sandbox).values()
            if not self._is_ending(sandbox)
        }
        for each in self._sets(claim):
            holder = cluster.sandboxes.get((where, each.sandbox))
            holder = holder if holder and uid(holder) == each.sandbox_uid else None
            if (holder and not self._is_ending(holder)) or taken & set(map(name, each.volumes)):
                continue
            if holder or cluster.pods_by_owner[each.sandbox_uid]:
                raise _not_yet(f"the Sandbox that has the volumes of {wanted} is still stopping")
            others = (held for key, held in self._reserved.items() if key != key_of(claim))
            if each.sandbox_uid in others:
                raise _not_yet(f"another claim is restoring the volumes of {wanted}")
            if each.pool not in (None, claim["spec"]["warmPoolRef"]["name"]):
                problem = f"the volumes of {wanted} are from the pool {json.dumps(each.pool)}"
                raise _invalid(f"spec.warmPoolRef.name: {problem}; claim from that pool")
            return each
        raise _invalid(
            f"spec.restoreFrom: no volumes of an ended sandbox {wanted} are kept; they may be in "
            f"use, or past their time. `kubectl get pvc -l {keys.KEPT_FOR}` lists what is kept"
        )

    def _is_ending(self, sandbox: Obj) -> bool:
        claim = self._cluster.claim_of(sandbox)
        over = claim is None or is_deleting(claim) or ready_reason(claim) == "ClaimExpired"
        return is_deleting(sandbox) or bool(over and owner(sandbox, "SandboxClaim"))

    async def _hold(self, pvc: Obj) -> Obj:
        """Put off a deletion that is near, and read the PVC. If the two race, one conflicts."""
        volumes, soon = self._cluster.volumes, time.time() + _TAKE_OVER_SECONDS
        if seconds := kept.seconds_of(pvc):
            at = kept.deletion_time(pvc) or time.time() + seconds
            if at < soon:
                later = {"annotations": {keys.KEPT_UNTIL: format_time(soon)}}
                await volumes.patch(pvc, {"metadata": later})
        whole = await volumes.client.request("GET", volumes.resource.path(*key_of(pvc)))
        if kept.kept_for(volumes.learn(whole)) != kept.kept_for(pvc) or is_deleting(whole):
            raise Conflict(409, f"PersistentVolumeClaim {name(pvc)} has changed")
        return whole


def _not_yet(problem: str) -> Refusal:
    waits = error_seen(problem)
    return Refusal(waits.reason, waits.message)


def _invalid(message: str) -> Refusal:
    return Refusal("InvalidConfiguration", message)
