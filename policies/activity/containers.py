"""Which of a Pod's containers a probe means. A mesh may have put its proxy ahead of them."""

from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.objects import Obj, listed


def _own_positions(sandbox: Sandbox) -> dict[str, int]:
    own = listed(sandbox.pod_spec, "containers")
    return {str(container.get("name")): position for position, container in enumerate(own)}


def own_first(sandbox: Sandbox, pod: Pod) -> list[Obj]:
    """The pod's containers, beginning with those that the Sandbox's template lists."""
    own = _own_positions(sandbox)
    found = pod.spec["containers"] + pod.spec.get("initContainers", [])
    return sorted(found, key=lambda container: own.get(container["name"], len(own)))


def default_container(sandbox: Sandbox, pod: Pod) -> str:
    """Where a `podExec` script runs if the probe names no container."""
    first: str = own_first(sandbox, pod)[0]["name"]
    # An edit of the template does not replace the pod, so the two may have no name in common.
    if first in _own_positions(sandbox) or len(pod.spec["containers"]) == 1:
        return first
    raise ProbeError("the pod has none of its template's containers; set podExec.container")


def named_port(sandbox: Sandbox, pod: Pod, port_name: str) -> int:
    for container in own_first(sandbox, pod):
        for port in container.get("ports", ()):
            if port.get("name") == port_name:
                return int(port["containerPort"])
    raise ProbeError(f'the pod has no port named "{port_name}"')
