"""Nothing ends until the API server's clock agrees with ours that its time has come."""

import time
from typing import Any

import structlog

from sandkeeper.controller.metrics import counters as metrics
from sandkeeper.kube.client import Client
from sandkeeper.kube.store import Store
from sandkeeper.policies.kinds import View

log = structlog.get_logger()
_LARGEST_SKEW = 30


async def wait_for_server(store: Store[Any], obj: View, at: float) -> float | None:
    """None if the API server agrees that `at` has passed; otherwise when to ask again."""
    date, received = store.client.server_time()
    if date < at or time.time() - received > 5:
        await store.read(obj.key)
    return wait_for_clock(store.client, at)


def wait_for_clock(client: Client, at: float) -> float | None:
    """The same, by the API server's last reply."""
    date, received = client.server_time()
    metrics.CLOCK_SKEW.set(received - date)
    if abs(received - date) > _LARGEST_SKEW + 1:  # Date drops its fraction
        log.warning("deletions wait: our clock is off", ahead_by_seconds=round(received - date))
        return time.time() + 6
    return None if date >= at else time.time() + max(0.05, at - date - 1)
