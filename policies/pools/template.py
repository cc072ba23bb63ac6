"""From a template to a pool's member, and whether a member still matches its template."""

import json
from functools import cached_property
from typing import Any

from sandkeeper.policies import keys, runtime, setup
from sandkeeper.policies.kinds import Blueprint, Pool, Sandbox, Template
from sandkeeper.policies.objects import Obj, compact, dig, owner_reference
from sandkeeper.policies.resources import amount

_NAMESERVERS = ["8.8.8.8", "1.1.1.1"]
# The scheduler favours the node with the fewest members at any skew. Karpenter, though, takes the
# skew of even a soft spread as the most members that a node may have, and starts nodes for the
# rest. So the skew is the number of pods that a kubelet runs by default.
_SKEW = 110
_ON_CLAIM = ("ttl", "claimedPodMetadata", "warnBeforeSeconds", "keepVolumesSeconds")
_COPIED = (
    "volumeClaimTemplates",
    "service",
    "failedPodPolicy",
    "activityProbe",
    "activityRules",
    "claimSetup",
    "runtime",
)


def secure_pod_spec(template: Template) -> Obj:
    """The template's pod spec with the secure defaults."""
    spec = template.spec
    pod = dict(spec["podTemplate"]["spec"])
    if pod.get("automountServiceAccountToken") is None:
        pod["automountServiceAccountToken"] = False
    # The default NetworkPolicy shuts out the cluster's own DNS.
    if template.is_managed and "networkPolicy" not in spec and not pod.get("dnsPolicy"):
        given = pod.get("dnsConfig") or {}
        pod["dnsPolicy"] = "None"
        pod["dnsConfig"] = given | {"nameservers": given.get("nameservers") or _NAMESERVERS}
    return pod


def new_sandbox(template: Template, sandbox_name: str, launch_type: str) -> Obj:
    """What a warm and a cold Sandbox share."""
    spec = template.spec
    return {
        "apiVersion": "agents.x-k8s.io/v1beta1",
        "kind": "Sandbox",
        "metadata": {
            "name": sandbox_name,
            "namespace": template.namespace,
            "labels": {
                keys.LAUNCH_TYPE: launch_type,
                keys.TEMPLATE_REF_HASH: keys.name_hash(template.name),
            },
            "annotations": {keys.TEMPLATE_REF: template.name, keys.POD_NAME: sandbox_name}
            | ({keys.ISOLATED: "true"} if template.is_managed else {}),
        },
        "spec": {key: spec[key] for key in _COPIED if key in spec}
        | {"podTemplate": {"spec": secure_pod_spec(template)}},
    }


class TemplateRevision:
    """One version of a template, which tells its outdated members from its current ones."""

    def __init__(self, template: Template) -> None:
        self.template = template
        self._outdated_by_hash: dict[str, bool] = {}

    @cached_property
    def _content(self) -> Any:
        return _content(self.template, secure_pod_spec(self.template))

    @cached_property
    def marks(self) -> dict[str, str]:
        """The labels that say which template, and which version of it, a member was made from."""
        return {
            keys.TEMPLATE_REF_HASH: keys.name_hash(self.template.name),
            keys.TEMPLATE_HASH: _hash(self._content),
            keys.POD_TEMPLATE_HASH: _hash(self.template.spec["podTemplate"]),
        }

    def is_outdated(self, sandbox: Sandbox) -> bool:
        wanted, marked = self.template.name, sandbox.labels
        if sandbox.annotations.get(keys.TEMPLATE_REF, wanted) != wanted:
            return True
        if marked.get(keys.TEMPLATE_REF_HASH) != self.marks[keys.TEMPLATE_REF_HASH]:
            return True
        made_from = marked.get(keys.TEMPLATE_HASH, "")
        if made_from == self.marks[keys.TEMPLATE_HASH]:
            return False
        # Another version, or another controller, may hash the same content differently.
        if not made_from or made_from not in self._outdated_by_hash:
            self._outdated_by_hash[made_from] = not self.matches(sandbox)
        return self._outdated_by_hash[made_from]

    def lacks_setup(self, sandbox: Sandbox) -> bool:
        """Whether no claim may have this member, since it would not get the template's setup."""
        if self.template.claim_setup is None:
            return False
        # A claim gets the `claimSetup` of its member's own template.
        origin = sandbox.annotations.get(keys.TEMPLATE_REF, self.template.name)
        return origin != self.template.name or not setup.fits(self.template, sandbox)

    def matches(self, sandbox: Sandbox) -> bool:
        pod = dict(sandbox.pod_spec)
        if pod.get("topologySpreadConstraints") == _spread(sandbox.labels.get(keys.POOL)):
            del pod["topologySpreadConstraints"]  # the pool adds it, so the template lacks it
        return bool(_content(sandbox, pod) == self._content)


def new_member(pool: Pool, revision: TemplateRevision, suffix: str, *, evictable: bool) -> Obj:
    prefix, template = f"{pool.name}-", revision.template
    # We choose the name ourselves, so that a create which is sent twice makes only one member.
    sandbox = new_sandbox(template, prefix[: 63 - len(suffix)] + suffix, "warm")
    metadata, spec, given = sandbox["metadata"], sandbox["spec"], template.spec
    marks = {keys.POOL: keys.name_hash(pool.name)} | revision.marks
    metadata |= {"generateName": prefix, "ownerReferences": [owner_reference(pool)]}
    metadata["labels"] |= marks | {keys.CREATED_BY: "controller"}
    # A claim needs these fields, and the template may be gone by the time that one comes.
    if on_claim := {key: given[key] for key in _ON_CLAIM if key in given}:
        metadata["annotations"][keys.ON_CLAIM] = json.dumps(on_claim, sort_keys=True)
    if seconds := template.ttl.get("seconds"):
        spec["ttl"] = {"seconds": seconds, "startPolicy": "never"}

    pod = spec["podTemplate"]
    eviction = {keys.SAFE_TO_EVICT: "true"} if evictable else {}
    pod["metadata"] = compact(
        {
            "labels": template.pod_labels | marks,
            "annotations": eviction | template.pod_annotations,
        }
    )
    placed = any(dig(pod["spec"], "affinity", key) for key in ("podAffinity", "podAntiAffinity"))
    placed = placed or bool(pod["spec"].get("topologySpreadConstraints"))
    if given.get("spreadMembers", True) and not placed:
        pod["spec"]["topologySpreadConstraints"] = _spread(marks[keys.POOL])
    return sandbox


def _spread(pool_hash: str | None) -> list[Obj]:
    return [
        {
            "maxSkew": _SKEW,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": {keys.POOL: pool_hash}},
        }
    ]


def _content(obj: Blueprint, pod: Obj) -> Any:
    """The parts of a template or a member that decide whether a member is outdated."""
    volumes = obj.volumes
    return _normal(
        {
            "pod": pod,
            "service": obj.spec.get("service"),
            "recreates": obj.recreates,
            "runtime": list(runtime.wish(obj) or ()),
            "setup": list(setup.mount(obj) or ()),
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
    number = amount(quantity)
    return str(quantity if number is None else number)


def _hash(value: Any) -> str:
    # Past the cache of `name_hash`, which would keep thousands of whole templates in memory.
    return keys.name_hash.__wrapped__(json.dumps(value, sort_keys=True))
