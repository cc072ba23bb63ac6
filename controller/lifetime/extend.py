"""The `extend-by` annotation: one write sets the new deadline and takes the request off.

A claim and its Sandbox can both be asked at once, and each answer depends on the other object. So
each side reads the other live, and while the claim has a request, its pass takes both in turn.
"""

import time

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.kube.store import Store
from sandkeeper.policies import conditions, keys
from sandkeeper.policies.lifetime import ttl
from sandkeeper.policies.objects import Obj, annotations, is_deleting
from sandkeeper.policies.times import format_time


async def extend_sandbox(cluster: CachedCluster, sandbox: Obj, claim: Obj | None) -> Obj:
    if keys.EXTEND_BY not in annotations(sandbox):
        return sandbox
    if claim:
        if keys.EXTEND_BY in annotations(claim) and not is_deleting(claim):
            return sandbox  # the change to the claim wakes it
        await cluster.claims.require_unchanged(claim)
    return await _settle_sandbox(cluster, sandbox, claim)


async def extend_claim(cluster: CachedCluster, claim: Obj, sandbox: Obj | None) -> Obj:
    if keys.EXTEND_BY not in annotations(claim):
        return claim
    target = _target(claim, None)
    if sandbox and not isinstance(target, ValueError):
        await cluster.sandboxes.require_unchanged(sandbox)
        if keys.EXTEND_BY in annotations(sandbox):
            sandbox = await _settle_sandbox(cluster, sandbox, claim)
        behind = not conditions.readiness(sandbox) and not is_deleting(sandbox)
        if behind and "ttl" not in claim["spec"]:
            return claim  # it extends the Sandbox's expiry, and the new one wakes it
        target = await _pass_on(cluster, claim, sandbox, target)
    return await _settle(cluster, cluster.claims, claim, target)


async def _settle_sandbox(cluster: CachedCluster, sandbox: Obj, claim: Obj | None) -> Obj:
    return await _settle(cluster, cluster.sandboxes, sandbox, _target(sandbox, claim))


async def _pass_on(cluster: CachedCluster, claim: Obj, sandbox: Obj, target: float) -> float:
    """The claim's ttl stops a template's timer, but not one that somebody gave the Sandbox."""
    timer, _ = ttl.own_timer(sandbox, time.time(), claim)
    if not (timer and timer.source == "Spec" and timer.at):
        return target
    # The write to the claim comes second and may be repeated. It moves the generation on.
    request = f"{claim['metadata']['generation']}:{annotations(claim)[keys.EXTEND_BY]}"
    if annotations(sandbox).get(keys.EXTENDED_FOR) == request:
        return timer.at
    if timer.at < target:
        noted = {"metadata": {"annotations": {keys.EXTENDED_FOR: request}}}
        await cluster.sandboxes.patch(sandbox, noted | _shutdown_at(target))
    return target


def _target(obj: Obj, claim: Obj | None) -> float | ValueError:
    try:
        return ttl.extended_deadline(obj, time.time(), claim)
    except ValueError as error:
        return error


def _shutdown_at(target: float) -> Obj:
    return {"spec": {"ttl": {"shutdownAt": format_time(target)}}}


async def _settle(
    cluster: CachedCluster, store: Store, obj: Obj, target: float | ValueError
) -> Obj:
    taken_off = {"metadata": {"annotations": {keys.EXTEND_BY: None}}}
    if isinstance(target, ValueError):
        obj = await store.patch(obj, taken_off)
        cluster.events.record(obj, "ExtensionRefused", f"{keys.EXTEND_BY}: {target}", warning=True)
    else:
        obj = await store.patch(obj, taken_off | _shutdown_at(target))
        cluster.events.record(obj, "Extended", f"Extended until {format_time(target)}")
    return obj
