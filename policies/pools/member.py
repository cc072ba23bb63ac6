"""One member of a pool: what keeps it from being Ready, and when the pool gives up on it."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from sandkeeper.policies import pods
from sandkeeper.policies.conditions import PERMANENT, Condition
from sandkeeper.policies.objects import Obj, condition, dig, is_true, name
from sandkeeper.policies.pools.pod_claims import NO_CLASS
from sandkeeper.policies.states import is_suspended, ready_reason
from sandkeeper.policies.times import created, read_time

# The Ready reasons of a Sandbox whose pod, volume or Service the API server has refused.
_REFUSED = ("ReconcilerError", "InvalidConfiguration")
# How the scheduler says that a volume cannot be used on a node. Its wording depends on its version.
_VOLUME_CONFLICT = re.compile(
    "volume node affinity|PersistentVolume's node affinity|no available volume zone|VolumeBinding"
)
_FIRST_DELAY, _LONGEST_DELAY, _BACKOFF_RESET = 5, 300, 600


@dataclass(frozen=True, slots=True)
class Member:
    sandbox: Obj
    pod: Obj | None
    ready: bool
    outdated: bool = False
    lifetime: int | None = None  # a policy's maxSeconds
    unusable: bool = False  # no claim may have it

    @property
    def finished(self) -> bool:
        """Whether its pod has ended for good. A pod that `failedPodPolicy` recreates has not."""
        return not self.ready and is_true(self.sandbox, "Finished")

    @property
    def refused(self) -> bool:
        return not self.ready and ready_reason(self.sandbox) in _REFUSED


class Backoff(NamedTuple):
    """Slows the replacement of finished members when their replacements finish too.

    Without it, a template whose pods always exit would have the pool create pods without pause.
    """

    rounds: int = 0
    last_at: float = 0

    def applies_to(self, member: Member) -> bool:
        """Whether the member was created since the last round, from the current template."""
        return not member.outdated and created(member.sandbox) >= math.floor(self.last_at)

    def allows_at(self, member: Member) -> float:
        if not self.rounds or not self.applies_to(member):
            return 0
        return self.last_at + min(_FIRST_DELAY * 2 ** min(self.rounds - 1, 10), _LONGEST_DELAY)

    def after_round(self, now: float) -> "Backoff":
        return Backoff(self.rounds + 1 if now - self.last_at < _BACKOFF_RESET else 1, now)


def worth(member: Member) -> tuple[bool, bool, float, str]:
    """Sorts the least useful member first: unready, then without a node, then the newest."""
    placed = bool(dig(member.pod, "spec", "nodeName"))
    return member.ready, placed, -created(member.sandbox), name(member.sandbox)


def replacement_time(member: Member, grace: float, backoff: Backoff) -> float:
    """When the pool replaces the member. `grace` is infinite if nothing could replace it."""
    if member.unusable:
        return 0
    too_old = created(member.sandbox) + member.lifetime if member.lifetime else math.inf
    if member.ready or grace == math.inf:
        return too_old
    if member.finished:
        return min(too_old, backoff.allows_at(member))
    if member.outdated and obstacle(member):
        return 0  # the template's edit may have been the cure
    placed = dig(member.pod, "spec", "nodeName") or is_suspended(member.sandbox)
    if not placed and _has_volumes_and_no_node(member):
        # Its volumes tie it to where it ran before, whereas a new member could run anywhere.
        if dig(member.sandbox, "status", "firstReadyTime"):
            return 0
        message = dig(condition(member.pod, "PodScheduled"), "message", default="")
        placed = _VOLUME_CONFLICT.search(message)
    ready = condition(member.sandbox, "Ready")
    # A member that waits for quota or a node is not stuck: a new one would wait as well.
    if not placed or ready is None or ready["status"] == "True" or member.refused:
        return too_old
    changes = (ready, condition(member.pod, "PodScheduled"))
    since = max(read_time(dig(change, "lastTransitionTime")) or 0 for change in changes)
    return min(too_old, max(since, created(member.pod or member.sandbox)) + grace)


def _has_volumes_and_no_node(member: Member) -> bool:
    unschedulable = dig(condition(member.pod, "PodScheduled"), "reason") == "Unschedulable"
    return unschedulable and bool(member.sandbox["spec"].get("volumeClaimTemplates"))


def degraded(reason: str, message: str) -> Condition:
    return Condition("Degraded", "True", reason, message)


def degraded_by_error(message: str) -> Condition:
    if "exceeded quota" in message or "failed quota" in message:
        return degraded("QuotaExceeded", message)
    return degraded("InvalidConfiguration" if PERMANENT in message else "ReconcilerError", message)


def obstacle(member: Member) -> Condition | None:
    """What keeps an unready member from being Ready, as the pool's `Degraded` would say it."""
    if member.refused:
        ready = Condition.of(condition(member.sandbox, "Ready") or {})
        invalid = ready.reason == "InvalidConfiguration"
        return (
            degraded(ready.reason, ready.message) if invalid else degraded_by_error(ready.message)
        )
    if member.finished:
        ending = dig(condition(member.sandbox, "Finished"), "message", default="Pod finished")
        advice = "give the template a command that keeps running"
        return degraded("PodFinished", f"{ending}. Members are replaced after a delay; {advice}")
    scheduled = condition(member.pod, "PodScheduled")
    if scheduled and scheduled["status"] != "True":
        gated = scheduled.get("reason") == "SchedulingGated"
        reason = "SchedulingGated" if gated else "Unschedulable"
        said = dig(condition(member.sandbox, "Ready"), "message", default="")
        cause = said if said.endswith(NO_CLASS) else scheduled.get("message")
        return degraded(reason, cause or "the pod has no node")
    if failure := pods.pull_failure(member.pod):
        return degraded("ImagePullFailed", failure)
    if (problem := pods.container_problem(member.pod)) and problem.crashing:
        code = "" if problem.exit_code is None else f", exit code {problem.exit_code}"
        return degraded("CrashLoopBackOff", problem.message + code)
    return None
