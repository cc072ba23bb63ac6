"""The warning that `warnBeforeSeconds` gives before a deadline that deletes."""

from sandkeeper.policies import keys
from sandkeeper.policies.conditions import Condition, stamped
from sandkeeper.policies.kept_volumes import keep_seconds
from sandkeeper.policies.kinds import Claim, Sandbox, View
from sandkeeper.policies.lifetime.claim import claim_deadlines
from sandkeeper.policies.lifetime.deadline import Deadline, Timeline
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.times import format_time

# A claim that ends for one of these was never used.
_BEFORE_USE = ("ReadyTimeout", "ConcurrencyLimit")


def added(
    status: Obj, sandbox: Sandbox, claim: Claim | None, timeline: Timeline, now: float
) -> tuple[Obj, float | None]:
    """The Sandbox's status with the warning, if it is due; and if not, when it will be."""
    seconds = sandbox.spec.get("warnBeforeSeconds")
    if not seconds or sandbox.is_member:
        return status, None
    of_claim = claim_deadlines(claim, sandbox, now) if claim else []
    endings = [
        deadline
        for deadline in (*timeline.deadlines, *of_claim)
        if deadline.action != "Pause" and not deadline.audit and deadline.cause not in _BEFORE_USE
    ]
    first = min(endings, key=lambda deadline: (deadline.at, not deadline.firm), default=None)
    if first is None or first.at - seconds > now:
        return status, first.at - seconds if first else None
    at = format_time(first.at)
    message = f"It ends at {at}, {_cause_and_remedy(first, claim or sandbox, first in of_claim)}"
    if kept := keep_seconds(sandbox, first.cause):
        message += f". Its volumes are kept for {kept} s after it has gone"
    expiring = stamped([Condition("Expiring", "True", first.cause, message)], sandbox, now)
    return status | {"conditions": status["conditions"] + expiring, "endsAt": at}, None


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
