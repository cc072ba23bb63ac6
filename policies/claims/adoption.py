"""Which warm member a claim gets."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from sandkeeper.policies import pods
from sandkeeper.policies.objects import Obj, dig, is_deleting, is_true, name, owner
from sandkeeper.policies.states import is_member, is_suspended
from sandkeeper.policies.times import created

# How long a claim waits for a member to get its pod IP before it starts cold.
NETWORK_WAIT_SECONDS = 2


class Candidate(NamedTuple):
    created: float
    name: str
    node: str
    has_ip: bool
    ready: bool
    outdated: bool = False


class Node(NamedTuple):
    healthy: bool
    claimed: int


def candidate(sandbox: Obj, pod: Obj | None) -> Candidate | None:
    """The member as a claim sees it, or None if no claim may have it."""
    if not is_member(sandbox) or is_deleting(sandbox) or is_suspended(sandbox):
        return None
    if pod and (is_deleting(pod) or pods.is_finished(pod)):
        return None
    return Candidate(
        created(sandbox),
        name(sandbox),
        node=dig(pod, "spec", "nodeName", default=""),
        has_ip=bool(dig(sandbox, "status", "podIPs") and pods.addresses(pod)),
        ready=is_true(sandbox, "Ready") and pods.is_ready(pod),
    )


def choose(
    candidates: Iterable[Candidate], node: Callable[[str], Node], *, current_first: bool = False
) -> Candidate | None:
    """Ready first, then a healthy node, then the least busy node, then the oldest."""

    def rank(member: Candidate) -> tuple[bool, bool, bool, int, float, str]:
        healthy, claimed = node(member.node)
        return (
            not member.ready,
            not healthy,
            current_first and member.outdated,
            claimed if member.ready else 0,
            member.created,
            member.name,
        )

    return min((member for member in candidates if member.has_ip), key=rank, default=None)


def is_healthy(node: Obj) -> bool:
    return is_true(node, "Ready") and not dig(node, "spec", "unschedulable")


def occupied_node(sandbox: Obj) -> str | None:
    """The node on which this counts as a claimed, running Sandbox."""
    stopped = is_deleting(sandbox) or is_suspended(sandbox) or is_true(sandbox, "Finished")
    if stopped or not owner(sandbox, "SandboxClaim"):
        return None
    return dig(sandbox, "status", "nodeName")
