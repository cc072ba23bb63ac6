"""Every way that a Sandbox or a claim can end or pause: when, and why."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from sandkeeper.policies import keys, pods
from sandkeeper.policies.activity import rules
from sandkeeper.policies.activity.clock import (
    ProbeResult,
    advance,
    next_probe,
    on_heartbeats,
    proven_until,
    without_probe,
)
from sandkeeper.policies.lifetime import ttl
from sandkeeper.policies.lifetime.limits import PolicyLimit, pod_labels, policy_limits
from sandkeeper.policies.lifetime.ttl import Timer
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    compact,
    condition,
    dig,
    is_true,
    labels,
    owner,
)
from sandkeeper.policies.times import created, format_time, parse_time, read_time

# Expire keeps the object and removes what runs: `shutdownPolicy: Retain`.
Action = Literal["Pause", "Expire", "Delete", "DeleteForeground"]
Cause = Literal["TTL", "Idle", "ShutdownTime", "Finished", "ReadyTimeout"]

_EFFECTS: dict[str, Action] = {rules.PAUSE: "Pause", rules.DELETE: "Delete"}
_LONGEST_HEARTBEAT_WAIT = 600
# A claim that timed out and has no lifecycle stays this long, so that its client can read why.
TIMED_OUT_CLAIM_SECONDS = 600
_MIRROR_SECONDS = 60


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
    proven_until: float | None = None  # when the probe that confirmed it is too old

    @property
    def origin(self) -> str:
        return self.source + ("" if self.rule is None else f" activityRules[{self.rule}]")


@dataclass(frozen=True)
class DeadlineInputs:
    """Everything that a Sandbox's deadlines depend on."""

    sandbox: Obj
    pod: Obj | None
    claim: Obj | None
    namespace: Obj
    policies: Collection[Obj]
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
        return min(due, key=lambda d: (d.action in ("Pause", "Expire"), d.at), default=None)

    def overdue_sources(self, now: float) -> set[str]:
        """Whose limits have passed, though an audit, a grace or a failing probe may hold them."""
        return {d.source for d in self.deadlines if (d.graced_from or d.at) <= now}

    def next_wake(self, now: float) -> float | None:
        times = [at for d in self.deadlines for at in (d.at, d.graced_from) if at]
        return min((at for at in times + self.wake_times if at > now), default=None)


def shutdown_time(holder: Obj | None) -> float | None:
    return read_time(dig(holder, "shutdownTime"))


def has_expired(sandbox: Obj, now: float) -> bool:
    at = shutdown_time(sandbox["spec"])
    return at is not None and at <= now


def sandbox_timeline(
    inputs: DeadlineInputs, now: float, probed: ProbeResult | None = None, *, unseen: bool = False
) -> Timeline:
    """`unseen`: the Sandbox had no status before this pass."""
    sandbox, claim = inputs.sandbox, inputs.claim
    timeline = Timeline()
    if (at := shutdown_time(sandbox["spec"])) is not None:
        deletes = sandbox["spec"].get("shutdownPolicy") == "Delete"
        timeline.deadlines.append(Deadline(at, "Delete" if deletes else "Expire", "ShutdownTime"))
    # Without its claim, as under --extensions=false, we cannot tell which timers run.
    if ttl.is_member(sandbox) or (claim is None and owner(sandbox, "SandboxClaim")):
        return timeline

    if (claimed := ttl.claimed_time(sandbox, claim)) and not dig(sandbox, "status", "claimedTime"):
        unseen = unseen or keys.CLAIM_METADATA in annotations(sandbox)
        status = sandbox.get("status", {}) | {"claimedTime": format_time(min(claimed, now))}
        sandbox = sandbox | {"status": status}
    limits = policy_limits(
        sandbox, claim, inputs.namespace, inputs.policies, first_sight=unseen, now=now
    )
    timeline.status = {
        "claimedTime": dig(sandbox, "status", "claimedTime"),
        "policies": [limit.terms for limit in limits],
    }
    _add_timers(timeline, sandbox, claim, limits, now)
    if not has_expired(sandbox, now):
        _add_activity(timeline, inputs, limits, probed, now)
    timeline.status = compact(timeline.status | {"next": _next(timeline.deadlines)})
    return timeline


def _add_timers(
    timeline: Timeline, sandbox: Obj, claim: Obj | None, limits: list[PolicyLimit], now: float
) -> None:
    own, timeline.status["ttlClock"] = ttl.own_timer(sandbox, now, claim)
    extending = any(keys.EXTEND_BY in annotations(obj) for obj in (sandbox, claim))
    timers = [own] if own else []
    if own and own.at is not None:
        deadline = Deadline(own.at, "Delete", "TTL", own.source, confirmed=not extending)
        timeline.deadlines.append(deadline)
    born = ttl.birth(sandbox)
    for limit in limits:
        for term, confirmed, not_before in (
            ("defaultSeconds", not extending, limit.soft_not_before),
            ("maxSeconds", True, limit.not_before),
        ):
            if seconds := limit.terms.get(term):
                deadline = Deadline(born + seconds, "Delete", "TTL", confirmed=confirmed)
                deadline = _graced(_under(limit, deadline), not_before)
                timeline.deadlines.append(deadline)
                if not limit.audit:
                    timers.append(Timer(limit.source, deadline.at, born, seconds))
    timeline.status |= _timer_status(timers)


