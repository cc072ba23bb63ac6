"""SandboxPolicy: which policies hold a Sandbox, on what terms, and after what grace."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sandkeeper.policies.activity import applied, rules
from sandkeeper.policies.concurrency import limit_faults
from sandkeeper.policies.lifetime import ttl
from sandkeeper.policies.objects import Obj, compact, dig, labels, name, uid
from sandkeeper.policies.selectors import match_faults, matches
from sandkeeper.policies.times import created, format_time, parse_time, read_time
from sandkeeper.policies.violation import Violation

DEFAULT_GRACE = 86400
# A tenant can make these tighter at will, by editing a `ttl` or a pod label. So the grace that
# follows must not cover `maxSeconds`, or it could be renewed for ever.
_SOFT_TERMS = ("defaultSeconds", "secondsSinceActive", "minRunningSeconds")
_GRACES = ("graceStartTime", "tightenedTime", "pauseGraceStartTime")


@dataclass(frozen=True)
class PolicyLimit:
    """One policy's hold on one Sandbox."""

    policy: Obj
    terms: Obj  # its entry in `status.policies`

    @property
    def source(self) -> str:
        return _source(self.policy)

    @property
    def audit(self) -> bool:
        return is_audit(self.policy)

    @property
    def not_before(self) -> float:
        """The end of the grace, before which this policy deletes nothing."""
        return self._grace_end("graceStartTime")

    @property
    def soft_not_before(self) -> float:
        """The same for its default TTL and its rules that delete."""
        return max(self.not_before, self._grace_end("tightenedTime"))

    def rule_not_before(self, effect: str) -> float:
        if effect == rules.PAUSE:
            return self._grace_end("pauseGraceStartTime")
        return self.soft_not_before

    def _grace_end(self, key: str) -> float:
        start = read_time(self.terms.get(key))
        return start + self.policy["spec"].get("graceSeconds", DEFAULT_GRACE) if start else 0


def _source(policy: Obj) -> str:
    return f"Policy/{name(policy)}"


def is_audit(policy: Obj) -> bool:
    return dig(policy, "spec", "mode") == "Audit"


def pod_labels(obj: Obj) -> dict[str, str]:
    return labels(dig(obj, "spec", "podTemplate"))


def matching_policies(
    policies: Iterable[Obj], of_namespace: dict[str, str], of_pod: dict[str, str]
) -> list[Obj]:
    """The policies that match these labels, by name."""
    found = (p for p in policies if matches(dig(p, "spec", "match"), of_namespace, of_pod))
    return sorted(found, key=name)


def policy_faults(policy: Obj) -> Iterator[Violation]:
    spec = policy["spec"]
    yield from match_faults(spec.get("match"), "spec.match")
    yield from rules.rule_faults(spec.get("activityRules", []))
    if "activityProbe" in spec:
        yield from rules.probe_faults(spec["activityProbe"])
    yield from limit_faults(policy)


def member_lifetime(policies: Iterable[Obj], namespace: Obj, member: Obj) -> int | None:
    """The age past which a pool replaces this member."""
    enforced = (p for p in policies if not is_audit(p))
    found = matching_policies(enforced, labels(namespace), pod_labels(member))
    return min(filter(None, (dig(p, "spec", "ttl", "maxSeconds") for p in found)), default=None)


def policy_limits(
    sandbox: Obj,
    claim: Obj | None,
    namespace: Obj,
    policies: Iterable[Obj],
    *,
    first_sight: bool,
    now: float,
) -> list[PolicyLimit]:
    """`first_sight`: no status has been written since the Sandbox was created or claimed."""
    stored = {terms["uid"]: terms for terms in dig(sandbox, "status", "policies", default=[])}
    born = ttl.birth(sandbox)
    found = []
    for policy in matching_policies(policies, labels(namespace), pod_labels(sandbox)):
        before = stored.get(uid(policy))
        # Times are whole seconds. In a tie, what we saw first came first.
        newer = born > created(policy) or (
            born == created(policy) and (first_sight or "defaultSeconds" in (before or {}))
        )
        terms = _terms(policy, sandbox, namespace, newer and _lacks_ttl(sandbox, claim))
        if is_audit(policy):
            terms["audit"] = True
        elif before or not first_sight or born < _in_force_since(policy, namespace):
            pause = deciding_rule(policy, rules.PAUSE, sandbox, namespace)
            pauses_sooner = applied.is_tighter(sandbox, _source(policy), rules.PAUSE, pause)
            terms |= _graces(terms, before, now, pauses_sooner=pauses_sooner)
        found.append(PolicyLimit(policy, terms))
    return found


def _graces(terms: Obj, before: Obj | None, now: float, *, pauses_sooner: bool) -> Obj:
    """When each grace began, for a Sandbox that was there before these terms were."""
    start = format_time(now)
    if before is None or before.get("audit"):
        return {"graceStartTime": start, "pauseGraceStartTime": start}
    graces: Obj = {key: before[key] for key in _GRACES if key in before}
    # A new probe brings to life rules that could not act without one.
    if pauses_sooner or _tighter(terms, before, "lendsProbe"):
        graces |= {"tightenedTime": start, "pauseGraceStartTime": start}
    if _tighter(terms, before, "maxSeconds"):
        return compact(graces | {"graceStartTime": start, "tightenedTime": None})
    tightened = any(_tighter(terms, before, key) for key in _SOFT_TERMS)
    return graces | {"tightenedTime": start} if tightened else graces


def deciding_rule(holder: Obj, effect: str, sandbox: Obj, namespace: Obj) -> rules.Rule | None:
    """Which rule of a policy, or of the Sandbox itself, decides this effect."""
    listed = holder["spec"].get("activityRules", [])
    return rules.deciding_rule(listed, effect, labels(namespace), pod_labels(sandbox))


def _lacks_ttl(sandbox: Obj, claim: Obj | None) -> bool:
    return not any(dig(obj, "spec", "ttl") or ttl.opted_out(obj) for obj in (sandbox, claim))


def _terms(policy: Obj, sandbox: Obj, namespace: Obj, takes_default: bool) -> Obj:
    spec = policy["spec"]
    rule = deciding_rule(policy, rules.DELETE, sandbox, namespace)
    return compact(
        {
            "name": name(policy),
            "uid": uid(policy),
            "defaultSeconds": dig(spec, "ttl", "defaultSeconds") if takes_default else None,
            "maxSeconds": dig(spec, "ttl", "maxSeconds"),
            "lendsProbe": ("activityProbe" in spec and "activityProbe" not in sandbox["spec"])
            or None,
            "secondsSinceActive": rule and rule.idle_seconds,
            "minRunningSeconds": rule and rule.min_running_seconds,
        }
    )


def _tighter(terms: Obj, before: Obj, key: str) -> bool:
    return key in terms and terms[key] < before.get(key, float("inf"))


def _in_force_since(policy: Obj, namespace: Obj) -> float:
    """The last edit that could have brought this policy to bear, even one that we did not see."""
    edited = [policy, namespace] if dig(policy, "spec", "match", "matchNamespace") else [policy]
    edits = [
        parse_time(entry["time"])
        for obj in edited
        for entry in obj["metadata"].get("managedFields", ())
        if "time" in entry and "subresource" not in entry
    ]
    return max([created(policy), *edits])
