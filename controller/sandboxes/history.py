"""What the controller remembers of each Sandbox's earlier pods. A restart forgets it."""

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.policies import pods
from sandkeeper.policies.objects import Obj, namespace, owner, uid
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

    def _pod_changed(self, old: Obj | None, new: Obj | None) -> None:
        """Note why a pod goes. It can be gone from the cache before its Sandbox is reconciled."""
        same = new if new and (old is None or uid(new) == uid(old)) else None
        last = same or old
        if last is None or (same and not pods.is_terminating(same)):
            return
        ref = owner(last, "Sandbox")
        sandbox = ref and self._cluster.sandboxes.get((namespace(last), ref["name"]))
        if ref and sandbox and uid(sandbox) == ref["uid"]:
            self.losses[ref["uid"]] = loss_of(old or last, last, self.losses.get(ref["uid"]))

    def _sandbox_changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and (new is None or uid(new) != uid(old)):
            self.losses.pop(uid(old), None)
            self.backoffs.pop(uid(old), None)
