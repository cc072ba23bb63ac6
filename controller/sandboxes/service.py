"""A Sandbox's headless Service."""

from sandkeeper.controller.cluster import CachedCluster, hashed_name
from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.kinds import Sandbox, View
from sandkeeper.policies.sandboxes.manifests import child_metadata, owned_metadata, service_spec


async def ensure(cluster: CachedCluster, sandbox: Sandbox) -> View | None:
    """Return the Service that the Sandbox has now, if any."""
    wanted, service = sandbox.spec.get("service"), cluster.services.get(sandbox.key)
    if service and wanted is False and sandbox.owns(service):
        await cluster.services.delete(service)
    if wanted is False or not (wanted or (service and service.controller)):
        return None
    collides = len(cluster.sandboxes_by_hash[hashed_name(sandbox)]) > 1
    if service is None:
        metadata = child_metadata(sandbox, sandbox.name)
        body = {"metadata": metadata, "spec": service_spec(sandbox, None, collides=collides)}
        service = await cluster.services.create(body)

    metadata = owned_metadata(sandbox, service, "service")
    if not sandbox.owns(service) and (address := service.spec.get("clusterIP")) != "None":
        raise Refusal.error(
            f'cannot adopt service "{service.name}": ClusterIP is "{address}" '
            '(expected "None", field is immutable)'
        )
    spec = service_spec(sandbox, service, collides=collides) if wanted else service.spec
    return await cluster.services.update(service, service | {"metadata": metadata, "spec": spec})
