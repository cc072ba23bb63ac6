"""A Sandbox's Pod: made from its template, with its metadata kept in step."""

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.sandboxes import ownership, volumes
from sandkeeper.policies import keys
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    compact,
    dig,
    labels,
    name,
    namespace,
    owner,
    uid,
)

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


def build(sandbox: Obj) -> Obj:
    spec = dict(sandbox["spec"]["podTemplate"]["spec"])
    if claims := volumes.claim_names(sandbox):
        spec["volumes"] = [v for v in spec.get("volumes") or () if v.get("name") not in claims] + [
            {"name": volume, "persistentVolumeClaim": {"claimName": pvc}}
            for volume, pvc in claims.items()
        ]
    metadata = propagated(sandbox, ownership.metadata(sandbox, name(sandbox)))
    return {"metadata": metadata, "spec": spec}


async def find(cluster: CachedCluster, sandbox: Obj, *, live: bool) -> Obj | None:
    """The Pod that has this Sandbox's pod name, whoever owns it.

    The cache has only labelled pods; `live` also looks for the others.
    """
    recorded = annotations(sandbox).get(keys.POD_NAME, name(sandbox))
    for pod_name in dict.fromkeys([recorded, name(sandbox)]):
        key = namespace(sandbox), pod_name
        pod = cluster.pods.get(key)
        if pod is None and (live or pod_name != name(sandbox)):
            pod = await cluster.pods.read(key)
        if pod:
            return pod
    return None


async def keep_in_step(cluster: CachedCluster, sandbox: Obj, pod: Obj) -> Obj:
    metadata = propagated(sandbox, ownership.owned_metadata(sandbox, pod, "pod"))
    return await cluster.pods.update(pod, pod | {"metadata": metadata})
