"""What a Sandbox's Pod, Service and volumes look like, and which existing ones it may take over."""

import itertools

from sandkeeper.policies import keys
from sandkeeper.policies.conditions import PERMANENT
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    compact,
    dig,
    labels,
    name,
    namespace,
    owner,
    owner_reference,
    owns,
    uid,
)


class ChildError(Exception):
    """A child cannot be made as asked. It shows in the Sandbox's Ready condition."""

    def __init__(self, problem: str, *, permanent: bool = False) -> None:
        """`permanent`: no retry can cure it. The stored message says so, and claims read that."""
        super().__init__(PERMANENT + problem if permanent else problem)
        self.permanent = permanent


def child_metadata(sandbox: Obj, child_name: str) -> Obj:
    return {
        "name": child_name,
        "namespace": namespace(sandbox),
        "labels": tracking_label(sandbox),
        "ownerReferences": [owner_reference(sandbox)],
    }


def tracking_label(sandbox: Obj) -> dict[str, str]:
    return {keys.NAME_HASH: keys.name_hash(name(sandbox))}


def owned_metadata(sandbox: Obj, child: Obj, what: str) -> Obj:
    """The child's metadata as the Sandbox's own. Raises ChildError if it may not have it."""
    tracked = tracking_label(sandbox)
    wanted = child["metadata"] | {"labels": labels(child) | tracked}
    if owns(sandbox, child):
        return wanted
    if other := owner(child):
        raise ChildError(
            f'{what} "{name(child)}" is owned by {other["kind"]}/{other["name"]} '
            f'(UID: {other["uid"]}), not by sandbox "{name(sandbox)}"'
        )
    if labels(child).get(keys.ADOPTABLE) != "true" and not tracked.items() <= labels(child).items():
        raise ChildError(
            f'cannot adopt unowned {what} "{name(child)}": missing required pool authorization '
            f'label ("{keys.ADOPTABLE}") or sandbox tracking label ("{keys.NAME_HASH}")'
        )
    return wanted | {
        "ownerReferences": [*wanted.get("ownerReferences", ()), owner_reference(sandbox)]
    }


def claim_names(sandbox: Obj) -> dict[str, str]:
    """The PVC for each volume."""
    entries = sandbox["spec"].get("volumeClaimTemplates", ())
    volumes = [dig(entry, "metadata", "name", default="") for entry in entries]
    if not all(volumes) or len(set(volumes)) < len(volumes):
        raise ChildError(
            "spec.volumeClaimTemplates: give each a metadata.name of its own", permanent=True
        )
    return {volume: f"{volume}-{name(sandbox)}" for volume in volumes}


_LISTS = {"labels": keys.PROPAGATED_LABELS, "annotations": keys.PROPAGATED_ANNOTATIONS}


def _marks(sandbox: Obj) -> dict[str, str | None]:
    """The labels that are ours to set, or with None to take off."""
    own, pooled = labels(sandbox), owner(sandbox, "SandboxWarmPool")
    templated = pooled or owner(sandbox, "SandboxClaim")
    template = annotations(sandbox).get(keys.TEMPLATE_REF)
    return {
        keys.NAME_HASH: keys.name_hash(name(sandbox)),
        keys.SANDBOX_UID: uid(sandbox),
        keys.POOL: own.get(keys.POOL) if pooled else None,
        keys.TEMPLATE_REF_HASH: own.get(keys.TEMPLATE_REF_HASH) if templated else None,
        keys.TEMPLATE_ID: keys.template_id(template) if templated and template else None,
        keys.CREATED_BY: keys.creator(own[keys.CREATED_BY]) if keys.CREATED_BY in own else None,
    }


def propagated(sandbox: Obj, metadata: Obj) -> Obj:
    """The pod's metadata with the template's. Only keys that we copied earlier are removed."""
    lists = metadata.get("annotations", {})
    parts, records = {}, {}
    for part, list_key in _LISTS.items():
        given = dig(sandbox, "spec", "podTemplate", "metadata", part, default={})
        wanted = {key: value for key, value in given.items() if not keys.is_reserved(key)}
        copied = lists.get(list_key, "").split(",")
        parts[part] = {k: v for k, v in metadata.get(part, {}).items() if k not in copied} | wanted
        if wanted or list_key in lists:
            records[list_key] = ",".join(sorted(wanted))
    marked = parts["labels"] | _marks(sandbox)
    parts["labels"] = {key: value for key, value in marked.items() if value is not None}
    parts["annotations"] |= records
    return metadata | compact(parts)


def new_volume(sandbox: Obj, entry: Obj, pvc_name: str) -> Obj:
    """The PersistentVolumeClaim for one entry of `volumeClaimTemplates`."""
    metadata = child_metadata(sandbox, pvc_name)
    metadata["labels"] = labels(entry) | metadata["labels"]
    metadata["annotations"] = annotations(entry)
    return {"metadata": metadata, "spec": entry["spec"]}


def new_pod(sandbox: Obj) -> Obj:
    spec = dict(sandbox["spec"]["podTemplate"]["spec"])
    if claims := claim_names(sandbox):
        spec["volumes"] = [v for v in spec.get("volumes") or () if v.get("name") not in claims] + [
            {"name": volume, "persistentVolumeClaim": {"claimName": pvc}}
            for volume, pvc in claims.items()
        ]
    metadata = propagated(sandbox, child_metadata(sandbox, name(sandbox)))
    return {"metadata": metadata, "spec": spec}


def service_ports(pod_spec: Obj) -> list[Obj]:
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


def service_spec(sandbox: Obj, service: Obj | None, *, collides: bool) -> Obj:
    """`collides`: another Sandbox's name has the same hash, so the hash alone selects too much."""
    selector = tracking_label(sandbox)
    if collides or dig(service, "spec", "selector", keys.SANDBOX_UID):
        selector[keys.SANDBOX_UID] = uid(sandbox)
    spec = {
        "clusterIP": "None",
        "selector": selector,
        "ports": service_ports(sandbox["spec"]["podTemplate"]["spec"]),
    }
    if service and not service["spec"].get("selector"):
        # With no selector it defaulted to both IP families, which few clusters allow with one.
        spec["ipFamilyPolicy"] = "SingleStack"
    return compact(spec)
