"""Pools, policies and sandboxes that need a person."""

import time
from collections.abc import Iterator

from sandkeeper.policies.activity.clock import is_failing
from sandkeeper.policies.kinds import Claim, Policy, Pool, Sandbox, View
from sandkeeper.policies.objects import dig, name
from sandkeeper.policies.pools import isolation
from sandkeeper.policies.pools.pod_claims import NO_CLASS
from sandkeeper.takeover.checks import Finding
from sandkeeper.verbs import text
from sandkeeper.verbs.cluster import CLAIM, POLICY, POOL, SANDBOX, Cluster
from sandkeeper.verbs.states import state

_UNSERVED_SECONDS = 60
_STUCK_SECONDS = 600
_UNSERVED = "the controller has never answered it"
_SERVE = "see that a controller leads, and that operator.watchNamespaces has this namespace"
_POOL_FIXES = {
    "TemplateNotFound": "create the template, or correct spec.sandboxTemplateRef",
    "QuotaExceeded": "raise the namespace's ResourceQuota, or make the pool smaller",
    "Unschedulable": "add nodes, or correct the template's requests, selectors and tolerations",
    "SchedulingGated": "see to whatever removes the pods' scheduling gates",
    "ImagePullFailed": "correct the template's image or imagePullSecrets",
    "CrashLoopBackOff": "read a member's `kubectl logs --previous`, and correct the template",
    "PodFinished": "give the template a command that keeps running",
    "InvalidConfiguration": "correct the template",
    isolation.REASON: "remove what keeps the NetworkPolicy from being stored",
}
# By words of a message: ours, and the scheduler's for a volume that nothing provisions.
_VOLUME_FIXES = {
    NO_CLASS: "make a StorageClass the default, or set storageClassName in the template's volume",
    "unbound immediate PersistentVolumeClaims": (
        "see that the volume's StorageClass exists and its driver runs; `kubectl describe pvc` "
        "says which is missing"
    ),
}


def policies(cluster: Cluster) -> Iterator[Finding]:
    policy: Policy
    for policy in cluster.all(POLICY, everywhere=True):
        ready = policy.ready
        if ready and ready["status"] != "True":
            problem = f"it is not fully enforced: {ready['message']}"
            yield Finding(f"SandboxPolicy {name(policy)}", problem, "correct it", blocks=False)


def pools(cluster: Cluster, everywhere: bool) -> Iterator[Finding]:
    pool: Pool
    for pool in cluster.visible(POOL, everywhere):
        if short := pool.condition("Degraded"):
            fixes = (fix for words, fix in _VOLUME_FIXES.items() if words in short["message"])
            fix = next(fixes, _POOL_FIXES.get(short["reason"], "mend what the message names"))
            yield _warning(pool, f"{short['reason']}: {short['message']}", fix)
        elif _is_unserved(pool):
            yield _warning(pool, _UNSERVED, _SERVE)
        # The other two strategies replace outdated members by themselves.
        if pool.strategy == "OnReplenish" and (outdated := dig(pool, "status", "outdatedReplicas")):
            members = text.count(outdated, "outdated member")
            problem = f"claims still get the template's earlier version, from {members}"
            yield _warning(pool, problem, "set the pool's updateStrategy.type to RollingUpdate")


def claims(cluster: Cluster, everywhere: bool) -> Iterator[Finding]:
    claim: Claim
    for claim in cluster.visible(CLAIM, everywhere):
        since = claim.changed_at("Ready") or time.time()
        if _is_unserved(claim):
            yield _warning(claim, _UNSERVED, _SERVE)
        elif NO_CLASS in claim.ready_message:
            yield _warning(claim, f"its volume {NO_CLASS}", _VOLUME_FIXES[NO_CLASS])
        elif state(claim) == "Waiting" and time.time() - since > _STUCK_SECONDS:
            problem = f"it has not been Ready for over {_STUCK_SECONDS // 60} minutes"
            yield _warning(claim, problem, "`sandkeeper explain NAME` says what it waits for")


def probes(cluster: Cluster, everywhere: bool) -> Iterator[Finding]:
    sandbox: Sandbox
    for sandbox in cluster.visible(SANDBOX, everywhere):
        clock = dig(sandbox, "status", "activity", default={})
        if is_failing(clock):
            problem = f"its probe fails, so no idle rule acts: {dig(clock, 'lastProbe', 'message')}"
            yield _warning(sandbox, problem, "correct the activityProbe, or the workload's answer")
        if "message" in clock:
            yield _warning(sandbox, f"its rules cannot act: {clock['message']}", "correct them")


def _is_unserved(obj: View) -> bool:
    return not obj.get("status") and time.time() - obj.created > _UNSERVED_SECONDS


def _warning(obj: View, problem: str, fix: str) -> Finding:
    return Finding(f"{obj.namespace}/{obj.name}", problem, fix, blocks=False)
