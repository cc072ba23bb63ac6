"""What it means that a Sandbox's pod is gone: lost work to report, or a job that is done.

The status names the pod that has started, in `podUID`. Any other pod is therefore a replacement,
even if the controller was down when the first one went.
"""

from typing import NamedTuple

from sandkeeper.policies import keys, pods
from sandkeeper.policies.conditions import POD_LOST
from sandkeeper.policies.objects import Obj, annotations, compact, condition, dig, uid
from sandkeeper.policies.states import is_member, is_suspended
from sandkeeper.policies.times import created, format_time, read_time

_LONGEST_REASON = 128
# The reason and the message of the condition `Finished`, by how the pod ended.
FINISHED = {
    "Succeeded": ("PodSucceeded", "Pod completed successfully"),
    "Failed": ("PodFailed", "Pod failed"),
    "Lost": ("PodFailed", POD_LOST),
}


class Loss(NamedTuple):
    """What the watch last showed of a pod that is terminating or gone."""

    pod_uid: str
    reason: str
    succeeded: bool  # before anything began to delete it


def loss_of(before: Obj, last: Obj, known: Loss | None) -> Loss:
    """`before` and `last` are the two latest versions of one pod, and may be the same."""
    if not (known and known.pod_uid == uid(last)):
        ended = None if pods.is_terminating(before) else pods.outcome(before)
        known = Loss(uid(last), "Failed" if ended == "Failed" else "Deleted", ended == "Succeeded")
    cause = pods.stop_cause(last) or pods.stop_cause(before)
    return known._replace(reason=cause.reason[:_LONGEST_REASON]) if cause else known


def lasting_end(sandbox: Obj, pod: Obj | None, loss: Loss | None) -> str | None:
    """How the Sandbox's pod ended, if that pod is gone and no other may take its place.

    A job that succeeded is done. One that may never restart must not run twice unasked.
    """
    if is_member(sandbox) or is_suspended(sandbox) or (pod and not pods.is_terminating(pod)):
        return None
    status, finished = sandbox.get("status", {}), condition(sandbox, "Finished") or {}
    seen = loss and loss.succeeded and loss.pod_uid == status.get("podUID")
    if seen or finished.get("reason") == "PodSucceeded":
        return "Succeeded"
    if dig(sandbox, "spec", "podTemplate", "spec", "restartPolicy") != "Never" or _is_recreated(
        sandbox
    ):
        return None
    # Deleting a pod that has failed is how a person asks for another.
    was_running = "podUID" in status and "podLossReason" not in status and not finished
    return "Lost" if was_running or finished.get("message") == POD_LOST else None


def _is_recreated(sandbox: Obj) -> bool:
    return sandbox["spec"].get("failedPodPolicy") == "Recreate"


def without_run(status: Obj) -> Obj:
    """The status of a Sandbox that is being suspended, whose next pod is a fresh start."""
    rest = {key: value for key, value in status.items() if key not in ("podUID", "podLossReason")}
    if condition({"status": status}, "Finished"):
        rest["conditions"] = [each for each in status["conditions"] if each["type"] != "Finished"]
    return rest


def replacement_status(sandbox: Obj, pod: Obj | None, loss: Loss | None, now: float) -> Obj:
    """The status fields `podUID`, `podLossReason` and `podReplacements`."""
    status = sandbox.get("status", {})
    started, replacements = status.get("podUID"), status.get("podReplacements")
    reason = loss.reason if loss and loss.pod_uid == started else status.get("podLossReason")
    if is_suspended(sandbox):
        return compact({"podReplacements": replacements})
    if pod and started not in (None, uid(pod)):
        if _was_in_use(sandbox, pod):
            replacements = {
                "count": min(dig(replacements, "count", default=0) + 1, 2**31 - 1),
                "lastTime": format_time(now),
                "lastReason": reason or "Unknown",
            }
        started = reason = None
    if pod and not pods.is_terminating(pod) and pods.phase(pod) not in ("", "Pending"):
        started, reason = uid(pod), None
    return compact({"podUID": started, "podLossReason": reason, "podReplacements": replacements})


def _was_in_use(sandbox: Obj, new_pod: Obj) -> bool:
    """A member that loses its pod before it is claimed loses nobody's work."""
    claimed_at = read_time(annotations(sandbox).get(keys.CLAIMED_AT))
    before_claim = claimed_at and not dig(sandbox, "status", "claimedTime")
    return not is_member(sandbox) and not (before_claim and created(new_pod) < (claimed_at or 0))
