"""Carries out deadlines. Only this and `overdue` end or pause a sandbox that is in use.

The cache only suggests. Whatever a deadline depends on is either read live and found unchanged, or
is the object written, under a precondition on the version that was checked. Any difference raises
Conflict, and the next reconcile decides again.
"""

import asyncio
import time

import structlog

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.lifetime.clock import wait_for_server
from sandkeeper.controller.lifetime.kept_volumes import keep_before
from sandkeeper.controller.metrics import counters as metrics
from sandkeeper.controller.metrics.endings import caused_by
from sandkeeper.kube.resource import key_of
from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Claim, Sandbox
from sandkeeper.policies.lifetime.deadline import Deadline, DeadlineInputs, propagation
from sandkeeper.policies.objects import Obj, dig, owner, uid
from sandkeeper.policies.times import format_time, read_time

log = structlog.get_logger()


def shortly(deadline: Deadline, now: float) -> float:
    """When to look again at a deadline that has to wait: the longer overdue, the less often."""
    return now + min(max(now - deadline.at, 0.05), 6)


async def end_sandbox(
    cluster: CachedCluster, inputs: DeadlineInputs, deadline: Deadline
) -> float | None:
    """Return when to try again, if it has to wait."""
    sandbox, claim = inputs.sandbox, inputs.claim
    if deadline.action == "Expire":
        return await _strip(cluster, sandbox, deadline)
    if later := await wait_for_server(cluster.sandboxes, sandbox, deadline.at):
        return later
    await check_policies(cluster, inputs, deadline)
    if deadline.action != "Pause":
        await keep_before(cluster, sandbox, deadline)
    if deadline.proven_until is not None and deadline.proven_until < time.time():
        return time.time()  # the reads took so long that the user may be back

    if deadline.action == "Pause":
        if claim:
            await cluster.claims.require_unchanged(claim)
        marked = {"annotations": {keys.PAUSED_BY: deadline.origin}}
        await cluster.sandboxes.patch(
            sandbox, {"metadata": marked, "spec": {"operatingMode": "Suspended"}}
        )
    elif claim and not claim.is_deleting and deadline.cause != "ShutdownTime":
        shown = read_time(claim.expiry_time)
        if deadline.cause == "TTL" and shown and shown > time.time():
            return time.time() + 1  # nothing goes before the time that its own status shows
        await cluster.sandboxes.require_unchanged(sandbox)
        # Garbage collection does the rest.
        with caused_by(cluster, sandbox, deadline):
            await cluster.claims.delete(claim, propagation(deadline, claim, sandbox))
    else:
        with caused_by(cluster, sandbox, deadline):
            await cluster.sandboxes.delete(sandbox, propagation(deadline, sandbox))
    told = [sandbox, claim] if claim else [sandbox]
    announce(cluster, told, deadline, sandbox.activity.get("lastActivity"))
    return None


async def check_policies(
    cluster: CachedCluster, inputs: DeadlineInputs, deadline: Deadline
) -> None:
    """Raise Conflict if a policy, the namespace or the pod behind the deadline has changed."""
    sources = {deadline.source}
    if deadline.cause == "Idle":  # any of them may have lent its probe
        held = inputs.sandbox.policies
        sources |= {f"Policy/{terms['name']}" for terms in held}
    reads = [
        cluster.sandbox_policies.require_unchanged(policy, "generation")
        for policy in inputs.policies
        if f"Policy/{policy.name}" in sources
    ]
    if reads or deadline.cause == "Idle":
        reads.append(cluster.namespaces.require_unchanged(inputs.namespace))
    if deadline.cause == "Idle" and inputs.pod:
        reads.append(cluster.pods.require_unchanged(inputs.pod))
    await asyncio.gather(*reads)


async def _strip(cluster: CachedCluster, sandbox: Sandbox, deadline: Deadline) -> float | None:
    running, service = _remains(cluster, sandbox)
    if not running and not service:
        return None
    if later := await wait_for_server(cluster.sandboxes, sandbox, deadline.at):
        return later
    await cluster.sandboxes.require_unchanged(sandbox)
    if service:
        await cluster.services.delete(service)
    for pod in running:
        await cluster.pods.delete(pod)
    announce(cluster, [sandbox], deadline)
    return None


async def end_claim(
    cluster: CachedCluster, claim: Claim, sandbox: Sandbox | None, deadline: Deadline
) -> float | None:
    """Return when to try again, if it has to wait."""
    if deadline.action == "Expire" and (sandbox is None or sandbox.is_deleting):
        return None
    if later := await wait_for_server(cluster.claims, claim, deadline.at):
        return later
    await keep_before(cluster, sandbox, deadline)
    if deadline.action == "Expire" and sandbox:
        await cluster.claims.require_unchanged(claim)
        with caused_by(cluster, sandbox, deadline):
            await cluster.sandboxes.delete(sandbox)
    else:
        if sandbox and deadline.cause == "Finished":
            await cluster.sandboxes.require_unchanged(sandbox)
        with caused_by(cluster, sandbox, deadline):
            await cluster.claims.delete(claim, propagation(deadline, claim, sandbox))
    announce(cluster, [claim], deadline)
    return None


def announce(
    cluster: CachedCluster, told: list[Obj], deadline: Deadline, idle_since: str | None = None
) -> None:
    """Count the deadline, log it and record its Events, once however many paths meet it."""
    if not cluster.announced.is_new([(uid(obj), deadline.at, deadline.action) for obj in told]):
        return
    at, paused = format_time(deadline.at), deadline.action == "Pause"
    namespace, name = key_of(told[0])
    metrics.ended(namespace, deadline)
    claim = (
        name if told[0]["kind"] == "SandboxClaim" else dig(owner(told[0], "SandboxClaim"), "name")
    )
    named = {"kind": told[0]["kind"], "object": f"{namespace}/{name}"}
    log.info("deadline met", **named, claim=claim and f"{namespace}/{claim}", **vars(deadline))
    if deadline.cause == "Idle":
        reason = "Paused" if paused else "DeletedIdle"
        message = (
            f"{'Paused' if paused else 'Deleted'} by {deadline.origin}: idle since {idle_since}"
        )
    elif deadline.cause == "TTL":
        reason, message = "TTLExpired", f"Deleted: the TTL from {deadline.source} ended at {at}"
    elif told[0]["kind"] == "Sandbox":
        reason, message = "SandboxExpired", f"Expired: spec.shutdownTime was {at}"
    elif deadline.action != "Expire" and cluster.settings.claim_events:
        reason, message = "ClaimExpired", f"Deleting Claim (ShutdownPolicy={deadline.action})"
    else:
        return
    for obj in told:
        cluster.events.record(obj, reason, message)


def _remains(cluster: CachedCluster, sandbox: Sandbox) -> tuple[list[Obj], Obj | None]:
    """The Pods and the Service that an expired Sandbox still has to lose."""
    running = [pod for pod in cluster.pods_by_owner[sandbox.uid] if not pod.is_deleting]
    found = cluster.services.get(sandbox.key)
    return running, found if found and sandbox.owns(found) and not found.is_deleting else None
