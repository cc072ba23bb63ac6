"""The SandboxClaim reconciler: bind once, mirror the Sandbox, then deadlines."""

import time
from collections.abc import Callable

import structlog

from sandkeeper.controller.claims.binder import Binder, Queued, Wait
from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.concurrency import Concurrency
from sandkeeper.controller.lifetime import steps
from sandkeeper.controller.metrics import counters as metrics
from sandkeeper.kube.errors import ApiError, Conflict, NotFound, unless_refused
from sandkeeper.kube.queue import Queue, Retry
from sandkeeper.kube.resource import Key
from sandkeeper.policies import conditions, keys, setup
from sandkeeper.policies.claims import binding, files, inputs, status
from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.concurrency import Limit
from sandkeeper.policies.conditions import Condition, not_ready
from sandkeeper.policies.kinds import Claim, Sandbox
from sandkeeper.policies.lifetime.claim import claim_timeline, with_first_clocks
from sandkeeper.policies.lifetime.deadline import Deadline
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.pools.references import is_name
from sandkeeper.policies.times import format_precise, format_time, read_time

log = structlog.get_logger()


class ClaimReconciler:
    def __init__(self, cluster: CachedCluster, binder: Binder, concurrency: Concurrency) -> None:
        self._cluster, self._binder, self._concurrency = cluster, binder, concurrency
        workers = cluster.settings.claim_workers
        self.queue = Queue("claim", self._reconcile, cluster.scheduler, workers)
        self._missing_by_sandbox = cluster.claims.index(_recorded_key_if_missing)
        cluster.sandboxes.triggers.append(self._sandbox_changed)
        self.early_setup: Callable[[Obj, Obj], Obj | None] = lambda sandbox, claim: None

    def _sandbox_changed(self, old: Sandbox | None, new: Sandbox | None) -> None:
        """A claim whose Sandbox is missing says whether that Sandbox is there with no owner."""
        if sandbox := new or old:
            for claim in self._missing_by_sandbox[sandbox.key]:
                self.queue.add(claim.key)

    def _forget(self, key: Key) -> None:
        self._binder.forget(key)
        self._concurrency.withdraw(key)

    async def _reconcile(self, key: Key) -> float | None:
        cluster = self._cluster
        claim = cluster.claims.get(key)
        if claim is None or claim.is_deleting:
            self._forget(key)
            return None
        sandbox = await self._sandbox_of(claim)
        if end := await steps.claim_expiry(cluster, claim, sandbox):
            self._forget(key)
            claim = await self._report_expired(claim, sandbox, end)
            return await steps.enforce_claim(cluster, claim, sandbox)

        problem, keeps_place = None, False
        try:
            if not sandbox and not self._was_bound(claim):
                claim = await self._binder.restores.tie(claim)
            claim, sandbox = await self._serve(claim, sandbox)
            if sandbox and not claim.was_ready and (limit := self._concurrency.excess(sandbox)):
                raise Queued(limit)
        except Wait as wait:
            return wait.until
        except Queued as queued:
            return await self._report_queued(claim, queued.limit)
        except Refusal as refusal:
            problem = not_ready(refusal.reason, refusal.message)
        except (Conflict, NotFound):
            raise
        except ApiError as error:
            # A write whose outcome is unknown may have started a sandbox.
            keeps_place = error.transient
            if keeps_place and sandbox:
                raise
            log.warning("claim not served", claim="/".join(key), error=repr(error))
            problem = conditions.error_seen(error)
        except Exception as error:  # such as a template whose pod spec skipped the webhook
            log.exception("claim not served", claim="/".join(key))
            problem = conditions.error_seen(conditions.unexpected(error))
        if not keeps_place:
            self._concurrency.withdraw(key)

        try:
            claim = await self._report(claim, sandbox, problem)
        finally:
            if sandbox:
                self._forget(key)
        wake_at = await steps.enforce_claim(cluster, claim, sandbox)
        if problem and problem.reason == "ReconcilerError":
            raise Retry(wake_at)
        return wake_at

    async def _sandbox_of(self, claim: Claim) -> Sandbox | None:
        """The Sandbox that it owns. After a crash between the steps, only ownership shows it."""
        cluster = self._cluster
        sandbox, spares = binding.committed_sandbox(claim, cluster.sandboxes_by_owner[claim.uid])
        committed = claim.sandbox_name
        if sandbox is None and is_name(committed) and claim.ready_reason != "SandboxMissing":
            live = await cluster.sandboxes.read((claim.namespace, committed))
            return live if live and claim.owns(live) else None
        for spare in spares:
            await cluster.claims.require_unchanged(claim)
            await cluster.sandboxes.delete(spare)
        return sandbox

    def _was_bound(self, claim: Claim) -> bool:
        return binding.was_bound(claim, self._cluster.sandboxes.get(_recorded_key(claim)))

    async def _serve(self, claim: Claim, sandbox: Sandbox | None) -> tuple[Claim, Sandbox | None]:
        if sandbox and (fault := inputs.unapplied_metadata(claim)):
            if not conditions.readiness(claim):  # once for each edit of the spec
                self._cluster.events.record(claim, "MetadataTooLarge", fault, warning=True)
            return claim, sandbox
        if sandbox:
            inputs.check_metadata(claim, self._binder.label_domains, sandbox)
            files.check_has_setup(claim, sandbox)
            wanted = binding.in_claims_mode(binding.in_step(sandbox, claim), claim)
            if wanted.is_suspended and not sandbox.is_suspended:
                await self._cluster.claims.require_unchanged(claim)  # it may have been resumed
            return claim, await self._cluster.sandboxes.update(sandbox, wanted)
        if self._was_bound(claim):
            return claim, None  # its user could mistake a new, empty Sandbox for the lost one
        try:
            return await self._binder.bind(claim)
        except Refusal as refusal:
            if refusal.reason == claim.ready_reason:
                raise
        # Clients give up on a refusal, so it must not rest on a cache that is behind.
        inputs.check_unbound(claim, self._binder.label_domains)
        pool = await self._cluster.pools.read(claim.pool_key)
        if pool and is_name(pool.template_key[1]):
            await self._cluster.templates.read(pool.template_key)
        await self._cluster.sandboxes.read(claim.key)
        return await self._binder.bind(claim)

    async def _report(
        self, claim: Claim, sandbox: Sandbox | None, problem: Condition | None
    ) -> Claim:
        """Write the claim's status. This is step 2 of binding, and its commit point."""
        cluster = self._cluster
        pod = sandbox and cluster.pod_of(sandbox)
        if sandbox and setup.is_just_adopted(sandbox) and (pod and pod.is_ready):
            record = self.early_setup(sandbox, claim) or claim.setup
            sandbox = setup.with_early_record(sandbox, record)
        if sandbox and not problem and "status" not in claim and status.awaits_setup(sandbox, pod):
            return claim  # the Sandbox will soon say that it is set up, or why it is not
        recorded = None if sandbox else cluster.sandboxes.get(_recorded_key(claim))
        ready = problem or status.observed_ready(claim, sandbox, pod, recorded)
        if sandbox and not problem and status.turns_final(claim, ready):
            await cluster.sandboxes.require_unchanged(sandbox)
        first = status.turns_ready(claim, ready) and not claim.was_ready
        if first and sandbox:
            warm = sandbox.name != claim.name
            claim = await self._binder.annotate(claim, sandbox.name if warm else None)

        seen_at = self._binder.attempt(claim).seen_at if first else 0
        claim = await self._write(
            claim, sandbox, [ready, *status.copied_conditions(claim, sandbox)]
        )
        if first and sandbox:
            metrics.claim_ready(claim, sandbox, seen_at)
        elif claim.is_ready and keys.FIRST_READY_AT not in claim.annotations:
            # This annotation outlives a restore from a backup, which status may not. It is written
            # in a later reconcile than Ready, so that the client does not wait for it.
            at = format_precise(read_time(claim["status"]["firstReadyTime"]) or 0)
            with unless_refused():
                stamp = {"annotations": {keys.FIRST_READY_AT: at}}
                claim = await cluster.claims.set_metadata(claim, stamp)
        return claim

    async def _report_queued(self, claim: Claim, limit: Limit) -> float | None:
        cluster = self._cluster
        if refusing := self._concurrency.refusal(claim):
            # Clients give up on a refusal, so the limit must not have been raised meanwhile.
            await cluster.sandbox_policies.read(("", refusing.policy))
            if self._concurrency.refusal(claim) != refusing:
                raise Conflict(409, "the limit is no longer full")
            shown = refusing.status() | {"refusedTime": format_time(time.time())}
            ready = not_ready("ClaimExpired", f"Claim expired. {refusing.reached().message}")
            claim = await self._write(claim, None, [ready], limit=shown)
            self._forget(claim.key)
            cluster.events.record(claim, "ClaimExpired", ready.message, warning=True)
        else:
            claim = await self._write(claim, None, [limit.reached()], limit=limit.status())
        return await steps.enforce_claim(cluster, claim, None)

    async def _report_expired(self, claim: Claim, sandbox: Sandbox | None, end: Deadline) -> Claim:
        cluster = self._cluster
        foreign = sandbox is None and cluster.sandboxes.get(claim.key) is not None
        ready = status.claim_expired(claim, end, foreign=foreign)
        expired = await self._write(
            claim, sandbox, [ready, conditions.copied(claim, "Finished")], keep=False
        )
        if claim.ready_reason != "ClaimExpired" and cluster.settings.claim_events:
            cluster.events.record(expired, "ClaimExpired", "Claim expired")
        return expired

    async def _write(
        self,
        claim: Claim,
        sandbox: Sandbox | None,
        wanted: list[Condition | None],
        *,
        keep: bool = True,
        limit: Obj | None = None,
    ) -> Claim:
        cluster, now = self._cluster, time.time()
        shown = status.claim_status(claim, sandbox, wanted, now, keep=keep)
        shown |= {"concurrency": limit} if limit else {}
        just_bound = sandbox and not sandbox.claimed_time
        if (
            sandbox
            and just_bound
            and (inputs := cluster.deadline_inputs(sandbox, cluster.pod_of(sandbox), claim))
        ):
            sandbox = with_first_clocks(inputs, now)
        updated = claim | {"status": claim.status | shown}
        return await cluster.claims.set_status(
            claim, shown | claim_timeline(updated, sandbox, now).status
        )


def _recorded_key(claim: Claim) -> Key:
    return claim.namespace, status.recorded_sandbox(claim)


def _recorded_key_if_missing(claim: Claim) -> Key | None:
    return _recorded_key(claim) if claim.ready_reason == "SandboxMissing" else None
