"""Judging one write. All faults are reported at once, and an update only for what it changes."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from sandkeeper.policies.admission import (
    activity,
    annotations,
    exec_right,
    lifetime,
    limits,
    names,
    network,
    oversize,
    pods,
    pools,
    restore,
    runtime,
    setup,
)
from sandkeeper.policies.admission.defaults import default_patch
from sandkeeper.policies.admission.request import (
    Caution,
    Findings,
    Hazard,
    Lookups,
    Request,
    Unknown,
    Verdict,
    Write,
    viewed,
)
from sandkeeper.policies.admission.shape import conform
from sandkeeper.policies.kinds import View
from sandkeeper.policies.objects import dig
from sandkeeper.policies.size import size_faults
from sandkeeper.policies.times import format_time
from sandkeeper.policies.violation import Violation

__all__ = ["Verdict", "Write", "mutate", "validate", "warn"]

Check = Callable[[Request[Any]], Findings]

_EVERY_KIND = (names.own_name, annotations.spelling, annotations.placement)
_TTL = (
    lifetime.ignored_fields,
    lifetime.volumes_at_stake,
    limits.requested_lifetime,
    names.volume_names,
    pods.volume_count,
)
_TIMER = (
    annotations.values,
    lifetime.futile_edit,
    lifetime.past_expiry,
    lifetime.extension,
    limits.extension,
    names.service_name,
)
_POD = (
    restore.nothing_to_keep,
    pods.metadata,
    pods.basics,
    pods.dry_run,
    pods.recreation,
    activity.probe_target,
)
_ACTIVITY = (activity.probe, activity.rule_list, activity.rules_need_probe)
_CLAIM = (names.references, pools.claim_metadata, pools.claim_fits_template, lifetime.finish_timer)
_SETUP = (setup.claim_setup, setup.room_in_pod, runtime.fits_pod)
_FILES = (setup.claim_files, setup.claim_fits_setup)
_TEMPLATE = (pools.spread, network.rules)
_POOL = (names.service_name, names.references, pools.size, pools.readiness_grace)

# Each CRD enforces these by itself, besides its schema.
_IN_CRD: dict[str, tuple[Check, ...]] = {
    "Sandbox": (pods.immutable_volumes,),
    "SandboxTemplate": (lifetime.template_deadline,),
}
_CHECKS: dict[str, tuple[Check, ...]] = {
    "Sandbox": (*_EVERY_KIND, *_TTL, *_TIMER, *_POD, *_SETUP, *_ACTIVITY),
    "SandboxTemplate": (*_EVERY_KIND, *_TTL, *_POD, *_SETUP, *_ACTIVITY, *_TEMPLATE),
    "SandboxClaim": (*_EVERY_KIND, *_TTL, *_TIMER, *_CLAIM, *_FILES),
    "SandboxWarmPool": (*_EVERY_KIND, *_POOL),
    "SandboxPolicy": (*_EVERY_KIND, limits.policy_itself, activity.policy_match, *_ACTIVITY),
}
# These checks compare with the old object themselves, so an old fault does not excuse a new one.
_OF_THE_EDIT = {lifetime.extension, limits.extension}


def mutate(write: Write, lookups: Lookups, now: float) -> Verdict:
    """Give the defaults.

    The API server checks the CRD's schema before it calls `validate`. An object that the schema
    would refuse is therefore refused here, where the message can name the fix.
    """
    if too_large := oversize.faults(write.obj, write.old):
        return Verdict(too_large)
    request, misshapen = _request(write, lookups, now, Verdict())
    if misshapen or any(any(check(request)) for check in _IN_CRD.get(write.kind, ())):
        verdict = validate(write, lookups, now)
        return verdict if verdict.faults else Verdict()
    return Verdict(patch=default_patch(write.kind, write.obj, write.old, now))


def validate(write: Write, lookups: Lookups, now: float, *, strict: bool = False) -> Verdict:
    """With `strict`, an unknown field is a fault. Without it, it is a warning."""
    if too_large := oversize.faults(write.obj, write.old):
        return Verdict(too_large)
    verdict = Verdict()
    request, misshapen = _request(write, lookups, now, verdict, strict=strict)
    _apply((*_IN_CRD.get(write.kind, ()), *_CHECKS[write.kind]), request, misshapen, verdict)
    for guard in (exec_right.faults, restore.faults):
        verdict.faults[:0] = _collect(guard(write, lookups), lookups, verdict.unchecked)
    verdict.faults += lifetime.second_extension(write)
    return verdict


def warn(write: Write, lookups: Lookups, now: float) -> Verdict:
    """The warnings about `lifecycle`, for a plain claim that is otherwise not checked."""
    if size_faults(write.obj):
        return Verdict()
    verdict = Verdict()
    request, misshapen = _request(write, lookups, now, verdict)
    _apply((lifetime.volumes_at_stake, lifetime.finish_timer), request, misshapen, verdict)
    return replace(verdict, faults=[])


def _request(
    write: Write, lookups: Lookups, now: float, verdict: Verdict, *, strict: bool = False
) -> tuple[Request[View], list[Violation]]:
    """The write as the checks see it, and all its faults of shape. New ones join the verdict."""
    sent, stored = write.obj, write.old
    if stored and size_faults(stored):
        sent, stored = oversize.without_large_parts(sent, stored)
        verdict.unchecked.append("the large parts of an object that was over the size limit")
    obj, misshapen = conform(write.kind, sent, strict=strict, pause=lookups.pause)
    old, earlier = conform(write.kind, stored, pause=lookups.pause) if stored else (None, [])
    excused = set(earlier)
    for finding in misshapen:
        if finding not in excused:
            verdict.add(finding)
    # The API server ignores what the sender says of these fields, so the checks must too.
    kept = {
        "creationTimestamp": dig(old, "metadata", "creationTimestamp", default=format_time(now)),
        "generation": dig(old, "metadata", "generation", default=0) + 1,
        "ownerReferences": dig(old, "metadata", "ownerReferences"),
    }
    obj = obj | {"metadata": obj["metadata"] | kept, "status": dig(old, "status")}
    faults = [finding for finding in misshapen if not isinstance(finding, Caution)]
    after, before = viewed(write.kind, obj), viewed(write.kind, old) if old else None
    return Request(write.kind, write.namespace, after, before, lookups, now), faults


def _apply(
    checks: Iterable[Check], request: Request[View], misshapen: list[Violation], verdict: Verdict
) -> None:
    """Add what each check finds to the verdict, unless it only follows from an earlier fault."""
    faulty: set[str] = set()
    around: set[str] = set()
    reported = misshapen
    for check in checks:
        for fault in reported:
            faulty.add(fault.field)
            around.update(_with_parents(fault.field))
            request.lookups.pause()
        before = len(verdict.faults)
        for finding in _new_findings(check, request, verdict):
            if not _follows_from(finding, faulty, around):
                verdict.add(finding)
            request.lookups.pause()
        reported = verdict.faults[before:]
    verdict.warnings.sort(key=lambda warning: not isinstance(warning, Hazard))


def _new_findings(check: Check, request: Request[View], verdict: Verdict) -> list[Violation]:
    """What the check finds, less what it finds in the old object too."""
    found = _collect(check(request), request.lookups, verdict.unchecked)
    if found and request.old is not None and check not in _OF_THE_EDIT:
        as_stored = replace(request, obj=request.old, old=None)
        earlier = set(_collect(check(as_stored), request.lookups, []))
        return [finding for finding in found if finding not in earlier]
    return found


def _collect(findings: Findings, lookups: Lookups, unchecked: list[str]) -> list[Violation]:
    found: dict[Violation, None] = {}
    try:
        for finding in findings:
            found[finding] = None
            lookups.pause()
    except Unknown as unknown:
        if str(unknown) not in unchecked:
            unchecked.append(str(unknown))
    lookups.pause()
    return list(found)


def _follows_from(finding: Violation, faulty: set[str], around: set[str]) -> bool:
    """Whether its field is, or is inside, a faulty field; or it only warns of that one's parent."""
    is_vague = isinstance(finding, Caution) and finding.field in around
    return is_vague or not faulty.isdisjoint(_with_parents(finding.field))


def _with_parents(name: str) -> list[str]:
    return [name, *(name[: step.start()] for step in re.finditer(r"[.\[]", name))]
