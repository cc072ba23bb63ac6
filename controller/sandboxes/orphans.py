"""Finishes the deletions that Kubernetes' garbage collector has missed or is late with.

The whole cluster shares one collector, and any tenant can give it minutes of work. A claimed
Sandbox and its pod would meanwhile run on past their deadline. So if one of them outlives its owner
by a few seconds, this reconciler deletes it, by the collector's own rule: a live read shows that
its only owner is gone.

The collector can also miss a deletion altogether. If an owner is deleted and created again while it
is not watching, it takes that for an edit. For the remaining dependents, such as volumes, this
reconciler sets `blockOwnerDeletion` to false on one. The collector then looks the owner up by UID.
"""

import asyncio
from collections.abc import Iterator

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.kube.errors import NotFound
from sandkeeper.kube.queue import Queue
from sandkeeper.kube.resource import Key, is_path_segment
from sandkeeper.kube.store import Store
from sandkeeper.policies.kinds import Owner, View
from sandkeeper.policies.lifetime.overdue import runs_for_user
from sandkeeper.policies.objects import is_deleting

# The collector nearly always finishes within these times, so that no request is needed.
_RUNNING_SECONDS, _PATIENCE_SECONDS = 5, 30


class OrphanReconciler:
    """The queue's keys are a namespace and the UID of an owner that seems to be gone."""

    def __init__(self, cluster: CachedCluster) -> None:
        self.queue = Queue("orphan", self._reconcile, cluster.scheduler, workers=8)
        self._cluster = cluster
        self._missed: set[Key] = set()  # the keys whose longer wait is over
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
            store.triggers.append(self._owner_changed)
        for store in self._dependents:
            store.triggers.append(self._dependent_changed)

    def _owner_changed(self, old: View | None, new: View | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._look_later((old.namespace, old.uid))

    def _dependent_changed(self, old: View | None, new: View | None) -> None:
        if new and new.controller != (old and old.controller) and (ref := self._lost_owner(new)):
            self._look_later((new.namespace, ref["uid"]))

    def _look_later(self, key: Key) -> None:
        def look(patient: bool) -> None:
            if not (orphans := list(self._orphans(key))):
                return
            if patient:
                loop.call_later(_PATIENCE_SECONDS - _RUNNING_SECONDS, look, False)
            else:
                self._missed.add(key)
            if not patient or any(runs_for_user(dependent) for _, dependent, _ in orphans):
                self.queue.add(key)

        loop = asyncio.get_running_loop()
        loop.call_later(_RUNNING_SECONDS, look, True)

    def _lost_owner(self, dependent: View) -> Owner | None:
        """Its reference to an owner of one of our kinds, if the cache lacks that owner."""
        for kind, cache in self._owners.items():
            if ref := dependent.owner(kind):
                cached = cache.get((dependent.namespace, ref["name"]))
                return None if cached and cached.uid == ref["uid"] else ref
        return None

    def _orphans(self, key: Key) -> Iterator[tuple[Store, View, Owner]]:
        for store, by_owner in self._dependents.items():
            for dependent in by_owner[key[1]]:
                if not is_deleting(dependent) and (ref := self._lost_owner(dependent)):
                    yield store, dependent, ref

    async def _reconcile(self, key: Key) -> None:
        orphans = list(self._orphans(key))
        if orphans and await self._is_gone(key[0], checked := orphans[0][2]):
            for store, dependent, ref in orphans:
                # Anybody's object can claim this UID under another name. Only `checked` was read.
                same = all(ref[field] == checked[field] for field in ("kind", "name"))
                if same and runs_for_user(dependent):
                    await self._delete(store, dependent)
            if key in self._missed:
                await self._remind_collector(key)
        self._missed.discard(key)

    async def _is_gone(self, where: str, ref: Owner) -> bool:
        """Whether the API server says that this very owner does not exist."""
        store = self._owners[ref["kind"]]
        if not is_path_segment(ref["name"]):
            return False
        try:
            live = await store.client.request("GET", store.resource.path(where, ref["name"]))
        except NotFound as error:
            # A 404 that does not name the owner is about its kind, or comes from a proxy.
            if f'"{ref["name"]}" not found' not in str(error):
                raise
            return True
        return store.learn(live).uid != ref["uid"]

    async def _delete(self, store: Store, dependent: View) -> None:
        # The deletion is conditional on the cached version, which names that owner. A dependent
        # that was orphaned on purpose has a newer version, and so it stays.
        await store.delete(dependent)
        if store is self._cluster.sandboxes and not store.get(dependent.key):
            self.queue.add((dependent.namespace, dependent.uid))  # its pod, with no further wait

    async def _remind_collector(self, key: Key) -> None:
        # One patch is enough, because the collector then deletes all of that owner's dependents.
        for store, dependent, ref in self._orphans(key):
            if ref.get("blockOwnerDeletion"):
                references = [
                    each | {"blockOwnerDeletion": False} if each is ref else each
                    for each in dependent.metadata["ownerReferences"]
                ]
                await store.patch(dependent, {"metadata": {"ownerReferences": references}})
            return
