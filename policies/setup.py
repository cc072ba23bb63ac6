"""`claimSetup`: what it adds to a pod, and whether a pod has been set up for its claim."""

from sandkeeper.policies.objects import Obj, dig, owner


def applies(sandbox: Obj) -> bool:
    """Whether the Sandbox's pods are set up. A member, or a Sandbox with no claim, has no files."""
    return "claimSetup" in sandbox["spec"] and owner(sandbox, "SandboxClaim") is not None


def is_done(sandbox: Obj, pod_uid: str | None) -> bool:
    """Whether this pod of the Sandbox has been set up, or needs no setup.

    A member's Ready outlasts its adoption for a moment, so Ready alone does not say this.
    """
    if not applies(sandbox):
        return True
    return pod_uid is not None and dig(sandbox, "status", "setup", "podUID") == pod_uid
