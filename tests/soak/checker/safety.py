"""What no write may ever do. Each rule yields its name and what happened."""

from math import inf

from tests.soak.checker import autoscaling, deadlines, policies, setups, teams, volumes
from tests.soak.checker.deadlines import EXTEND_BY, View
from tests.soak.checker.state import (
    BY_HAND,
    CLAIM,
    POD,
    POOL,
    SANDBOX,
    annotation,
    get,
    is_suspended,
    owners,
    seconds,
)

# Kubernetes has no transaction over two objects. So a reprieve that comes after the deadline, and
# is not written to the very object that is ended, may lose to a request that is on its way.
IN_FLIGHT_SECONDS = 60


class Safety:
    def __init__(self, state):
        self._state = state
        self._holder = {}  # each Sandbox's first claim
        self._bound = {}  # the Sandbox that each claim's status first named

    def judge(self, change):
        kind = change.life.kind
        if change.new and kind == SANDBOX:
            yield from self._owned_once(change)
            yield from self._paused_in_time(change)
        if change.new and kind == CLAIM:
            yield from self._bound_once(change)
            yield from setups.set_up_before_ready(self._state, change)
        if change.new and kind == POOL:
            yield from autoscaling.within_bounds(change)
        yield from volumes.judge(self._state, change)
        if change.new and change.old:
            yield from self._extended_once(change)
        if change.ends and kind in (CLAIM, SANDBOX, POD) and not change.life.asked:
            yield from self._deleted_in_time(change)

    def _owned_once(self, change):
        sandbox, claims = change.life, owners(change.new, CLAIM)
        if claims == owners(change.old, CLAIM):
            return
        first = self._holder.setdefault(sandbox, self._state.lives[claims[0]] if claims else None)
        if claims != [first.uid]:
            now = ", ".join(str(self._state.lives[uid]) for uid in claims) or "no claim"
            yield "shared", f"{sandbox} was given to {first}, and now belongs to {now}"
        elif (bound := self._bound.get(first)) and bound.name == sandbox.name:
            yield "rebound", f"{sandbox} took the place of {bound} for {first}"

    def _bound_once(self, change):
        claim = change.life
        was, now = (get(obj, "status", "sandbox", "name") for obj in (change.old, change.new))
        if not now or now == was:
            return
        sandbox = self._state.named_sandbox(claim)
        if sandbox is None or self._holder.get(sandbox) is not claim:
            yield "shared", f"{claim} names the Sandbox {now}, which was not given to it"
        elif (first := self._bound.setdefault(claim, sandbox)) is not sandbox:
            yield "rebound", f"{claim} had {first}, and now names {sandbox}"

    def _extended_once(self, change):
        asked = annotation(change.old, EXTEND_BY)
        if not asked or annotation(change.new, EXTEND_BY):
            return
        base = deadlines.timer(change.old)
        if not get(change.old, "spec", "ttl"):  # a claim then extends its template's TTL
            base = seconds(get(change.old, "status", "expiryTime")) or inf
        moved = deadlines.timer(change.new) - base
        if base < inf and moved != int(asked) and not (moved == 0 and self._moot(change)):
            yield "extension", f"{change.life} asked for {asked} s more, and got {moved:g}"

    def _moot(self, change):
        """Whether the other of a claim and its Sandbox explains a deadline that did not move."""
        if claim := self._state.owner(change.life, CLAIM):
            # The claim got a ttl meanwhile, which stopped the timer that was to be extended.
            return any(get(version, "spec", "ttl") for _, version in claim.versions)
        # The Sandbox's own timer was extended first, and the claim's status already shows that.
        boxes = self._state.owned(change.life, SANDBOX)
        passed_on = any(annotation(box.latest, "sandkeeper.io/extended-for") for box in boxes)
        return passed_on and not get(change.old, "spec", "ttl")

    def _paused_in_time(self, change):
        if switched_by_controller(change) and is_suspended(change.new):
            yield from self._in_time(change, "paused", deadlines.pause)

    def _deleted_in_time(self, change):
        life = change.life
        if life.kind == CLAIM:
            yield from self._in_time(change, "deleted", deadlines.deletion)
        elif life.kind == POD:
            yield from self._pod_unneeded(change)
        elif claim := self._state.owner(life, CLAIM):
            spare = self._bound.get(claim, life) is not life
            if claim.ended is None and not spare:
                yield from self._in_time(change, "deleted", deadlines.loss_of_sandbox)
        elif not owners(life.latest):  # a pool may delete its members at any time
            yield from self._in_time(change, "deleted", deadlines.deletion)

    def _pod_unneeded(self, change):
        sandbox = self._state.owner(change.life, SANDBOX)
        if sandbox is None or sandbox.ended is not None:
            return
        if teams.may_be_excess(self._state, change.life):
            return
        if passed_maximum(self._state, sandbox, change.time):
            return  # the pod then ends even if its Sandbox cannot be deleted
        moments = _moments(change.time, [at for at, _ in sandbox.versions])
        if not any(is_suspended(obj) for obj in (sandbox.latest, *map(sandbox.before, moments))):
            yield "deleted early", f"{change.life} was deleted, though {sandbox} should run"

    def _in_time(self, change, verb, deadline_of):
        claim, sandbox = self._family(change.life)
        pods = self._state.owned(sandbox, POD) if sandbox else []
        worked = sandbox.worked + sandbox.used if sandbox else []

        def view(moment):
            def version(life):
                return change.old if life is change.life else life and life.before(moment)

            pod = next((p.latest for p in reversed(pods) if p.versions[0][0] < moment), None)
            last = max((at for at in worked if at < moment), default=0)
            limits = policies.limits(self._state, version(sandbox), moment)
            return View(version(claim), version(sandbox), limits, pod, last)

        writes = [at for life in (claim, sandbox, *pods) if life for at, _ in life.versions]
        moments = _moments(change.time, writes + worked + _policy_edits(self._state))
        if all(deadline_of(view(moment)) > moment for moment in moments):
            early = deadline_of(view(change.time)) - change.time
            when = f"{early:.1f} s early" if early < inf else "with no deadline"
            yield f"{verb} early", f"{change.life} was {verb} {when}"

    def _family(self, life):
        if life.kind == SANDBOX:
            return self._state.owner(life, CLAIM), life
        return life, self._bound.get(life) or next(iter(self._state.owned(life, SANDBOX)), None)


def switched_by_controller(change):
    """Whether the write suspends or resumes a Sandbox, and no user made it."""
    old, new = change.old, change.new
    switched = old and new and is_suspended(old) != is_suspended(new)
    return switched and annotation(old, BY_HAND) == annotation(new, BY_HAND)


def passed_maximum(state, sandbox, now):
    """Whether a policy's maximum may have ended the Sandbox at that time."""
    return any(
        deadlines.policy_maximum(View(None, sandbox.latest, limits)) <= moment
        for moment in _moments(now, _policy_edits(state))
        for limits in [policies.limits(state, sandbox.latest, moment)]
    )


def _policy_edits(state):
    edits = [at for policy in state.policies for at, _ in policy.edits]
    return edits + [policy.ended for policy in state.policies if policy.ended]


def _moments(now, changes):
    """The moments at which a request that arrives now may have been decided on."""
    return [now, *(at for at in changes if now - IN_FLIGHT_SECONDS < at <= now)]
