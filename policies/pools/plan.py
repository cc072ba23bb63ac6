"""Which members a pool adds and removes, and why it is short."""

import math
from dataclasses import dataclass, field

from sandkeeper.policies import keys, pods
from sandkeeper.policies.conditions import PERMANENT, Condition
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    condition,
    dig,
    is_deleting,
    is_true,
    labels,
    name,
)
from sandkeeper.policies.states import is_suspended
from sandkeeper.policies.times import created, read_time


@dataclass(frozen=True, slots=True)
class Member:
    sandbox: Obj
    pod: Obj | None
    ready: bool
    outdated: bool = False
    lifetime: int | None = None  # a policy's maxSeconds


@dataclass
class Plan:
    create: int = 0
    delete: list[Obj] = field(default_factory=list)
    wake_at: float | None = None


def strategy(pool: Obj) -> str:
    return dig(pool, "spec", "updateStrategy", "type", default="OnReplenish")


def plan(pool: Obj, size: int, members: list[Member], stuck_after: float, now: float) -> Plan:
    result, kept = Plan(), []
    rolling = strategy(pool) == "RollingUpdate"
    for member in members:
        if is_deleting(member.sandbox):
            continue
        ends = _replacement_time(member, stuck_after)
        useless = strategy(pool) == "Recreate" or (rolling and not member.ready)
        if ends <= now or (member.outdated and useless):
            result.delete.append(member.sandbox)
            continue
        kept.append(member)
        if ends < (result.wake_at or math.inf):
            result.wake_at = ends

    old = [member for member in kept if rolling and member.outdated]
    current = [member for member in kept if not (rolling and member.outdated)]
    if len(current) > size:
        current.sort(key=_worth)
        surplus = len(current) - size
        result.delete += [member.sandbox for member in current[:surplus]]
        current = current[surplus:]
    # An outdated member goes only once another is Ready in its place.
    spare = len(old) + sum(member.ready for member in current) - size
    result.delete += [member.sandbox for member in sorted(old, key=_worth)[: max(spare, 0)]]
    # Members that are still terminating count, or a stuck one would let the pool grow for ever.
    room = size + (_surge(pool, size) if old else 0) - len(members)
    result.create = max(0, min(size - len(current), room))
    return result


def _worth(member: Member) -> tuple[bool, bool, float, str]:
    """The least useful first: unready, then without a node, then the newest."""
    placed = bool(dig(member.pod, "spec", "nodeName"))
    return member.ready, placed, -created(member.sandbox), name(member.sandbox)


def _surge(pool: Obj, size: int) -> int:
    surge = str(dig(pool, "spec", "updateStrategy", "maxSurge", default="25%"))
    count = int(surge.removesuffix("%"))
    return max(1, -(-count * size // 100) if surge.endswith("%") else count)


def _replacement_time(member: Member, stuck_after: float) -> float:
    too_old = created(member.sandbox) + member.lifetime if member.lifetime else math.inf
    if member.ready:
        return too_old
    # A member that waits for quota or a node is not stuck: a new one would wait as well.
    if not dig(member.pod, "spec", "nodeName") and not is_suspended(member.sandbox):
        return too_old
    ready = condition(member.sandbox, "Ready")
    if ready is None or ready["status"] == "True" or ready["reason"] == "ReconcilerError":
        return too_old
    changes = (ready, condition(member.pod, "PodScheduled"))
    since = max(read_time(dig(change, "lastTransitionTime")) or 0 for change in changes)
    return min(too_old, max(since, created(member.pod or member.sandbox)) + stuck_after)


def is_stray(sandbox: Obj, pool: Obj) -> bool:
    """Whether an ownerless Sandbox with the pool's hash label was one of its members."""
    claimed = keys.CLAIMED_AT in annotations(sandbox) or keys.CLAIM_UID in labels(sandbox)
    prefix = f"{name(pool)}-"
    return not claimed and sandbox["metadata"].get("generateName", prefix) == prefix


def degraded(reason: str, message: str) -> Condition:
    return Condition("Degraded", "True", reason, message)


def error_reason(message: str) -> str:
    if "exceeded quota" in message or "failed quota" in message:
        return "QuotaExceeded"
    return "InvalidConfiguration" if PERMANENT in message else "ReconcilerError"


def shortage(members: list[Member]) -> Condition | None:
    """Why the oldest member that is held up is not Ready."""
    waiting = (m for m in members if not m.ready and not is_deleting(m.sandbox))
    for member in sorted(waiting, key=lambda m: (created(m.sandbox), name(m.sandbox))):
        ready, scheduled = condition(member.sandbox, "Ready"), condition(member.pod, "PodScheduled")
        if ready and ready["reason"] == "ReconcilerError":
            return degraded(error_reason(ready["message"]), ready["message"])
        if scheduled and not is_true(member.pod, "PodScheduled"):
            gated = scheduled.get("reason") == "SchedulingGated"
            reason = "SchedulingGated" if gated else "Unschedulable"
            return degraded(reason, scheduled.get("message", "the pod has no node"))
        if failure := pods.pull_failure(member.pod):
            return degraded("ImagePullFailed", failure)
    return None
