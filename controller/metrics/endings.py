"""Logs one record for each Sandbox in use that ends, whoever ended it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.kube.resource import key_of
from sandkeeper.policies import usage
from sandkeeper.policies.lifetime.deadline import Deadline
from sandkeeper.policies.objects import Obj, owns, uid
from sandkeeper.policies.states import is_member

log = structlog.get_logger()
_causes: dict[str, Deadline] = {}  # by the UID of a Sandbox that is yet to go


@contextmanager
def caused_by(cluster: CachedCluster, sandbox: Obj | None, deadline: Deadline) -> Iterator[None]:
    """Put this around the deletion of the Sandbox or its claim, for the record to name the cause.

    The cause is noted first, because the watch can bring the deletion before its reply comes.
    """
    cached = sandbox and cluster.sandboxes.get(key_of(sandbox))
    if not sandbox or not cached or uid(cached) != uid(sandbox) or uid(sandbox) in _causes:
        yield
        return
    _causes[uid(sandbox)] = deadline
    try:
        yield
    except BaseException:
        _causes.pop(uid(sandbox), None)
        raise


class Endings:
    """It compares each version of a Sandbox with the last, so a new leader logs none again."""

    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster = cluster
        self._deleted_claims: dict[str, Obj] = {}  # by the UID of a Sandbox that is yet to go
        _causes.clear()
        cluster.claims.triggers.append(self._claim_changed)
        cluster.sandboxes.triggers.append(self._sandbox_changed)

    def _claim_changed(self, old: Obj | None, new: Obj | None) -> None:
        if old and (new is None or uid(new) != uid(old)):
            for sandbox in self._cluster.sandboxes_by_owner[uid(old)]:
                self._deleted_claims[uid(sandbox)] = old

    def _sandbox_changed(self, old: Obj | None, new: Obj | None) -> None:
        if old is None:
            return
        same = new if new and uid(new) == uid(old) else None
        if same and not usage.has_ended(same):
            return
        claim, deadline = self._deleted_claims.pop(uid(old), None), _causes.pop(uid(old), None)
        sandbox = same or old
        if usage.has_ended(old) or is_member(sandbox):
            return
        claim = claim if claim and owns(claim, sandbox) else self._cluster.claim_of(sandbox)
        record = usage.ending(sandbox, claim, time.time())
        if deadline:
            record |= {"cause": deadline.cause, "source": deadline.origin}
        log.info("sandbox ended", **record)
