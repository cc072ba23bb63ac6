"""A Sandbox's PersistentVolumeClaims. They are made once and never deleted by us."""

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.sandboxes import ownership
from sandkeeper.controller.sandboxes.ownership import ChildError
from sandkeeper.policies.conditions import PERMANENT
from sandkeeper.policies.objects import Obj, annotations, dig, is_deleting, labels, name, namespace


def claim_names(sandbox: Obj) -> dict[str, str]:
    """The PVC for each volume."""
    entries = sandbox["spec"].get("volumeClaimTemplates", ())
    volumes = [dig(entry, "metadata", "name", default="") for entry in entries]
    if not all(volumes) or len(set(volumes)) < len(volumes):
        raise ChildError(
            f"{PERMANENT}spec.volumeClaimTemplates: give each a metadata.name of its own"
        )
    return {volume: f"{volume}-{name(sandbox)}" for volume in volumes}


async def ensure(cluster: CachedCluster, sandbox: Obj) -> None:
    entries = sandbox["spec"].get("volumeClaimTemplates", ())
    for entry, pvc_name in zip(entries, claim_names(sandbox).values(), strict=True):
        pvc = cluster.volumes.get((namespace(sandbox), pvc_name))
        if pvc is None:
            metadata = ownership.metadata(sandbox, pvc_name)
            metadata["labels"] = labels(entry) | metadata["labels"]
            metadata["annotations"] = annotations(entry)
            pvc = await ownership.create(
                cluster.volumes, {"metadata": metadata, "spec": entry["spec"]}
            )
        owned = ownership.owned_metadata(sandbox, pvc, "PVC")
        if not is_deleting(pvc):
            await cluster.volumes.update(pvc, pvc | {"metadata": owned})
