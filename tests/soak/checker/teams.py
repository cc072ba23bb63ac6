"""The rules of the one pool that has a concurrency limit and keeps its volumes."""

from tests.soak.checker.state import (
    CLAIM,
    POD,
    SANDBOX,
    annotation,
    condition,
    get,
    owners,
    seconds,
)

PVC = "PersistentVolumeClaim"
LIMITED, MOST_RUNNING = "soak.example/limited", 3  # a label of the pods, and their limit
WAITS = "ConcurrencyLimitReached"


def running(state):
    """The claims of the limited pool that have a pod."""
    return {
        claim
        for sandbox in state.existing(SANDBOX)
        if get(sandbox.latest, "spec", "podTemplate", "metadata", "labels", LIMITED)
        and (claim := state.owner(sandbox, CLAIM))
        and claim.ended is None
        and any(pod.ended is None for pod in state.owned(sandbox, POD))
    }


def within_limit(state, change):
    starts = change.new and owners(change.new) != owners(change.old)
    if (
        starts
        and change.life.kind in (SANDBOX, POD)
        and len(found := running(state)) > MOST_RUNNING
    ):
        yield "over the limit", f"{len(found)} run: {', '.join(sorted(map(str, found)))}"


def rightly_waits(state, life):
    waits = condition(life.latest, "Ready").get("reason") == WAITS
    return waits and len(running(state)) == MOST_RUNNING


def kept_for(pvc):
    return get(pvc, "metadata", "labels", "sandkeeper.io/kept-for")


def kept_long_enough(state, change):
    """Judge the deletion of a PVC, whether the controller or the garbage collector deleted it."""
    pvc = change.life
    for uid in filter(None, [kept_for(pvc.latest), *owners(pvc.latest)]):
        sandbox = state.lives[uid]
        keep, claim = get(sandbox.latest, "spec", "keepVolumesSeconds"), state.owner(sandbox, CLAIM)
        used = claim and get(claim.latest, "status", "sandbox", "name") == sandbox.name
        used = used and get(claim.latest, "status", "firstReadyTime")
        due = sandbox.ended is not None and sandbox.ended + (keep or 0) <= change.time
        if keep and (used or kept_for(pvc.latest)) and not due:
            yield "volume lost", f"{pvc} was deleted before its {keep} s after {sandbox}"
    for sandbox in state.existing(SANDBOX):
        named = f'"{pvc.name}"' in (annotation(sandbox.latest, "sandkeeper.io/volumes") or "")
        if named and kept_for(pvc.latest) and sandbox.ended is None:
            yield "volume lost", f"{pvc} was deleted, though {sandbox} names it"


def has_clock(state, pvc, now):
    """At rest, a kept volume whose Sandbox is gone has a time, which is not past."""
    until = seconds(annotation(pvc.latest, "sandkeeper.io/kept-until"))
    if state.lives[kept_for(pvc.latest)].ended is not None and (until or 0) <= now:
        yield "overdue", f"{pvc} is kept with no time left"