def _under(limit: PolicyLimit, deadline: Deadline) -> Deadline:
    return replace(deadline, source=limit.source, audit=limit.audit)


def _graced(deadline: Deadline, not_before: float) -> Deadline:
    if deadline.action == "Delete" and deadline.at < not_before:
        return replace(deadline, at=not_before, graced_from=deadline.graced_from or deadline.at)
    return deadline


def _timer_status(timers: list[Timer]) -> Obj:
    first = min(timers, key=lambda timer: (timer.at is None, timer.at or 0), default=None)
    if first is None:
        return {}
    expiry = None if first.at is None else format_time(first.at)
    return {"ttl": first.status(), "expiryTime": expiry}


def chosen_probe(spec: Obj, policies: list[Obj]) -> tuple[Obj | None, bool]:
    """Its own probe, else a policy's; and whether that policy only audits."""
    offers = [spec, *(policy["spec"] for policy in policies)]
    # An Audit policy must change nothing, so its probe never displaces an enforced one.
    for offer in sorted(offers, key=lambda offer: offer.get("mode") == "Audit"):
        if "activityProbe" in offer:
            return offer["activityProbe"], offer.get("mode") == "Audit"
    return None, False


def _add_activity(
    timeline: Timeline,
    inputs: DeadlineInputs,
    limits: list[PolicyLimit],
    probed: ProbeResult | None,
    now: float,
) -> None:
    sandbox, spec = inputs.sandbox, inputs.sandbox["spec"]
    probe, audit = chosen_probe(spec, [limit.policy for limit in limits])
    own_rules = spec.get("activityRules", [])
    faults = [str(fault) for fault in rules.rule_faults(own_rules)]
    if probe is None or (broken := list(rules.probe_faults(probe))):
        if probe is not None:
            faults += map(str, broken)
        elif any(map(rules.acts, own_rules)):
            faults.append("spec.activityProbe: is missing, so no rule can act; add one")
        shown = compact({"message": "; ".join(faults)})
        timeline.status["activity"] = without_probe(sandbox) | shown
        return

    clock = advance(sandbox, inputs.pod, inputs.claim, probed, now)
    if listens := rules.probe_kind(probe) == "heartbeat":
        clock = on_heartbeats(clock, now)
    # A policy that lends its probe lets other lists act, so its mode and grace cover them too.
    lender = next((c for c in limits if c.policy["spec"].get("activityProbe") is probe), None)
    found = []
    for deadline, idle_seconds in _idle_deadlines(inputs, limits, clock):
        if lender:
            deadline = _graced(
                replace(deadline, audit=deadline.audit or audit), lender.soft_not_before
            )
        if listens:
            heard_all = inputs.listening_since + min(idle_seconds, _LONGEST_HEARTBEAT_WAIT)
            timeline.wake_times.append(heard_all)
            deadline = replace(deadline, confirmed=now >= heard_all)
        elif not pods.is_suspended(sandbox):
            until = proven_until(clock, deadline.at)
            deadline = replace(deadline, confirmed=now <= until, proven_until=until)
        found.append(deadline)
    timeline.deadlines += found
    shown = {"rules": _rule_status(found), "message": "; ".join(faults)}
    timeline.status["activity"] = clock | compact(shown)

    if inputs.pod and not pods.is_finished(inputs.pod):
        # An Audit rule stays overdue, which is no reason to keep probing at the shortest gap.
        last = read_time(dig(clock, "lastProbe", "startTime")) or 0
        eligible = [d.at for d in found if not d.audit or d.at > last]
        timeline.probe = probe
        timeline.probe_at = next_probe(sandbox, probe, clock, eligible)


def _idle_deadlines(
    inputs: DeadlineInputs, limits: list[PolicyLimit], clock: Obj
) -> Iterator[tuple[Deadline, int]]:
    """A deadline for each effect of each rule list, with its `secondsSinceActive`."""
    sandbox = inputs.sandbox
    if pods.is_suspended(sandbox) and is_true(sandbox, "Suspended"):
        since = parse_time(dig(condition(sandbox, "Suspended"), "lastTransitionTime"))
        idle_since, run_start = max(parse_time(clock["lastActivity"]), since), 0.0
        effects: tuple[str, ...] = (rules.DELETE,)
    elif "runStartTime" in clock:
        idle_since, run_start = parse_time(clock["lastActivity"]), parse_time(clock["runStartTime"])
        effects = rules.EFFECTS
    else:
        return
    for limit in (None, *limits):
        listed = (limit.policy if limit else sandbox)["spec"].get("activityRules", [])
        for effect in effects:
            seen = labels(inputs.namespace), pod_labels(sandbox)
            if rule := rules.deciding_rule(listed, effect, *seen):
                at = max(idle_since + rule.idle_seconds, run_start + rule.min_running_seconds)
                deadline = Deadline(at, _EFFECTS[effect], "Idle", rule=rule.position)
                if limit:
                    deadline = _graced(_under(limit, deadline), limit.soft_not_before)
                yield deadline, rule.idle_seconds


