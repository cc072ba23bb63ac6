"""How large a pool should be for the claims that it has seen."""

import statistics
from collections import deque
from collections.abc import Iterable

from sandkeeper.policies.kinds import Pool, Sandbox
from sandkeeper.policies.objects import dig
from sandkeeper.policies.times import read_time

UNMEASURED_WARM_UP = 30
DEFAULT_DELAY = 300


def warm_up_seconds(pool: Pool, members: Iterable[Sandbox]) -> int | None:
    """The median time from a member's creation to its being Ready; else the last one measured."""
    # Stored times drop their fractions, so one more second is an upper bound.
    samples = [
        int(ready - member.created) + 1
        for member in members
        if (ready := read_time(member.first_ready_time))
    ]
    return max(1, statistics.median_high(samples)) if samples else pool.status.get("warmUpSeconds")


class Demand:
    """One pool's recent claims."""

    def __init__(self, pool: Pool, now: float) -> None:
        self._arrivals: deque[float] = deque()
        # (when, members wanted), falling: a peak drops the earlier ones that it matches.
        self._peaks: deque[tuple[float, int]] = deque()
        # After a restart, the stored size holds for one more delay, unless it was just the minimum.
        stored = pool.status.get("desiredReplicas", 0)
        scheduled = dig(pool, "status", "currentWindow", "replicas", default=0)
        if stored > max(pool.replicas, scheduled):
            self._peaks.append((now, stored))

    def record(self, pool: Pool, now: float) -> None:
        window = pool.status.get("warmUpSeconds", UNMEASURED_WARM_UP)
        self._arrivals.append(now)
        while self._arrivals[0] <= now - window:
            self._arrivals.popleft()
        wanted = -(-len(self._arrivals) * 6 // 5)
        while self._peaks and self._peaks[-1][1] <= wanted:
            self._peaks.pop()
        self._peaks.append((now, wanted))

    def size(self, pool: Pool, now: float) -> tuple[int, float | None]:
        """The size to aim at, and when it may next shrink."""
        minimum, settings = pool.replicas, pool.spec["autoscaling"]
        delay = max(1, settings.get("scaleDownDelaySeconds", DEFAULT_DELAY))
        while self._peaks and self._peaks[0][0] + delay <= now:
            self._peaks.popleft()
        if not self._peaks:
            return minimum, None
        seen, wanted = self._peaks[0]
        return max(minimum, min(wanted, settings["maxReplicas"])), seen + delay
