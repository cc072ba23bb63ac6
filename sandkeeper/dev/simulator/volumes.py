"""A default StorageClass whose volumes exist only as objects."""

import asyncio

from sandkeeper.dev.simulator.client import Client
from sandkeeper.policies.objects import Obj, annotations, dig, name, namespace, uid

_PROVISIONER = "dev.sandkeeper.io"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_VOLUMES = "/api/v1/persistentvolumes"
_STORAGE_CLASS = {
    "metadata": {
        "name": "standard",
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    },
    "provisioner": _PROVISIONER,
}


async def provision(client: Client) -> None:
    await client.write("POST", "/apis/storage.k8s.io/v1/storageclasses", _STORAGE_CLASS)
    await asyncio.gather(_create_volumes(client), _delete_volumes(client))


async def _create_volumes(client: Client) -> None:
    async for kind, claim in client.follow("/api/v1/persistentvolumeclaims"):
        # The controller manager asks for a volume through this annotation.
        asked = annotations(claim).get("volume.kubernetes.io/storage-provisioner") == _PROVISIONER
        if kind != "DELETED" and asked and not dig(claim, "spec", "volumeName"):
            await client.write("POST", _VOLUMES, _volume_for(claim))


async def _delete_volumes(client: Client) -> None:
    async for kind, volume in client.follow(_VOLUMES):
        ours = annotations(volume).get(_PROVISIONED_BY) == _PROVISIONER
        if kind != "DELETED" and ours and dig(volume, "status", "phase") == "Released":
            await client.write("DELETE", f"{_VOLUMES}/{name(volume)}")


def _volume_for(claim: Obj) -> Obj:
    spec = claim["spec"]
    return {
        "metadata": {"name": f"pvc-{uid(claim)}", "annotations": {_PROVISIONED_BY: _PROVISIONER}},
        "spec": {
            "claimRef": {"namespace": namespace(claim), "name": name(claim), "uid": uid(claim)},
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "csi": {"driver": _PROVISIONER, "volumeHandle": uid(claim)},
            "persistentVolumeReclaimPolicy": "Delete",
            **{key: spec[key] for key in ("accessModes", "storageClassName", "volumeMode")},
        },
    }
