"""The Sandbox reconciler: children, status, then deadlines."""

import dataclasses
import time

import structlog

from sandkeeper.controller.activity.prober import Prober
from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.concurrency import Concurrency
from sandkeeper.controller.lifetime import extend, steps
from sandkeeper.controller.lifetime.policy_status import PolicyStatusReconciler
from sandkeeper.controller.metrics import counters as metrics
from sandkeeper.controller.pools.available import AvailableMembers
from sandkeeper.controller.sandboxes import children
from sandkeeper.controller.sandboxes.history import PodHistory
from sandkeeper.controller.sandboxes.setup import SetupRunner
from sandkeeper.kube.errors import unless_refused
from sandkeeper.kube.queue import Queue, Retry, earliest
from sandkeeper.kube.resource import Key
from sandkeeper.policies import keys
from sandkeeper.policies.activity.clock import should_wake
from sandkeeper.policies.kinds import Claim, Pod, Sandbox
from sandkeeper.policies.lifetime import warning
from sandkeeper.policies.lifetime.deadline import Timeline
from sandkeeper.policies.lifetime.sandbox import sandbox_timeline
from sandkeeper.policies.objects import compact
from sandkeeper.policies.sandboxes import events, setup_progress
from sandkeeper.policies.sandboxes.replacements import without_run
from sandkeeper.policies.sandboxes.status import Children, quiet_until, sandbox_status


