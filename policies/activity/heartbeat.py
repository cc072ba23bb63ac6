"""Heartbeats that count ahead, as the gateway's do.

A writer that batches its heartbeats would lose the last batch if it were killed. So it writes an
ISO 8601 interval, `<now>/PT<n>S`, which counts as activity for the next n seconds.
"""

import re

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Sandbox
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.times import format_precise, format_time, read_time

_INTERVAL = re.compile(r"([^/]*)/PT([0-9]{1,3})S")


def value(now: float, seconds: int) -> str:
    return f"{format_precise(now)}/PT{seconds}S" if seconds else format_precise(now)


def interval(sandbox: Sandbox) -> tuple[float, int]:
    """When the Sandbox's heartbeat was written, and its seconds. Any other value gives zeros."""
    found = _INTERVAL.fullmatch(sandbox.annotations.get(keys.LAST_ACTIVITY, ""))
    return (read_time(found[1]) or 0, int(found[2])) if found else (0, 0)


def counted_ahead(clock: Obj, sandbox: Sandbox, now: float) -> Obj:
    """The clock with the Sandbox's new heartbeat. It counts from now, by the reader's own clock."""
    if seconds := interval(sandbox)[1]:
        until = max(now + seconds, read_time(clock.get("activeUntil")) or 0)
        return clock | {"activeUntil": format_time(until)}
    return clock


def idle_from(clock: Obj) -> float:
    """When a running Sandbox's idle time starts, which may be in the future."""
    return max(read_time(clock.get(field)) or 0 for field in ("lastActivity", "activeUntil"))
