"""Ends a Sandbox whose deadline the usual reconcile has failed to meet.

The usual path writes status and then deletes an unchanged object, and a user can make either fail
for ever. This path needs neither. It reads the Sandbox and its claim after the deadline, and
if the deadline still stands, nothing that was stored in time has moved it. It then removes the
claim, the Sandbox and the pod, as far as each can be removed. While deadlines are met as usual, it
sends no request.
"""

import time
from contextlib import suppress

import structlog

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.lifetime import actions
from sandkeeper.controller.lifetime.clock import wait_for_clock
from sandkeeper.controller.lifetime.kept_volumes import keep_before
from sandkeeper.controller.metrics.endings import caused_by
from sandkeeper.kube.errors import ApiError, Conflict
from sandkeeper.kube.queue import Queue, Retry
from sandkeeper.kube.resource import Key
from sandkeeper.kube.store import Store
from sandkeeper.policies.kinds import Pod, Sandbox, View
from sandkeeper.policies.lifetime.deadline import Deadline, DeadlineInputs, propagation
from sandkeeper.policies.lifetime.overdue import FinalDeadline, final_deadline, has_timer
from sandkeeper.policies.objects import Obj

log = structlog.get_logger()
# The usual reconcile has this long to meet a deadline by itself.
_PATIENCE_SECONDS = 1
# Only the Sandbox records a policy's maximum. So while the deletion of its claim meets an outage,
# the Sandbox stays for up to this long, without a pod. A new leader starts this wait anew, and may
# create a pod in the second before it finds the deadline overdue.
_OUTAGE_SECONDS = 120


