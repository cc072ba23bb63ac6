"""A Sandbox's Pod: made from its template, with its metadata kept in step."""

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.sandboxes.manifests import owned_metadata
from sandkeeper.policies.sandboxes.pod_metadata import propagated


async def find(cluster: CachedCluster, sandbox: Sandbox, *, live: bool) -> Pod | None:
    """The Pod that has this Sandbox's pod name, whoever owns it.

    The cache holds only pods with Sandkeeper's label. With `live`, the API server is asked too.
    """
    recorded = sandbox.annotations.get(keys.POD_NAME, sandbox.name)
    for pod_name in dict.fromkeys([recorded, sandbox.name]):
        key = sandbox.namespace, pod_name
        pod = cluster.pods.get(key)
        if pod is None and (live or pod_name != sandbox.name):
            pod = await cluster.pods.read(key)
        if pod:
            return pod
    return None


async def keep_in_step(cluster: CachedCluster, sandbox: Sandbox, pod: Pod) -> Pod:
    metadata = propagated(sandbox, owned_metadata(sandbox, pod, "pod"))
    return await cluster.pods.update(pod, pod | {"metadata": metadata})
