"""Logs one record for each Sandbox in use that ends, whoever ended it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.policies import usage
from sandkeeper.policies.kinds import Claim, Sandbox
from sandkeeper.policies.lifetime.deadline import Deadline

log = structlog.get_logger()
_causes: dict[str, Deadline] = {}  # by the UID of a Sandbox that is yet to go


@contextmanager
def caused_by(
    cluster: CachedCluster, sandbox: Sandbox | None, deadline: Deadline
) -> Iterator[None]:
    """Put this around the deletion of the Sandbox or its claim, for the record to name the cause.

    The cause is noted first, because the watch can bring the deletion before its reply comes.
    """
    cached = sandbox and cluster.sandboxes.get(sandbox.key)
    if not sandbox or not cached or cached.uid != sandbox.uid or sandbox.uid in _causes:
        yield
        return
    _causes[sandbox.uid] = deadline
    try:
        yield
    except BaseException:
        _causes.pop(sandbox.uid, None)
        raise


class Endings:
    """It compares each version of a Sandbox with the last, so a new leader logs none again."""

    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster = cluster
        self._deleted_claims: dict[str, Claim] = {}  # by the UID of a Sandbox that is yet to go
        _causes.clear()
        cluster.claims.triggers.append(self._claim_changed)
        cluster.sandboxes.triggers.append(self._sandbox_changed)

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if old and (new is None or new.uid != old.uid):
            for sandbox in self._cluster.sandboxes_by_owner[old.uid]:
                self._deleted_claims[sandbox.uid] = old

    def _sandbox_changed(self, old: Sandbox | None, new: Sandbox | None) -> None:
        if old is None:
            return
        same = new if new and new.uid == old.uid else None
        if same and not usage.has_ended(same):
            return
        claim, deadline = self._deleted_claims.pop(old.uid, None), _causes.pop(old.uid, None)
        sandbox = same or old
        if usage.has_ended(old) or sandbox.is_member:
            return
        claim = claim if claim and claim.owns(sandbox) else self._cluster.claim_of(sandbox)
        record = usage.ending(sandbox, claim, time.time())
        if deadline:
            record |= {"cause": deadline.cause, "source": deadline.origin}
        log.info("sandbox ended", **record)
