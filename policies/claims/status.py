"""What a claim's status says. Its reasons and messages are protocol."""

from sandkeeper.policies import kept_volumes, keys, pods, setup
from sandkeeper.policies.conditions import (
    FINAL_REASONS,
    Condition,
    configuration_error,
    copied,
    not_ready,
    readiness,
    stamped,
)
from sandkeeper.policies.lifetime.deadline import Deadline
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    compact,
    condition,
    dig,
    is_deleting,
    is_true,
    name,
    owner,
)
from sandkeeper.policies.states import ready_reason
from sandkeeper.policies.times import format_time

# The SDK's call looks like any other claim's creation, so nothing tells us that somebody waits.
_HOW_TO_WAKE = (
    "a request through the gateway or `sandkeeper resume` wakes it. In the SDK use get_sandbox, "
    "since create_sandbox(adopt_existing=True) only waits"
)


def claim_ready(sandbox: Obj, pod: Obj | None) -> Condition:
    """A bound claim's Ready: its Sandbox's, and what holds its pod up, if something does."""
    stored = condition(sandbox, "Ready")
    if stored is None:
        return not_ready("SandboxNotReady", "Sandbox is not ready")
    ready = Condition.of(stored)
    if ready.reason == "SandboxExpired":
        message = "Underlying Sandbox resource has expired independently of the Claim."
        return ready._replace(message=message)
    if (error := configuration_error(sandbox)) is not None:
        return not_ready("InvalidConfiguration", error)
    if ready.reason == "DependenciesNotReady" and (obstacle := _obstacle(pod)):
        return ready._replace(message=f"{ready.message}; {obstacle}")
    if ready.reason == "SandboxSuspended" and keys.PAUSED_BY in annotations(sandbox):
        return ready._replace(message=f"{ready.message}; {_HOW_TO_WAKE}")
    return ready


def _obstacle(pod: Obj | None) -> str | None:
    scheduled = condition(pod, "PodScheduled")
    if scheduled and pods.is_unscheduled(pod):
        return f"waiting for a node: {scheduled.get('message') or scheduled.get('reason')}"
    return pods.pull_failure(pod)


def claim_expired(claim: Obj, end: Deadline, *, foreign: bool) -> Condition:
    before = condition(claim, "Ready")
    if before and before["reason"] == "ClaimExpired":
        return Condition.of(before)
    if end.cause == "ReadyTimeout":
        seconds = claim["spec"]["readyTimeoutSeconds"]
        cause = dig(before, "message", default="no Sandbox was bound")
        return not_ready("ClaimExpired", f"Claim expired. Not Ready after {seconds} s: {cause}")
    if foreign:
        detail = "A Sandbox of its name is not owned by this claim; deletion skipped."
        return not_ready("ClaimExpired", f"Claim expired. {detail}")
    return not_ready("ClaimExpired", "Claim expired. Sandbox cleanup initiated.")


def recorded_sandbox(claim: Obj) -> str:
    """The name of the Sandbox that the claim had. A restore from a backup can lose its status."""
    stamped_name = annotations(claim).get(keys.SANDBOX_NAME)
    return dig(claim, "status", "sandbox", "name") or stamped_name or name(claim)


