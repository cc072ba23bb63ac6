"""Whether the leader's caches follow the cluster. Without them it serves nobody."""

import time
from collections.abc import Sequence

from prometheus_client import Gauge

from sandkeeper.kube.lease import Lease
from sandkeeper.kube.watch import Watch
from sandkeeper.policies.times import read_time

# A restart of the API server, or the first list of a large cluster, takes about this long.
_TOLERATED_SECONDS = 10
_UNSYNCED = Gauge(
    "sandkeeper_unsynced_seconds", "How long the leader has been unable to list or watch some kind"
)


class SyncState:
    """It outlives the caches, so that a leader which keeps starting over counts as unsynced too."""

    def __init__(self, lease: Lease | None = None) -> None:
        self._lease = lease
        self._starting_since: float | None = None
        self._watches: Sequence[Watch] = ()
        _UNSYNCED.set_function(self.unsynced_seconds)

    def starting(self) -> None:
        self._starting_since, self._watches = self._starting_since or time.monotonic(), ()

    def following(self, watches: Sequence[Watch]) -> None:
        """The caches are filled. A standby has no watches."""
        self._starting_since, self._watches = None, watches

    def last_led_at(self) -> float | None:
        """When the previous leader was last known to follow the cluster."""
        return read_time(self._lease and self._lease.previous_renewal)

    def unsynced_seconds(self) -> float:
        since = [self._starting_since, *(watch.unsynced_since for watch in self._watches)]
        now = time.monotonic()
        return now - min(filter(None, since), default=now)

    def is_ready(self) -> bool:
        return self.unsynced_seconds() <= _TOLERATED_SECONDS
