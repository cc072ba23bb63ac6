"""Brings a Sandbox's volumes, Pod and Service in line with its spec."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.concurrency import Concurrency
from sandkeeper.controller.lifetime.kept_volumes import pvc_names
from sandkeeper.controller.sandboxes import pod as pod_child
from sandkeeper.controller.sandboxes import pod_claims, service, volumes
from sandkeeper.controller.sandboxes.history import PodHistory
from sandkeeper.kube.errors import ApiError
from sandkeeper.policies import keys, pods
from sandkeeper.policies.activity.clock import new_heartbeats
from sandkeeper.policies.conditions import blames_object, configuration_error, readiness
from sandkeeper.policies.kept_volumes import is_restoring
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.pools import isolation
from sandkeeper.policies.sandboxes import recreation
from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.sandboxes.manifests import new_pod
from sandkeeper.policies.sandboxes.replacements import lasting_end
from sandkeeper.policies.sandboxes.status import Children, has_started


async def reconcile(
    cluster: CachedCluster, sandbox: Sandbox, history: PodHistory, concurrency: Concurrency
) -> Children:
    owned = cluster.pods_by_owner[sandbox.uid]
    found = Children(pod_count=len(owned), pod=cluster.pod_of(sandbox) if len(owned) == 1 else None)
    if backoff := history.backoffs.pop(sandbox.uid, None):
        backoff = recreation.observed(backoff, sandbox, found.pod, time.time())
        if backoff.delay:
            history.backoffs[sandbox.uid] = backoff
    done = lasting_end(sandbox, None, history.losses.get(sandbox.uid))
    if not (found.pod_count or sandbox.is_member or sandbox.is_suspended or done):
        found.limit = concurrency.ask(sandbox)
    elif found.pod and (limit := concurrency.excess(sandbox)):
        if not found.pod.is_deleting:
            await cluster.pods.delete(found.pod)
        found.limit, found.pod = limit, None
    if found.limit and readiness(sandbox) and (error := configuration_error(sandbox)):
        # A place would not help. Two such Sandboxes would pass one back and forth for ever.
        found.limit, found.error = None, Refusal.invalid(error)
        found.pod_failed = bool(sandbox.condition("PodScheduled"))
    with _reported(found):
        await volumes.ensure(cluster, sandbox, has_pod=bool(owned))
    if found.pod_count <= 1 and not found.limit:
        with _reported(found, of_pod=True):
            if sandbox.is_suspended:
                await _stop_pod(cluster, sandbox, found)
            elif recreation.should_recreate(sandbox, found.pod):
                await _delete_failed_pod(cluster, sandbox, found, history)
            elif found.pod and _is_asked_back(cluster, sandbox, found.pod):
                await cluster.pods.delete(found.pod)
            elif found.pod or not found.error:
                # After an error with a volume no pod is created: the volume may be somebody else's.
                await _run_pod(cluster, sandbox, found, history)
    if found.pod and not sandbox.is_suspended:
        with _reported(found):
            await pod_claims.check(cluster, sandbox, found.pod)
    with _reported(found):
        found.service = await service.ensure(cluster, sandbox)
    found.loss = history.losses.get(sandbox.uid)
    return found


async def record_volumes(
    cluster: CachedCluster, sandbox: Sandbox, found: Children | None
) -> Sandbox:
    """Call before the status is written, since Ready promises that the volumes will be kept."""
    if not sandbox.volumes or sandbox.is_member:
        return sandbox
    if not is_restoring(sandbox) or (found and has_started(sandbox, found)):
        with _reported(found or Children()):
            return await volumes.record(cluster, sandbox)
    return sandbox


def _is_asked_back(cluster: CachedCluster, sandbox: Sandbox, pod: Pod) -> bool:
    stopped = pod.is_finished and not pod.is_deleting and sandbox.restarts_on_use
    return stopped and bool(new_heartbeats(sandbox, cluster.claim_of(sandbox)))


@contextmanager
def _reported(found: Children, *, of_pod: bool = False) -> Iterator[None]:
    """Keep a lasting error for the Sandbox's status.

    A lost race or a brief outage is raised instead. The reconcile is then retried with no change of
    status, so that a Ready Sandbox stays Ready.
    """
    try:
        yield
        return
    except ApiError as error:
        # The client has already resent after a 500, so it may last, as when a pod webhook is down.
        if not error.refused and error.status != 500:
            raise
        invalid = blames_object(error.status, str(error))
        problem = Refusal.invalid(str(error)) if invalid else ChildError(str(error))
    except ChildError as error:
        problem = error
    found.error = found.error or problem
    found.pod_failed |= of_pod


async def _run_pod(
    cluster: CachedCluster, sandbox: Sandbox, found: Children, history: PodHistory
) -> None:
    ended = not found.pod and lasting_end(sandbox, None, history.losses.get(sandbox.uid))
    if ended and not sandbox.is_true("Finished"):
        # A pod also leaves the cache when somebody takes its label off.
        live = await pod_child.find(cluster, sandbox, live=True)
        found.pod = live if live and sandbox.owns(live) else None
    if found.pod is None:
        if sandbox.uid in cluster.stopped:
            raise Refusal.error("it is past its deadline, so it gets no new pod")
        if ended:
            return
        backoff = history.backoffs.get(sandbox.uid)
        if backoff and backoff.not_before > time.time():
            found.recreate_at = backoff.not_before
            return
        if barred := cluster.pod_obstacle(sandbox):
            raise Refusal.error(barred.message, isolation.REASON)  # never final: its spec is sound
    pod = (
        found.pod
        or await pod_child.find(cluster, sandbox, live=False)
        or await _create_pod(cluster, sandbox, found)
    )
    if sandbox.owns(pod):
        found.pod = pod
    else:
        found.foreign_pod = True
    found.pod = await pod_child.keep_in_step(cluster, sandbox, pod)


async def _create_pod(cluster: CachedCluster, sandbox: Sandbox, found: Children) -> Pod:
    """Return the pod that has the Sandbox's name afterwards, which may be somebody else's."""
    found.pod_refused = True
    pod = await cluster.pods.create(new_pod(sandbox, pvc_names(cluster, sandbox)))
    found.pod_refused = False
    is_new = sandbox.owns(pod) and keys.NAME_HASH in pod.labels
    if is_new and cluster.settings.sandbox_events and not sandbox.is_member:
        cluster.events.record(sandbox, "SandboxPodCreated", f'Created Pod "{pod.name}"')
    return pod


async def _delete_failed_pod(
    cluster: CachedCluster, sandbox: Sandbox, found: Children, history: PodHistory
) -> None:
    """The pod's deletion wakes the Sandbox, and that reconcile waits out the back-off."""
    pod = found.pod
    if pod is None or pod.is_terminating:
        return
    await cluster.sandboxes.require_unchanged(sandbox)  # its policy may be `Retain` by now
    await cluster.pods.delete(pod)
    earlier = history.backoffs.get(sandbox.uid, recreation.Backoff())
    backoff = history.backoffs[sandbox.uid] = recreation.after_failure(earlier, time.time())
    if cluster.settings.sandbox_events:
        cause = pods.stop_cause(pod)
        failed = f"Pod failed ({cause.reason})" if cause else "Pod failed"
        cluster.events.record(
            sandbox, "PodRecreating", f"{failed}; a new one follows in {backoff.delay} s"
        )


async def _stop_pod(cluster: CachedCluster, sandbox: Sandbox, found: Children) -> None:
    confirmed = sandbox.is_true("Suspended")
    pod = found.pod or await pod_child.find(cluster, sandbox, live=not confirmed)
    if pod is None:
        return
    if not sandbox.owns(pod):
        found.foreign_pod = True
        return
    found.pod = pod
    if not pod.is_deleting:
        await cluster.sandboxes.require_unchanged(sandbox)  # it may have been resumed since
        await cluster.pods.delete(pod)
