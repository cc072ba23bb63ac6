"""The labels and annotations that a Sandbox keeps on its Pod."""

from sandkeeper.policies import keys, pods
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.objects import Obj, compact, dig

# The API server's limit for all the annotations of one object, keys included.
_ANNOTATION_BYTES = 256 * 1024


def propagated(sandbox: Sandbox, metadata: Obj) -> Obj:
    """The pod's metadata, brought in line with the Sandbox's `podTemplate`.

    The pod lists the keys that were copied to it. Only those are ever removed, so the keys that
    other programs add are left alone.
    """
    pod = Pod({"metadata": metadata})
    rest = {key: value for key, value in metadata.items() if key not in ("labels", "annotations")}
    return rest | compact(
        {"labels": _labels(sandbox, pod), "annotations": _annotations(sandbox, pod)}
    )


def _labels(sandbox: Sandbox, pod: Pod) -> dict[str, str]:
    """Selectors depend on labels, so a label that somebody changes on the pod is put back."""
    copied = set(_listed(pod, keys.PROPAGATED_LABELS))
    kept = {key: value for key, value in pod.labels.items() if key not in copied}
    result = (
        kept | _unreserved(sandbox.pod_labels) | _own_labels(sandbox) | _template_labels(sandbox)
    )
    return {key: value for key, value in result.items() if value is not None}


def _own_labels(sandbox: Sandbox) -> dict[str, str | None]:
    """The labels that Sandkeeper sets. None removes a label."""
    own = sandbox.labels
    return {
        keys.NAME_HASH: keys.name_hash(sandbox.name),
        keys.SANDBOX_UID: sandbox.uid,
        keys.POOL: own.get(keys.POOL) if sandbox.owner("SandboxWarmPool") else None,
        keys.CLAIM_UID: dig(sandbox.owner("SandboxClaim"), "uid"),
        keys.CREATED_BY: keys.creator(own[keys.CREATED_BY]) if keys.CREATED_BY in own else None,
    }


def _template_labels(sandbox: Sandbox) -> dict[str, str]:
    """The labels by which the template's NetworkPolicy selects the pod. They are never removed.

    They must not depend on the Sandbox's owner. A tenant who deletes a claim with
    `--cascade=orphan` leaves a Sandbox with no owner, whose pods still have to be isolated.
    """
    template = sandbox.annotations.get(keys.TEMPLATE_REF)
    if not (template or sandbox.owner("SandboxWarmPool") or sandbox.owner("SandboxClaim")):
        return {}
    return compact(
        {
            keys.TEMPLATE_REF_HASH: sandbox.labels.get(keys.TEMPLATE_REF_HASH)
            or (template and keys.name_hash(template)),
            keys.TEMPLATE_ID: template and keys.template_id(template),
        }
    )


def _annotations(sandbox: Sandbox, pod: Pod) -> dict[str, str]:
    """An annotation is written once for each value that the Sandbox gives it.

    Admission may then change it, as a mesh's injector changes `prometheus.io/port`. The pod keeps a
    digest of each value that was written, which tells such a change from an edit to the Sandbox.
    """
    has, wanted = pod.annotations, _unreserved(sandbox.pod_annotations)
    digests = {key: keys.digest(wanted[key]) for key in sorted(wanted)}
    applied = pods.applied_digests(has)
    dropped = set(_listed(pod, keys.PROPAGATED_ANNOTATIONS)) - wanted.keys()
    dropped |= {keys.CLAIM_NAME, keys.ENDS_AT, keys.PROPAGATED_DIGESTS}
    result = {key: value for key, value in has.items() if key not in dropped}
    result |= {key: value for key, value in wanted.items() if applied.get(key) != digests[key]}
    for list_key, copied in (
        (keys.PROPAGATED_LABELS, _unreserved(sandbox.pod_labels)),
        (keys.PROPAGATED_ANNOTATIONS, wanted),
    ):
        if copied or list_key in has:
            result[list_key] = ",".join(sorted(copied))

    # These give way on a pod whose annotations are near the limit, which could not run
    # otherwise. Without digests, every annotation follows the Sandbox.
    room = _ANNOTATION_BYTES - sum(len(f"{key}{value}".encode()) for key, value in result.items())
    # Karpenter would otherwise evict somebody's work as soon as that saves a node.
    protected = not sandbox.is_member and keys.DO_NOT_DISRUPT not in result
    for key, value in (
        (keys.DO_NOT_DISRUPT, "true" if protected else None),
        (keys.ENDS_AT, sandbox.status.get("endsAt")),
        (keys.CLAIM_NAME, sandbox.claim_name),
        (keys.PROPAGATED_DIGESTS, ",".join(digests.values())),
    ):
        if value and (room := room - len(key) - len(value)) >= 0:
            result[key] = value
    return result


def _listed(pod: Pod, list_key: str) -> list[str]:
    return pod.annotations.get(list_key, "").split(",")


def _unreserved(given: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in given.items() if not keys.is_reserved(key)}