class SandboxReconciler:
    def __init__(
        self,
        cluster: CachedCluster,
        available: AvailableMembers,
        policies: PolicyStatusReconciler,
        concurrency: Concurrency,
    ) -> None:
        self._cluster, self._available, self._policies = cluster, available, policies
        self._concurrency = concurrency
        workers = cluster.settings.sandbox_workers
        self.queue = Queue("sandbox", self._reconcile, cluster.scheduler, workers)
        self.prober = Prober(cluster, finished=self.queue.add)
        self.setups = SetupRunner(cluster, finished=self.queue.add)
        self._history = PodHistory(cluster)

    async def _reconcile(self, key: Key) -> float | None:
        cluster = self._cluster
        sandbox = cluster.sandboxes.get(key)
        if sandbox and (ref := sandbox.owner("SandboxClaim")):
            structlog.contextvars.bind_contextvars(claim=f"{key[0]}/{ref['name']}")
        if sandbox is None or sandbox.is_deleting:
            self.prober.forget(key)
            self.setups.forget(key)
            self._policies.observe(key, None)
            return None
        claim = cluster.claim_of(sandbox)
        unknown_claim = sandbox.owner("SandboxClaim") and not claim and cluster.settings.extensions
        # In a foreground deletion, the garbage collector is about to delete this Sandbox. Any other
        # finalizer can hold a deleted claim for ever, so the Sandbox's deadlines must still be met.
        collected = (
            claim
            and claim.is_deleting
            and "foregroundDeletion" in claim.metadata.get("finalizers", ())
        )
        # No retry is needed: the claim's next change, or the reservation's end, wakes the Sandbox.
        if unknown_claim or collected or self._available.is_reserved(key):
            return None

        sandbox = await extend.extend_sandbox(cluster, sandbox, claim)
        sandbox = await self._wake(sandbox, claim)
        expired = await steps.sandbox_has_expired(cluster, sandbox)
        if expired:
            self._history.backoffs.pop(sandbox.uid, None)
            self.setups.forget(key)
        elif sandbox.is_suspended or self._concurrency.excess(sandbox):
            sandbox = await self._end_run(sandbox)
        elif claim and len(cluster.pods_by_owner[sandbox.uid]) == 1:
            # A claim waits for the setup, so it starts before the writes to the pod's labels.
            progress = self.setups.advance(sandbox, claim, cluster.pod_of(sandbox))
            later = setup_progress.quiet_until(sandbox, progress, time.time())
            if later and not setup_progress.needs_pod_metadata(sandbox, claim):
                return later
        found = None
        if not expired:
            found = await children.reconcile(cluster, sandbox, self._history, self._concurrency)
            sandbox = await self._name_pod(sandbox, found)
            if later := quiet_until(sandbox, found, time.time()):
                return later
            found.setup = self.setups.advance(sandbox, claim, found.pod)
            if later := setup_progress.quiet_until(sandbox, found.setup, time.time()):
                return later
        sandbox = await children.record_volumes(cluster, sandbox, found)
        wake_at = await self._report_and_enforce(key, sandbox, claim, found)
        if found and found.setup:
            wake_at = earliest(wake_at, found.setup.retry_at)
        if found and found.needs_retry:
            raise Retry(earliest(wake_at, found.recreate_at))
        return earliest(wake_at, found.recreate_at if found else None)

    async def _end_run(self, sandbox: Sandbox) -> Sandbox:
        """Record a suspension before the pod is deleted.

        After a quick resume or a crash, the missing pod would otherwise count as lost, and a
        Sandbox that had succeeded would not start again.
        """
        with unless_refused():
            status = without_run(sandbox.status)
            return await self._cluster.sandboxes.set_status(sandbox, status)
        return sandbox

    async def _report_and_enforce(
        self, key: Key, before: Sandbox, claim: Claim | None, found: Children | None
    ) -> float | None:
        cluster, now, pod = self._cluster, time.time(), found.pod if found else None
        status = sandbox_status(before, found, cluster.settings.cluster_domain, now)
        inputs = cluster.deadline_inputs(before | {"status": before.status | status}, pod, claim)
        if inputs is None:
            return None
        probed = self.prober.result(key)
        unseen = not before.status.get("conditions")
        timeline = sandbox_timeline(inputs, now, probed, unseen=unseen)
        if found is None and "ttl" not in timeline.status:
            status, timeline.status = status | {"firstReadyTime": None}, {}
        if found:
            stored = dataclasses.replace(inputs, sandbox=before)
            status = warning.added(status, stored, timeline, now)
        sandbox = await cluster.sandboxes.set_status(before, compact(status) | timeline.status)
        self._concurrency.observe(sandbox)
        self.prober.recorded(key, probed)
        self._policies.observe(key, timeline)
        if sandbox is not before:
            self._record_changes(before, sandbox, found, timeline)

        if keys.PAUSED_BY in sandbox.annotations and not sandbox.is_suspended:
            # The mark is removed only after the status has recorded the new run. Otherwise a crash
            # in between would lose the resume, and the Sandbox would be paused again at once.
            unmarked = {"metadata": {"annotations": {keys.PAUSED_BY: None}}}
            sandbox = await cluster.sandboxes.patch(sandbox, unmarked)
            cluster.events.record(sandbox, "Resumed", "Resumed, with a full new idle period")
        probe_at = None if timeline.due(now) else self._probe(key, pod, timeline, now)
        checked = dataclasses.replace(inputs, sandbox=sandbox)
        return earliest(await steps.enforce_sandbox(cluster, checked, timeline, now), probe_at)

    def _probe(self, key: Key, pod: Pod | None, timeline: Timeline, now: float) -> float | None:
        """Start the Sandbox's probe if it is due, or return when it will be."""
        if not (pod and timeline.probe and timeline.probe_at):
            return None
        if timeline.probe_at > now:
            return timeline.probe_at
        self.prober.start(key, timeline.probe, pod)
        return None

    async def _wake(self, sandbox: Sandbox, claim: Claim | None) -> Sandbox:
        if not should_wake(sandbox, claim):
            return sandbox
        return await self._cluster.sandboxes.patch(sandbox, {"spec": {"operatingMode": "Running"}})

    async def _name_pod(self, sandbox: Sandbox, found: Children) -> Sandbox:
        pod_name = found.pod and found.pod.name
        if found.pod_count > 1 or sandbox.annotations.get(keys.POD_NAME) == pod_name:
            return sandbox
        patch = {"metadata": {"annotations": {keys.POD_NAME: pod_name}}}
        with unless_refused():
            return await self._cluster.sandboxes.patch(sandbox, patch)
        return sandbox

    def _record_changes(
        self, before: Sandbox, sandbox: Sandbox, found: Children | None, timeline: Timeline
    ) -> None:
        cluster = self._cluster
        if found and found.pod:
            metrics.pod_started(before, sandbox, found.pod)
        for reason, message in events.warnings(before, sandbox, timeline):
            cluster.events.record(sandbox, reason, message, warning=True)
        for reason, said in (
            ("PodReplaced", events.replacement(before, sandbox)),
            ("Expiring", warning.event(before, sandbox)),
        ):
            for obj in filter(None, (sandbox, cluster.claim_of(sandbox)) if said else ()):
                cluster.events.record(obj, reason, str(said), warning=True)
        if not cluster.settings.sandbox_events:
            return
        if found:
            for reason, message, warns in events.lifecycle(
                before, sandbox, pod_refused=found.pod_refused
            ):
                cluster.events.record(sandbox, reason, message, warning=warns)
        elif before.ready_reason != "SandboxExpired" and self._expires_in_place(sandbox):
            cluster.events.record(sandbox, "SandboxExpired", "Sandbox has expired")

    def _expires_in_place(self, sandbox: Sandbox) -> bool:
        """Whether its expiry deletes nothing. An expiry that does is announced by that deletion."""
        cluster = self._cluster
        remains = cluster.pods_by_owner[sandbox.uid] or cluster.services_by_owner[sandbox.uid]
        return not remains and sandbox.spec.get("shutdownPolicy") != "Delete"
