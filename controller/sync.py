"""Whether this replica's caches follow the cluster. Without them it can serve nobody."""

import time
from collections.abc import Sequence

from prometheus_client import Gauge

from sandkeeper.controller.lease import Election
from sandkeeper.kube.watch import Watch

# A restart of the API server, or the first list of a large cluster, takes about this long.
_TOLERATED_SECONDS = 10
_UNSYNCED = Gauge(
    "sandkeeper_unsynced_seconds", "How long the replica has been unable to list or watch some kind"
)


class SyncState:
    """It outlives the caches, so that a leader which keeps starting over counts as unsynced too."""

    def __init__(self, election: Election) -> None:
        self._election = election
        self._starting_since: float | None = None
        self._watches: Sequence[Watch] = ()
        _UNSYNCED.set_function(self.unsynced_seconds)

    def starting(self) -> None:
        self._starting_since, self._watches = self._starting_since or time.monotonic(), ()

    def following(self, watches: Sequence[Watch]) -> None:
        """The caches are filled."""
        self._starting_since, self._watches = None, watches

    def unsynced_seconds(self) -> float:
        since = [self._starting_since, *(watch.unsynced_since for watch in self._watches)]
        now = time.monotonic()
        return now - min(filter(None, since), default=now)

    def is_ready(self) -> bool:
        """A standby is ready only with filled caches, so that a rollout waits for them."""
        can_lead = bool(self._election.term or self._watches)
        return can_lead and self.unsynced_seconds() <= _TOLERATED_SECONDS