def observed_ready(
    claim: Obj, sandbox: Obj | None, pod: Obj | None, recorded: Obj | None = None
) -> Condition:
    """The Ready condition of a claim that met no problem of its own.

    `recorded` is the Sandbox that has the name from `recorded_sandbox`, whoever owns it.
    """
    if sandbox is None and recorded and not owner(recorded) and not is_deleting(recorded):
        # The two are never joined unasked: a tenant could forge a claim for another's Sandbox.
        return not_ready(
            "SandboxMissing",
            f'Sandbox "{name(recorded)}" exists but has no owner, as after a restore from a '
            "backup; `sandkeeper doctor` prints the command that joins it to this claim",
        )
    if sandbox is None or is_deleting(sandbox):
        return not_ready("SandboxMissing", "Sandbox does not exist")
    ready = setup.shown_on_claim(claim_ready(sandbox, pod), claim)
    if awaits_setup(sandbox, pod):
        return not_ready("DependenciesNotReady", "Pod is not set up for the claim yet")
    # An early record can pair a new pod's setup with the status that a member had for its last pod.
    unconfirmed = turns_ready(claim, ready) or setup.is_just_adopted(sandbox)
    if unconfirmed and dig(sandbox, "status", "podIPs") != pods.addresses(pod):
        return not_ready("DependenciesNotReady", "Sandbox does not show its pod's address yet")
    if turns_ready(claim, ready) and (missing := _missing_for_ready(claim, sandbox, pod)):
        return not_ready("DependenciesNotReady", missing)
    return ready


def _missing_for_ready(claim: Obj, sandbox: Obj, pod: Obj | None) -> str | None:
    """What the claim asks for that a Ready Sandbox lacks, since its Ready can be the older."""
    if not pods.carries_metadata(pod, claim["spec"].get("additionalPodMetadata", {})):
        return "Pod does not carry additionalPodMetadata yet"
    # Binding changes the Sandbox's spec. Its status for that spec follows the marking of its PVCs.
    if kept_volumes.keep_seconds(sandbox) and not readiness(sandbox):
        return "Volumes are not marked to be kept yet"
    record = dig(sandbox, "status", "setup", default={})
    # A Ready Sandbox with a message has a failed update, and goes on with its earlier files.
    if setup.applies(sandbox) and not setup.is_current(record, claim) and "message" not in record:
        return "Pod is not set up for the claim's last edit yet"
    return None


def copied_conditions(claim: Obj, sandbox: Obj | None) -> list[Condition | None]:
    return [copied(sandbox or claim, "Finished"), copied(sandbox, "Expiring")]


def awaits_setup(sandbox: Obj, pod: Obj | None) -> bool:
    """Whether the Sandbox's Ready is left over from its time as a member, or from its last pod."""
    return not setup.is_done(sandbox, dig(pod, "metadata", "uid")) and is_true(sandbox, "Ready")


def turns_ready(claim: Obj, ready: Condition) -> bool:
    return ready.status == "True" and not is_true(claim, "Ready")


def turns_final(claim: Obj, ready: Condition) -> bool:
    """Whether the claim is about to show a reason on which clients give up."""
    return ready.reason in FINAL_REASONS and ready.reason != ready_reason(claim)


def claim_status(
    claim: Obj, sandbox: Obj | None, wanted: list[Condition | None], now: float, *, keep: bool
) -> Obj:
    """The claim's status without its deadlines.

    With `keep`, the status still names a Sandbox that is gone. That name shows that the claim was
    bound, which stops it from getting a second, empty Sandbox.
    """
    stored = stamped(wanted, claim, now)
    ready_now = format_time(now) if stored[0]["status"] == "True" else None
    bound = dig(claim, "status", "sandbox", "name") if keep else None
    limit = dig(claim, "status", "concurrency", default={})
    binding = {
        "name": name(sandbox) if sandbox else bound,
        "podIPs": dig(sandbox, "status", "podIPs"),
        "serviceFQDN": dig(sandbox, "status", "serviceFQDN"),
    }
    return compact(
        {
            "conditions": stored,
            "sandbox": compact(binding),
            "restore": dig(claim, "status", "restore"),
            "firstReadyTime": dig(claim, "status", "firstReadyTime", default=ready_now),
            "podReplacements": dig(sandbox or claim, "status", "podReplacements"),
            "concurrency": dig(sandbox, "status", "concurrency")
            if "refusedTime" not in limit
            else limit,
            "containerRestarts": dig(sandbox, "status", "containerRestarts"),
            "setup": dig(sandbox, "status", "setup"),
        }
    )
