"""What the controller remembers of each Sandbox's earlier pods. A restart forgets it."""

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.objects import uid
from sandkeeper.policies.sandboxes.recreation import Backoff
from sandkeeper.policies.sandboxes.replacements import Loss, loss_of


class PodHistory:
    """Both tables are keyed by the Sandbox's UID."""

    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster = cluster
        self.losses: dict[str, Loss] = {}
        self.backoffs: dict[str, Backoff] = {}
        cluster.pods.listeners.append(self._pod_changed)
        cluster.sandboxes.listeners.append(self._sandbox_changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """Note why a pod goes. It can be gone from the cache before its Sandbox is reconciled."""
        same = new if new and (old is None or new.uid == old.uid) else None
        last = same or old
        if last is None or (same and not same.is_terminating):
            return
        ref = last.owner("Sandbox")
        sandbox = ref and self._cluster.sandboxes.get((last.namespace, ref["name"]))
        if ref and sandbox and uid(sandbox) == ref["uid"]:
            self.losses[ref["uid"]] = loss_of(old or last, last, self.losses.get(ref["uid"]))

    def _sandbox_changed(self, old: Sandbox | None, new: Sandbox | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self.losses.pop(old.uid, None)
            self.backoffs.pop(old.uid, None)
