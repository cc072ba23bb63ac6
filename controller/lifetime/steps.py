"""The two steps that deadlines add to a reconcile.

Before its work, a reconciler asks whether its object has expired. After writing status, it has the
deadlines enforced. That step returns the time at which the object needs its next reconcile.
"""

import time

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.lifetime import actions, extend
from sandkeeper.controller.lifetime.clock import wait_for_server
from sandkeeper.kube.queue import earliest
from sandkeeper.policies.kinds import Claim, Sandbox
from sandkeeper.policies.lifetime.claim import claim_timeline, should_report_expired
from sandkeeper.policies.lifetime.deadline import Deadline, DeadlineInputs, Timeline, shutdown_time


async def sandbox_has_expired(cluster: CachedCluster, sandbox: Sandbox) -> bool:
    """Whether its `shutdownTime` has passed, by our clock and by the API server's."""
    at = shutdown_time(sandbox.spec)
    if at is None or at > time.time():
        return False
    reported = sandbox.ready_reason == "SandboxExpired"
    return reported or not await wait_for_server(cluster.sandboxes, sandbox, at)


async def enforce_sandbox(
    cluster: CachedCluster, inputs: DeadlineInputs, timeline: Timeline, now: float
) -> float | None:
    due = timeline.due(now)
    if due is None:
        return timeline.next_wake(now)
    if due.cause == "ShutdownTime" and inputs.sandbox.ready_reason != "SandboxExpired":
        later: float | None = actions.shortly(due, now)  # clients must see that reason first
    else:
        later = await actions.end_sandbox(cluster, inputs, due)
    return earliest(later, timeline.next_wake(now))


async def claim_expiry(
    cluster: CachedCluster, claim: Claim, sandbox: Sandbox | None
) -> Deadline | None:
    """The deadline for which the claim must show `ClaimExpired`, if one has passed."""
    now = time.time()
    due = claim_timeline(claim, sandbox, now).due(now)
    if due is None or not should_report_expired(claim, due):
        return None
    if claim.ready_reason != "ClaimExpired":
        if await wait_for_server(cluster.claims, claim, due.at):
            return None
        if sandbox and due.cause != "ShutdownTime":
            await cluster.sandboxes.require_unchanged(sandbox)
    return due


async def enforce_claim(
    cluster: CachedCluster, claim: Claim, sandbox: Sandbox | None
) -> float | None:
    if await extend.extend_claim(cluster, claim, sandbox) is not claim:
        return None  # the extension's write brings the next reconcile
    now = time.time()
    timeline = claim_timeline(claim, sandbox, now)
    due = timeline.due(now)
    if due is None:
        return timeline.next_wake(now)
    if should_report_expired(claim, due) and claim.ready_reason != "ClaimExpired":
        return actions.shortly(due, now)  # clients must see that reason first
    return earliest(await actions.end_claim(cluster, claim, sandbox, due), timeline.next_wake(now))
