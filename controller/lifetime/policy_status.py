"""The SandboxPolicy reconciler. Sandboxes enforce policies; this counts them for its status."""

import time
from collections import Counter

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.concurrency import Concurrency
from sandkeeper.kube.queue import Queue
from sandkeeper.kube.resource import Key
from sandkeeper.policies import conditions, instances
from sandkeeper.policies.conditions import Condition
from sandkeeper.policies.lifetime.deadline import Timeline
from sandkeeper.policies.lifetime.limits import policy_faults


class PolicyStatusReconciler:
    def __init__(self, cluster: CachedCluster, concurrency: Concurrency) -> None:
        self._cluster, self._concurrency = cluster, concurrency
        # For each Sandbox, (policy name, "matched" or "overdue"); and their totals.
        self._marks: dict[Key, frozenset[tuple[str, str]]] = {}
        self._totals: Counter[tuple[str, str]] = Counter()
        self.queue = Queue("policy", self._reconcile, cluster.scheduler, workers=1)
        concurrency.on_change = lambda policy_name: self.queue.gather(("", policy_name), 1)

    def observe(self, key: Key, timeline: Timeline | None) -> None:
        """Take note of a Sandbox's latest timeline. None: it is gone."""
        marks = set()
        if timeline:
            overdue = timeline.overdue_sources(time.time())
            for terms in timeline.status.get("policies", ()):
                marks.add((terms["name"], "matched"))
                if f"Policy/{terms['name']}" in overdue:
                    marks.add((terms["name"], "overdue"))
        before = self._marks.pop(key, frozenset())
        if marks:
            self._marks[key] = frozenset(marks)
        for mark in marks ^ before:
            self._totals[mark] += 1 if mark in marks else -1
            self.queue.gather(("", mark[0]), 1)

    async def _reconcile(self, key: Key) -> None:
        policy = self._cluster.sandbox_policies.get(key)
        if policy is None:
            return
        if faults := "; ".join(map(str, policy_faults(policy))):
            ready = conditions.not_ready("InvalidConfiguration", faults)
        elif policy.is_audit:
            ready = Condition("Ready", "True", "Auditing", "It reports, and changes nothing")
        else:
            ready = Condition("Ready", "True", "Enforcing", "It is enforced")
        own = {count: self._totals[key[1], count] for count in ("matched", "overdue")}
        if policy.spec.get("concurrency"):
            own["waiting"] = self._concurrency.held_back(key[1])
        status = instances.policy_counts(policy, self._cluster.settings.instance, own) | {
            "observedGeneration": policy.generation,
            "conditions": conditions.stamped([ready], policy, time.time()),
        }
        await self._cluster.sandbox_policies.set_status(policy, status)
