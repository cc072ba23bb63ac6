"""The timer that a Sandbox or a claim sets for itself with `spec.ttl`."""

from typing import NamedTuple

from sandkeeper.policies import keys
from sandkeeper.policies.objects import Obj, annotations, compact, dig
from sandkeeper.policies.times import created, format_time, parse_duration, read_time

NEVER = ("never", "disable")


class Timer(NamedTuple):
    source: str  # Spec, Template or Policy/<name>
    at: float | None  # None until it starts
    start: float | None = None
    seconds: int | None = None

    def status(self) -> Obj:
        start = None if self.start is None else format_time(self.start)
        return compact({"startTime": start, "seconds": self.seconds, "source": self.source})


def opted_out(obj: Obj | None) -> bool:
    return annotations(obj).get(keys.NO_TTL, "").strip().lower() == "true"


def start_policy(obj: Obj) -> str:
    return dig(obj, "spec", "ttl", "startPolicy", default="onCreate")


def claimed_time(sandbox: Obj, claim: Obj | None = None) -> float | None:
    # Tenants can edit annotations, and a policy's limit counts from here. So the copy in status
    # wins, and a stamp that appears on a Sandbox which a policy already holds is ignored.
    stored = read_time(dig(sandbox, "status", "claimedTime"))
    if stored is not None or dig(sandbox, "status", "policies"):
        return stored
    stamp = read_time(annotations(sandbox).get(keys.CLAIMED_AT))
    # agent-sandbox leaves no stamp, and the time in its pool must not count either.
    return max(created(claim), created(sandbox)) if claim and stamp is None else stamp


def birth(obj: Obj) -> float:
    """The claim, or creation where there is none. No clock starts before it."""
    return max(created(obj), (claimed_time(obj) or 0) // 1)


def is_from_template(sandbox: Obj) -> bool:
    """Whether its `ttl` is still the one handed over. An edit or an extension makes it its own."""
    ttl = dig(sandbox, "spec", "ttl", default={})
    handed_over = annotations(sandbox).get(keys.TEMPLATE_TTL)
    return "shutdownAt" not in ttl and handed_over == str(ttl.get("seconds"))


def own_timer(obj: Obj, now: float, claim: Obj | None = None) -> tuple[Timer | None, Obj | None]:
    """Return the object's timer, and the `status.ttlClock` to store with it.

    `claim` owns the Sandbox `obj`; while it has a `ttl`, the template's does not run.
    """
    ttl, policy = dig(obj, "spec", "ttl", default={}), start_policy(obj)
    inherited = is_from_template(obj)
    overridden = inherited and bool(dig(claim, "spec", "ttl"))
    clock = None
    if "seconds" in ttl and (policy == "onEnable" or inherited):
        clock = _enabled_clock(obj, now, stopped=overridden or policy in NEVER)
    elif stored := dig(obj, "status", "ttlClock"):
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
        ready = read_time(dig(obj, "status", "firstReadyTime"))
        if ready is None:
            return Timer(source, None, seconds=ttl["seconds"]), clock
        start = max(start, ready)
    return Timer(source, start + ttl["seconds"], start, ttl["seconds"]), clock


def _enabled_clock(obj: Obj, now: float, *, stopped: bool) -> Obj:
    stamp = (read_time(annotations(obj).get(keys.TTL_ENABLED_AT)) or 0) // 1
    stored = dig(obj, "status", "ttlClock", default={})
    previous = read_time(stored.get("enabledTime"))
    if previous is None:
        # With no stamp the webhook was bypassed, and an edited object may have changed just now.
        enabled = stamp or (birth(obj) if obj["metadata"].get("generation", 1) == 1 else now)
    elif stored.get("stopped") and not stopped and (stamp <= previous or is_from_template(obj)):
        enabled = max(stamp, now)  # the stamp is that of an earlier run
    else:
        enabled = max(stamp, previous)
    return {"enabledTime": format_time(enabled)} | ({"stopped": True} if stopped else {})


def extended_deadline(obj: Obj, now: float, claim: Obj | None = None) -> float:
    """The `shutdownAt` that the object's `extend-by` asks for. Raises ValueError, with the fix."""
    seconds = parse_duration(annotations(obj)[keys.EXTEND_BY])
    timer, _ = own_timer(obj, now, claim)
    deadline = timer.at if timer else _inherited_expiry(obj)
    if deadline is None:
        raise ValueError("no timer runs, so there is nothing to extend; set spec.ttl instead")
    return deadline + seconds


def _inherited_expiry(obj: Obj) -> float | None:
    """The expiry that a claim has from its Sandbox, or either has from a policy."""
    source = dig(obj, "status", "ttl", "source")
    if obj.get("kind") == "Sandbox" and source in ("Spec", "Template"):
        return None  # its own timer, stopped since status was written
    return read_time(dig(obj, "status", "expiryTime"))
