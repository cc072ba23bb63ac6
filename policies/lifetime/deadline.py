"""What a deadline is, what it depends on, and how status shows it."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal

from sandkeeper.policies.kinds import Claim, Pod, Policy, Sandbox, View
from sandkeeper.policies.lifetime.ttl import Timer
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.times import format_time, read_time

# Expire keeps the object and removes what runs: `shutdownPolicy: Retain`.
Action = Literal["Pause", "Expire", "Delete", "DeleteForeground"]
Cause = Literal["TTL", "Idle", "ShutdownTime", "Finished", "ReadyTimeout", "ConcurrencyLimit"]


@dataclass(frozen=True)
class Deadline:
    at: float
    action: Action
    cause: Cause
    source: str = "Spec"
    rule: int | None = None
    audit: bool = False  # only reported
    graced_from: float | None = None  # when it would be, but for a policy's grace
    confirmed: bool = True  # False while it waits for a probe or an extension
    firm: bool = False  # a policy's `maxSeconds`, which no edit by a tenant can move

    @property
    def by_clock(self) -> bool:
        """Whether it holds whatever the pod does, and so even if no status can be written."""
        return self.cause in ("TTL", "ShutdownTime")

    @property
    def spares(self) -> bool:
        """Whether the object that it belongs to stays."""
        return self.action in ("Pause", "Expire")

    @property
    def origin(self) -> str:
        return self.source + ("" if self.rule is None else f" activityRules[{self.rule}]")


@dataclass(frozen=True)
class DeadlineInputs:
    """Everything that a Sandbox's deadlines depend on."""

    sandbox: Sandbox
    pod: Pod | None
    claim: Claim | None
    namespace: View
    policies: Collection[Policy]
    # Since when heartbeats could have reached us: the later of start-up and the last outage.
    listening_since: float = 0


@dataclass
class Timeline:
    status: Obj = field(default_factory=dict)  # the fields of status that show it
    deadlines: list[Deadline] = field(default_factory=list)
    probe: Obj | None = None
    probe_at: float | None = None
    wake_times: list[float] = field(default_factory=list)

    def due(self, now: float) -> Deadline | None:
        """What to carry out now, if anything."""
        reached = [d for d in self.deadlines if d.at <= now and not d.audit]
        due = [d for d in reached if d.confirmed]
        if any(d.action == "Pause" for d in reached):
            due = [d for d in due if (d.action, d.cause) != ("Delete", "Idle")]
        return min(due, key=lambda d: (d.spares, d.at), default=None)

    def overdue_sources(self, now: float) -> set[str]:
        """Whose limits have passed, though an audit, a grace or a failing probe may hold them."""
        return {d.source for d in self.deadlines if (d.graced_from or d.at) <= now}

    def next_wake(self, now: float) -> float | None:
        times = [at for d in self.deadlines for at in (d.at, d.graced_from) if at]
        return min((at for at in times + self.wake_times if at > now), default=None)


def shutdown_time(holder: Obj) -> float | None:
    return read_time(holder.get("shutdownTime"))


def graced(deadline: Deadline, not_before: float) -> Deadline:
    if deadline.at < not_before:
        return replace(deadline, at=not_before, graced_from=deadline.graced_from or deadline.at)
    return deadline


def timer_status(timers: list[Timer]) -> Obj:
    first = min(timers, key=lambda timer: (timer.at is None, timer.at or 0), default=None)
    if first is None:
        return {}
    expiry = None if first.at is None else format_time(first.at)
    return {"ttl": first.status(), "expiryTime": expiry}


def next_status(deadlines: list[Deadline]) -> Obj | None:
    ours = [d for d in deadlines if d.cause in ("TTL", "Idle")]
    first = min(ours, key=lambda d: (d.at, d.audit, d.action != "Pause"), default=None)
    if first is None:
        return None
    action = ("Would" if first.audit else "") + first.action
    return {"action": action, "time": format_time(first.at), "source": first.source}
