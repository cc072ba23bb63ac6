"""Which stage of its life a Sandbox or a claim is in."""

from sandkeeper.policies import keys
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    condition,
    dig,
    owner,
)


def is_member(sandbox: Obj) -> bool:
    """Whether the Sandbox waits in a pool. A Sandbox that was ever claimed is never a member."""
    pooled = owner(sandbox, "SandboxWarmPool") is not None
    return pooled and keys.CLAIMED_AT not in annotations(sandbox)


def is_suspended(sandbox: Obj) -> bool:
    return sandbox["spec"].get("operatingMode") == "Suspended"


def was_ready(claim: Obj) -> bool:
    return bool(dig(claim, "status", "firstReadyTime")) or keys.FIRST_READY_AT in annotations(claim)


def ready_reason(obj: Obj | None) -> str | None:
    """The reason of the object's Ready condition, if it has one."""
    return dig(condition(obj, "Ready"), "reason")


def is_awaited(claim: Obj) -> bool:
    """Whether a user is waiting for the claim, as one is until it is first Ready."""
    return not was_ready(claim)


def is_job(sandbox: Obj) -> bool:
    """Whether its pod is meant to end. Otherwise only its node can stop it."""
    pod = dig(sandbox, "spec", "podTemplate", "spec")
    ends = dig(pod, "restartPolicy") in ("Never", "OnFailure")
    return ends or dig(pod, "activeDeadlineSeconds") is not None


def restarts_on_use(sandbox: Obj) -> bool:
    """Whether its node has stopped its pod, so that a heartbeat starts another as after a pause."""
    stopped = ready_reason(sandbox) == "PodFailed" and not is_job(sandbox)
    return stopped and not is_suspended(sandbox) and not is_member(sandbox)
