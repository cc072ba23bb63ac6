"""When traffic to a Sandbox has to be written down as a heartbeat."""

from sandkeeper.policies import keys
from sandkeeper.policies.activity.clock import new_heartbeats
from sandkeeper.policies.objects import Obj, annotations, dig
from sandkeeper.policies.states import is_suspended
from sandkeeper.policies.times import parse_time, read_time

_BATCHES = 4  # in each idle period
_SHORTEST_BATCH, _LONGEST_BATCH = 1, 600
# It covers a slow write, and a difference between the gateway's clock and the controller's.
_CLOSE_SECONDS = 30


def is_paused(sandbox: Obj) -> bool:
    """Whether a rule suspended it, and not a person."""
    return is_suspended(sandbox) and keys.PAUSED_BY in annotations(sandbox)


def needs_heartbeat_first(sandbox: Obj, now: float) -> bool:
    """Whether a request must wait for a heartbeat: to end a pause, or to forestall a rule.

    A rule acts only on the version of the Sandbox that it checked. So either the heartbeat is
    stored and the rule does not act, or the pause is stored and the request wakes the Sandbox.
    """
    if is_suspended(sandbox):
        return is_paused(sandbox) and not new_heartbeats(sandbox, None)
    period = _idle_period(sandbox, audited=False)
    if period is None or new_heartbeats(sandbox, None):
        return False
    start, end = period
    return now >= end - min((end - start) / 2, _CLOSE_SECONDS)


def batch_seconds(sandbox: Obj) -> float | None:
    """The gap between the heartbeats of a busy Sandbox. None if no rule would read them."""
    period = _idle_period(sandbox, audited=True)
    if period is None or is_suspended(sandbox):
        return None
    return min(max((period[1] - period[0]) / _BATCHES, _SHORTEST_BATCH), _LONGEST_BATCH)


def is_heartbeat_due(sandbox: Obj, now: float) -> bool:
    """Whether traffic since `last_activity` should be written now, or can wait for more."""
    batch = batch_seconds(sandbox)
    if batch is None or now < last_activity(sandbox) + batch:
        return False
    return not new_heartbeats(sandbox, None)  # the controller has yet to count the last one


def last_activity(sandbox: Obj) -> float:
    return read_time(dig(sandbox, "status", "activity", "lastActivity")) or 0


def _idle_period(sandbox: Obj, *, audited: bool) -> tuple[float, float] | None:
    """From the last activity until the first rule falls due."""
    rules = dig(sandbox, "status", "activity", "rules", default={}).values()
    due = [parse_time(rule["eligibleAfter"]) for rule in rules if audited or not rule.get("audit")]
    return (last_activity(sandbox), min(due)) if due else None
