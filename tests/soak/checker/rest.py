"""What must hold once the faults have stopped. Each rule yields its name and what is wrong."""

from tests.soak.checker import autoscaling, deadlines, policies, setups, teams, volumes
from tests.soak.checker.deadlines import EXTEND_BY, View
from tests.soak.checker.safety import passed_maximum
from tests.soak.checker.state import (
    CLAIM,
    POD,
    POLICY,
    POOL,
    PVC,
    SANDBOX,
    annotation,
    condition,
    get,
    is_ready,
    is_suspended,
    kept_for,
    owners,
)

BARE = "soak.example/bare"  # marks a Sandbox that a user made, the only kind with no owner
_CHILDREN = (SANDBOX, POD, "Service", PVC)


def unsettled(state, now):
    for life in state.existing():
        if life.ended is None and kept_for(life.latest):
            yield from volumes.has_clock(state, life, now)
        elif life.kind in _CHILDREN:
            yield from _has_owner(state, life)
        if annotation(life.latest, EXTEND_BY):
            yield "extension", f"{life} still waits for its extension"
    for policy in state.existing(POLICY):
        seen = condition(policy.latest, "Ready").get("observedGeneration")
        if seen != policy.latest["metadata"]["generation"]:
            yield "unserved", f"{policy} does not show its last edit"
    for pool in state.existing(POOL):
        yield from _is_full(state, pool)
        yield from autoscaling.bounded(pool, pool.latest["spec"])
    for claim in state.existing(CLAIM):
        yield from _is_served(state, claim, now)
        yield from setups.is_up_to_date(state, claim)
    for sandbox in state.existing(SANDBOX):
        yield from _runs_as_asked(state, sandbox, now)


def _has_owner(state, life):
    if life.ended is not None:
        yield "orphan", f"{life} is still being deleted"
    elif not annotation(life.latest, BARE):
        found = [state.lives[uid] for uid in owners(life.latest)]
        if not any(owner.versions and owner.ended is None for owner in found):
            yield "orphan", f"{life} has no owner that exists"


def _is_full(state, pool):
    size, members = autoscaling.size(pool.latest), _living(state, pool, SANDBOX)
    ready = sum(_is_ready(member) for member in members)
    shown = get(pool.latest, "status", "readyReplicas") or 0
    if not size == len(members) == ready == shown:
        counts = f"{len(members)} members, {ready} Ready, and shows {shown}"
        yield "pool size", f"{pool} should have {size}; it has {counts}"


def _is_served(state, claim, now):
    named, owned = state.named_sandbox(claim), _living(state, claim, SANDBOX)
    for spare in owned:
        if spare is not named:
            yield "orphan", f"{spare} belongs to {claim}, whose status does not name it"
    sandbox = named if named in owned else None
    box = sandbox and sandbox.latest
    view = View(claim.latest, box, policies.limits(state, box))
    if min(deadlines.expiry(view), deadlines.shutdown(view, "Delete")) <= now:
        yield "overdue", f"{claim} has outlived its deadline"
    ended_unasked = named and named.ended and not named.asked and claim.uid in owners(named.latest)
    if ended_unasked and passed_maximum(state, named, named.ended):
        yield "overdue", f"{claim} has outlived {named}, which a policy's maximum ended"

    ready = condition(claim.latest, "Ready")
    if deadlines.retention(view) <= now:
        right = ready.get("reason") == "ClaimExpired" and not owned
    elif sandbox:
        right = _is_ready(claim) == _is_ready(sandbox)
    elif ready.get("reason") == "InvalidConfiguration":  # nothing was kept, or another has it
        right = get(claim.latest, "spec", "restoreFrom")
    else:
        right = named and ready.get("reason") == "SandboxMissing"
        right = right or (not named and teams.rightly_waits(state, claim, now))
    if not right:
        yield "unserved", f"{claim} says {ready.get('reason')}, with {sandbox or 'no Sandbox'}"


def _runs_as_asked(state, sandbox, now):
    pods, wanted = len(_living(state, sandbox, POD)), int(not is_suspended(sandbox.latest))
    if teams.rightly_waits(state, sandbox, now):
        wanted = 0
    if pods != wanted or _is_ready(sandbox) != wanted:
        reason = condition(sandbox.latest, "Ready").get("reason")
        yield "unserved", f"{sandbox} should have {wanted} pods; it has {pods}, and says {reason}"
    if not owners(sandbox.latest) and deadlines.expiry(View(None, sandbox.latest)) <= now:
        yield "overdue", f"{sandbox} has outlived its deadline"


def _living(state, owner, kind):
    return [life for life in state.owned(owner, kind) if life.ended is None]


def _is_ready(life):
    return is_ready(life.latest)
