"""What `explain` says about a claim or Sandbox that waits for a concurrency limit."""

from collections.abc import Iterator

from sandkeeper.policies import concurrency
from sandkeeper.policies.kinds import Claim, Timed
from sandkeeper.policies.objects import Obj
from sandkeeper.verbs.cluster import CLAIM, SANDBOX, Cluster


def gather(cluster: Cluster, claim: Claim | None, named: Timed) -> Obj | None:
    """The limit, and how many are ahead. Status omits that number, which often changes."""
    if named.ready_reason != concurrency.REASON:
        return None
    others: list[Timed] = []
    for kind in (CLAIM, SANDBOX):
        with cluster.if_allowed(f"the {kind} objects that may be ahead of it"):
            # A claimed Sandbox waits in its claim's position, and the claim shows that too.
            others += [each for each in cluster.all(kind) if not each.owner("SandboxClaim")]
    waiter = (claim or named) | {"status": named.status}
    return named.limit | {"ahead": concurrency.ahead_of(waiter, others)}


def render(waiting: Obj | None) -> Iterator[str]:
    if waiting:
        yield {0: "it is next", 1: "1 is ahead of it"}.get(
            waiting["ahead"], f"{waiting['ahead']} are ahead of it"
        )
