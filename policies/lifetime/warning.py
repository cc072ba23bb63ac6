"""The warning that `warnBeforeSeconds` gives before a deadline that deletes."""

from sandkeeper.policies import keys
from sandkeeper.policies.conditions import Condition, stamped
from sandkeeper.policies.kept_volumes import keep_seconds
from sandkeeper.policies.kinds import Sandbox, View
from sandkeeper.policies.lifetime.claim import claim_timeline
from sandkeeper.policies.lifetime.deadline import Deadline, DeadlineInputs, Timeline
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.times import format_time

# A claim that ends for one of these was never used.
_BEFORE_USE = ("ReadyTimeout", "ConcurrencyLimit")


def added(status: Obj, inputs: DeadlineInputs, timeline: Timeline, now: float) -> Obj:
    """The Sandbox's status with the warning, if it is due. If not, the timeline gets its time."""
    sandbox, claim = inputs.sandbox, inputs.claim
    seconds = sandbox.spec.get("warnBeforeSeconds")
    if not seconds or sandbox.is_member:
        return status
    of_claim = claim_timeline(claim, sandbox, now).deadlines if claim else []
    endings = [
        deadline
        for deadline in (*timeline.deadlines, *of_claim)
        if deadline.action != "Pause" and not deadline.audit and deadline.cause not in _BEFORE_USE
    ]
    first = min(endings, key=lambda deadline: (deadline.at, not deadline.firm), default=None)
    if first is None:
        return status
    if first.at - seconds > now:
        timeline.wake_times.append(first.at - seconds)
        return status
    at = format_time(first.at)
    message = f"It ends at {at}, {_cause_and_remedy(first, claim or sandbox, first in of_claim)}"
    if kept := keep_seconds(sandbox, first.cause):
        message += f". Its volumes are kept for {kept} s after it has gone"
    expiring = stamped([Condition("Expiring", "True", first.cause, message)], sandbox, now)
    return status | {"conditions": status["conditions"] + expiring, "endsAt": at}


def _cause_and_remedy(deadline: Deadline, named: View, of_claim: bool) -> str:
    if deadline.firm:
        return f"the longest life that {deadline.source} allows. Nothing puts that off"
    if deadline.cause == "TTL":
        kind = "sandbox" if named["kind"] == "Sandbox" else "claim"
        command = f"`sandkeeper extend {kind}/{named.name} 1h`"
        return f"when its TTL ends. To put that off, run {command}"
    if deadline.cause == "Idle":
        heartbeat = f"change the annotation {keys.LAST_ACTIVITY}"
        return f"as idle, by {deadline.origin}. To put that off, use it, or {heartbeat}"
    field = "ttlSecondsAfterFinished" if deadline.cause == "Finished" else "shutdownTime"
    path = f"the claim's spec.lifecycle.{field}" if of_claim else f"the Sandbox's spec.{field}"
    return f"by {path}. To put that off, edit that field"


def event(before: Sandbox, after: Sandbox) -> str | None:
    """The message for an Event, if the warning has just begun or the end has come closer."""
    was, now = (sandbox.status.get("endsAt") for sandbox in (before, after))
    is_new = now and (not was or now < was)
    return after.condition("Expiring").get("message") if is_new else None
