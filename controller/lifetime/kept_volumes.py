"""Keeps a Sandbox's volumes, starts their clock once it has gone, and deletes them when that ends.

The queue's keys are namespaces, so that one look at the pods and Sandboxes serves every volume that
is due. As with every deletion, the cache only suggests: see `actions`.
"""

import time
from collections.abc import Awaitable, Callable

import structlog

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.lifetime.clock import wait_for_clock
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.queue import Queue, Retry, earliest
from sandkeeper.kube.resource import Key
from sandkeeper.kube.store import Store
from sandkeeper.policies import kept_volumes as kept
from sandkeeper.policies import keys
from sandkeeper.policies.conditions import FINAL_REASONS
from sandkeeper.policies.kinds import Claim, Sandbox, View
from sandkeeper.policies.lifetime.deadline import Deadline
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.sandboxes import volumes
from sandkeeper.policies.times import format_time

log = structlog.get_logger()
# No watch says when somebody else's pod lets go of a volume.
_RECHECK_SECONDS = 60
# Listing a large namespace is slow, so a rest follows. An outage must not make that rest long.
_LONGEST_REST = 15
_PAGE = 200


def pvc_names(cluster: CachedCluster, sandbox: Sandbox) -> dict[str, str]:
    where = sandbox.namespace
    own_set = cluster.volumes_by_set[where, sandbox.uid]
    return volumes.pvc_names(sandbox, lambda each: cluster.volumes.get((where, each)), own_set)


def rival_for(cluster: CachedCluster, pvc: View, sandbox: Sandbox) -> Sandbox | None:
    users = holder_of(cluster, pvc), *cluster.restoring_sandboxes[pvc.namespace, kept.set_of(pvc)]
    return next((each for each in users if each and each.uid != sandbox.uid), None)


async def keep(cluster: CachedCluster, sandbox: Sandbox, seconds: int) -> None:
    claim = cluster.claim_of(sandbox)
    for volume, pvc_name in pvc_names(cluster, sandbox).items():
        pvc = cluster.volumes.get((sandbox.namespace, pvc_name))
        if pvc is None or pvc.is_deleting:
            continue
        if kept.is_restoring(sandbox) or not rival_for(cluster, pvc, sandbox):
            metadata = kept.wanted_metadata(pvc, volume, sandbox, claim, seconds)
            await cluster.volumes.update(pvc, pvc | {"metadata": metadata})


async def keep_before(cluster: CachedCluster, sandbox: Sandbox | None, deadline: Deadline) -> None:
    """Call just before a deadline deletes the Sandbox, or its claim."""
    if sandbox is None or sandbox.is_deleting or kept.is_restoring(sandbox):
        return
    seconds = kept.keep_seconds(sandbox, deadline.cause)
    if seconds and cluster.volumes_by_owner[sandbox.uid]:
        await keep(cluster, sandbox, seconds)


def holder_key(pvc: View) -> Key:
    return pvc.namespace, pvc.annotations.get(keys.KEPT_SANDBOX, "")


def holder_of(cluster: CachedCluster, pvc: View) -> Sandbox | None:
    sandbox = cluster.sandboxes.get(holder_key(pvc))
    return sandbox if kept.is_holder(sandbox, kept.set_of(pvc)) else None


def left_in(cluster: CachedCluster, where: str) -> list[View]:
    """The kept PVCs whose Sandbox has gone."""
    every = cluster.kept_volumes_by_namespace[where]
    return [pvc for pvc in every if not pvc.is_deleting and not holder_of(cluster, pvc)]


