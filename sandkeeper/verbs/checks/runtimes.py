"""Whether the namespaces that use `runtime` can pull the image that it comes from."""

from collections.abc import Iterator

from sandkeeper import flags
from sandkeeper.policies import keys, runtime
from sandkeeper.policies.kinds import Blueprint, Pod, View
from sandkeeper.policies.objects import dig
from sandkeeper.takeover.checks import Finding
from sandkeeper.verbs.cluster import SANDBOX, Cluster

_CONTROLLERS = "app.kubernetes.io/name=sandkeeper,app.kubernetes.io/component=controller"
_CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_FIX = (
    "add imagePullSecrets for it to the pod spec, or set the chart's runtime.image to a public copy"
)


def image(cluster: Cluster, everywhere: bool) -> Iterator[Finding]:
    """Pods show for certain whether a namespace can pull. With no pod yet, we go by its Secrets."""
    sandboxes = [each for each in cluster.visible(SANDBOX, everywhere) if not each.controller]
    every: list[Blueprint] = [*cluster.visible("SandboxTemplate", everywhere), *sandboxes]
    users = [each for each in every if each.runtime is not None]
    tried = set()
    for namespace in sorted({each.namespace for each in users}):
        pods = cluster.each(f"/api/v1/namespaces/{namespace}/pods", labelSelector=keys.NAME_HASH)
        for status in filter(None, (Pod(pod).container_status(runtime.INSTALLER) for pod in pods)):
            tried.add(namespace)
            if (reason := dig(status, "state", "waiting", "reason")) in _CANNOT_PULL:
                problem = f"its pods cannot pull {status['image']} ({reason})"
                yield Finding(f"Namespace {namespace}", problem, _FIX, blocks=False)
                break
    if untried := [each for each in users if each.namespace not in tried]:
        with cluster.if_allowed("the controller"):
            yield from _without_credentials(cluster, untried)


def _without_credentials(cluster: Cluster, users: list[Blueprint]) -> Iterator[Finding]:
    controller: View
    for controller in cluster.all("Deployment", True, labelSelector=_CONTROLLERS):
        pod = controller.spec["template"]["spec"]
        own, given = pod["containers"][0]["image"], flags.given_in(pod["containers"][0]["args"])
        if not pod.get("imagePullSecrets") or given.get("runtime-image") != own:
            continue
        watched = given.get("watch-namespaces")
        for user in users:
            is_served = not watched or user.namespace in watched.split(",")
            if is_served and not _has_pull_secrets(cluster, user):
                problem = f"it has no imagePullSecrets, and the controller needs some for {own}"
                yield Finding(f"{user.namespace}/{user.name}", problem, _FIX, blocks=False)


def _has_pull_secrets(cluster: Cluster, user: Blueprint) -> bool:
    account = user.pod_spec.get("serviceAccountName") or "default"
    path = f"/api/v1/namespaces/{user.namespace}/serviceaccounts/{account}"
    return bool(user.pod_spec.get("imagePullSecrets") or dig(cluster.get(path), "imagePullSecrets"))
