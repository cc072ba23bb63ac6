"""A Sandbox's PersistentVolumeClaims. Nothing here deletes one."""

import time

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.kube.errors import unless_refused
from sandkeeper.policies import kept_volumes as kept
from sandkeeper.policies import keys
from sandkeeper.policies.objects import Obj, annotations, dig, is_deleting, name, namespace, uid
from sandkeeper.policies.sandboxes.manifests import (
    ChildError,
    claim_names,
    new_volume,
    volume_metadata,
)


async def record_names(cluster: CachedCluster, sandbox: Obj) -> Obj:
    """Record which PVCs are the Sandbox's, if it keeps them or if one has an unusual name."""
    entries = sandbox["spec"].get("volumeClaimTemplates", ())
    volumes = [dig(entry, "metadata", "name", default="") for entry in entries]
    if not volumes:
        return sandbox
    known, holder = {}, uid(sandbox)
    for volume, pvc_name in kept.recorded_names(sandbox).items():
        pvc = cluster.volumes.get((namespace(sandbox), pvc_name))
        if pvc and kept.inherits(sandbox, pvc):
            holder = annotations(sandbox)[keys.KEPT_FOR]
        elif kept.kept_for(pvc) not in (None, uid(sandbox)):
            continue
        known[volume] = pvc_name
    for pvc in cluster.volumes_kept_for[uid(sandbox)]:
        known[annotations(pvc).get(keys.KEPT_VOLUME, "")] = name(pvc)
    names = {each: known.get(each) or _free_name(cluster, sandbox, each) for each in volumes}
    usual = all(pvc == kept.usual_name(sandbox, volume) for volume, pvc in names.items())
    if usual and not kept.keep_seconds(sandbox) and keys.VOLUMES not in annotations(sandbox):
        return sandbox
    wanted = kept.record(sandbox, names, holder)
    if not wanted.items() <= annotations(sandbox).items():
        with unless_refused():
            return await cluster.sandboxes.patch(sandbox, {"metadata": {"annotations": wanted}})
    return sandbox


def _free_name(cluster: CachedCluster, sandbox: Obj, volume: str) -> str:
    usual, other = kept.usual_name(sandbox, volume), kept.other_name(sandbox, volume)
    taken = kept.kept_for(cluster.volumes.get((namespace(sandbox), usual)))
    return other if taken or cluster.volumes.get((namespace(sandbox), other)) else usual


async def ensure(cluster: CachedCluster, sandbox: Obj) -> None:
    entries = sandbox["spec"].get("volumeClaimTemplates", ())
    for entry, (volume, pvc_name) in zip(entries, claim_names(sandbox).items(), strict=True):
        claim, now = cluster.claim_of(sandbox), time.time()
        pvc = cluster.volumes.get((namespace(sandbox), pvc_name))
        if pvc is None:
            pvc = await cluster.volumes.create(new_volume(sandbox, entry, pvc_name))
        if kept.kept_for(pvc) not in (None, uid(sandbox)):
            await _require_free(cluster, sandbox, pvc)
        metadata = volume_metadata(sandbox, pvc, volume, claim, now)
        if not is_deleting(pvc):
            await cluster.volumes.update(pvc, pvc | {"metadata": metadata})


async def _require_free(cluster: CachedCluster, sandbox: Obj, pvc: Obj) -> None:
    """A PVC that is kept for another Sandbox is taken only by record, and once that one is gone."""
    holder = namespace(sandbox), annotations(pvc).get(keys.KEPT_SANDBOX, "")
    inherits = kept.inherits(sandbox, pvc)
    live = await cluster.sandboxes.read(holder) if inherits else None
    if not inherits or (live and uid(live) == kept.kept_for(pvc)):
        raise ChildError(f'PVC "{name(pvc)}" is kept for another Sandbox')
