"""A Sandbox's headless Service."""

import itertools

from sandkeeper.controller.cluster import CachedCluster, hashed_name
from sandkeeper.controller.sandboxes import ownership
from sandkeeper.controller.sandboxes.ownership import ChildError
from sandkeeper.kube.resource import key_of
from sandkeeper.policies import keys
from sandkeeper.policies.objects import Obj, compact, dig, name, owner, owns, uid


def ports(pod_spec: Obj) -> list[Obj]:
    sidecars = [
        c for c in pod_spec.get("initContainers") or () if c.get("restartPolicy") == "Always"
    ]
    declared: dict[tuple[int, str], list[str]] = {}
    for container in [*pod_spec["containers"], *sidecars]:
        for port in container.get("ports") or ():
            names = declared.setdefault((port["containerPort"], port.get("protocol") or "TCP"), [])
            names += filter(None, [port.get("name")])
    # Declared names are given out first, so that a made-up one never displaces one.
    chosen: dict[tuple[int, str], str] = {}
    for pair, names in sorted(declared.items()):
        if free := [given for given in names if given not in chosen.values()]:
            chosen[pair] = free[0]
    for pair in sorted(declared.keys() - chosen.keys()):
        base = f"p-{pair[0]}-{pair[1].lower()}"
        options = itertools.chain([base], (f"{base}-{n}" for n in itertools.count(2)))
        chosen[pair] = next(option for option in options if option not in chosen.values())
    return [
        {"name": port_name, "port": number, "protocol": protocol, "targetPort": number}
        for (number, protocol), port_name in sorted(chosen.items())
    ]


def _spec(cluster: CachedCluster, sandbox: Obj, service: Obj | None) -> Obj:
    selector = ownership.tracking_label(sandbox)
    collides = len(cluster.sandboxes_by_hash[hashed_name(sandbox)]) > 1
    if collides or dig(service, "spec", "selector", keys.SANDBOX_UID):
        selector[keys.SANDBOX_UID] = uid(sandbox)
    spec = {
        "clusterIP": "None",
        "selector": selector,
        "ports": ports(sandbox["spec"]["podTemplate"]["spec"]),
    }
    if service and not service["spec"].get("selector"):
        # With no selector it defaulted to both IP families, which few clusters allow with one.
        spec["ipFamilyPolicy"] = "SingleStack"
    return compact(spec)


async def ensure(cluster: CachedCluster, sandbox: Obj) -> Obj | None:
    """Return the Service that the Sandbox has now, if any."""
    wanted, service = sandbox["spec"].get("service"), cluster.services.get(key_of(sandbox))
    if service and wanted is False and owns(sandbox, service):
        await cluster.services.delete(service)
    if wanted is False or not (wanted or (service and owner(service))):
        return None
    if service is None:
        metadata = ownership.metadata(sandbox, name(sandbox))
        body = {"metadata": metadata, "spec": _spec(cluster, sandbox, None)}
        service = await ownership.create(cluster.services, body)

    metadata = ownership.owned_metadata(sandbox, service, "service")
    if not owns(sandbox, service) and (address := service["spec"].get("clusterIP")) != "None":
        raise ChildError(
            f'cannot adopt service "{name(service)}": ClusterIP is "{address}" '
            '(expected "None", field is immutable)'
        )
    spec = _spec(cluster, sandbox, service) if wanted else service["spec"]
    return await cluster.services.update(service, service | {"metadata": metadata, "spec": spec})
