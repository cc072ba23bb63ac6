"""The deadline by which a Sandbox's pod must be gone, even if no status can be written.

A user can keep the usual path from working: by editing a claim so often that each conditional write
loses, by padding it until etcd refuses it, or by deleting it while a finalizer holds it. This
deadline rests only on what is stored, so none of that moves it.
"""

from dataclasses import replace
from typing import NamedTuple

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Timed, View
from sandkeeper.policies.lifetime.claim import claim_timeline
from sandkeeper.policies.lifetime.deadline import Deadline, DeadlineInputs
from sandkeeper.policies.lifetime.sandbox import timers
from sandkeeper.policies.lifetime.ttl import own_timer
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.times import parse_duration, read_time


class FinalDeadline(NamedTuple):
    deadline: Deadline
    deletes_claim: bool
    deletes_sandbox: bool
    of_claim: bool = False  # the claim set it


def has_timer(obj: Timed | None) -> bool:
    """Whether a Sandbox or a claim sets any deadline by the clock."""
    spec = dig(obj, "spec", default={})
    return "ttl" in spec or "shutdownTime" in spec.get("lifecycle", spec)


def final_deadline(
    inputs: DeadlineInputs, unstored: list[Obj], now: float
) -> tuple[FinalDeadline | None, list[Obj]]:
    """Return the earliest deadline by the clock, and the policies' terms that status lacks.

    Pass those terms back as `unstored`. A grace period counts from a time in status, so it would
    otherwise never end for a Sandbox whose status cannot be written.
    """
    sandbox, claim = inputs.sandbox, inputs.claim
    if claim is None and sandbox.is_deleting:
        # Its claim is gone and a finalizer keeps it, so only its own timers can end its pod.
        sandbox = sandbox | {"metadata": sandbox.metadata | {"ownerReferences": []}}
        inputs = replace(inputs, sandbox=sandbox)
    unseen = not sandbox.status.get("conditions")
    stored = sandbox.policies
    timeline, _ = timers(inputs, now, unseen=unseen)
    if unstored and timeline.status.get("policies", []) != stored:
        # The time of the claim goes along: beside stored terms, its annotation no longer counts.
        known = {"policies": unstored, "claimedTime": timeline.status.get("claimedTime")}
        sandbox = sandbox | {"status": sandbox.status | known}
        timeline, _ = timers(replace(inputs, sandbox=sandbox), now, unseen=unseen)

    found = [
        FinalDeadline(_extended(d, inputs, now), d.cause == "TTL", d.action != "Expire")
        for d in timeline.deadlines
        if not d.audit
    ]
    found += [
        FinalDeadline(_extended(d, inputs, now), d.action != "Expire", True, of_claim=True)
        for d in (claim_timeline(claim, None, now).deadlines if claim else ())
        if d.cause in ("TTL", "ShutdownTime")
    ]
    # Of those that have passed, the one that removes the most.
    first = min(
        found,
        key=lambda each: (
            max(each.deadline.at, now),
            not each.deletes_sandbox,
            not each.deadline.firm,
            not each.deletes_claim,
        ),
        default=None,
    )
    terms = timeline.status.get("policies", [])
    return first, terms if terms != stored else []


def _extended(deadline: Deadline, inputs: DeadlineInputs, now: float) -> Deadline:
    """An ordinary TTL, moved by each extension that is stored and has not been applied yet."""
    asked = [
        obj
        for obj in (inputs.sandbox, inputs.claim)
        if keys.EXTEND_BY in (obj.annotations if obj else {})
    ]
    if not asked or deadline.firm or deadline.cause != "TTL":
        return deadline
    shown = (read_time((obj and obj.expiry_time)) or 0 for obj in asked)
    # A claim's extension counts from the claim's own timer, even if its Sandbox's is earlier.
    claim = inputs.claim
    timer = own_timer(claim, now)[0] if claim and keys.EXTEND_BY in claim.annotations else None
    start = max(deadline.at, (timer and timer.at) or 0, *shown)
    return replace(deadline, at=start + sum(map(_seconds_asked, asked)))


def _seconds_asked(obj: Timed | None) -> int:
    try:
        return parse_duration((obj.annotations if obj else {})[keys.EXTEND_BY])
    except ValueError:
        return 0


def runs_for_user(dependent: View) -> bool:
    """Whether an object whose owner is gone must not wait for the garbage collector.

    Those are claimed Sandboxes and all pods but those of members, if they have no other owner.
    """
    if len(dependent.metadata["ownerReferences"]) > 1:
        return False
    if dependent["kind"] == "Pod":
        return keys.POOL not in dependent.labels
    return dependent["kind"] == "Sandbox" and dependent.owner("SandboxClaim") is not None
