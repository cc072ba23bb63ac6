"""The PVCs and ResourceClaims that a pod with no node waits for.

Kubernetes itself makes those of ephemeral volumes and of devices, after it has admitted the pod. If
a quota refuses one, only an Event of the pod says so.
"""

from collections.abc import Iterable

from sandkeeper.policies.kinds import Pod, View
from sandkeeper.policies.objects import Obj, listed, name

NO_CLASS = "has no storageClassName, and the cluster has no default StorageClass"
_FORBIDDEN = "is forbidden: "
_NOT_MADE = ("FailedBinding", "FailedResourceClaimCreation")


def ephemeral_volumes(pod_spec: Obj) -> list[str]:
    return [str(each.get("name")) for each in listed(pod_spec, "volumes") if each.get("ephemeral")]


def device_claims(pod_spec: Obj) -> list[str]:
    """The entries for which each pod gets a ResourceClaim of its own."""
    entries = listed(pod_spec, "resourceClaims")
    return [str(each.get("name")) for each in entries if each.get("resourceClaimTemplateName")]


def unmade(pod_spec: Obj, pod: Pod, pvcs: Iterable[View]) -> str | None:
    """Name the first that Kubernetes has yet to make. `pvcs` are those that the pod owns."""
    made = set(map(name, pvcs))
    for volume in ephemeral_volumes(pod_spec):
        if f"{pod.name}-{volume}" not in made:
            return f'PVC of the ephemeral volume "{volume}"'
    made = {each["name"] for each in pod.status.get("resourceClaimStatuses", ())}
    missing = (entry for entry in device_claims(pod_spec) if entry not in made)
    return next((f'ResourceClaim for "{entry}"' for entry in missing), None)


def refusal(events: Iterable[Obj]) -> str | None:
    """The latest refusal in a pod's Events, less the refused object's name, which varies."""
    failures = (each for each in events if each.get("reason") in _NOT_MADE)
    latest = max(failures, key=lambda each: each.get("lastTimestamp") or "", default={})
    _, forbidden, cause = latest.get("message", "").partition(_FORBIDDEN)
    return forbidden + cause or None


def classless(pvcs: Iterable[View]) -> str | None:
    """Why one of these will get no volume. An empty class, unlike none, asks for a static one."""
    for pvc in pvcs:
        if not pvc.spec.keys() & {"storageClassName", "volumeName"}:
            return f'PVC "{pvc.name}" {NO_CLASS}'
    return None
