"""The conditions of Sandboxes and claims. Their reasons and messages are protocol."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sandkeeper.policies import pods
from sandkeeper.policies.objects import Obj, condition, dig, is_deleting, is_true
from sandkeeper.policies.times import format_time

# Marks an error that no retry can cure, so that a claim can end in InvalidConfiguration.
PERMANENT = "invalid configuration: "
_FINISHED = {
    "Succeeded": ("PodSucceeded", "Pod completed successfully"),
    "Failed": ("PodFailed", "Pod failed"),
}
# The official SDK gives up on a claim that shows one of these, even for a moment.
FINAL_REASONS = frozenset(
    "TemplateNotFound WarmPoolNotFound InvalidMetadata EnvVarsInjectionRejected "  # noqa: SIM905
    "VolumeClaimTemplatesError ClaimExpired SandboxExpired InvalidConfiguration PodFailed "
    "PodSucceeded".split()
)


class Condition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str

    @classmethod
    def of(cls, stored: Obj) -> "Condition":
        return cls(*(stored.get(key, "") for key in cls._fields))


def not_ready(reason: str, message: str) -> Condition:
    return Condition("Ready", "False", reason, message)


def error_seen(error: object) -> Condition:
    return not_ready("ReconcilerError", f"Error seen: {error}")


def finished(obj: Obj | None) -> Condition | None:
    stored = condition(obj, "Finished")
    return Condition.of(stored) if stored else None


def stamped(conditions: Iterable[Condition | None], obj: Obj, now: float) -> list[Obj]:
    """Give conditions their stored form. A transition time moves only when its status does."""
    stored = []
    for wanted in filter(None, conditions):
        before = condition(obj, wanted.type)
        same = before and before["status"] == wanted.status and before.get("lastTransitionTime")
        stored.append(
            wanted._asdict()
            | {
                "message": wanted.message[:4096],
                "lastTransitionTime": same or format_time(now),
                "observedGeneration": obj["metadata"]["generation"],
            }
        )
    return stored


@dataclass
class Children:
    """What a pass found and did for a Sandbox."""

    pod: Obj | None = None  # only one that it owns
    pod_count: int = 0
    foreign_pod: bool = False
    pod_failed: bool = False  # the error is the pod's
    service: Obj | None = None
    error: str | None = None

    @property
    def needs_retry(self) -> bool:
        """Whether it met an obstacle that may go unannounced: a foreign pod is not watched."""
        if self.error:
            return not self.error.startswith(PERMANENT)
        return self.foreign_pod and not self.pod


def sandbox_conditions(sandbox: Obj, children: Children) -> list[Condition | None]:
    pod = children.pod
    finished = None
    # A pod that is being removed exits because of that, which says nothing about its work.
    if pod and pods.is_finished(pod) and not is_deleting(pod) and not pods.is_suspended(sandbox):
        finished = Condition("Finished", "True", *_FINISHED[pods.phase(pod)])
    ready = _ready(sandbox, children, finished)
    return [ready, _suspended(sandbox, children), _scheduled(children), finished]


def expired_conditions(sandbox: Obj) -> list[Condition | None]:
    kept = filter(None, (condition(sandbox, kind) for kind in ("Suspended", "Finished")))
    return [not_ready("SandboxExpired", "Sandbox has expired"), *map(Condition.of, kept)]


def _ready(sandbox: Obj, children: Children, finished: Condition | None) -> Condition:
    pod = children.pod
    if children.pod_count > 1:
        return not_ready(
            "MultiplePods",
            f"multiple Pods ({children.pod_count}) are controlled by this Sandbox; "
            "refusing to choose or create a Pod",
        )
    if children.error:
        return error_seen(children.error)
    if pods.is_suspended(sandbox):
        state = "suspending" if pod or children.foreign_pod else "suspended"
        return not_ready("SandboxSuspended", f"Sandbox is {state}")
    if finished:
        return not_ready(finished.reason, finished.message)

    ready, message = pods.is_ready(pod), _pod_message(pod)
    if children.service:
        message += "; Service Exists"
    elif sandbox["spec"].get("service"):
        ready, message = False, message + "; Service does not exist"
    if ready:
        return Condition("Ready", "True", "DependenciesReady", message)
    return not_ready("DependenciesNotReady", message)


def _pod_message(pod: Obj | None) -> str:
    if pod is None:
        return "Pod does not exist"
    if pods.phase(pod) != "Running":
        return f"Pod exists with phase: {pods.phase(pod)}"
    if is_deleting(pod) or not is_true(pod, "Ready"):
        return "Pod is Running but not Ready"
    return "Pod is Ready" if pods.addresses(pod) else "Pod is Ready but has no podIPs yet"


def _suspended(sandbox: Obj, children: Children) -> Condition:
    if not pods.is_suspended(sandbox):
        row = "False", "NotSuspended", "Sandbox is not suspended"
    elif children.pod or children.pod_count:
        row = "False", "PodTerminating", "Pod is terminating. Sandbox is suspending"
    elif children.pod_failed:
        message = "Pod state is unknown. Sandbox suspension cannot be confirmed"
        row = "Unknown", "PodStateUnknown", message
    elif children.foreign_pod:
        row = (
            "False",
            "PodNotOwned",
            "Refused to delete pod because it is not owned by this sandbox",
        )
    else:
        row = "True", "PodTerminated", "Pod has been terminated. Sandbox is suspended"
    return Condition("Suspended", *row)


def _scheduled(children: Children) -> Condition | None:
    if children.pod_failed:
        message = "Pod state is unknown. Pod scheduling cannot be determined"
    elif children.pod is None:
        return None
    elif stored := condition(children.pod, "PodScheduled"):
        copied = Condition.of(stored)
        default = "PodScheduled" if copied.status == "True" else "PodSchedulingUnknown"
        return copied._replace(reason=copied.reason or default)
    else:
        message = "Pod has not reported a PodScheduled condition yet"
    return Condition("PodScheduled", "Unknown", "PodSchedulingUnknown", message)


def readiness(obj: Obj) -> Obj:
    """Its Ready condition; empty if the controller has not seen this version of its spec."""
    ready = condition(obj, "Ready") or {}
    return ready if ready.get("observedGeneration") == obj["metadata"]["generation"] else {}


def claim_ready(sandbox: Obj, pod: Obj | None) -> Condition:
    """A bound claim's Ready: its Sandbox's, and what holds its pod up, if something does."""
    stored = condition(sandbox, "Ready")
    if stored is None:
        return not_ready("SandboxNotReady", "Sandbox is not ready")
    ready = Condition.of(stored)
    if ready.reason == "SandboxExpired":
        message = "Underlying Sandbox resource has expired independently of the Claim."
        return ready._replace(message=message)
    if ready.message.startswith(error_seen(PERMANENT).message):
        return not_ready("InvalidConfiguration", ready.message.partition(PERMANENT)[2])
    if ready.reason == "DependenciesNotReady" and (obstacle := _obstacle(pod)):
        return ready._replace(message=f"{ready.message}; {obstacle}")
    return ready


def _obstacle(pod: Obj | None) -> str | None:
    scheduled = condition(pod, "PodScheduled")
    if scheduled and pods.is_unscheduled(pod):
        return f"waiting for a node: {scheduled.get('message') or scheduled.get('reason')}"
    return pods.pull_failure(pod)


def claim_expired(claim: Obj, *, timed_out: bool, foreign: bool) -> Condition:
    before = condition(claim, "Ready")
    if before and before["reason"] == "ClaimExpired":
        return Condition.of(before)
    if timed_out:
        seconds = claim["spec"]["readyTimeoutSeconds"]
        cause = dig(before, "message", default="no Sandbox was bound")
        return not_ready("ClaimExpired", f"Claim expired. Not Ready after {seconds} s: {cause}")
    if foreign:
        detail = "A Sandbox of its name is not owned by this claim; deletion skipped."
        return not_ready("ClaimExpired", f"Claim expired. {detail}")
    return not_ready("ClaimExpired", "Claim expired. Sandbox cleanup initiated.")
