"""A Sandbox's headless Service."""

from sandkeeper.controller.cluster import CachedCluster, hashed_name
from sandkeeper.kube.resource import key_of
from sandkeeper.policies.objects import Obj, name, owner, owns
from sandkeeper.policies.sandboxes.manifests import (
    ChildError,
    child_metadata,
    owned_metadata,
    service_spec,
)


async def ensure(cluster: CachedCluster, sandbox: Obj) -> Obj | None:
    """Return the Service that the Sandbox has now, if any."""
    wanted, service = sandbox["spec"].get("service"), cluster.services.get(key_of(sandbox))
    if service and wanted is False and owns(sandbox, service):
        await cluster.services.delete(service)
    if wanted is False or not (wanted or (service and owner(service))):
        return None
    collides = len(cluster.sandboxes_by_hash[hashed_name(sandbox)]) > 1
    if service is None:
        metadata = child_metadata(sandbox, name(sandbox))
        body = {"metadata": metadata, "spec": service_spec(sandbox, None, collides=collides)}
        service = await cluster.services.create(body)

    metadata = owned_metadata(sandbox, service, "service")
    if not owns(sandbox, service) and (address := service["spec"].get("clusterIP")) != "None":
        raise ChildError(
            f'cannot adopt service "{name(service)}": ClusterIP is "{address}" '
            '(expected "None", field is immutable)'
        )
    spec = service_spec(sandbox, service, collides=collides) if wanted else service["spec"]
    return await cluster.services.update(service, service | {"metadata": metadata, "spec": spec})
