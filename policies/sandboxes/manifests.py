"""What a Sandbox's Pod, Service and volumes look like, and which existing ones it may take over."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import orjson

from sandkeeper.policies import kept_volumes, keys, setup
from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.kinds import Sandbox, View
from sandkeeper.policies.objects import Obj, annotations, compact, dig, labels, owner_reference
from sandkeeper.policies.resources import lasting_containers
from sandkeeper.policies.sandboxes.pod_metadata import propagated
from sandkeeper.policies.sandboxes.runtime_pod import Installation, with_runtime


@contextmanager
def _reading_pod_spec() -> Iterator[None]:
    """The CRD does not look inside the pod spec, and the webhook may not have seen it."""
    try:
        yield
    except (TypeError, LookupError, AttributeError, ValueError, RecursionError) as error:
        raise Refusal.invalid(f"spec.podTemplate.spec is not a pod spec ({error!r})") from None


def child_metadata(sandbox: Sandbox, child_name: str) -> Obj:
    return {
        "name": child_name,
        "namespace": sandbox.namespace,
        "labels": tracking_label(sandbox),
        "ownerReferences": [owner_reference(sandbox)],
    }


def tracking_label(sandbox: Sandbox) -> dict[str, str]:
    return {keys.NAME_HASH: keys.name_hash(sandbox.name)}


def owned_metadata(sandbox: Sandbox, child: View, what: str) -> Obj:
    """The child's metadata with the Sandbox as owner. Raises Refusal if it is not adoptable."""
    tracked = tracking_label(sandbox)
    wanted = child.metadata | {"labels": child.labels | tracked}
    if sandbox.owns(child):
        return wanted
    if other := child.controller:
        raise Refusal.error(
            f'{what} "{child.name}" is owned by {other["kind"]}/{other["name"]} '
            f'(UID: {other["uid"]}), not by sandbox "{sandbox.name}"'
        )
    if child.labels.get(keys.ADOPTABLE) != "true" and not tracked.items() <= child.labels.items():
        raise Refusal.error(
            f'cannot adopt unowned {what} "{child.name}": missing required pool authorization '
            f'label ("{keys.ADOPTABLE}") or sandbox tracking label ("{keys.NAME_HASH}")'
        )
    return wanted | {
        "ownerReferences": [*wanted.get("ownerReferences", ()), owner_reference(sandbox)]
    }


def new_volume(sandbox: Sandbox, entry: Obj, pvc_name: str) -> Obj:
    """The PersistentVolumeClaim for one entry of `volumeClaimTemplates`."""
    metadata = child_metadata(sandbox, pvc_name)
    metadata["labels"] = labels(entry) | metadata["labels"]
    metadata["annotations"] = annotations(entry)
    # A claim can supply the entry, and must not pass its volume off as one that is kept.
    return {"metadata": kept_volumes.without_marks(metadata), "spec": entry["spec"]}


@_reading_pod_spec()
def new_pod(
    sandbox: Sandbox, claims: dict[str, str] | None = None, installation: Installation | None = None
) -> Obj:
    """`claims` has the PVC for each of its `volumeClaimTemplates`."""
    spec = dict(sandbox.pod_spec)
    if claims:
        spec["volumes"] = [v for v in spec.get("volumes") or () if v.get("name") not in claims] + [
            {"name": volume, "persistentVolumeClaim": {"claimName": pvc}}
            for volume, pvc in claims.items()
        ]
    if installation:
        spec = with_runtime(spec, sandbox, installation)
    if where := setup.mount(sandbox):
        if where.container not in [each.get("name") for each in lasting_containers(spec)]:
            problem = f"the pod has no container or sidecar {json.dumps(where.container)}"
            raise Refusal.invalid(f"spec.claimSetup.container: {problem}")
        spec = setup.with_volume(spec, where)
    pod = {"metadata": propagated(sandbox, child_metadata(sandbox, sandbox.name)), "spec": spec}
    orjson.dumps(pod)  # the API server stores deeper JSON than we can send
    return pod


@_reading_pod_spec()
def service_ports(pod_spec: Obj) -> list[Obj]:
    declared: dict[tuple[int, str], list[str]] = {}
    for container in lasting_containers(pod_spec):
        for port in container.get("ports") or ():
            names = declared.setdefault((port["containerPort"], port.get("protocol") or "TCP"), [])
            names += filter(None, [port.get("name")])
    # A Service's port names must be unique. Names from the pod spec are assigned first, so that a
    # generated name such as `p-80-tcp` never takes one of them.
    chosen: dict[tuple[int, str], str] = {}
    taken: set[str] = set()
    for pair, names in sorted(declared.items()):
        if free := next((given for given in names if given not in taken), None):
            chosen[pair] = free
            taken.add(free)
    tries: Counter[str] = Counter()
    for pair in sorted(declared.keys() - chosen.keys()):
        base = option = f"p-{pair[0]}-{pair[1].lower()}"
        while option in taken:
            tries[base] += 1
            option = f"{base}-{tries[base] + 1}"
        chosen[pair] = option
        taken.add(option)
    return [
        {"name": port_name, "port": number, "protocol": protocol, "targetPort": number}
        for (number, protocol), port_name in sorted(chosen.items())
    ]


def service_spec(sandbox: Sandbox, service: View | None, *, collides: bool) -> Obj:
    """`collides` means that another Sandbox's name has the same hash, so the UID selects too."""
    selector = tracking_label(sandbox)
    if collides or dig(service, "spec", "selector", keys.SANDBOX_UID):
        selector[keys.SANDBOX_UID] = sandbox.uid
    spec = {
        "clusterIP": "None",
        "selector": selector,
        "ports": service_ports(sandbox.pod_spec),
    }
    if service and not service.spec.get("selector"):
        # A headless Service without a selector defaults to both IP families. A single-stack cluster
        # refuses to add a selector to it unless the policy changes too.
        spec["ipFamilyPolicy"] = "SingleStack"
    return compact(spec)
