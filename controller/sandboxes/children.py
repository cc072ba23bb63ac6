"""One pass over a Sandbox's volumes, Pod and Service."""

from collections.abc import Iterator
from contextlib import contextmanager

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.sandboxes import ownership, service, volumes
from sandkeeper.controller.sandboxes import pod as pod_child
from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.objects import Obj, is_deleting, is_true, owns, uid
from sandkeeper.policies.sandboxes.manifests import ChildError, new_pod
from sandkeeper.policies.sandboxes.status import Children
from sandkeeper.policies.states import is_suspended


async def reconcile(cluster: CachedCluster, sandbox: Obj) -> Children:
    owned = cluster.pods_by_owner[uid(sandbox)]
    found = Children(pod_count=len(owned), pod=cluster.pod_of(sandbox) if len(owned) == 1 else None)
    with _reported(found):
        await volumes.ensure(cluster, sandbox)
    if found.pod_count <= 1:
        with _reported(found, of_pod=True):
            if is_suspended(sandbox):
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
        problem = ChildError(str(error))
    except ChildError as error:
        problem = error
    except (TypeError, KeyError, AttributeError) as error:
        # The CRD does not look inside the pod spec, and the webhook may not have seen it.
        problem = ChildError(f"spec.podTemplate.spec is not a pod spec ({error!r})", permanent=True)
    found.error = found.error or problem
    found.pod_failed |= of_pod


async def _run_pod(cluster: CachedCluster, sandbox: Obj, found: Children) -> None:
    if found.pod is None and uid(sandbox) in cluster.stopped:
        raise ChildError("it is past its deadline, so it gets no new pod")
    pod = (
        found.pod
        or await pod_child.find(cluster, sandbox, live=False)
        or await ownership.create(cluster.pods, new_pod(sandbox))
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
