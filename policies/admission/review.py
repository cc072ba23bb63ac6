"""Judging one write: every fault at once, and of an update only what it changes."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sandkeeper.policies.admission import (
    activity,
    annotations,
    lifetime,
    limits,
    names,
    pods,
    pools,
)
from sandkeeper.policies.admission.defaults import default_patch
from sandkeeper.policies.admission.request import Caution, Findings, Lookups, Request, Unknown
from sandkeeper.policies.admission.shape import conform
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.size import size_faults
from sandkeeper.policies.times import format_time
from sandkeeper.policies.violation import Violation

Check = Callable[[Request], Findings]

_EVERY_KIND = (names.own_name, annotations.spelling, annotations.placement)
_TTL = (
    lifetime.ignored_fields,
    lifetime.volumes_at_stake,
    limits.requested_lifetime,
    limits.volumes_at_stake,
    names.volume_names,
)
_TIMER = (
    annotations.values,
    lifetime.futile_edit,
    lifetime.past_expiry,
    lifetime.extension,
    limits.extension,
    names.service_name,
)
_POD = (pods.metadata, pods.basics, pods.dry_run, activity.probe_target)
_ACTIVITY = (
    activity.probe,
    activity.exec_permission,
    activity.rule_list,
    activity.rules_need_probe,
)
_CLAIM = (names.references, pools.claim_metadata, pools.claim_fits_template)

# Besides its schema, these are what each CRD enforces by itself.
_IN_CRD: dict[str, tuple[Check, ...]] = {
    "Sandbox": (pods.immutable_volumes,),
    "SandboxTemplate": (lifetime.template_deadline,),
}
_CHECKS: dict[str, tuple[Check, ...]] = {
    "Sandbox": (*_EVERY_KIND, *_TTL, *_TIMER, *_POD, *_ACTIVITY),
    "SandboxTemplate": (*_EVERY_KIND, *_TTL, *_POD, *_ACTIVITY),
    "SandboxClaim": (*_EVERY_KIND, *_TTL, *_TIMER, *_CLAIM),
    "SandboxWarmPool": (*_EVERY_KIND, names.service_name, names.references, pools.size),
    "SandboxPolicy": (*_EVERY_KIND, limits.policy_itself, activity.policy_match, *_ACTIVITY),
}
# These compare with the old object themselves, and no earlier fault excuses a new one.
_OF_THE_EDIT = {activity.exec_permission, lifetime.extension, limits.extension}


@dataclass
class Verdict:
    faults: list[Violation] = field(default_factory=list)
    warnings: list[Violation] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    patch: list[Obj] = field(default_factory=list)


@dataclass(frozen=True)
class Write:
    """A create or an update as it was sent, with any value in any field of its spec."""

    kind: str
    namespace: str
    obj: Obj
    old: Obj | None = None


def mutate(write: Write, lookups: Lookups, now: float) -> Verdict:
    """Give the defaults. Refuse here what the CRD would refuse before `validate` is called."""
    if oversized := size_faults(write.obj) or size_faults(write.old):
        return Verdict(oversized)
    request, shape_faults = _request(write, lookups, now, strict=False)
    if shape_faults or any(any(check(request)) for check in _IN_CRD.get(write.kind, ())):
        verdict = validate(write, lookups, now)
        return verdict if verdict.faults else Verdict()
    return Verdict(patch=default_patch(write.kind, write.obj, request.old, now))


def validate(write: Write, lookups: Lookups, now: float, *, strict: bool = False) -> Verdict:
    if oversized := size_faults(write.obj) or size_faults(write.old):
        return Verdict(oversized)
    request, shape_faults = _request(write, lookups, now, strict=strict)
    verdict = Verdict()
    earlier = set(conform(write.kind, write.old)[1] if write.old and shape_faults else ())
    verdict.faults += [fault for fault in shape_faults if fault not in earlier]
    for check in (*_IN_CRD.get(write.kind, ()), *_CHECKS[write.kind]):
        if not (found := _new_findings(check, request, verdict)):
            continue
        faulty = {fault.field for fault in (*shape_faults, *verdict.faults)}
        around = {parent for name in faulty for parent in _with_parents(name)}
        for finding in found:
            if not _follows_from(finding, faulty, around):
                listed = verdict.warnings if isinstance(finding, Caution) else verdict.faults
                listed.append(finding)
    return verdict


def _request(
    write: Write, lookups: Lookups, now: float, *, strict: bool
) -> tuple[Request, list[Violation]]:
    obj, faults = conform(write.kind, write.obj, strict=strict)
    old = write.old and conform(write.kind, write.old)[0]
    # The API server ignores what the sender says of these, so the checks must too.
    stored = {
        "creationTimestamp": dig(old, "metadata", "creationTimestamp", default=format_time(now)),
        "generation": dig(old, "metadata", "generation", default=0) + 1,
        "ownerReferences": dig(old, "metadata", "ownerReferences"),
    }
    obj = obj | {"metadata": obj["metadata"] | stored, "status": dig(old, "status", default={})}
    return Request(write.kind, write.namespace, obj, old, lookups, now), faults


def _new_findings(check: Check, request: Request, verdict: Verdict) -> list[Violation]:
    """What the check finds, less what it finds in the old object too."""
    found = _run(check, request, verdict.unchecked)
    if found and request.old is not None and check not in _OF_THE_EDIT:
        earlier = set(_run(check, replace(request, obj=request.old, old=None), []))
        return [finding for finding in found if finding not in earlier]
    return found


def _run(check: Check, request: Request, unchecked: list[str]) -> list[Violation]:
    found: dict[Violation, None] = {}
    try:
        for finding in check(request):
            found[finding] = None
    except Unknown as unknown:
        if str(unknown) not in unchecked:
            unchecked.append(str(unknown))
    return list(found)


def _follows_from(finding: Violation, faulty: set[str], around: set[str]) -> bool:
    """Whether it is about a field that is already reported, or only warns of one around it."""
    is_vague = isinstance(finding, Caution) and finding.field in around
    return is_vague or not faulty.isdisjoint(_with_parents(finding.field))


def _with_parents(name: str) -> list[str]:
    return [name, *(name[: step.start()] for step in re.finditer(r"[.\[]", name))]
