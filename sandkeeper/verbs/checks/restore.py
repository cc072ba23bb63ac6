"""Claims that a restore from a backup has parted from their Sandboxes.

A restore gives every object a new UID, and drops the owner references. The controller never joins
such a pair by itself, because a tenant could write a claim that names somebody else's Sandbox.
"""

import json
from collections import defaultdict
from collections.abc import Iterator

from sandkeeper.policies import keys
from sandkeeper.policies.claims.status import recorded_key
from sandkeeper.policies.kinds import Claim, Sandbox
from sandkeeper.policies.objects import Obj, owner_reference
from sandkeeper.takeover.checks import Finding
from sandkeeper.verbs.cluster import CLAIM, SANDBOX, Cluster


def parted_claims(cluster: Cluster, everywhere: bool) -> Iterator[Finding]:
    sandboxes: list[Sandbox] = cluster.visible(SANDBOX, everywhere)
    owners = {each.owner_uid for each in sandboxes}
    wanting: dict[tuple[str, str], list[Claim]] = defaultdict(list)  # by the Sandbox's name
    claims: list[Claim] = cluster.visible(CLAIM, everywhere)
    for claim in claims:
        if claim.uid not in owners and not claim.is_over:
            wanting[claim.namespace, recorded_key(claim)[1]].append(claim)
    for sandbox in filter(_lost_its_claim, sandboxes):
        claims = wanting[sandbox.key]
        if recorded := sandbox.annotations.get(keys.CLAIM_NAME):
            claims = [claim for claim in claims if claim.name == recorded]
        for claim in claims:
            rivals = f", and {len(claims)} claims name it" if len(claims) > 1 else ""
            yield Finding(
                f"{claim.namespace}/{claim.name}",
                f"its Sandbox {sandbox.name} has no owner, as after a restore{rivals}",
                "make sure that this claim is the one that had it, since the Sandbox will end "
                f"with the claim, and then run `{_joining(cluster, claim, sandbox)}`",
                blocks=False,
            )


def _lost_its_claim(sandbox: Sandbox) -> bool:
    was_claimed = keys.CLAIMED_AT in sandbox.annotations or keys.CLAIM_UID in sandbox.labels
    return was_claimed and not sandbox.controller and not sandbox.is_deleting


def _joining(cluster: Cluster, claim: Claim, sandbox: Sandbox) -> str:
    """The command. Its patch names the Sandbox's UID, so it fails on a later one of that name."""
    others = sandbox.owners
    reference = owner_reference(claim)
    path, value = ("/-", reference) if others else ("", [reference])
    patch: list[Obj] = [
        {"op": "test", "path": "/metadata/uid", "value": sandbox.uid},
        {"op": "add", "path": f"/metadata/ownerReferences{path}", "value": value},
    ]
    if sandbox.labels:
        label = keys.CLAIM_UID.replace("/", "~1")
        patch.append({"op": "add", "path": f"/metadata/labels/{label}", "value": claim.uid})
    target = "-n", sandbox.namespace, "patch", "sandboxes.agents.x-k8s.io", sandbox.name
    return cluster.kubectl(*target, "--type=json", "-p", json.dumps(patch, separators=(",", ":")))
