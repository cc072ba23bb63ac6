"""Logs one record for each Sandbox in use that ends, whoever ended it."""

import time

import structlog

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.policies import usage
from sandkeeper.policies.kinds import Claim, Sandbox

log = structlog.get_logger()


class Endings:
    """It compares each version of a Sandbox with the last, so a new leader logs none again."""

    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster, self._deleted_claims = cluster, cluster.sandboxes.memo(Claim)

    def claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if old and not new:
            for sandbox in self._cluster.sandboxes_by_owner[old.uid]:
                self._deleted_claims[sandbox] = old

    def sandbox_changed(self, old: Sandbox | None, new: Sandbox | None) -> None:
        if old is None or usage.has_ended(old) or (new and not usage.has_ended(new)):
            return
        sandbox, claim = new or old, self._deleted_claims.get(old)
        if not sandbox.is_member:
            claim = claim if claim and claim.owns(sandbox) else self._cluster.claim_of(sandbox)
            record = usage.ending(sandbox, claim, time.time())
            if deadline := self._cluster.causes.get(sandbox):
                record |= {"cause": deadline.cause, "source": deadline.origin}
            log.info("sandbox ended", **record)
