"""From a template to a pool's member, and whether a member still matches its template."""

import json
import re
from decimal import Decimal
from typing import Any

from sandkeeper.policies import keys
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    compact,
    dig,
    labels,
    name,
    namespace,
    owner_reference,
)

_NAMESERVERS = ["8.8.8.8", "1.1.1.1"]
_QUANTITY = re.compile(r"(\d+\.?\d*|\.\d+)(m|[kMGTPE]|[KMGTPE]i)?")


def secure_pod_spec(template: Obj) -> Obj:
    """The template's pod spec with the secure defaults."""
    spec = template["spec"]
    pod = dict(spec["podTemplate"]["spec"])
    if pod.get("automountServiceAccountToken") is None:
        pod["automountServiceAccountToken"] = False
    # The default NetworkPolicy shuts out the cluster's own DNS.
    if is_managed(template) and "networkPolicy" not in spec and not pod.get("dnsPolicy"):
        given = pod.get("dnsConfig") or {}
        pod["dnsPolicy"] = "None"
        pod["dnsConfig"] = given | {"nameservers": given.get("nameservers") or _NAMESERVERS}
    return pod


def is_managed(template: Obj) -> bool:
    return template["spec"].get("networkPolicyManagement") != "Unmanaged"


def new_sandbox(template: Obj, sandbox_name: str, launch_type: str) -> Obj:
    """What a warm and a cold Sandbox share."""
    spec = template["spec"]
    copied = ("volumeClaimTemplates", "service", "activityProbe", "activityRules")
    return {
        "apiVersion": "agents.x-k8s.io/v1beta1",
        "kind": "Sandbox",
        "metadata": {
            "name": sandbox_name,
            "namespace": namespace(template),
            "labels": {
                keys.LAUNCH_TYPE: launch_type,
                keys.TEMPLATE_REF_HASH: keys.name_hash(name(template)),
            },
            "annotations": {keys.TEMPLATE_REF: name(template), keys.POD_NAME: sandbox_name},
        },
        "spec": {key: spec[key] for key in copied if key in spec}
        | {"podTemplate": {"spec": secure_pod_spec(template)}},
    }


def new_member(pool: Obj, template: Obj, suffix: str, *, evictable: bool) -> Obj:
    prefix = f"{name(pool)}-"
    # Named here, not by the API server, so that sending it twice makes one.
    sandbox = new_sandbox(template, prefix[: 63 - len(suffix)] + suffix, "warm")
    metadata, spec, given = sandbox["metadata"], sandbox["spec"], template["spec"]
    marks = {
        keys.POOL: keys.name_hash(name(pool)),
        keys.TEMPLATE_REF_HASH: keys.name_hash(name(template)),
        keys.TEMPLATE_HASH: _hash(_content(template)),
        keys.POD_TEMPLATE_HASH: _hash(given["podTemplate"]),
    }
    metadata |= {"generateName": prefix, "ownerReferences": [owner_reference(pool)]}
    metadata["labels"] |= marks | {keys.CREATED_BY: "controller"}
    # Kept for a claim that comes when the template is gone.
    if on_claim := {key: given[key] for key in ("ttl", "claimedPodMetadata") if key in given}:
        metadata["annotations"][keys.ON_CLAIM] = json.dumps(on_claim, sort_keys=True)
    if seconds := dig(given, "ttl", "seconds"):
        spec["ttl"] = {"seconds": seconds, "startPolicy": "never"}

    pod = spec["podTemplate"]
    eviction = {keys.SAFE_TO_EVICT: "true"} if evictable else {}
    pod["metadata"] = compact(
        {
            "labels": labels(given["podTemplate"]) | marks,
            "annotations": eviction | annotations(given["podTemplate"]),
        }
    )
    placed = any(dig(pod["spec"], "affinity", key) for key in ("podAffinity", "podAntiAffinity"))
    if not placed and not pod["spec"].get("topologySpreadConstraints"):
        pod["spec"]["topologySpreadConstraints"] = _spread(marks[keys.POOL])
    return sandbox


def _spread(pool_hash: str) -> list[Obj]:
    return [
        {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": {keys.POOL: pool_hash}},
        }
    ]


def template_from_member(sandbox: Obj) -> Obj:
    """Rebuild from a member as much of its template as a claim needs."""
    pod = sandbox["spec"]["podTemplate"]
    kept = dict(pair for pair in annotations(pod).items() if pair != (keys.SAFE_TO_EVICT, "true"))
    own = {key: value for key, value in labels(pod).items() if not key.startswith(keys.AGENTS)}
    spec = sandbox["spec"] | {"podTemplate": {"metadata": {"labels": own, "annotations": kept}}}
    return {"spec": spec | json.loads(annotations(sandbox).get(keys.ON_CLAIM, "{}"))}


class TemplateRevision:
    """One version of a template, which tells its outdated members from its current ones."""

    def __init__(self, template: Obj) -> None:
        self.template = template
        self._content = _content(template)
        self._hash = _hash(self._content)
        self._verdicts: dict[str, bool] = {}

    def is_outdated(self, sandbox: Obj) -> bool:
        wanted = name(self.template)
        if annotations(sandbox).get(keys.TEMPLATE_REF, wanted) != wanted:
            return True
        if labels(sandbox).get(keys.TEMPLATE_REF_HASH) != keys.name_hash(wanted):
            return True
        made_from = labels(sandbox).get(keys.TEMPLATE_HASH, "")
        if made_from == self._hash:
            return False
        # Another version, or another controller, may hash the same content differently.
        if not made_from or made_from not in self._verdicts:
            self._verdicts[made_from] = not self.matches(sandbox)
        return self._verdicts[made_from]

    def matches(self, sandbox: Obj) -> bool:
        pod = dict(sandbox["spec"]["podTemplate"]["spec"])
        if pod.get("topologySpreadConstraints") == _spread(labels(sandbox).get(keys.POOL, "")):
            del pod["topologySpreadConstraints"]
        return _content(sandbox, pod) == self._content


def _content(obj: Obj, pod: Obj | None = None) -> Any:
    volumes = obj["spec"].get("volumeClaimTemplates", [])
    return _normal(
        {
            "pod": secure_pod_spec(obj) if pod is None else pod,
            "service": obj["spec"].get("service"),
            "volumes": [[dig(volume, "metadata", "name"), volume["spec"]] for volume in volumes],
        }
    )


def _normal(value: Any, key: str = "") -> Any:
    """Remove the differences that schema defaults and Go's encoding make between equal specs."""
    if isinstance(value, list):
        return [_normal(item) for item in value]
    if not isinstance(value, dict):
        return value
    if key in ("limits", "requests"):
        return {resource: _amount(quantity) for resource, quantity in value.items()}
    return compact({k: _normal(v, k) for k, v in value.items() if (k, v) != ("protocol", "TCP")})


def _amount(quantity: object) -> str:
    if not (match := _QUANTITY.fullmatch(str(quantity))):
        return str(quantity)
    number, unit = Decimal(match[1]), match[2] or ""
    if unit == "m":
        number /= 1000
    elif unit:
        number *= (1024 if unit.endswith("i") else 1000) ** ("KMGTPE".index(unit[0].upper()) + 1)
    return str(number.normalize())


def _hash(value: Any) -> str:
    return keys.name_hash(json.dumps(value, sort_keys=True))
