"""One word for how a claim or Sandbox is doing."""

from sandkeeper.policies.conditions import FINAL_REASONS
from sandkeeper.policies.objects import Obj, condition, dig, is_deleting

_BY_REASON = {
    "SandboxSuspended": "Suspended",
    "ClaimExpired": "Expired",
    "SandboxExpired": "Expired",
    "PodSucceeded": "Finished",
}


def is_over(ready: Obj) -> bool:
    """Whether a client should stop waiting, given this Ready condition."""
    return ready.get("reason") in FINAL_REASONS | {"SandboxMissing"}


def state(obj: Obj) -> str:
    ready = condition(obj, "Ready") or {}
    if is_deleting(obj):
        return "Terminating"
    if ready.get("status") == "True":
        return "Ready"
    if dig(obj, "status", "activity", "pausedBy"):
        return "Paused"
    return _BY_REASON.get(ready.get("reason", ""), "Failed" if is_over(ready) else "Waiting")
