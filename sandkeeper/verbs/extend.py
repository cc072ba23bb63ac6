"""`sandkeeper extend`. It asks by annotation, so that the webhook and the controller decide."""

from itertools import filterfalse

from sandkeeper.kube.errors import ApiError
from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Timed
from sandkeeper.policies.times import read_time
from sandkeeper.verbs import target, text
from sandkeeper.verbs.cluster import Cluster, Failure
from sandkeeper.verbs.upcoming import upcoming_actions
from sandkeeper.verbs.waiting import Wait, why_unanswered

_MIRROR_SECONDS = 2  # for a claim's status to follow its Sandbox's


def run(cluster: Cluster, reference: str, seconds: int, timeout: int) -> Timed:
    found = target.find(cluster, reference)
    others = [each for each in upcoming_actions(found.claim, found.sandbox) if each.cause != "TTL"]
    if others and not found.named.status.get("ttl") and not found.named.ttl:
        raise Failure(
            f"{text.title(found.named)} has no TTL to extend; it ends by: {others[0].why}"
        )
    wait = Wait(cluster, timeout)
    asked = _ask(cluster, found.named, seconds, wait)
    extended = wait.until(
        asked,
        lambda now: keys.EXTEND_BY not in now.annotations or _deadline(now) != _deadline(asked),
        "the request is stored, so do not repeat it",
    )
    if _deadline(extended) == _deadline(asked):
        raise Failure(f"the controller refused; `sandkeeper explain {text.title(asked)}` says why")
    for each in others:
        if not each.audit and (read_time(each.time) or 0) < (read_time(_deadline(extended)) or 0):
            text.tell(f"warning: it may still {each.verb} {text.relative(each.time)}: {each.why}")
    # With the webhook down, only the status shows that a policy has cut the extension short.
    seen = wait.until(extended, lambda now: now.is_reconciled, "the deadline has moved")
    versions = Wait(cluster, _MIRROR_SECONDS).versions(seen)
    return next(filterfalse(_is_cut_short, versions), None) or cluster.reread(seen)


def _ask(cluster: Cluster, named: Timed, seconds: int, wait: Wait) -> Timed:
    """The annotation holds one request at a time, so wait until an earlier request is done."""
    for obj in wait.versions(named):
        if keys.EXTEND_BY in obj.annotations:
            continue
        version = obj["metadata"]["resourceVersion"]
        metadata = {"resourceVersion": version, "annotations": {keys.EXTEND_BY: str(seconds)}}
        try:
            return cluster.merge(obj, {"metadata": metadata})
        except ApiError as error:
            if error.status != 409:
                raise
    raise Failure(f"not extended, since an earlier request still waits: {why_unanswered(cluster)}")


def _deadline(obj: Timed) -> str:
    return str(obj.ttl.get("shutdownAt", ""))


def _is_cut_short(obj: Timed) -> bool:
    expiry = read_time(obj.expiry_time)
    return expiry is not None and expiry < (read_time(_deadline(obj)) or 0)


def render(obj: Timed) -> list[str]:
    limit, expiry = "", _deadline(obj)
    if _is_cut_short(obj):
        limit = f" only as far as {obj.timer_source} allows"
        expiry = obj["status"]["expiryTime"]
    return [f"{text.title(obj)} extended{limit}: it now expires {text.when(expiry)}"]
