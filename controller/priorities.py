"""The priority of each reconcile: deadlines that are due, then waiting claims, then the rest."""

import time

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.controller.pools.available import AvailableMembers
from sandkeeper.kube.resource import Key
from sandkeeper.kube.scheduler import Priority
from sandkeeper.policies.lifetime.deadline import looks_due


def of_claim(cluster: CachedCluster, key: Key) -> Priority:
    claim = cluster.claims.get(key)
    if claim and looks_due(claim, time.time()):
        return Priority.DEADLINE
    return Priority.WAITING if claim and not claim.was_ready else Priority.BACKGROUND


def of_sandbox(cluster: CachedCluster, available: AvailableMembers, key: Key) -> Priority:
    sandbox = cluster.sandboxes.get(key)
    if sandbox is None or available.is_reserved(key):
        return Priority.BACKGROUND
    if looks_due(sandbox, time.time()):
        return Priority.DEADLINE
    claim = cluster.claim_of(sandbox)
    return Priority.WAITING if claim and not claim.was_ready else Priority.BACKGROUND


def of_template(_key: Key) -> Priority:
    """A template's NetworkPolicy must be there before its pods are."""
    return Priority.WAITING
