"""Step 1 of serving a claim: move a warm member to it, or create a Sandbox for it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import structlog

from sandkeeper.controller.claims.restore import Restores
from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.concurrency import Concurrency
from sandkeeper.controller.metrics import counters as metrics
from sandkeeper.controller.pools.available import AvailableMembers
from sandkeeper.kube.errors import ApiError, Conflict, NotFound, unless_refused
from sandkeeper.kube.resource import Key
from sandkeeper.policies import keys
from sandkeeper.policies.claims import adoption, binding, files, inputs
from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.claims.records import template_from_member
from sandkeeper.policies.concurrency import Limit
from sandkeeper.policies.conditions import blames_object, error_seen
from sandkeeper.policies.kinds import Claim, Pool, Sandbox, Template
from sandkeeper.policies.pools.references import is_name
from sandkeeper.policies.times import format_precise

log = structlog.get_logger()
# A claim that comes with its template waits this long for the NetworkPolicy before it says so.
_QUIET_SECONDS = 2


class Wait(Exception):
    """Members are about to get their IPs, or their NetworkPolicy. Nothing has been written."""

    def __init__(self, until: float) -> None:
        self.until = until


class Queued(Exception):
    """A concurrency limit is full. The claim is woken when it has a place."""

    def __init__(self, limit: Limit) -> None:
        self.limit = limit


@dataclass
class Attempt:
    """What we remember of a claim from first seeing it until it is bound."""

    uid: str
    seen_at: float = field(default_factory=time.time)
    # The choice is kept while its write's outcome is unknown, or a retry could bind two Sandboxes.
    member: Sandbox | None = None
    cold_reason: str | None = None
    waits_for: str | None = None  # a pool's UID
    is_demand: bool = False  # its pool has counted it


class Binder:
    def __init__(
        self, cluster: CachedCluster, available: AvailableMembers, concurrency: Concurrency
    ) -> None:
        self._cluster, self._available = cluster, available
        self.label_domains: tuple[str, ...] = ()
        self._concurrency, self.restores = concurrency, Restores(cluster)
        self.on_demand: Callable[[Pool], None] = lambda pool: None
        self._attempts: dict[Key, Attempt] = {}
        self._waiting: dict[str, dict[Key, None]] = {}  # by pool UID, longest first

    def attempt(self, claim: Claim) -> Attempt:
        key = claim.key
        if key not in self._attempts or self._attempts[key].uid != claim.uid:
            self.forget(key)
            self._attempts[key] = Attempt(claim.uid)
        return self._attempts[key]

    def forget(self, key: Key) -> None:
        if attempt := self._attempts.pop(key, None):
            self._stop_waiting(key, attempt)
            self._release(key, attempt)

    def next_waiting(self, pool_uid: str) -> Key | None:
        """The claim that has waited longest for a member of this pool."""
        key = next(iter(self._waiting.get(pool_uid, ())), None)
        if key:
            self._stop_waiting(key, self._attempts[key])
        return key

    async def bind(self, claim: Claim) -> tuple[Claim, Sandbox]:
        """Return the claim and its Sandbox. Raises Refusal, Wait or Queued."""
        cluster, attempt = self._cluster, self.attempt(claim)
        self._stop_waiting(claim.key, attempt)
        inputs.check_unbound(claim, self.label_domains)
        if not attempt.member and not attempt.cold_reason:
            pool = self._pool(claim)
            if pool.strategy == "Recreate" and is_name(pool.template_key[1]):
                # `Recreate` never hands out an outdated member, and the cached template may be old.
                await cluster.templates.read(pool.template_key)
            inputs.check_name_is_free(claim, cluster.sandboxes.get(claim.key))
            self._choose(claim, pool, attempt)
        try:
            if attempt.member:
                return await self._adopt(claim, attempt.member)
            return await self._start_cold(claim, attempt)
        except Exception as error:
            # A 429 or a 401 may be the answer to a resend, of a write that did get through.
            if not (isinstance(error, ApiError) and error.transient):
                self._release(claim.key, attempt)
            raise

    def _choose(self, claim: Claim, pool: Pool, attempt: Attempt) -> None:
        """Choose a member and reserve it. There is no `await` here, so no two claims take one."""
        template = self._cluster.template_of(pool)
        if claim.files or template.takes_env_as_file:
            files.check(claim, self._template(pool))
        if barred := self._cluster.isolation_obstacle(pool.template_key):
            if barred.brief and time.time() < attempt.seen_at + _QUIET_SECONDS:
                raise Wait(attempt.seen_at + _QUIET_SECONDS)
            raise Refusal(barred.reason, barred.message)
        if limit := self._concurrency.ask(claim):
            self._check_servable(claim, pool)
            raise Queued(limit)
        if reason := inputs.forces_cold_start(claim, template):
            attempt.cold_reason = reason
            return
        if not attempt.is_demand:
            attempt.is_demand = True
            self.on_demand(pool)
        cluster, coming = self._cluster, False
        member = cluster.sandboxes.get((claim.namespace, inputs.named_sandbox(claim)))
        if not (member and self._available.is_available(pool, member)):
            member, coming = self._available.best(pool)
        if member:
            self._available.reserve(member)
            attempt.member = member
            return
        until = adoption.network_deadline(claim, attempt.seen_at, cluster.settings.network_wait)
        if coming and (now := time.time()) < until:
            attempt.waits_for = pool.uid
            self._waiting.setdefault(pool.uid, {})[claim.key] = None
            raise Wait(min(until, now + 0.5))
        if coming:
            log.info("warm_candidates_network_pending", claim="/".join(claim.key))
        attempt.cold_reason = "NetworkPending" if coming else "PoolEmpty"

    def _check_servable(self, claim: Claim, pool: Pool) -> None:
        """Raise now the Refusal that the claim would meet once it had waited for a place."""
        if self._cluster.template_of(pool) or not self._available.best(pool)[1]:
            binding.cold_sandbox(claim, self._template(pool), time.time())
        if claim.restore_from:
            self.restores.set_of(claim)

    async def _adopt(self, claim: Claim, member: Sandbox) -> tuple[Claim, Sandbox]:
        cluster = self._cluster
        # The member's own template: the pool may point at another by now.
        origin = member.annotations.get(keys.TEMPLATE_REF) or self._pool(claim).template_key[1]
        template = cluster.templates.get((member.namespace, origin))
        if template is None and claim.pod_metadata:
            raise Refusal("TemplateNotFound", f'SandboxTemplate "{origin}" not found')
        wanted = binding.bound(member, claim, template or template_from_member(member), time.time())
        claim, sandbox = await self._while_annotating(
            claim, member.name, self._transfer(claim, member, wanted)
        )
        metrics.claim_bound(claim, sandbox, "")
        self._record(claim, "SandboxAdopted", f'Adopted warm pool Sandbox "{sandbox.name}"')
        return claim, sandbox

    async def _transfer(self, claim: Claim, member: Sandbox, wanted: Sandbox) -> Sandbox:
        try:
            return await self._cluster.sandboxes.update(member, wanted)
        except (Conflict, NotFound):
            # We may have lost to our own earlier write, whose reply never came.
            live = await self._cluster.sandboxes.read(member.key)
            if live and claim.owns(live):
                return live
            raise

    async def _start_cold(self, claim: Claim, attempt: Attempt) -> tuple[Claim, Sandbox]:
        wanted = binding.cold_sandbox(claim, self._template(self._pool(claim)), time.time())
        if claim.restore_from:
            claim, wanted = await self.restores.take(claim, wanted)
        try:
            claim, sandbox = await self._while_annotating(
                claim, None, self._cluster.sandboxes.create(wanted)
            )
        except ApiError as error:
            # The CRD refuses the Sandbox, as for too long a name or too many volumes.
            if blames_object(error.status, str(error)):
                raise Refusal.invalid(str(error)) from None
            raise
        if not claim.owns(sandbox):
            inputs.check_name_is_free(claim, sandbox)
            waits = error_seen(f'the previous Sandbox "{sandbox.name}" is still being deleted')
            raise Refusal(waits.reason, waits.message)
        metrics.claim_bound(claim, sandbox, attempt.cold_reason or "")
        self._record(claim, "SandboxProvisioned", f'Created Sandbox "{sandbox.name}"')
        if said := claim.restore.get("message"):
            self._cluster.events.record(claim, "VolumesRestored", said)
        return claim, sandbox

    async def _while_annotating(
        self, claim: Claim, member_name: str | None, write: Awaitable[Sandbox]
    ) -> tuple[Claim, Sandbox]:
        sandbox, annotated = await asyncio.gather(
            write, self.annotate(claim, member_name), return_exceptions=True
        )
        if isinstance(sandbox, BaseException):
            raise sandbox
        # A failure to annotate must not undo the binding. It is tried again before Ready.
        return claim if isinstance(annotated, BaseException) else annotated, sandbox

    async def annotate(self, claim: Claim, member_name: str | None) -> Claim:
        """Give the claim the annotations that agent-sandbox's clients expect by Ready."""
        has = claim.annotations
        if not self._cluster.settings.claim_annotations or (
            keys.FIRST_OBSERVED_AT in has and has.get(keys.SANDBOX_NAME) == member_name
        ):
            return claim
        seen_at = has.get(keys.FIRST_OBSERVED_AT) or format_precise(self.attempt(claim).seen_at)
        wanted = {keys.FIRST_OBSERVED_AT: seen_at, keys.SANDBOX_NAME: member_name}
        annotated = claim
        with unless_refused():
            annotated = await self._cluster.claims.set_metadata(claim, {"annotations": wanted})
        # The status write will be conditional on this reply's version. If the reply held an edit
        # that this reconcile has not seen, that write would succeed in spite of the edit.
        if any(annotated.get(part) != claim.get(part) for part in ("spec", "status")):
            raise Conflict(409, "the claim has changed")
        return annotated

    def _pool(self, claim: Claim) -> Pool:
        pool = self._cluster.pools.get(claim.pool_key)
        if pool is None or pool.is_deleting:
            raise Refusal("WarmPoolNotFound", f'SandboxWarmPool "{claim.pool_key[1]}" not found')
        return pool

    def _template(self, pool: Pool) -> Template:
        template = self._cluster.template_of(pool)
        if template is None:
            raise inputs.missing_template(pool)
        return template

    def _release(self, key: Key, attempt: Attempt) -> None:
        self.restores.release(key)
        member, attempt.member, attempt.cold_reason = attempt.member, None, None
        if member:
            self._available.release(member.key)

    def _stop_waiting(self, key: Key, attempt: Attempt) -> None:
        if pool_uid := attempt.waits_for:
            attempt.waits_for = None
            del self._waiting[pool_uid][key]
            if not self._waiting[pool_uid]:
                del self._waiting[pool_uid]

    def _record(self, claim: Claim, reason: str, message: str) -> None:
        if self._cluster.settings.claim_events:
            self._cluster.events.record(claim, reason, message)
