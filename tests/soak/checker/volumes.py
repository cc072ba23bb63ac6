"""The rules on volumes. Whose files a PVC holds follows from the pods that have mounted it."""

from tests.soak.checker import deadlines
from tests.soak.checker.state import (
    BY_HAND,
    CLAIM,
    POD,
    PVC,
    SANDBOX,
    annotation,
    condition,
    get,
    kept_for,
    seconds,
)

KEPT_NAME, KEPT_UNTIL = "sandkeeper.io/kept-name", "sandkeeper.io/kept-until"
KEPT_ENDED = "sandkeeper.io/kept-ended"  # there once the clock runs
DEFAULT_SECONDS = 86400


def judge(state, change):
    kind = change.life.kind
    if kind == POD and change.old is None:
        yield from _mounts_its_own(state, change.life)
    elif kind == PVC and change.ends:
        yield from _kept_long_enough(state, change)
    elif kind == PVC and change.old and change.new:
        yield from _unchanged_until_ready(state, change)
    elif kind == CLAIM and is_refused(change.new) and not is_refused(change.old):
        yield from _rightly_refused(state, change.life)


def is_refused(claim):
    reason = condition(claim, "Ready").get("reason")
    return bool(get(claim, "spec", "restoreFrom")) and reason == "InvalidConfiguration"


def is_kept_by_default(state, sandbox):
    """Whether Sandkeeper itself has ended it, and its template says nothing about its volumes."""
    claim = state.owner(sandbox, CLAIM)
    if "keepVolumesSeconds" in sandbox.latest["spec"] or not claim or claim.asked or sandbox.asked:
        return False
    shutdown = deadlines.shutdown(deadlines.View(claim.latest, None), "Delete", "Retain")
    return sandbox.ended is None or sandbox.ended < shutdown


def _was_ready(life):
    return bool(life and get(life.latest, "status", "firstReadyTime"))


def _possible_holders(state, users):
    """The last Sandbox whose claim was Ready, and any later one whose pod was."""
    used = [at for at, each in enumerate(users) if _was_ready(state.owner(each, CLAIM))]
    last, *later = users[max(used, default=0) :]
    return [last, *(each for each in later if each.has_run)]


def _mounts_its_own(state, pod):
    sandbox = state.owner(pod, SANDBOX)
    claim = sandbox and state.owner(sandbox, CLAIM)
    wanted = claim and get(claim.latest, "spec", "restoreFrom")
    for pvc in pod.mounts:
        earlier = pvc.users[: pvc.users.index(sandbox)]
        if wanted and not earlier:
            yield "wrong volume", f"{claim} restores {wanted}, and got the empty {pvc}"
        if not earlier or sandbox is not pvc.users[-1] or pod is not state.owned(sandbox, POD)[0]:
            continue
        holders = [state.owner(each, CLAIM) for each in _possible_holders(state, earlier)]
        meant = [each for each in holders if each and each.name == wanted]
        if not meant:
            yield "wrong volume", f"{sandbox} got {pvc}, which has the files of {holders[0]}"
        elif all(each.versions[0][0] > claim.versions[0][0] for each in meant):
            yield "wrong volume", f"{claim} got {pvc}, which was kept for the later {meant[0]}"
        if any(pvc in other.mounts for other in state.existing(POD) if other is not pod):
            yield "wrong volume", f"{pod} got {pvc}, which another pod still mounts"
    had = [each.mounts for each in state.owned(sandbox, POD)] if claim else []
    if had and had[0] != pod.mounts:
        yield "wrong volume", f"{pod} has other volumes than the first pod of {sandbox}"


def _kept_long_enough(state, change):
    """Judge the deletion of a PVC, whether the controller or the garbage collector deleted it."""
    pvc = change.life
    for sandbox in pvc.users:
        keep = get(sandbox.latest, "spec", "keepVolumesSeconds")
        keep = DEFAULT_SECONDS if is_kept_by_default(state, sandbox) else keep or 0
        claim = state.owner(sandbox, CLAIM)
        used = _was_ready(claim) and any(
            get(version, "status", "sandbox", "name") == sandbox.name
            for _, version in claim.versions
        )
        if sandbox.ended is None and not (claim and claim.ended):
            yield "volume lost", f"{pvc} was deleted, though {sandbox} has it"
        elif used and keep and (sandbox.ended or change.time) + keep > change.time:
            yield "volume lost", f"{pvc} was deleted before its {keep} s after {sandbox}"
    until = seconds(annotation(pvc.latest, KEPT_UNTIL))
    if kept_for(pvc.latest) and until and until > change.time:
        yield "volume lost", f"{pvc} was deleted before the time that it showed"


def _marks(pvc):
    marks = pvc["metadata"].get("labels", {}) | pvc["metadata"].get("annotations", {})
    return {key: value for key, value in marks.items() if key.startswith("sandkeeper.io/kept-")}


def _is_prolonged(state, change):
    """Whether a set that fell due while a claim waited to restore it has only got more time."""
    old, new = _marks(change.old), _marks(change.new)
    was, now = (seconds(marks.get(KEPT_UNTIL)) or 0 for marks in (old, new))
    awaited = any(
        get(life.latest, "spec", "restoreFrom") == old.get(KEPT_NAME)
        and (life.ended is None or life.ended > was - 60)
        for life in state.lives.values()
        if life.kind == CLAIM
    )
    times = dict.fromkeys((KEPT_ENDED, KEPT_UNTIL))
    return awaited and was <= change.time < now and old | times == new | times


def _unchanged_until_ready(state, change):
    """Once a set's clock runs, only a person changes it, or a successor whose pod has been Ready.

    The pod's Ready counts, since the successor's own record must be there before it shows Ready.
    """
    pvc, old, new = change.life, change.old, change.new
    by_hand = annotation(old, BY_HAND) != annotation(new, BY_HAND)
    changed = annotation(old, KEPT_ENDED) and _marks(old) != _marks(new)
    if changed and not by_hand and not _is_prolonged(state, change):
        successors = [each for each in pvc.users[1:] if each.uid != kept_for(old)]
        if not any(each.has_run and each.uid == kept_for(new) for each in successors):
            yield "set changed", f"{pvc} was changed, and no successor has been Ready"


def _rightly_refused(state, claim):
    """A set that was there for the whole time, and that nobody else asked for, must be given."""
    wanted, (since, _) = claim.latest["spec"]["restoreFrom"], claim.versions[0]

    def overlaps(life):
        return life is not claim and (life.ended is None or life.ended > since - 60)

    lives = [life for life in state.lives.values() if life.versions and overlaps(life)]
    sets = [life for life in lives if annotation(life.before(since), KEPT_NAME) == wanted]
    rivals = [life for life in lives if get(life.latest, "spec", "restoreFrom") == wanted]
    if not rivals and not any(pvc.ended for pvc in sets):
        for pvc in sets:
            if pvc.versions[0][0] < since and annotation(pvc.before(since), KEPT_UNTIL):
                yield "not restored", f"{claim} was refused, though {pvc} is kept for {wanted}"


def has_clock(state, pvc, now):
    """At rest, a kept volume whose Sandbox is gone has a time, which is not past."""
    until = seconds(annotation(pvc.latest, KEPT_UNTIL))
    awaited = any(
        get(claim.latest, "spec", "restoreFrom") == annotation(pvc.latest, KEPT_NAME)
        and not (_was_ready(claim) or is_refused(claim.latest))
        for claim in state.existing(CLAIM)
    )
    if all(each.ended for each in pvc.users) and (until or 0) <= now and not (until and awaited):
        yield "overdue", f"{pvc} is kept with no time left"
