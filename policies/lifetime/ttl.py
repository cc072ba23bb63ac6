"""The timer that a Sandbox or a claim sets for itself with `spec.ttl`."""

from typing import NamedTuple

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Claim, Sandbox, Timed
from sandkeeper.policies.objects import Obj, compact
from sandkeeper.policies.times import format_time, parse_duration, read_time

NEVER = ("never", "disable")


class Timer(NamedTuple):
    source: str  # Spec, Template or Policy/<name>
    at: float | None  # None until it starts
    start: float | None = None
    seconds: int | None = None

    def status(self) -> Obj:
        start = None if self.start is None else format_time(self.start)
        return compact({"startTime": start, "seconds": self.seconds, "source": self.source})


def opted_out(obj: Timed | None) -> bool:
    return (obj.annotations if obj else {}).get(keys.NO_TTL, "").strip().lower() == "true"


def start_policy(obj: Timed) -> str:
    return str(obj.ttl.get("startPolicy", "onCreate"))


def claimed_time(sandbox: Timed, claim: Claim | None = None) -> float | None:
    """When the Sandbox was claimed, which is when a policy's limits start to count.

    Users can edit annotations. So the copy in status wins over the annotation, and an annotation
    that appears on a Sandbox which a policy already limits is ignored.
    """
    stored = read_time(sandbox.claimed_time)
    if stored is not None or sandbox.status.get("policies"):
        return stored
    stamp = read_time(sandbox.annotations.get(keys.CLAIMED_AT))
    # agent-sandbox writes no such annotation, and the time spent in its pool must not count.
    return max(claim.created, sandbox.created) if claim and stamp is None else stamp


def birth(obj: Timed) -> float:
    """When it was claimed or, if it never was, created. No timer starts earlier."""
    return max(obj.created, (claimed_time(obj) or 0) // 1)


def is_from_template(sandbox: Timed) -> bool:
    """Whether its `ttl` is still the template's, neither edited nor extended."""
    ttl = sandbox.ttl
    handed_over = sandbox.annotations.get(keys.TEMPLATE_TTL)
    return "shutdownAt" not in ttl and handed_over == str(ttl.get("seconds"))


def is_only_extended(sandbox: Timed) -> bool:
    """Whether nothing but extensions set its `shutdownAt`, of a template's or a policy's timer."""
    shutdown_at = sandbox.ttl.get("shutdownAt")
    return shutdown_at is not None and sandbox.annotations.get(keys.EXTENDED_UNTIL) == shutdown_at


def is_written_by_user(sandbox: Timed) -> bool:
    """Whether somebody gave the Sandbox itself a `ttl`, other than by extending it."""
    own = bool(sandbox.ttl)
    return own and not is_from_template(sandbox) and not is_only_extended(sandbox)


def is_outlasted(sandbox: Timed, claim: Claim | None, now: float) -> bool:
    """Whether its claim's `ttl` has made an extension of the Sandbox needless.

    Whoever extended it wanted more time, so that extension must never be what ends the claim.
    """
    if not (claim and claim.ttl and is_only_extended(sandbox)):
        return False
    timer, _ = own_timer(claim, now)
    until = read_time(sandbox.spec["ttl"]["shutdownAt"]) or 0
    return timer is None or timer.at is None or timer.at > until


def own_timer(
    obj: Timed, now: float, claim: Claim | None = None
) -> tuple[Timer | None, Obj | None]:
    """Return the object's timer, and the `status.ttlClock` to store with it.

    `claim` owns the Sandbox `obj`; while it has a `ttl`, the template's does not run.
    """
    ttl, policy = obj.ttl, start_policy(obj)
    inherited = is_from_template(obj)
    overridden = (inherited and bool(claim and claim.ttl)) or is_outlasted(obj, claim, now)
    clock = None
    if "seconds" in ttl and (policy == "onEnable" or inherited):
        clock = _enabled_clock(obj, now, stopped=overridden or policy in NEVER)
    elif stored := obj.status.get("ttlClock"):
        clock = stored | {"stopped": True}

    source = "Template" if inherited else "Spec"
    if overridden or opted_out(obj):
        return None, clock
    if (shutdown_at := read_time(ttl.get("shutdownAt"))) is not None:
        return Timer(source, -(-shutdown_at // 1)), clock
    if "seconds" not in ttl or policy in NEVER:
        return None, clock

    start = birth(obj)
    if clock and not clock.get("stopped"):
        start = max(start, read_time(clock["enabledTime"]) or now)
    if policy == "onReady":
        ready = read_time(obj.first_ready_time)
        if ready is None:
            return Timer(source, None, seconds=ttl["seconds"]), clock
        start = max(start, ready)
    return Timer(source, start + ttl["seconds"], start, ttl["seconds"]), clock


def _enabled_clock(obj: Timed, now: float, *, stopped: bool) -> Obj:
    stamp = (read_time(obj.annotations.get(keys.TTL_ENABLED_AT)) or 0) // 1
    stored = obj.status.get("ttlClock", {})
    previous = read_time(stored.get("enabledTime"))
    if previous is None:
        # With no stamp the webhook was bypassed, and an edited object may have changed just now.
        enabled = stamp or (birth(obj) if obj.metadata.get("generation", 1) == 1 else now)
    elif stored.get("stopped") and not stopped and (stamp <= previous or is_from_template(obj)):
        enabled = max(stamp, now)  # the stamp is that of an earlier run
    else:
        enabled = max(stamp, previous)
    return {"enabledTime": format_time(enabled)} | ({"stopped": True} if stopped else {})


def extended_deadline(obj: Timed, now: float, claim: Claim | None = None) -> float:
    """The `shutdownAt` that the object's `extend-by` asks for. Raises ValueError, with the fix."""
    seconds = parse_duration(obj.annotations[keys.EXTEND_BY])
    timer, _ = own_timer(obj, now, claim)
    deadline = timer.at if timer else _inherited_expiry(obj)
    if deadline is None:
        raise ValueError("no timer runs, so there is nothing to extend; set spec.ttl instead")
    return deadline + seconds


def _inherited_expiry(obj: Timed) -> float | None:
    """The expiry that a claim has from its Sandbox, or either has from a policy."""
    source = obj.timer_source
    if isinstance(obj, Sandbox) and source in ("Spec", "Template"):
        return None  # its own timer, stopped since status was written
    return read_time(obj.expiry_time)


def extension(obj: Timed, until: float, notes: Obj) -> Obj:
    """The patch that extends a Sandbox or a claim until then, and sets these annotations."""
    shutdown_at = format_time(until)
    if obj.owner("SandboxClaim") and not is_written_by_user(obj):
        notes = notes | {keys.EXTENDED_UNTIL: shutdown_at}
    return {"metadata": {"annotations": notes}, "spec": {"ttl": {"shutdownAt": shutdown_at}}}


def without_extension(sandbox: Timed) -> Obj:
    """The patch that gives an extended Sandbox the `ttl` that it was bound with."""
    only_extended = sandbox.spec["ttl"].keys() == {"shutdownAt"}
    return {
        "metadata": {"annotations": {keys.EXTENDED_UNTIL: None}},
        "spec": {"ttl": None if only_extended else {"shutdownAt": None}},
    }
