"""Claims that a restore from a backup has parted from their Sandboxes.

A restore gives every object a new UID, and drops the owner references. The controller never joins
such a pair by itself, because a tenant could write a claim that names somebody else's Sandbox.
"""

import json
from collections import defaultdict
from collections.abc import Iterator

from sandkeeper.policies import keys
from sandkeeper.policies.claims.status import recorded_sandbox
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    dig,
    is_deleting,
    labels,
    name,
    namespace,
    owner,
    owner_reference,
    uid,
)
from sandkeeper.policies.states import ready_reason
from sandkeeper.takeover.checks import Finding
from sandkeeper.verbs.cluster import CLAIM, SANDBOX, Cluster


def parted_claims(cluster: Cluster, everywhere: bool) -> Iterator[Finding]:
    sandboxes = cluster.visible(SANDBOX, everywhere)
    owners = {dig(owner(each), "uid") for each in sandboxes}
    wanting: dict[tuple[str, str], list[Obj]] = defaultdict(list)  # by the Sandbox's name
    for claim in cluster.visible(CLAIM, everywhere):
        ended = is_deleting(claim) or ready_reason(claim) == "ClaimExpired"
        if uid(claim) not in owners and not ended:
            wanting[namespace(claim), recorded_sandbox(claim)].append(claim)
    for sandbox in filter(_lost_its_claim, sandboxes):
        claims = wanting[namespace(sandbox), name(sandbox)]
        if recorded := annotations(sandbox).get(keys.CLAIM_NAME):
            claims = [claim for claim in claims if name(claim) == recorded]
        for claim in claims:
            rivals = f", and {len(claims)} claims name it" if len(claims) > 1 else ""
            yield Finding(
                f"{namespace(claim)}/{name(claim)}",
                f"its Sandbox {name(sandbox)} has no owner, as after a restore{rivals}",
                "make sure that this claim is the one that had it, since the Sandbox will end "
                f"with the claim, and then run `{_joining(cluster, claim, sandbox)}`",
                blocks=False,
            )


def _lost_its_claim(sandbox: Obj) -> bool:
    was_claimed = keys.CLAIMED_AT in annotations(sandbox) or keys.CLAIM_UID in labels(sandbox)
    return was_claimed and not owner(sandbox) and not is_deleting(sandbox)


def _joining(cluster: Cluster, claim: Obj, sandbox: Obj) -> str:
    """The command. Its patch names the Sandbox's UID, so it fails on a later one of that name."""
    others = dig(sandbox, "metadata", "ownerReferences", default=[])
    reference = owner_reference(claim)
    path, value = ("/-", reference) if others else ("", [reference])
    patch: list[Obj] = [
        {"op": "test", "path": "/metadata/uid", "value": uid(sandbox)},
        {"op": "add", "path": f"/metadata/ownerReferences{path}", "value": value},
    ]
    if labels(sandbox):
        label = keys.CLAIM_UID.replace("/", "~1")
        patch.append({"op": "add", "path": f"/metadata/labels/{label}", "value": uid(claim)})
    target = "-n", namespace(sandbox), "patch", "sandboxes.agents.x-k8s.io", name(sandbox)
    return cluster.kubectl(*target, "--type=json", "-p", json.dumps(patch, separators=(",", ":")))
