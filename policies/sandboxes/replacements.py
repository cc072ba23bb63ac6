"""What it means that a Sandbox's pod is gone: lost work to report, or a job that is done.

The status names the pod that has started, in `podUID`. Any other pod is therefore a replacement,
even if the controller was down when the first one went.
"""

from typing import NamedTuple

from sandkeeper.policies import keys, pods
from sandkeeper.policies.conditions import POD_LOST
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.objects import Obj, compact, dig
from sandkeeper.policies.times import format_time, read_time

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


def loss_of(before: Pod, last: Pod, known: Loss | None) -> Loss:
    """`before` and `last` are the two latest versions of one pod, and may be the same."""
    if not (known and known.pod_uid == last.uid):
        ended = None if before.is_terminating else pods.outcome(before)
        known = Loss(last.uid, "Failed" if ended == "Failed" else "Deleted", ended == "Succeeded")
    cause = pods.stop_cause(last) or pods.stop_cause(before)
    return known._replace(reason=cause.reason[:_LONGEST_REASON]) if cause else known


def lasting_end(sandbox: Sandbox, pod: Pod | None, loss: Loss | None) -> str | None:
    """How the Sandbox's pod ended, if that pod is gone and no other may take its place.

    A job that succeeded is done. One that may never restart must not run twice unasked.
    """
    if sandbox.is_member or sandbox.is_suspended or (pod and not pod.is_terminating):
        return None
    status, finished = sandbox.status, sandbox.condition("Finished")
    seen = loss and loss.succeeded and loss.pod_uid == status.get("podUID")
    if seen or finished.get("reason") == "PodSucceeded":
        return "Succeeded"
    if sandbox.pod_spec.get("restartPolicy") != "Never" or sandbox.recreates:
        return None
    # Deleting a pod that has failed is how a person asks for another.
    was_running = "podUID" in status and "podLossReason" not in status and not finished
    return "Lost" if was_running or finished.get("message") == POD_LOST else None


def without_run(sandbox: Sandbox) -> Obj:
    """The status of a Sandbox that is being suspended, whose next pod is a fresh start."""
    others = [each for each in sandbox.status.get("conditions", ()) if each["type"] != "Finished"]
    return compact(sandbox.status | {"podUID": None, "podLossReason": None, "conditions": others})


def replacement_status(sandbox: Sandbox, pod: Pod | None, loss: Loss | None, now: float) -> Obj:
    """The status fields `podUID`, `podLossReason` and `podReplacements`."""
    status = sandbox.status
    started, replacements = status.get("podUID"), status.get("podReplacements")
    reason = loss.reason if loss and loss.pod_uid == started else status.get("podLossReason")
    if sandbox.is_suspended:
        return compact({"podReplacements": replacements})
    if pod and started not in (None, pod.uid):
        if _was_in_use(sandbox, pod):
            replacements = {
                "count": min(dig(replacements, "count", default=0) + 1, 2**31 - 1),
                "lastTime": format_time(now),
                "lastReason": reason or "Unknown",
            }
        started = reason = None
    if pod and not pod.is_terminating and pod.phase not in ("", "Pending"):
        started, reason = pod.uid, None
    return compact({"podUID": started, "podLossReason": reason, "podReplacements": replacements})


def _was_in_use(sandbox: Sandbox, new_pod: Pod) -> bool:
    """A member that loses its pod before it is claimed loses nobody's work."""
    claimed_at = read_time(sandbox.annotations.get(keys.CLAIMED_AT))
    before_claim = claimed_at and not sandbox.claimed_time
    return not sandbox.is_member and not (before_claim and new_pod.created < (claimed_at or 0))
