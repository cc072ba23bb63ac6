"""One pass over a Sandbox's volumes, Pod and Service."""

from collections.abc import Iterator
from contextlib import contextmanager

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.sandboxes import ownership, service, volumes
from sandkeeper.controller.sandboxes import pod as pod_child
from sandkeeper.controller.sandboxes.ownership import ChildError
from sandkeeper.kube.client import ApiError
from sandkeeper.kube.resource import key_of
from sandkeeper.policies import pods
from sandkeeper.policies.conditions import PERMANENT, Children
from sandkeeper.policies.objects import Obj, is_deleting, is_true, owns, uid


async def reconcile(cluster: CachedCluster, sandbox: Obj) -> Children:
    owned = cluster.pods_by_owner[uid(sandbox)]
    found = Children(pod_count=len(owned), pod=cluster.pod_of(sandbox) if len(owned) == 1 else None)
    with _reported(found):
        await volumes.ensure(cluster, sandbox)
    if found.pod_count <= 1:
        with _reported(found, of_pod=True):
            if pods.is_suspended(sandbox):
                await _stop_pod(cluster, sandbox, found)
            elif found.pod or not found.error:  # never start on somebody else's volume
                await _run_pod(cluster, sandbox, found)
    with _reported(found):
        found.service = await service.ensure(cluster, sandbox)
    return found


@contextmanager
def _reported(found: Children, *, of_pod: bool = False) -> Iterator[None]:
    """Put a lasting error in status. Races and outages are retried, and Ready does not flap."""
    try:
        yield
        return
    except ApiError as error:
        # A 500 that outlasted the client's resends can last: a webhook for pods may be down.
        if not error.refused and error.status != 500:
            raise
        message = str(error)
    except ChildError as error:
        message = str(error)
    except (TypeError, KeyError, AttributeError) as error:
        # The CRD does not look inside the pod spec, and the webhook may not have seen it.
        message = f"{PERMANENT}spec.podTemplate.spec is not a pod spec ({error!r})"
    found.error = found.error or message
    found.pod_failed |= of_pod


async def _run_pod(cluster: CachedCluster, sandbox: Obj, found: Children) -> None:
    pod = (
        found.pod
        or await pod_child.find(cluster, sandbox, live=False)
        or await ownership.create(cluster.pods, pod_child.build(sandbox))
    )
    if owns(sandbox, pod):
        found.pod = pod
    else:
        found.foreign_pod = True
    found.pod = await pod_child.keep_in_step(cluster, sandbox, pod)


async def _stop_pod(cluster: CachedCluster, sandbox: Obj, found: Children) -> None:
    confirmed = is_true(sandbox, "Suspended")
    pod = found.pod or await pod_child.find(cluster, sandbox, live=not confirmed)
    if pod is None:
        return
    if not owns(sandbox, pod):
        found.foreign_pod = True
        return
    found.pod = pod
    if not is_deleting(pod):
        await cluster.sandboxes.require_unchanged(sandbox)  # it may have been resumed since
        await cluster.pods.delete(pod)


def remains(cluster: CachedCluster, sandbox: Obj) -> tuple[list[Obj], Obj | None]:
    """The Pods and the Service that an expired Sandbox still has to lose."""
    running = [pod for pod in cluster.pods_by_owner[uid(sandbox)] if not is_deleting(pod)]
    found = cluster.services.get(key_of(sandbox))
    return running, found if found and owns(sandbox, found) and not is_deleting(found) else None
