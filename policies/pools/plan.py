"""Which members a pool adds and removes."""

import math
from dataclasses import dataclass, field

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Pool, Sandbox, Template
from sandkeeper.policies.objects import dig
from sandkeeper.policies.pools.member import Backoff, Member, replacement_time, worth

_NO_BACKOFF = Backoff()


@dataclass
class Plan:
    create: int = 0
    delete: list[Sandbox] = field(default_factory=list)
    wake_at: float | None = None
    backoff: Backoff = _NO_BACKOFF  # for the next plan


def grace_period(pool: Pool, template: Template | None, default: float) -> float:
    """How long a member on a node may stay unready. With no template, none could be replaced."""
    return pool.spec.get("readinessGracePeriodSeconds", default) if template else math.inf


def plan(
    pool: Pool,
    size: int,
    members: list[Member],
    grace: float,
    now: float,
    *,
    backoff: Backoff = _NO_BACKOFF,
    yielding: bool = False,
) -> Plan:
    """`yielding`: somebody waits for room in a quota, which the pool must therefore not take."""
    result, kept = Plan(backoff=backoff), []
    rolling, recreating = (pool.strategy == kind for kind in ("RollingUpdate", "Recreate"))
    for member in members:
        if member.sandbox.is_deleting:
            continue
        ends = replacement_time(member, grace, backoff)
        useless = member.outdated and (recreating or (rolling and not member.ready))
        # A member that still lacks a child keeps asking for it, and could win the room.
        competing = yielding and (member.pod is None or member.refused)
        if ends <= now or useless or competing:
            result.delete.append(member.sandbox)
            if member.finished and backoff.applies_to(member):
                result.backoff = backoff.after_round(now)
            continue
        kept.append(member)
        if ends < (result.wake_at or math.inf):
            result.wake_at = ends

    old = [member for member in kept if rolling and member.outdated]
    current = [member for member in kept if not (rolling and member.outdated)]
    if len(current) > size:
        current.sort(key=worth)
        surplus = len(current) - size
        result.delete += [member.sandbox for member in current[:surplus]]
        current = current[surplus:]
    # An outdated member goes only once another is Ready in its place.
    spare = len(old) + sum(member.ready for member in current) - size
    if old and spare > 0:
        result.delete += [member.sandbox for member in sorted(old, key=worth)[:spare]]
    # Members that are still terminating count, or a stuck one would let the pool grow for ever.
    room = size + (_surge(pool, size) if old else 0) - len(members)
    result.create = 0 if yielding else max(0, min(size - len(current), room))
    return result


def _surge(pool: Pool, size: int) -> int:
    surge = str(dig(pool, "spec", "updateStrategy", "maxSurge", default="25%"))
    count = int(surge.removesuffix("%"))
    return max(1, -(-count * size // 100) if surge.endswith("%") else count)


def is_orphaned_member(sandbox: Sandbox, pool: Pool) -> bool:
    """Whether an ownerless Sandbox with the pool's hash label was one of its members."""
    claimed = keys.CLAIMED_AT in sandbox.annotations or keys.CLAIM_UID in sandbox.labels
    prefix = f"{pool.name}-"
    named = sandbox.metadata.get("generateName", prefix) == prefix
    return named and not claimed and not sandbox.is_deleting