class OverdueReconciler:
    """The queue's keys are those of Sandboxes."""

    def __init__(self, cluster: CachedCluster, sandboxes: Queue, claims: Queue) -> None:
        self._cluster, self._sandboxes, self._claims = cluster, sandboxes, claims
        self._unstored: dict[str, list[Obj]] = {}  # policies' terms, by Sandbox UID
        self._known: dict[str, tuple[float, float]] = {}  # each deadline, and when its wait began
        self.queue = Queue("overdue", self._reconcile, cluster.scheduler, workers=8)
        cluster.sandboxes.listeners.append(self._forget)

    def check_soon(self, sandbox: Sandbox) -> None:
        """Call when the Sandbox, or anything that its deadlines depend on, has changed."""
        cluster = self._cluster
        timed = has_timer(sandbox) or has_timer(cluster.claim_of(sandbox))
        limited = cluster.sandbox_policies.all() or sandbox.uid in cluster.stopped
        if timed or (limited and not sandbox.is_member):
            self.queue.gather(sandbox.key, _PATIENCE_SECONDS / 4)

    def _forget(self, old: Sandbox | None, new: Sandbox | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._unstored.pop(old.uid, None)
            self._known.pop(old.uid, None)
            self._cluster.stopped.discard(old.uid)
            self.queue.cancel_timer(old.key)

    async def _reconcile(self, key: Key) -> float | None:
        inputs, final = self._final_deadline(key)
        if inputs is None or final is None or self._is_met(inputs, final):
            return None
        at, now = final.deadline.at, time.time()
        if self._known.get(inputs.sandbox.uid, (None,))[0] != at:
            self._known[inputs.sandbox.uid] = at, max(at, now)
        # After a restart or an edit, the deadline can be long past before anybody knows of it.
        _, since = self._known[inputs.sandbox.uid]
        if now < since:
            return since
        # If the deadline is new, its reconcile may still be waiting as background work.
        self._sandboxes.hurry(key)
        if inputs.claim:
            self._claims.hurry(inputs.claim.key)
        if now < since + _PATIENCE_SECONDS:
            return since + _PATIENCE_SECONDS
        # A tenant can keep its own queue long, so a policy's maximum waits for no queue.
        if not final.deadline.firm and self._is_still_queued(inputs, since):
            return now + _PATIENCE_SECONDS
        await self._read(inputs)
        if later := wait_for_clock(self._cluster.client, at):
            return later
        try:
            await self._end(key, any_version=final.deadline.firm)
        except Conflict:
            # The conflict has brought the object's new version. If the deadline stands even so, the
            # edits are not about the deadline, and must not hold it back.
            await self._end(key, any_version=True)
        return None

    def _final_deadline(self, key: Key) -> tuple[DeadlineInputs | None, FinalDeadline | None]:
        cluster, now = self._cluster, time.time()
        sandbox = cluster.sandboxes.get(key)
        inputs = sandbox and cluster.deadline_inputs(sandbox, None, cluster.claim_of(sandbox))
        if not sandbox or not inputs:
            return None, None
        final, terms = final_deadline(inputs, self._unstored.pop(sandbox.uid, []), now)
        if terms:
            self._unstored[sandbox.uid] = terms
        if sandbox.uid in cluster.stopped and not (final and final.deadline.at <= now):
            cluster.stopped.remove(sandbox.uid)
            self._sandboxes.add(key)
        return inputs, final

    def _running_pods(self, sandbox: Sandbox) -> list[Pod]:
        return [pod for pod in self._cluster.pods_by_owner[sandbox.uid] if not pod.is_deleting]

    async def _stop_pods(self, sandbox: Sandbox) -> None:
        for pod in self._running_pods(sandbox):
            await self._cluster.pods.delete(pod, any_version=True)

    def _is_met(self, inputs: DeadlineInputs, final: FinalDeadline) -> bool:
        stays = final.deletes_sandbox and not inputs.sandbox.is_deleting
        return not stays and not self._running_pods(inputs.sandbox)

    def _is_still_queued(self, inputs: DeadlineInputs, at: float) -> bool:
        """Whether the usual reconcile has not had its turn yet, as when many deadlines are due."""
        queues = (self._sandboxes, inputs.sandbox), (self._claims, inputs.claim)
        asked_by = at + _PATIENCE_SECONDS / 2
        return any(obj and queue.is_behind(obj.key, asked_by) for queue, obj in queues)

    async def _read(self, inputs: DeadlineInputs) -> None:
        await self._cluster.sandboxes.read(inputs.sandbox.key)
        if inputs.claim:
            await self._cluster.claims.read(inputs.claim.key)

    async def _keep_volumes(self, sandbox: Sandbox, deadline: Deadline) -> None:
        """If they cannot be kept, only the pod goes, and the rest is tried again."""
        try:
            await keep_before(self._cluster, sandbox, deadline)
        except ApiError as error:
            if error.refused or deadline.firm:
                self._cluster.stopped.add(sandbox.uid)
                await self._stop_pods(sandbox)
                message = f"Its volumes cannot be kept, so only its pod is deleted: {error}"
                self._cluster.events.record(sandbox, "DeletionRefused", message, warning=True)
            raise Retry(None) from None

    async def _end(self, key: Key, *, any_version: bool) -> None:
        cluster, (before, due) = self._cluster, self._final_deadline(key)
        if before is None or due is None:
            return
        await actions.check_policies(cluster, before, due.deadline)
        # The API server's clock passed the deadline before this read began.
        agreed = cluster.client.server_time()[0]
        await self._read(before)
        inputs, final = self._final_deadline(key)
        if inputs is None or final is None:
            return
        if final != due or final.deadline.at > min(agreed, time.time()):
            raise Retry(max(final.deadline.at, time.time()))
        sandbox, claim, deadline = inputs.sandbox, inputs.claim, final.deadline
        how = propagation(deadline, claim, sandbox)

        async def remove(store: Store, obj: View | None, *, can_wait: bool) -> bool:
            """Return False if the object cannot be deleted."""
            if obj is None or obj.is_deleting:
                return True
            try:
                with caused_by(cluster, sandbox, deadline):
                    await store.delete(obj, how, any_version=any_version)
            except ApiError as error:
                if not (error.refused or (error.transient and not can_wait)):
                    raise
                cluster.events.record(obj, "DeletionRefused", str(error), warning=True)
                return False
            return True

        log.warning("deadline overdue", object="/".join(key), claim=claim and "/".join(claim.key))
        await self._keep_volumes(sandbox, deadline)
        going = claim if final.deletes_claim else None
        if deadline.firm and going:
            # The pod goes first, since edits without pause can hold the claim's deletion up.
            cluster.stopped.add(sandbox.uid)
            with suppress(ApiError):  # it is tried again below
                await self._stop_pods(sandbox)
        # An ordinary deadline can wait for an outage to end. A policy's maximum does not.
        since = self._known.get(sandbox.uid, (0, 0))[1]
        is_recent = time.time() < since + _OUTAGE_SECONDS
        await remove(cluster.claims, going, can_wait=is_recent or not deadline.firm)
        doomed = sandbox if deadline.firm or final.deletes_sandbox else None
        gone = await remove(cluster.sandboxes, doomed, can_wait=not deadline.firm)
        if not gone:
            cluster.stopped.add(sandbox.uid)
        await self._stop_pods(sandbox)
        told = [sandbox, claim] if claim else [sandbox]
        actions.announce(cluster, told[::-1] if final.of_claim else told, deadline)
        if not gone:
            raise Retry(None)
