"""A Sandbox's PersistentVolumeClaims. Nothing here deletes one."""

import time
from contextlib import suppress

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
    known, earlier, holder = {}, kept.earlier_self(sandbox), uid(sandbox)
    for volume, pvc_name in kept.recorded_names(sandbox).items():
        pvc = cluster.volumes.get((namespace(sandbox), pvc_name))
        if earlier and (pvc is None or kept.is_anothers(pvc, sandbox)):
            holder = earlier  # a restore never falls back on an empty volume of another name
        elif kept.kept_for(pvc) not in (None, uid(sandbox)):
            continue  # another took the name before this Sandbox had made its PVC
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
    taken = kept.is_anothers(cluster.volumes.get((namespace(sandbox), usual)), sandbox)
    return other if taken or cluster.volumes.get((namespace(sandbox), other)) else usual


async def keep_remaining(cluster: CachedCluster, sandbox: Obj) -> None:
    """An expired Sandbox gets no new volume, but `keepVolumesSeconds` can still be set on it."""
    if kept.keep_seconds(sandbox) or cluster.volumes_kept_for[uid(sandbox)]:
        with suppress(ChildError), unless_refused():
            await ensure(cluster, sandbox, creates=False)


async def ensure(cluster: CachedCluster, sandbox: Obj, *, creates: bool = True) -> None:
    entries = sandbox["spec"].get("volumeClaimTemplates", ())
    for entry, (volume, pvc_name) in zip(entries, claim_names(sandbox).items(), strict=True):
        claim, now = cluster.claim_of(sandbox), time.time()
        pvc = cluster.volumes.get((namespace(sandbox), pvc_name))
        if pvc is None and not creates:
            continue
        if pvc is None:
            pvc = await cluster.volumes.create(new_volume(sandbox, entry, pvc_name))
        if kept.is_anothers(pvc, sandbox):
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
        raise ChildError(
            f'PVC "{name(pvc)}" is kept for another Sandbox; to take it over once that one is '
            f"gone, annotate this Sandbox with {keys.KEPT_FOR}={kept.kept_for(pvc)}"
        )
