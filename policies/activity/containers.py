"""Which of a Pod's containers a probe means. A mesh may have put its proxy ahead of them."""

from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.objects import Obj, dig


def _own_positions(sandbox: Obj) -> dict[str, int]:
    own = dig(sandbox, "spec", "podTemplate", "spec", "containers", default=())
    return {container.get("name"): position for position, container in enumerate(own)}


def own_first(sandbox: Obj, pod: Obj) -> list[Obj]:
    """The pod's containers, beginning with those that the Sandbox's template lists."""
    own = _own_positions(sandbox)
    found = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
    return sorted(found, key=lambda container: own.get(container["name"], len(own)))


def default_container(sandbox: Obj, pod: Obj) -> str:
    """Where a `podExec` script runs if the probe names no container."""
    first = own_first(sandbox, pod)[0]["name"]
    # An edit of the template does not replace the pod, so the two may have no name in common.
    if first in _own_positions(sandbox) or len(pod["spec"]["containers"]) == 1:
        return first
    raise ProbeError("the pod has none of its template's containers; set podExec.container")


def named_port(sandbox: Obj, pod: Obj, port_name: str) -> int:
    for container in own_first(sandbox, pod):
        for port in container.get("ports", ()):
            if port.get("name") == port_name:
                return port["containerPort"]
    raise ProbeError(f'the pod has no port named "{port_name}"')