class KeptVolumeReconciler:
    def __init__(self, cluster: CachedCluster, wake_sandbox: Callable[[Key], None]) -> None:
        self._cluster, self._wake_sandbox = cluster, wake_sandbox
        self._not_before: dict[str, float] = {}  # the next listing, by namespace
        self._restoring = cluster.claims.index(_name_if_restoring)
        self.queue = Queue("volumes", self._reconcile, cluster.scheduler, workers=1)
        cluster.volumes.triggers.append(self._volume_changed)
        cluster.sandboxes.triggers.append(self._sandbox_changed)

    def _volume_changed(self, old: View | None, new: View | None) -> None:
        for pvc in (each for each in (old, new) if each and kept.is_left(each)):
            self._wake_sandbox(holder_key(pvc))
            if not holder_of(self._cluster, pvc):
                self.queue.gather((pvc.namespace, ""), 0.1)

    def _sandbox_changed(self, old: Sandbox | None, new: Sandbox | None) -> None:
        gone = old and (new is None or new.uid != old.uid)
        if old and gone and old.volumes:
            self.queue.gather((old.namespace, ""), 0.1)

    async def _reconcile(self, key: Key) -> float | None:
        where, cluster = key[0], self._cluster
        left = left_in(cluster, where)
        if not left or cluster.is_terminating(where):
            self._not_before.pop(where, None)
            return None
        written, due, again = [], [], None
        for pvc in left:
            if keys.KEPT_ENDED not in pvc.annotations:
                written.append(await self._try(pvc, self._start_clock(pvc)))
            elif (at := kept.deletion_time(pvc)) and at > time.time():
                again = earliest(again, at)
            elif at:
                due.append((at, pvc))
        if due and self._not_before.get(where, 0) > time.time():
            due, again = [], earliest(again, self._not_before[where])
        in_use = await self._in_use(where) if due else set()
        for at, pvc in due:
            if later := wait_for_clock(cluster.client, at):
                again = earliest(again, later)
            elif self._restoring[where, pvc.annotations.get(keys.KEPT_NAME)]:
                # Whoever gives up on a stuck restore must have time to try another.
                written.append(await self._try(pvc, self._start_clock(pvc)))
            elif pvc.name in in_use:
                again = earliest(again, time.time() + _RECHECK_SECONDS)
            else:
                written.append(await self._try(pvc, self._delete(pvc, at)))
        if not all(written):
            raise Retry(again)
        return again

    async def _try(self, pvc: View, write: Awaitable[None]) -> bool:
        """One volume that cannot be written must not hold up the namespace's others."""
        try:
            await write
        except ApiError as error:
            if not error.refused:
                raise
            self._cluster.events.record(pvc, "DeletionRefused", str(error), warning=True)
            return False
        return True

    async def _start_clock(self, pvc: View) -> None:
        cluster = self._cluster
        await cluster.sandboxes.read(holder_key(pvc))
        if not holder_of(cluster, pvc):
            # Whichever clock is ahead counts, so that the volume never gets less than its time.
            now = max(time.time(), cluster.client.server_time()[0])
            await cluster.volumes.update(pvc, pvc | {"metadata": kept.clock_start(pvc, now)})

    async def _in_use(self, where: str) -> set[str]:
        cluster, started = self._cluster, time.time()
        named = await named_live(cluster.sandboxes, where) | await named_live(cluster.pods, where)
        self._not_before[where] = time.time() + min((time.time() - started) * 20, _LONGEST_REST)
        # A restore may have made its Sandbox, and so stopped waiting, while the lists were read.
        return named.union(*map(kept.named_by, cluster.sandboxes_by_namespace[where]))

    async def _delete(self, pvc: View, at: float) -> None:
        await self._cluster.volumes.delete(pvc)
        whose, until = pvc.annotations.get(keys.KEPT_NAME), format_time(at)
        log.info("kept volume deleted", object="/".join(pvc.key), kept_for=whose, until=until)
        message = f'Deleted: it was kept for "{whose}" until {until}'
        self._cluster.events.record(pvc, "KeptVolumeDeleted", message)


def _name_if_restoring(claim: Claim) -> Key | None:
    """A claim that waits to restore a name, as for a place under a limit, holds its volumes."""
    wanted = claim.restore_from
    waits = wanted and not claim.first_ready_time and not claim.is_deleting
    return (claim.namespace, wanted) if waits and claim.ready_reason not in FINAL_REASONS else None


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
