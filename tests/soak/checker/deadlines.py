"""The earliest moment at which the manual allows each ending.

These come from what users wrote, not from the deadlines that the controller shows in status, so a
deadline that is worked out wrongly is caught too.
"""

from dataclasses import dataclass, field
from math import inf

from tests.soak.checker.state import annotation, condition, get, is_suspended, seconds

EXTEND_BY = "agents.x-k8s.io/extend-by"
HEARTBEAT = "sandkeeper.io/last-activity"  # the users and the gateway write the time of sending
CLAIMED_AT = "sandkeeper.io/claimed-at"


@dataclass(frozen=True)
class View:
    """A claim, its Sandbox and that one's pod at one moment, of which any may be None."""

    claim: dict | None
    sandbox: dict | None
    limits: dict = field(default_factory=dict)  # see `policies.limits`
    pod: dict | None = None
    worked: float = 0  # when it last worked, or had a request open


def timer(obj):
    """When an object's own `ttl` ends, leaving aside a pending extension."""
    ttl = get(obj, "spec", "ttl") or {}
    if "shutdownAt" in ttl:
        return seconds(ttl["shutdownAt"])
    policy = ttl.get("startPolicy", "onCreate")
    start = {
        "onCreate": get(obj, "metadata", "creationTimestamp"),
        "onReady": get(obj, "status", "firstReadyTime"),
        "onEnable": annotation(obj, "sandkeeper.io/ttl-enabled-at"),
    }.get(policy)
    if "seconds" not in ttl or start is None:
        return inf
    return max(seconds(start), _claimed(obj)) // 1 + ttl["seconds"]


def expiry(view):
    """When a TTL ends the claim and its Sandbox."""
    return min(own_expiry(view), policy_default(view), policy_maximum(view))


def policy_default(view):
    has_ttl = get(view.claim, "spec", "ttl") or get(view.sandbox, "spec", "ttl")
    given = [] if has_ttl else view.limits.get("defaultSeconds", ())
    ends = [_lifetime(view, each) for each in given if each.created <= _claimed(view.sandbox)]
    return min(ends, default=inf) + max(_extension(view.claim), _extension(view.sandbox))


def policy_maximum(view):
    return min((_lifetime(view, each) for each in view.limits.get("maxSeconds", ())), default=inf)


def _lifetime(view, limit):
    return max(_claimed(view.sandbox) // 1 + limit.value, _end_of_grace(view, limit))


def _end_of_grace(view, limit):
    return limit.since + limit.grace if _claimed(view.sandbox) < limit.since else 0


def own_expiry(view):
    """The same, leaving policies aside. The claim's TTL replaces the template's."""
    if get(view.claim, "spec", "ttl"):
        return timer(view.claim) + _extension(view.claim)
    return timer(view.sandbox) + max(_extension(view.claim), _extension(view.sandbox))


def shutdown(view, *policies):
    lifecycle = get(view.claim, "spec", "lifecycle") or {}
    applies = lifecycle.get("shutdownPolicy", "Retain") in policies
    return (applies and seconds(lifecycle.get("shutdownTime"))) or inf


def deletion(view):
    return min(expiry(view), shutdown(view, "Delete"), _idle(view, "deleteSandbox"))


def retention(view):
    """When a claim that is to stay loses its Sandbox."""
    return shutdown(view, "Retain")


def loss_of_sandbox(view):
    """When a Sandbox may go before its claim. A policy's maximum deletes the two at once."""
    return min(retention(view), policy_maximum(view))


def pause(view):
    return _idle(view, "pauseSandbox")


def _idle(view, effect):
    rules = get(view.sandbox, "spec", "activityRules") or ()
    own = [rule["config"]["secondsSinceActive"] for rule in rules if rule["effect"].get(effect)]
    if not own and effect not in view.limits:
        return inf
    beats = (annotation(obj, HEARTBEAT) or "" for obj in (view.claim, view.sandbox))
    signs = [beat.partition("/")[0] for beat in beats]  # the gateway writes an interval
    signs.append(get(view.pod, "metadata", "creationTimestamp"))
    if is_suspended(view.sandbox):
        signs.append(condition(view.sandbox, "Suspended").get("lastTransitionTime"))
    active = max(view.worked, _claimed(view.sandbox), *(seconds(sign) or 0 for sign in signs))
    # A new or tighter rule first waits out its own period, and the policy's grace.
    lent = [
        max(max(active, limit.since) // 1 + limit.value, _end_of_grace(view, limit))
        for limit in view.limits.get(effect, ())
    ]
    return min(lent + [active // 1 + idle for idle in own[:1]])


def _claimed(obj):
    """A cold start is stamped before it is sent, so it can be created after its stamp."""
    created = seconds(obj["metadata"]["creationTimestamp"])
    return max(created, seconds(annotation(obj, CLAIMED_AT)) or 0)


def _extension(obj):
    return int(annotation(obj, EXTEND_BY) or 0)
