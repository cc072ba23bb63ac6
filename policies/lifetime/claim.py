"""A claim's deadlines: its TTL, its `lifecycle`, and its wait for Ready."""

from collections.abc import Iterator

from sandkeeper.policies import keys
from sandkeeper.policies.conditions import POD_LOST
from sandkeeper.policies.lifetime import ttl
from sandkeeper.policies.lifetime.deadline import (
    Action,
    Deadline,
    DeadlineInputs,
    Timeline,
    next_status,
    shutdown_time,
    timer_status,
)
from sandkeeper.policies.lifetime.sandbox import sandbox_timeline
from sandkeeper.policies.lifetime.ttl import Timer
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    compact,
    condition,
    dig,
    is_true,
)
from sandkeeper.policies.states import ready_reason, was_ready
from sandkeeper.policies.times import created, parse_time, read_time

# A claim that timed out or was refused, and has no lifecycle, stays this long so that its client
# can read why.
TIMED_OUT_CLAIM_SECONDS = 600
_MIRROR_SECONDS = 60


def claim_timeline(claim: Obj, sandbox: Obj | None, now: float) -> Timeline:
    """The claim's own deadlines. Its status also shows those of its Sandbox."""
    timeline = Timeline(deadlines=list(_lifecycle_deadlines(claim, sandbox)))
    own, clock = ttl.own_timer(claim, now)
    timers = [own] if own else []
    if own and own.at is not None:
        extending = keys.EXTEND_BY in annotations(claim)
        timeline.deadlines.append(Deadline(own.at, "Delete", "TTL", confirmed=not extending))

    theirs = _as_mirrored(dig(sandbox, "status", default={}), claim)
    if inherited := theirs.get("ttl"):
        at, start = read_time(theirs.get("expiryTime")), read_time(inherited.get("startTime"))
        timers.append(Timer(inherited["source"], at, start, inherited.get("seconds")))
    upcoming = filter(None, [next_status(timeline.deadlines), theirs.get("next")])
    mirrored = {key: dig(theirs, "activity", key) for key in ("rules", "pausedBy")}
    shown = {
        "ttlClock": clock,
        "next": min(upcoming, key=lambda entry: entry["time"], default=None),
        "activity": compact(mirrored),
    }
    timeline.status = compact(shown | timer_status(timers))
    return timeline


def _as_mirrored(status: Obj, claim: Obj) -> Obj:
    """A Sandbox's status, with the claim's rule times wherever those are under a minute behind.

    Otherwise each probe of a busy Sandbox would cost a write to its claim too.
    """
    entries, upcoming = dict(dig(status, "activity", "rules", default={})), status.get("next")
    for effect, entry in entries.items():
        at = entry["eligibleAfter"]
        shown = dig(claim, "status", "activity", "rules", effect, "eligibleAfter", default=at)
        if 0 < parse_time(at) - parse_time(shown) < _MIRROR_SECONDS:
            entries[effect] = entry | {"eligibleAfter": shown}
            if upcoming and upcoming["time"] == at:
                upcoming = upcoming | {"time": shown}
    return status | {"activity": status.get("activity", {}) | {"rules": entries}, "next": upcoming}


def _lifecycle_deadlines(claim: Obj, sandbox: Obj | None) -> Iterator[Deadline]:
    lifecycle = claim["spec"].get("lifecycle", {})
    policy = lifecycle.get("shutdownPolicy", "Retain")
    action: Action = "Expire" if policy == "Retain" else policy
    if (at := shutdown_time(lifecycle)) is not None:
        yield Deadline(at, action, "ShutdownTime")

    expired = dig(condition(claim, "Ready"), "reason") == "ClaimExpired"
    keep = lifecycle.get("ttlSecondsAfterFinished")
    # The claim's Finished is a copy, which is out of date once its Sandbox runs again.
    if (
        keep is not None
        and is_true(claim, "Finished")
        and dig(condition(claim, "Finished"), "message") != POD_LOST  # a drain must delete no files
        and (not sandbox or is_true(sandbox, "Finished"))
    ):
        finished = parse_time(dig(condition(claim, "Finished"), "lastTransitionTime"))
        yield Deadline(finished + keep, action, "Finished")

    if refused := read_time(dig(claim, "status", "concurrency", "refusedTime")):
        yield Deadline(refused, action, "ConcurrencyLimit")
        if not lifecycle:
            yield Deadline(refused + TIMED_OUT_CLAIM_SECONDS, "Delete", "ConcurrencyLimit")
        return

    timeout = claim["spec"].get("readyTimeoutSeconds")
    if timeout and not was_ready(claim) and (expired or not is_true(sandbox, "Ready")):
        yield Deadline(created(claim) + timeout, action, "ReadyTimeout")
        if not lifecycle and expired:
            at = created(claim) + timeout + TIMED_OUT_CLAIM_SECONDS
            yield Deadline(at, "Delete", "ReadyTimeout")


def should_report_expired(claim: Obj, due: Deadline) -> bool:
    """Whether the claim's Ready condition turns, or stays, `ClaimExpired` for this deadline.

    A TTL deletes the claim outright, so it needs no such step, and an extension can still save it.
    """
    return due.cause != "TTL" or ready_reason(claim) == "ClaimExpired"


def with_first_clocks(inputs: DeadlineInputs, now: float) -> Obj:
    """A Sandbox that was just bound, with the clocks that its next reconcile will give it.

    The claim copies them, so that its first Ready status already shows when it expires.
    """
    return inputs.sandbox | {"status": sandbox_timeline(inputs, now).status}
