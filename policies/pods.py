"""What a Pod's status and metadata mean for its Sandbox."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Pod
from sandkeeper.policies.objects import Obj, compact, dig

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_STARTING = ("ContainerCreating", "PodInitializing")
_CRASH_LOOP = "CrashLoopBackOff"


def outcome(pod: Pod) -> str | None:
    """`Succeeded` or `Failed`, if the pod has ended.

    A pod that the kubelet stopped, by an eviction or at a node's shutdown, has the phase Succeeded
    if its containers exit with 0 on SIGTERM. Its work was cut short, so it counts as Failed.
    """
    if not pod.is_finished:
        return None
    evicted = pod.status.get("reason") == "Evicted"
    stopped = evicted or pod.disruption.get("reason") == "TerminationByKubelet"
    return "Failed" if stopped or _cannot_have_succeeded(pod) else pod.phase


def _cannot_have_succeeded(pod: Pod) -> bool:
    """Whether a kubelet reports as completed a pod whose containers always restart.

    Such a pod never ends by itself. After an eviction for ephemeral storage, this is the only trace
    in the status of a pod that exited with 0: the kubelet gives it no reason and no disruption.
    """
    containers = pod.spec.get("containers", ())
    return (
        pod.phase == "Succeeded"
        and pod.ready_reason == "PodCompleted"
        and pod.spec.get("restartPolicy") == "Always"
        and all(container.get("restartPolicy", "Always") == "Always" for container in containers)
    )


class Cause(NamedTuple):
    """Why a pod was stopped: Kubernetes' reason, such as `Evicted`, and its explanation."""

    reason: str
    detail: str


def stop_cause(pod: Pod) -> Cause | None:
    """What stopped the pod, unless it simply exited or was deleted."""
    source: Mapping[str, Any]
    for source in (pod.status, pod.disruption):
        if source.get("reason"):
            return Cause(source["reason"], source.get("message", "").strip())
    for kind, status in _containers(pod):
        if dig(status, "state", "terminated", "reason") == "OOMKilled":
            return Cause("OOMKilled", f'{kind} "{status["name"]}" ran out of memory')
    if _cannot_have_succeeded(pod) and not pod.is_deleting:
        return Cause("TerminationByKubelet", "its node stopped or evicted it; see the pod's Events")
    return None


def _containers(pod: Pod) -> list[tuple[str, Obj]]:
    kinds = {"initContainerStatuses": "init container", "containerStatuses": "container"}
    return [(kind, status) for key, kind in kinds.items() for status in pod.status.get(key, ())]


def _ended(status: Obj, state: str = "lastState") -> Obj:
    return dict(dig(status, state, "terminated", default={}))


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


def container_problem(pod: Pod | None) -> ContainerProblem | None:
    """The first container that holds the pod up, init containers first."""
    if pod is None or pod.is_finished:
        return None
    for kind, status in _containers(pod):
        reason = dig(status, "state", "waiting", "reason")
        # A container in a crash loop shows as terminated for a while after each crash.
        crashed = status.get("restartCount") and dig(status, "state", "terminated", "exitCode")
        if reason == _CRASH_LOOP or crashed:
            last = _ended(status, "state") or _ended(status)
            return ContainerProblem(
                kind, status["name"], _CRASH_LOOP, last.get("reason"), last.get("exitCode")
            )
        if reason and reason not in _STARTING:
            return ContainerProblem(kind, status["name"], reason)
    return None


def container_restarts(pod: Pod) -> Obj | None:
    """How often the pod's containers have restarted, and the latest exit that led to a restart."""
    restarted = [status for _, status in _containers(pod) if status.get("restartCount")]
    if not restarted:
        return None

    latest = max(restarted, key=lambda status: _ended(status).get("finishedAt") or "")
    return compact(
        {
            "count": min(sum(status["restartCount"] for status in restarted), 2**31 - 1),
            "container": latest["name"],
            "lastTime": _ended(latest).get("finishedAt"),
            "lastReason": _ended(latest).get("reason"),
        }
    )


def pull_failure(pod: Pod) -> str | None:
    for _, status in _containers(pod):
        if (waiting := dig(status, "state", "waiting")) and waiting.get("reason") in _PULL_FAILURES:
            return f"{waiting['reason']}: {waiting.get('message', 'no detail')}"
    return None


def applied_digests(annotations: dict[str, str]) -> dict[str, str]:
    """For each annotation that was copied to a pod, the digest of the value that was written."""
    copied = annotations.get(keys.PROPAGATED_ANNOTATIONS, "").split(",")
    digests = annotations.get(keys.PROPAGATED_DIGESTS, "").split(",")
    return dict(zip(copied, digests, strict=True)) if len(copied) == len(digests) else {}


def carries_metadata(pod: Pod, wanted: Obj) -> bool:
    """Whether the pod was given these labels and annotations. Admission may change the latter."""
    applied = applied_digests(pod.annotations)
    return all(
        has.get(key) == value
        or keys.is_reserved(key)
        or (part == "annotations" and applied.get(key) == keys.digest(value))
        for part, has in (("labels", pod.labels), ("annotations", pod.annotations))
        for key, value in wanted.get(part, {}).items()
    )
