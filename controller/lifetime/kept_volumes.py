"""Starts the clock of the volumes that a Sandbox has left behind, and deletes them when it ends.

The queue's keys are namespaces, so that one look at the pods and Sandboxes serves every volume that
is due. As with every deletion, the cache only suggests: see `actions`.
"""

import time
from collections.abc import Callable

import structlog

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.lifetime import actions
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.queue import Queue, earliest
from sandkeeper.kube.resource import Key, key_of
from sandkeeper.kube.store import Store
from sandkeeper.policies import kept_volumes as kept
from sandkeeper.policies import keys
from sandkeeper.policies.conditions import FINAL_REASONS
from sandkeeper.policies.objects import Obj, annotations, dig, is_deleting, name, namespace, uid
from sandkeeper.policies.states import ready_reason
from sandkeeper.policies.times import format_time

log = structlog.get_logger()
# No watch says when somebody else's pod lets go of a volume, or when a right is granted.
_RECHECK_SECONDS = 60
# Listing a large namespace is slow, so at most this share of the time goes into it.
_LISTING_SHARE = 0.05
_PAGE = 200


class KeptVolumeReconciler:
    def __init__(self, cluster: CachedCluster, wake_sandbox: Callable[[Key], None]) -> None:
        self._cluster, self._wake_sandbox = cluster, wake_sandbox
        self._not_before: dict[str, float] = {}  # the next listing, by namespace
        self._held_until: dict[str, float] = {}  # the next try, by the UID of a PVC that stayed
        self._restoring = cluster.claims.index(_name_if_restoring)
        self.queue = Queue("volumes", self._reconcile, cluster.scheduler, workers=1)
        cluster.volumes.triggers.append(self._volume_changed)
        cluster.sandboxes.triggers.append(self._sandbox_changed)

    def _volume_changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and not kept.kept_for(new):
            self._held_until.pop(uid(old), None)
        for pvc in filter(None, (old, new)):
            if not kept.kept_for(pvc):
                continue
            if self._has_sandbox(pvc):
                self._wake_sandbox(_sandbox_key(pvc))
            else:
                self.queue.gather((namespace(pvc), ""), 0.1)

    def _sandbox_changed(self, old: Obj | None, new: Obj | None) -> None:
        gone = old and (new is None or uid(new) != uid(old))
        if old and gone and self._cluster.volumes_kept_for[uid(old)]:
            self.queue.gather((namespace(old), ""), 0.1)

    def _has_sandbox(self, pvc: Obj) -> bool:
        sandbox = self._cluster.sandboxes.get(_sandbox_key(pvc))
        return bool(sandbox and uid(sandbox) == kept.kept_for(pvc))

    async def _reconcile(self, key: Key) -> float | None:
        where, cluster = key[0], self._cluster
        left = [
            pvc
            for pvc in cluster.kept_volumes_by_namespace[where]
            if not is_deleting(pvc) and not self._has_sandbox(pvc)
        ]
        if not left or cluster.is_terminating(where):
            self._not_before.pop(where, None)
            return None
        times = []
        for pvc in left:
            if keys.KEPT_UNTIL not in annotations(pvc):
                await self._start_clock(pvc)
            elif at := kept.deletion_time(pvc):
                times.append((max(at, self._held_until.get(uid(pvc), 0)), pvc))
        now = time.time()
        due = [pvc for at, pvc in times if at <= now]
        later = earliest(*(at for at, _ in times if at > now))
        if due and self._not_before.get(where, 0) > now:
            return self._not_before[where]
        return earliest(later, await self._delete(where, due)) if due else later

    async def _start_clock(self, pvc: Obj) -> None:
        cluster, seconds = self._cluster, kept.seconds_of(pvc)
        if seconds is None:
            return
        await cluster.sandboxes.read(_sandbox_key(pvc))
        if self._has_sandbox(pvc):
            return
        # Whichever clock is ahead counts, so that the volume never gets less than its time.
        until = format_time(max(time.time(), cluster.client.server_time()[0]) + seconds + 1)
        patch = {"metadata": {"annotations": {keys.KEPT_UNTIL: until}}}
        try:
            await cluster.volumes.patch(pvc, patch)
        except ApiError as error:
            self._report_refusal(pvc, error)

    async def _delete(self, where: str, due: list[Obj]) -> float | None:
        """Return when to look again."""
        cluster, started = self._cluster, time.time()
        in_use = {
            *await named_live(cluster.sandboxes, where),
            *await named_live(cluster.pods, where),
        }
        self._not_before[where] = started + (time.time() - started) / _LISTING_SHARE
        again = None
        for pvc in due:
            at = kept.deletion_time(pvc) or 0
            if later := actions.wait_for_clock(cluster.client, at):
                again = earliest(again, later)
            elif (
                name(pvc) in in_use
                or self._is_asked_for(pvc)
                or not await self._delete_one(pvc, at)
            ):
                self._held_until[uid(pvc)] = time.time() + _RECHECK_SECONDS
                again = earliest(again, self._held_until[uid(pvc)])
        return again

    def _is_asked_for(self, pvc: Obj) -> bool:
        """Whether a claim waits to restore it, as for a place under a concurrency limit."""
        key = namespace(pvc), annotations(pvc).get(keys.KEPT_NAME)
        return bool(self._restoring[key])

    async def _delete_one(self, pvc: Obj, at: float) -> bool:
        try:
            await self._cluster.volumes.delete(pvc)
        except ApiError as error:
            self._report_refusal(pvc, error)
            return False
        whose, until = annotations(pvc).get(keys.KEPT_NAME), format_time(at)
        log.info("kept volume deleted", object="/".join(key_of(pvc)), kept_for=whose, until=until)
        message = f'Deleted: it was kept for "{whose}" until {until}'
        self._cluster.events.record(pvc, "KeptVolumeDeleted", message)
        return True

    def _report_refusal(self, pvc: Obj, error: ApiError) -> None:
        """One volume that cannot be written must not hold up the namespace's others."""
        if not error.refused:
            raise error
        self._cluster.events.record(pvc, "DeletionRefused", str(error), warning=True)


def _name_if_restoring(claim: Obj) -> Key | None:
    wanted = claim["spec"].get("restoreFrom")
    waits = wanted and not dig(claim, "status", "sandbox") and not is_deleting(claim)
    return (
        (namespace(claim), wanted) if waits and ready_reason(claim) not in FINAL_REASONS else None
    )


def _sandbox_key(pvc: Obj) -> Key:
    return namespace(pvc), annotations(pvc).get(keys.KEPT_SANDBOX, "")


async def named_live(store: Store, where: str) -> set[str]:
    """The PVCs that a namespace's objects name, by a live list. The cache lacks others' pods."""
    names: set[str] = set()
    params: Obj = {"limit": _PAGE}
    while True:
        page = await store.client.request("GET", store.resource.path(where), params=params)
        names.update(pvc_name for obj in page["items"] for pvc_name in kept.named_by(obj))
        if not (more := page["metadata"].get("continue")):
            return names
        params["continue"] = more
