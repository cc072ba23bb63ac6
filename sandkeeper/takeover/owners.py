"""Owner references that name a version which Sandkeeper does not serve.

The garbage collector looks an owner up in the version that the reference names. It needs about half
a minute to notice that a version is no longer served. Until then it takes the 404 to mean that the
owner is gone, and deletes the pod or volume. After that it cannot look the owner up at all, so it
leaves the pod or volume even when the owner has been deleted.
"""

from collections.abc import Iterator

from sandkeeper.policies.objects import Obj, dig
from sandkeeper.takeover.api import METADATA_ONLY, Api, resource_of

CHILDREN = (
    "/api/v1/pods",
    "/api/v1/services",
    "/api/v1/persistentvolumeclaims",
    "/apis/networking.k8s.io/v1/networkpolicies",
)
CURRENT = {
    "agents.x-k8s.io/v1alpha1": "agents.x-k8s.io/v1beta1",
    "extensions.agents.x-k8s.io/v1alpha1": "extensions.agents.x-k8s.io/v1beta1",
}


def outdated(api: Api) -> Iterator[tuple[str, Obj, list[Obj]]]:
    """Yield the resource, the object and the JSON patch for each object with such a reference."""
    if (sandboxes := api.crd("sandboxes.agents.x-k8s.io")) is None:
        return
    for resource in (resource_of(sandboxes), *CHILDREN):
        for obj in api.each(resource, METADATA_ONLY):
            if operations := list(_renewal(obj)):
                yield resource, obj, operations


def _renewal(obj: Obj) -> Iterator[Obj]:
    for index, reference in enumerate(dig(obj, "metadata", "ownerReferences", default=())):
        if current := CURRENT.get(reference["apiVersion"]):
            path = f"/metadata/ownerReferences/{index}"
            # A claim may adopt the object meanwhile, and its reference must then stay as it is.
            yield {"op": "test", "path": f"{path}/uid", "value": reference["uid"]}
            yield {"op": "replace", "path": f"{path}/apiVersion", "value": current}
