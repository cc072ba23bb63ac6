"""The rules of the one pool that has a concurrency limit, which the users edit."""

from math import inf

from tests.soak.checker import policies
from tests.soak.checker.state import (
    CLAIM,
    POD,
    POLICY,
    SANDBOX,
    condition,
    get,
    is_ready,
    owners,
    seconds,
)

LIMITED = "soak.example/limited"  # a label of the pods
WAITS = "ConcurrencyLimitReached"
_LATE_WRITES = {"delay_writes", "freeze_leader"}  # the faults that let a write outlast its leader


def limit(state):
    present = (policies.terms(each.latest) for each in state.policies if each.ended is None)
    return min((terms.get("maxRunning", inf) for terms in present), default=inf)


def running(state, now):
    """By claim, each pod of the limited pool that has not stopped or used up its grace period."""
    return {
        claim: pod
        for pod in state.existing(POD)
        if (seconds(get(pod.latest, "metadata", "deletionTimestamp")) or inf) > now
        and (sandbox := state.owner(pod, SANDBOX))
        and _is_limited(sandbox)
        and (claim := state.owner(sandbox, CLAIM))
    }


def may_be_excess(state, pod):
    """Whether a former leader's late write may have started it, and nobody has been given it."""
    sandbox = state.owner(pod, SANDBOX)
    claim = sandbox and state.owner(sandbox, CLAIM)
    if not (claim and _is_limited(sandbox) and _LATE_WRITES.intersection(state.faults)):
        return False
    shown = (version for _, version in claim.versions if is_ready(version))
    address = get(pod.latest, "status", "podIP")
    return all(address not in (get(each, "status", "sandbox", "podIPs") or ()) for each in shown)


class Places:
    """An edit of the limit may be seen late, but by the next rest at the latest."""

    def __init__(self, state):
        self._state = state
        self._loosest = None  # of the limits since the last rest
        self._holders = 0  # at the last rest. Lowering a limit stops none of them

    def rest(self, now):
        found = running(self._state, now)
        if self._loosest is not None:
            yield from _at_most(max(self._loosest, self._holders), found)
        self._loosest, self._holders = limit(self._state), len(found)

    def judge(self, change):
        state = self._state
        if change.life.kind == POLICY and (self._loosest is not None or limit(state) < inf):
            self._loosest = max(self._loosest or 0, limit(state))
        sandbox = self._starting(change)
        if self._loosest is None or not _is_limited(sandbox):
            return
        found = running(state, change.time)
        counted = [claim for claim, pod in found.items() if not may_be_excess(state, pod)]
        if state.owner(sandbox, CLAIM) in counted:
            # One that had a place keeps it while its pod is replaced, or is slow to be Ready.
            had = len(state.owned(sandbox, POD)) > 1 or change.life.kind == CLAIM
            yield from _at_most(max(self._loosest, self._holders * had), counted)

    def _starting(self, change):
        """The Sandbox that this write adopts, gives a pod, or shows to its user as Ready."""
        life, old, new = change.life, change.old, change.new
        if life.kind == CLAIM and is_ready(new) and not is_ready(old):
            return self._state.named_sandbox(life)
        if life.kind in (SANDBOX, POD) and new and owners(new) != owners(old):
            return life if life.kind == SANDBOX else self._state.owner(life, SANDBOX)
        return None


def _at_most(most, claims):
    if len(claims) > most:
        named = ", ".join(sorted(map(str, claims)))
        yield "over the limit", f"{len(claims)} run under a limit of {most}: {named}"


def rightly_waits(state, life, now):
    waits = condition(life.latest, "Ready").get("reason") == WAITS
    return waits and len(running(state, now)) >= limit(state)


def _is_limited(sandbox):
    return sandbox and get(sandbox.latest, "spec", "podTemplate", "metadata", "labels", LIMITED)
