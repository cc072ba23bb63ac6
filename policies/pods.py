"""What a Pod's status and metadata mean for its Sandbox."""

from typing import NamedTuple

from sandkeeper.policies import keys
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    compact,
    condition,
    dig,
    is_deleting,
    is_true,
    labels,
)

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_STARTING = ("ContainerCreating", "PodInitializing")
_CRASH_LOOP = "CrashLoopBackOff"


def is_unscheduled(obj: Obj | None) -> bool:
    """Whether the scheduler has given it no node. A Sandbox shows its pod's condition."""
    return dig(condition(obj, "PodScheduled"), "status") == "False"


def phase(pod: Obj) -> str:
    return dig(pod, "status", "phase", default="")


def is_finished(pod: Obj) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def addresses(pod: Obj | None) -> list[str]:
    """The pod's IPs. A terminating pod reports none, so that clients stop sending to it."""
    if pod is None or is_deleting(pod):
        return []
    return [entry["ip"] for entry in dig(pod, "status", "podIPs", default=())]


def is_ready(pod: Obj | None) -> bool:
    return bool(pod and addresses(pod) and phase(pod) == "Running" and is_true(pod, "Ready"))


def is_terminating(pod: Obj) -> bool:
    """Whether it is being deleted.

    When a node is gone, Kubernetes marks its pods as Failed just before it deletes them. Such a pod
    counts as terminating from the first of those two steps.
    """
    return is_deleting(pod) or _disruption(pod).get("reason") == "DeletionByPodGC"


def outcome(pod: Obj) -> str | None:
    """`Succeeded` or `Failed`, if the pod has ended.

    A pod that the kubelet stopped, by an eviction or at a node's shutdown, has the phase Succeeded
    if its containers exit with 0 on SIGTERM. Its work was cut short, so it counts as Failed.
    """
    if not is_finished(pod):
        return None
    evicted = dig(pod, "status", "reason") == "Evicted"
    stopped = evicted or _disruption(pod).get("reason") == "TerminationByKubelet"
    return "Failed" if stopped or _cannot_have_succeeded(pod) else phase(pod)


def _cannot_have_succeeded(pod: Obj) -> bool:
    """Whether a kubelet reports as completed a pod whose containers always restart.

    Such a pod never ends by itself. After an eviction for ephemeral storage, this is the only trace
    in the status of a pod that exited with 0: the kubelet gives it no reason and no disruption.
    """
    containers = dig(pod, "spec", "containers", default=())
    return (
        phase(pod) == "Succeeded"
        and dig(condition(pod, "Ready"), "reason") == "PodCompleted"
        and dig(pod, "spec", "restartPolicy") == "Always"
        and all(container.get("restartPolicy", "Always") == "Always" for container in containers)
    )


def _disruption(pod: Obj) -> Obj:
    found = condition(pod, "DisruptionTarget")
    return found if found and found.get("status") == "True" else {}


class Cause(NamedTuple):
    """Why a pod was stopped: Kubernetes' reason, such as `Evicted`, and its explanation."""

    reason: str
    detail: str


def stop_cause(pod: Obj) -> Cause | None:
    """What stopped the pod, unless it simply exited or was deleted."""
    for source in (pod.get("status", {}), _disruption(pod)):
        if source.get("reason"):
            return Cause(source["reason"], source.get("message", "").strip())
    for kind, status in _containers(pod):
        if dig(status, "state", "terminated", "reason") == "OOMKilled":
            return Cause("OOMKilled", f'{kind} "{status["name"]}" ran out of memory')
    if _cannot_have_succeeded(pod) and not is_deleting(pod):
        return Cause("TerminationByKubelet", "its node stopped or evicted it; see the pod's Events")
    return None


def _containers(pod: Obj | None) -> list[tuple[str, Obj]]:
    kinds = {"initContainerStatuses": "init container", "containerStatuses": "container"}
    return [
        (kind, status)
        for key, kind in kinds.items()
        for status in dig(pod, "status", key, default=())
    ]


def _last_exit(status: Obj) -> Obj:
    return dig(status, "state", "terminated") or dig(status, "lastState", "terminated", default={})


class ContainerProblem(NamedTuple):
    """A container that cannot start, or that keeps crashing."""

    kind: str  # "container" or "init container"
    name: str
    reason: str
    last_exit: str | None = None  # such as `Error` or `OOMKilled`, if it is crashing
    exit_code: int | None = None

    @property
    def crashing(self) -> bool:
        return self.reason == _CRASH_LOOP

    @property
    def message(self) -> str:
        """The wording is agent-sandbox's, and its users parse it."""
        if not self.crashing:
            return f'{self.kind} "{self.name}" is waiting: {self.reason}'
        last_exit = f" (last exit: {self.last_exit})" if self.last_exit else ""
        return f'{self.kind} "{self.name}" is in {_CRASH_LOOP}{last_exit}'


def container_problem(pod: Obj | None) -> ContainerProblem | None:
    """The first container that holds the pod up, init containers first."""
    if pod is None or is_finished(pod):
        return None
    for kind, status in _containers(pod):
        reason = dig(status, "state", "waiting", "reason")
        # A container in a crash loop shows as terminated for a while after each crash.
        crashed = status.get("restartCount") and dig(status, "state", "terminated", "exitCode")
        if reason == _CRASH_LOOP or crashed:
            last = _last_exit(status)
            return ContainerProblem(
                kind, status["name"], _CRASH_LOOP, last.get("reason"), last.get("exitCode")
            )
        if reason and reason not in _STARTING:
            return ContainerProblem(kind, status["name"], reason)
    return None


def container_restarts(pod: Obj | None) -> Obj | None:
    """How often the pod's containers have restarted, and the latest exit that led to a restart."""
    restarted = [status for _, status in _containers(pod) if status.get("restartCount")]
    if not restarted:
        return None

    def previous(status: Obj) -> Obj:
        return dig(status, "lastState", "terminated", default={})

    latest = max(restarted, key=lambda status: previous(status).get("finishedAt") or "")
    return compact(
        {
            "count": min(sum(status["restartCount"] for status in restarted), 2**31 - 1),
            "container": latest["name"],
            "lastTime": previous(latest).get("finishedAt"),
            "lastReason": previous(latest).get("reason"),
        }
    )


def waiting_reasons(pod: Obj | None) -> list[Obj]:
    """The `reason` and `message` of each container that has not started."""
    return [
        waiting for _, status in _containers(pod) if (waiting := dig(status, "state", "waiting"))
    ]


def pull_failure(pod: Obj | None) -> str | None:
    for waiting in waiting_reasons(pod):
        if waiting.get("reason") in _PULL_FAILURES:
            return f"{waiting['reason']}: {waiting.get('message', 'no detail')}"
    return None


def applied_digests(pod: Obj | None) -> dict[str, str]:
    """For each annotation that was copied to the pod, the digest of the value that was written."""
    copied, digests = (
        annotations(pod).get(key, "").split(",")
        for key in (keys.PROPAGATED_ANNOTATIONS, keys.PROPAGATED_DIGESTS)
    )
    return dict(zip(copied, digests, strict=True)) if len(copied) == len(digests) else {}


def carries_metadata(pod: Obj | None, wanted: Obj) -> bool:
    """Whether the pod was given these labels and annotations. Admission may change the latter."""
    has = {"labels": labels(pod), "annotations": annotations(pod)}
    applied = applied_digests(pod)
    return all(
        has[part].get(key) == value
        or keys.is_reserved(key)
        or (part == "annotations" and applied.get(key) == keys.digest(value))
        for part in has
        for key, value in wanted.get(part, {}).items()
    )
