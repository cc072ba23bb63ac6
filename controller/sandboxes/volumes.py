"""A Sandbox's PersistentVolumeClaims. Only garbage collection ever deletes them."""

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.policies.objects import Obj, is_deleting, namespace
from sandkeeper.policies.sandboxes.manifests import (
    claim_names,
    new_volume,
    owned_metadata,
)


async def ensure(cluster: CachedCluster, sandbox: Obj) -> None:
    entries = sandbox["spec"].get("volumeClaimTemplates", ())
    for entry, pvc_name in zip(entries, claim_names(sandbox).values(), strict=True):
        pvc = cluster.volumes.get((namespace(sandbox), pvc_name))
        if pvc is None:
            pvc = await cluster.volumes.create(new_volume(sandbox, entry, pvc_name))
        owned = owned_metadata(sandbox, pvc, "PVC")
        if not is_deleting(pvc):
            await cluster.volumes.update(pvc, pvc | {"metadata": owned})
