"""Reads the JSON that Sandkeeper keeps in a Sandbox's annotations.

Whoever may edit a Sandbox can put anything there, so a record of the wrong shape counts as absent.
"""

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Sandbox, Template
from sandkeeper.policies.objects import Obj, compact, dig
from sandkeeper.policies.times import MAX_SECONDS


def added_keys(sandbox: Sandbox) -> Obj | None:
    """The pod's labels and annotations that came from the claim, as two lists of keys."""
    record = _record(sandbox, keys.CLAIM_METADATA)
    sound = record is not None and all(
        isinstance(listed, list) and all(isinstance(key, str) for key in listed)
        for listed in record.values()
    )
    return record if sound else None


def template_from_member(sandbox: Sandbox) -> Template:
    """Rebuild from a member as much of its template as a claim needs, once the template is gone."""
    kept = dict(p for p in sandbox.pod_annotations.items() if p != (keys.SAFE_TO_EVICT, "true"))
    own = dict(pair for pair in sandbox.pod_labels.items() if not pair[0].startswith(keys.AGENTS))
    spec = sandbox.spec | {"podTemplate": {"metadata": {"labels": own, "annotations": kept}}}
    return Template({"spec": spec | _on_claim(sandbox)})


def _on_claim(sandbox: Sandbox) -> Obj:
    if keys.ON_CLAIM not in sandbox.annotations:
        return {}
    record = _record(sandbox, keys.ON_CLAIM) or {}
    parts = {part: dig(record, "claimedPodMetadata", part) for part in ("labels", "annotations")}
    seconds, policy = (dig(record, "ttl", key) for key in ("seconds", "startPolicy"))
    if not _is_duration(seconds):
        # The member's spec has the TTL's length too, so a damaged record does not remove the TTL.
        seconds = sandbox.ttl.get("seconds")
    policy = policy if isinstance(policy, str) else None
    least = {"warnBeforeSeconds": 1, "keepVolumesSeconds": 0}
    return {key: record[key] for key in least if _is_duration(record.get(key), least[key])} | {
        "ttl": compact({"seconds": seconds, "startPolicy": policy}),
        "claimedPodMetadata": {part: given for part, given in parts.items() if _is_text_map(given)},
    }


def _is_duration(value: object, least: int = 1) -> bool:
    return type(value) is int and least <= value <= MAX_SECONDS


def _is_text_map(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(text, str) for text in value.values())


def _record(sandbox: Sandbox, key: str) -> Obj | None:
    record = sandbox.json_annotation(key)
    return record if isinstance(record, dict) else None