def _rule_status(deadlines: list[Deadline]) -> Obj:
    shown = {}
    for effect, action in _EFFECTS.items():
        if found := [d for d in deadlines if d.action == action]:
            first = min(found, key=lambda d: (d.audit, d.at))
            entry = {"eligibleAfter": format_time(first.at), "source": first.source}
            shown[effect] = entry | compact({"rule": first.rule, "audit": first.audit or None})
    return shown


def _next(deadlines: list[Deadline]) -> Obj | None:
    ours = [d for d in deadlines if d.cause in ("TTL", "Idle")]
    first = min(ours, key=lambda d: (d.at, d.audit, d.action != "Pause"), default=None)
    if first is None:
        return None
    action = ("Would" if first.audit else "") + first.action
    return {"action": action, "time": format_time(first.at), "source": first.source}


def was_ready(claim: Obj) -> bool:
    return bool(dig(claim, "status", "firstReadyTime")) or keys.FIRST_READY_AT in annotations(claim)


def claim_timeline(claim: Obj, sandbox: Obj | None, now: float) -> Timeline:
    """The claim's own deadlines. Its status also shows those of its Sandbox."""
    timeline = Timeline(deadlines=list(_lifecycle_deadlines(claim, sandbox)))
    own, clock = ttl.own_timer(claim, now)
    timers = [own] if own else []
    if own and own.at is not None:
        extending = keys.EXTEND_BY in annotations(claim)
        timeline.deadlines.append(Deadline(own.at, "Delete", "TTL", confirmed=not extending))

    theirs = _as_mirrored(dig(sandbox, "status", default={}), claim)
    if inherited := theirs.get("ttl"):
        at, start = read_time(theirs.get("expiryTime")), read_time(inherited.get("startTime"))
        timers.append(Timer(inherited["source"], at, start, inherited.get("seconds")))
    upcoming = filter(None, [_next(timeline.deadlines), theirs.get("next")])
    mirrored = {key: dig(theirs, "activity", key) for key in ("rules", "pausedBy")}
    shown = {
        "ttlClock": clock,
        "next": min(upcoming, key=lambda entry: entry["time"], default=None),
        "activity": compact(mirrored),
    }
    timeline.status = compact(shown | _timer_status(timers))
    return timeline


def _as_mirrored(status: Obj, claim: Obj) -> Obj:
    """A Sandbox's status, with the claim's rule times wherever those are under a minute behind.

    Otherwise each probe of a busy Sandbox would cost a write to its claim too.
    """
    entries, upcoming = dict(dig(status, "activity", "rules", default={})), status.get("next")
    for effect, entry in entries.items():
        at = entry["eligibleAfter"]
        shown = dig(claim, "status", "activity", "rules", effect, "eligibleAfter", default=at)
        if 0 < parse_time(at) - parse_time(shown) < _MIRROR_SECONDS:
            entries[effect] = entry | {"eligibleAfter": shown}
            if upcoming and upcoming["time"] == at:
                upcoming = upcoming | {"time": shown}
    return status | {"activity": status.get("activity", {}) | {"rules": entries}, "next": upcoming}


def _lifecycle_deadlines(claim: Obj, sandbox: Obj | None) -> Iterator[Deadline]:
    lifecycle = claim["spec"].get("lifecycle", {})
    policy = lifecycle.get("shutdownPolicy", "Retain")
    action: Action = "Expire" if policy == "Retain" else policy
    if (at := shutdown_time(lifecycle)) is not None:
        yield Deadline(at, action, "ShutdownTime")

    expired = dig(condition(claim, "Ready"), "reason") == "ClaimExpired"
    keep = lifecycle.get("ttlSecondsAfterFinished")
    # The claim's Finished is a copy, which is out of date once its Sandbox runs again.
    if (
        keep is not None
        and is_true(claim, "Finished")
        and (not sandbox or is_true(sandbox, "Finished"))
    ):
        finished = parse_time(dig(condition(claim, "Finished"), "lastTransitionTime"))
        yield Deadline(finished + keep, action, "Finished")

    timeout = claim["spec"].get("readyTimeoutSeconds")
    if timeout and not was_ready(claim) and (expired or not is_true(sandbox, "Ready")):
        yield Deadline(created(claim) + timeout, action, "ReadyTimeout")
        if not lifecycle and expired:
            at = created(claim) + timeout + TIMED_OUT_CLAIM_SECONDS
            yield Deadline(at, "Delete", "ReadyTimeout")
