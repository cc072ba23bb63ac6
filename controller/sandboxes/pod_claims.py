"""Says why a pod's volumes or devices keep it from a node, where the scheduler does not."""

import time

from sandkeeper.api_resources import EVENTS
from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.lifetime.kept_volumes import pvc_names
from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.pools import pod_claims

# Kubernetes has nearly always made a pod's claims by then, so that few pods cost a request.
_USUAL_SECONDS = 2


async def check(cluster: CachedCluster, sandbox: Sandbox, pod: Pod) -> None:
    """Raise a Refusal that names the obstacle. The reconcile is then repeated until it goes."""
    if pod.node or pod.is_stopped:
        return
    where, ephemeral = pod.namespace, list(cluster.volumes_by_owner[pod.uid])
    if awaited := pod_claims.unmade(sandbox.pod_spec, pod, ephemeral):
        if time.time() - pod.created >= _USUAL_SECONDS:
            query = {"fieldSelector": f"involvedObject.uid={pod.uid}"}
            events = await cluster.client.request("GET", EVENTS.path(where), params=query)
            if refusal := pod_claims.refusal(events["items"]):
                raise Refusal.error(f"the {awaited} {refusal}")
        raise Refusal("DependenciesNotReady", f"Pod waits for the {awaited}")
    own = (cluster.volumes.get((where, each)) for each in pvc_names(cluster, sandbox).values())
    if pod.is_unscheduled and (why := pod_claims.classless([*filter(None, own), *ephemeral])):
        raise Refusal("DependenciesNotReady", why)
