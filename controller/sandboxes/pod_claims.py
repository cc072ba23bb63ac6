"""Says why a pod's volumes or devices keep it from a node, where the scheduler does not."""

import time

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.lifetime.kept_volumes import pvc_names
from sandkeeper.kube.resource import Resource
from sandkeeper.policies import pods
from sandkeeper.policies.objects import Obj, dig, is_deleting, namespace, uid
from sandkeeper.policies.pools import pod_claims
from sandkeeper.policies.sandboxes.manifests import ChildError
from sandkeeper.policies.times import created

_EVENTS = Resource("v1", "Event", "events")
# Kubernetes has nearly always made a pod's claims by then, so that few pods cost a request.
_USUAL_SECONDS = 2


async def check(cluster: CachedCluster, sandbox: Obj, pod: Obj) -> None:
    """Raise a ChildError that names the obstacle. The reconcile is then repeated until it goes."""
    if dig(pod, "spec", "nodeName") or is_deleting(pod) or pods.is_finished(pod):
        return
    where, ephemeral = namespace(pod), list(cluster.volumes_by_owner[uid(pod)])
    if awaited := pod_claims.unmade(sandbox["spec"]["podTemplate"]["spec"], pod, ephemeral):
        if time.time() - created(pod) >= _USUAL_SECONDS:
            query = {"fieldSelector": f"involvedObject.uid={uid(pod)}"}
            events = await cluster.client.request("GET", _EVENTS.path(where), params=query)
            if refusal := pod_claims.refusal(events["items"]):
                raise ChildError(f"the {awaited} {refusal}")
        raise ChildError(f"Pod waits for the {awaited}", "DependenciesNotReady")
    own = (cluster.volumes.get((where, each)) for each in pvc_names(cluster, sandbox).values())
    if pods.is_unscheduled(pod) and (why := pod_claims.classless([*filter(None, own), *ephemeral])):
        raise ChildError(why, "DependenciesNotReady")
