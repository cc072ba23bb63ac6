"""Makes Kubernetes' garbage collector notice deletions that it has missed.

If an owner is deleted and created again while the collector is not watching, as after a restart of
the API server, the collector takes that for an edit. The old owner's dependents would then run for
ever with no deadline, and the new owner could not create its own under the same names.

This reconciler deletes nothing. It sets `blockOwnerDeletion` to false on one dependent, which makes
the collector look the owner up by UID and then delete the dependents as usual.
"""

import asyncio
from collections.abc import Iterator

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.kube.queue import Queue
from sandkeeper.kube.resource import Key
from sandkeeper.kube.store import Store
from sandkeeper.policies.objects import Obj, dig, is_deleting, namespace, owner, uid

# The collector nearly always finishes within this time, so that no request is needed.
_PATIENCE_SECONDS = 30


class OrphanReconciler:
    """The queue's keys are a namespace and the UID of an owner that seems to be gone."""

    def __init__(self, cluster: CachedCluster) -> None:
        self.queue = Queue("orphan", self._reconcile, cluster.scheduler, workers=1)
        self._owners = {"Sandbox": cluster.sandboxes}
        if cluster.settings.extensions:
            self._owners |= {"SandboxClaim": cluster.claims, "SandboxWarmPool": cluster.pools}
        self._dependents = {
            cluster.sandboxes: cluster.sandboxes_by_owner,
            cluster.pods: cluster.pods_by_owner,
            cluster.services: cluster.services_by_owner,
            cluster.volumes: cluster.volumes_by_owner,
        }
        for store in self._owners.values():
            store.listeners.append(self._owner_changed)
        for store in self._dependents:
            store.listeners.append(self._dependent_changed)

    def _owner_changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and (new is None or uid(new) != uid(old)):
            self._look_later((namespace(old), uid(old)))

    def _dependent_changed(self, old: Obj | None, new: Obj | None) -> None:
        if new and owner(new) != (old and owner(old)) and (ref := self._lost_owner(new)):
            self._look_later((namespace(new), ref["uid"]))

    def _look_later(self, key: Key) -> None:
        def look() -> None:
            if any(self._orphans(key)):
                self.queue.add(key)

        asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, look)

    def _lost_owner(self, dependent: Obj) -> Obj | None:
        """Its reference to an owner of one of our kinds, if the cache lacks that owner."""
        for kind, cache in self._owners.items():
            if ref := owner(dependent, kind):
                cached = cache.get((namespace(dependent), ref["name"]))
                return None if cached and uid(cached) == ref["uid"] else ref
        return None

    def _orphans(self, key: Key) -> Iterator[tuple[Store, Obj, Obj]]:
        for store, by_owner in self._dependents.items():
            for dependent in by_owner[key[1]]:
                if not is_deleting(dependent) and (ref := self._lost_owner(dependent)):
                    yield store, dependent, ref

    async def _reconcile(self, key: Key) -> None:
        # One patch is enough, because the collector then deletes all of that owner's dependents.
        if not (found := next(self._orphans(key), None)):
            return
        store, dependent, ref = found
        live = await self._owners[ref["kind"]].read((key[0], ref["name"]))
        if ref.get("blockOwnerDeletion") and dig(live, "metadata", "uid") != ref["uid"]:
            references = [
                each | {"blockOwnerDeletion": False} if each is ref else each
                for each in dependent["metadata"]["ownerReferences"]
            ]
            await store.patch(dependent, {"metadata": {"ownerReferences": references}})
