"""What a Pod's status means for its Sandbox."""

from sandkeeper.policies.objects import Obj, condition, dig, is_deleting, is_true

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


def is_unscheduled(obj: Obj | None) -> bool:
    """Whether the scheduler has given it no node. A Sandbox shows its pod's condition."""
    return dig(condition(obj, "PodScheduled"), "status") == "False"


def phase(pod: Obj) -> str:
    return dig(pod, "status", "phase", default="")


def is_finished(pod: Obj) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def addresses(pod: Obj | None) -> list[str]:
    """Its IPs. A pod on its way out has none that anybody should still use."""
    if pod is None or is_deleting(pod):
        return []
    return [entry["ip"] for entry in dig(pod, "status", "podIPs", default=())]


def is_ready(pod: Obj | None) -> bool:
    return bool(pod and addresses(pod) and phase(pod) == "Running" and is_true(pod, "Ready"))


def waiting_reasons(pod: Obj | None) -> list[Obj]:
    """The `reason` and `message` of each container that has not started."""
    statuses = [
        *dig(pod, "status", "initContainerStatuses", default=()),
        *dig(pod, "status", "containerStatuses", default=()),
    ]
    return [waiting for status in statuses if (waiting := dig(status, "state", "waiting"))]


def pull_failure(pod: Obj | None) -> str | None:
    for waiting in waiting_reasons(pod):
        if waiting.get("reason") in _PULL_FAILURES:
            return f"{waiting['reason']}: {waiting.get('message', 'no detail')}"
    return None
