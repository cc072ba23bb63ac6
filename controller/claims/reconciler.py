"""The SandboxClaim reconciler: bind once, mirror the Sandbox, then deadlines."""

import time

import structlog

from sandkeeper.controller.claims.binder import Binder, Wait
from sandkeeper.controller.cluster import CachedCluster, pool_key, template_key
from sandkeeper.controller.lifetime import actions, extend
from sandkeeper.controller.metrics import counters as metrics
from sandkeeper.kube.client import ApiError, Conflict, NotFound, unless_refused
from sandkeeper.kube.queue import Queue, Retry, earliest
from sandkeeper.kube.resource import Key, key_of
from sandkeeper.policies import conditions, keys
from sandkeeper.policies.claims import binding, inputs
from sandkeeper.policies.claims.inputs import Refusal
from sandkeeper.policies.conditions import Condition, not_ready
from sandkeeper.policies.lifetime.sandbox import (
    Deadline,
    claim_timeline,
    sandbox_timeline,
    was_ready,
)
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    compact,
    condition,
    dig,
    is_deleting,
    is_true,
    name,
    namespace,
    owns,
    uid,
)
from sandkeeper.policies.times import created, format_precise, format_time, read_time

log = structlog.get_logger()


class ClaimReconciler:
    def __init__(self, cluster: CachedCluster, binder: Binder) -> None:
        self._cluster, self._binder = cluster, binder
        workers = cluster.settings.claim_workers
        self.queue = Queue("claim", self._reconcile, cluster.gate, workers, self._is_urgent)

    def _is_urgent(self, key: Key) -> bool:
        """Until it is first Ready, somebody is waiting for it."""
        claim = self._cluster.claims.get(key)
        return bool(claim and not was_ready(claim))

    async def _reconcile(self, key: Key) -> float | None:
        cluster = self._cluster
        claim = cluster.claims.get(key)
        if claim is None or is_deleting(claim):
            self._binder.forget(key)
            return None
        sandbox = await self._sandbox_of(claim)
        if end := await self._lifecycle_end(claim, sandbox):
            self._binder.forget(key)
            return await self._enforce(await self._report_expired(claim, sandbox, end), sandbox)

        problem = None
        try:
            claim, sandbox = await self._serve(claim, sandbox)
        except Wait as wait:
            return wait.until
        except Refusal as refusal:
            problem = not_ready(refusal.reason, refusal.message)
        except (Conflict, NotFound):
            raise
        except Exception as error:  # such as a template whose pod spec skipped the webhook
            if isinstance(error, ApiError) and error.transient and sandbox:
                raise
            log.warning("claim not served", claim="/".join(key), error=repr(error))
            problem = conditions.error_seen(error)

        try:
            claim = await self._report(claim, sandbox, problem)
        finally:
            if sandbox:
                self._binder.forget(key)
        wake_at = await self._enforce(claim, sandbox)
        if problem and problem.reason == "ReconcilerError":
            raise Retry(wake_at)
        return wake_at

    async def _sandbox_of(self, claim: Obj) -> Obj | None:
        """The Sandbox that it owns. After a crash between the steps, only ownership shows it."""
        cluster = self._cluster
        owned = sorted(cluster.sandboxes_by_owner[uid(claim)], key=lambda s: (created(s), name(s)))
        committed = dig(claim, "status", "sandbox", "name")
        if not committed:
            return next(iter(owned), None)
        sandbox = next((s for s in owned if name(s) == committed), None)
        if sandbox is None and _reason(claim) != "SandboxMissing":
            live = await cluster.sandboxes.read((namespace(claim), committed))
            return live if live and owns(claim, live) else None
        for spare in owned:
            # Left by a leader that stalled mid-adoption. No client has ever been told of it.
            ours = keys.CLAIMED_AT in annotations(spare) and not is_deleting(spare)
            if sandbox and spare is not sandbox and ours:
                await cluster.claims.require_unchanged(claim)
                await cluster.sandboxes.delete(spare)
        return sandbox

    async def _serve(self, claim: Obj, sandbox: Obj | None) -> tuple[Obj, Obj | None]:
        if sandbox:
            inputs.check_metadata(claim, self._binder.label_domains)
            wanted = binding.in_step(sandbox, claim)
            return claim, await self._cluster.sandboxes.update(sandbox, wanted)
        if was_ready(claim) or dig(claim, "status", "sandbox", "name"):
            return claim, None  # bound once: an empty Sandbox must not pass for the lost one
        try:
            return await self._binder.bind(claim)
        except Refusal as refusal:
            if refusal.reason == _reason(claim):
                raise
        # Clients give up on a refusal, so it must not rest on a cache that is behind.
        if pool := await self._cluster.pools.read(pool_key(claim)):
            await self._cluster.templates.read(template_key(pool))
        await self._cluster.sandboxes.read(key_of(claim))
        return await self._binder.bind(claim)

    async def _report(self, claim: Obj, sandbox: Obj | None, problem: Condition | None) -> Obj:
        """Step 2, the commit point: conditional on the version of the claim that was judged."""
        cluster = self._cluster
        pod = sandbox and cluster.pod_of(sandbox)
        ready = problem or not_ready("SandboxMissing", "Sandbox does not exist")
        if sandbox and not problem and not is_deleting(sandbox):
            ready = conditions.claim_ready(sandbox, pod)
            if ready.reason in conditions.FINAL_REASONS and ready.reason != _reason(claim):
                await cluster.sandboxes.require_unchanged(sandbox)
        turns_ready = ready.status == "True" and not is_true(claim, "Ready")
        first = turns_ready and not was_ready(claim)
        if turns_ready:
            if not binding.carries_metadata(pod, claim):
                ready, first = not_ready("DependenciesNotReady", _AWAITS_METADATA), False
            elif first and sandbox:
                warm = name(sandbox) != name(claim)
                claim = await self._binder.stamp(claim, name(sandbox) if warm else None)

        seen_at = self._binder.attempt(claim).seen_at if first else 0
        claim = await self._write(claim, sandbox, [ready, conditions.finished(sandbox or claim)])
        if first and sandbox:
            metrics.claim_ready(claim, sandbox, seen_at)
        elif is_true(claim, "Ready") and keys.FIRST_READY_AT not in annotations(claim):
            # In a later pass than Ready, as background work. It outlives a restore; status may not.
            at = format_precise(read_time(claim["status"]["firstReadyTime"]) or 0)
            with unless_refused():
                stamp = {"annotations": {keys.FIRST_READY_AT: at}}
                claim = await cluster.claims.set_metadata(claim, stamp)
        return claim

    async def _write(
        self, claim: Obj, sandbox: Obj | None, wanted: list[Condition | None], *, keep: bool = True
    ) -> Obj:
        """`keep`: go on naming a Sandbox that is gone, as the record that there was one."""
        now = time.time()
        stored = conditions.stamped(wanted, claim, now)
        ready_now = format_time(now) if stored[0]["status"] == "True" else None
        bound = dig(claim, "status", "sandbox", "name") if keep else None
        binding_status = {
            "name": name(sandbox) if sandbox else bound,
            "podIPs": dig(sandbox, "status", "podIPs"),
        }
        status = compact(
            {
                "conditions": stored,
                "sandbox": compact(binding_status),
                "firstReadyTime": dig(claim, "status", "firstReadyTime", default=ready_now),
            }
        )
        judged = claim | {"status": claim.get("status", {}) | status}
        timeline = claim_timeline(judged, self._with_clocks(sandbox, claim, now), now)
        return await self._cluster.claims.set_status(claim, status | timeline.status)

    def _with_clocks(self, sandbox: Obj | None, claim: Obj, now: float) -> Obj | None:
        """The Sandbox as its own next pass will leave it, so that Ready comes with its expiry."""
        if sandbox is None or dig(sandbox, "status", "claimedTime"):
            return sandbox
        inputs = self._cluster.deadline_inputs(sandbox, self._cluster.pod_of(sandbox), claim)
        if inputs is None:
            return sandbox
        return sandbox | {"status": sandbox_timeline(inputs, now).status}

    async def _lifecycle_end(self, claim: Obj, sandbox: Obj | None) -> Deadline | None:
        now = time.time()
        due = claim_timeline(claim, sandbox, now).due(now)
        if due is None or (due.cause == "TTL" and _reason(claim) != "ClaimExpired"):
            return None
        if _reason(claim) != "ClaimExpired":
            if await actions.wait_for_server(self._cluster.claims, claim, due.at):
                return None
            if sandbox and due.cause != "ShutdownTime":
                await self._cluster.sandboxes.require_unchanged(sandbox)
        return due

    async def _report_expired(self, claim: Obj, sandbox: Obj | None, end: Deadline) -> Obj:
        cluster = self._cluster
        ready = conditions.claim_expired(
            claim,
            timed_out=end.cause == "ReadyTimeout",
            foreign=sandbox is None and cluster.sandboxes.get(key_of(claim)) is not None,
        )
        expired = await self._write(claim, sandbox, [ready, conditions.finished(claim)], keep=False)
        if _reason(claim) != "ClaimExpired" and cluster.settings.claim_events:
            cluster.events.record(expired, "ClaimExpired", "Claim expired")
        return expired

    async def _enforce(self, claim: Obj, sandbox: Obj | None) -> float | None:
        if await extend.extend_claim(self._cluster, claim, sandbox) is not claim:
            return None  # the change wakes it
        now = time.time()
        timeline = claim_timeline(claim, sandbox, now)
        due = timeline.due(now)
        if due is None:
            return timeline.next_wake(now)
        if due.cause != "TTL" and _reason(claim) != "ClaimExpired":
            return actions.shortly(due, now)  # Ready turns ClaimExpired first
        return earliest(
            await actions.end_claim(self._cluster, claim, sandbox, due), timeline.next_wake(now)
        )


_AWAITS_METADATA = "Pod does not carry additionalPodMetadata yet"


def _reason(claim: Obj) -> str | None:
    return dig(condition(claim, "Ready"), "reason")
