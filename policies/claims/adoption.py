"""Which warm member a claim gets."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from sandkeeper.policies import pods
from sandkeeper.policies.objects import Obj, dig, is_deleting, is_true, name, owner
from sandkeeper.policies.pools.plan import strategy
from sandkeeper.policies.pools.template import TemplateRevision
from sandkeeper.policies.states import is_member, is_suspended
from sandkeeper.policies.times import created

# The taints of a node that is about to be drained or shut down, often with no cordon.
_LEAVING = (
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",  # before Karpenter 1.0
    "ToBeDeletedByClusterAutoscaler",
    "node.kubernetes.io/out-of-service",
    "node.cloudprovider.kubernetes.io/shutdown",
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/",
)


class Candidate(NamedTuple):
    created: float
    name: str
    node: str
    has_ip: bool
    ready: bool
    outdated: bool = False
    crashing: bool = False
    restarted: bool = False


class Node(NamedTuple):
    healthy: bool
    claimed: int


def candidate(sandbox: Obj, pod: Obj | None) -> Candidate | None:
    """The member as a claim sees it, or None if no claim may have it."""
    if not is_member(sandbox) or is_deleting(sandbox) or is_suspended(sandbox):
        return None
    if is_true(sandbox, "Finished") or (pod and (is_deleting(pod) or pods.is_finished(pod))):
        return None
    problem = pods.container_problem(pod)
    return Candidate(
        created(sandbox),
        name(sandbox),
        node=dig(pod, "spec", "nodeName", default=""),
        has_ip=bool(dig(sandbox, "status", "podIPs") and pods.addresses(pod)),
        ready=is_true(sandbox, "Ready") and pods.is_ready(pod),
        crashing=bool(problem and problem.crashing),
        # With no readiness probe, a container that crashes in a loop is Ready between two crashes.
        restarted=bool(pods.container_restarts(pod)),
    )


def under_strategy(
    member: Candidate, sandbox: Obj, pool: Obj, current: TemplateRevision | None
) -> Candidate | None:
    """The candidate as the pool's update strategy sees it, or None if that forbids adopting it."""
    if current and current.lacks_setup(sandbox):
        return None
    if strategy(pool) == "OnReplenish" or not current or not current.is_outdated(sandbox):
        return member
    return None if strategy(pool) == "Recreate" else member._replace(outdated=True)


def choose(
    candidates: Iterable[Candidate], node: Callable[[str], Node], *, current_first: bool = False
) -> Candidate | None:
    """The best of the members that have an IP. `rank` lists the preferences, strongest first."""

    def rank(member: Candidate) -> tuple[float | str, ...]:
        healthy, claimed = node(member.node)
        return (
            member.crashing,
            not member.ready,
            not healthy,
            member.restarted,
            current_first and member.outdated,
            claimed if member.ready else 0,
            member.created,
            member.name,
        )

    return min((member for member in candidates if member.has_ip), key=rank, default=None)


def is_healthy(node: Obj) -> bool:
    taints = dig(node, "spec", "taints", default=())
    leaving = any(taint["key"].startswith(_LEAVING) for taint in taints)
    return is_true(node, "Ready") and not dig(node, "spec", "unschedulable") and not leaving


def network_deadline(claim: Obj, seen_at: float, seconds: float) -> float:
    """Until when the claim waits for a member to get its IP, before it starts cold."""
    return min(created(claim), seen_at) + seconds


def occupied_node(sandbox: Obj) -> str | None:
    """The node on which this counts as a claimed, running Sandbox."""
    stopped = is_deleting(sandbox) or is_suspended(sandbox) or is_true(sandbox, "Finished")
    if stopped or not owner(sandbox, "SandboxClaim"):
        return None
    return dig(sandbox, "status", "nodeName")
