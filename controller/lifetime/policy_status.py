"""The SandboxPolicy reconciler. Sandboxes enforce policies; this counts them for its status."""

import time

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.concurrency import Concurrency
from sandkeeper.policies import conditions, instances
from sandkeeper.policies.conditions import Condition
from sandkeeper.policies.kinds import Policy
from sandkeeper.policies.lifetime.limits import policy_faults


async def reconcile(cluster: CachedCluster, concurrency: Concurrency, policy: Policy) -> None:
    if faults := "; ".join(map(str, policy_faults(policy))):
        ready = conditions.not_ready("InvalidConfiguration", faults)
    elif policy.is_audit:
        ready = Condition("Ready", "True", "Auditing", "It reports, and changes nothing")
    else:
        ready = Condition("Ready", "True", "Enforcing", "It is enforced")
    held = cluster.sandboxes_by_policies.sizes().items()
    own = {
        "matched": sum(count for names, count in held if policy.name in names),
        "overdue": sum(policy.name in names for names in cluster.overdue.by_uid.values()),
    }
    if policy.concurrency:
        own["waiting"] = concurrency.held_back(policy.name)
    status = instances.policy_counts(policy, cluster.settings.instance, own) | {
        "observedGeneration": policy.generation,
        "conditions": conditions.stamped([ready], policy, time.time()),
    }
    await cluster.sandbox_policies.set_status(policy, status)
