"""SandboxPolicy: which policies hold a Sandbox, on what terms, and after what grace."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sandkeeper.policies.activity import rules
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


@dataclass(frozen=True)
class PolicyLimit:
    """One policy's hold on one Sandbox."""

    policy: Obj
    terms: Obj  # its entry in `status.policies`

    @property
    def source(self) -> str:
        return f"Policy/{name(self.policy)}"

    @property
    def audit(self) -> bool:
        return is_audit(self.policy)

    @property
    def not_before(self) -> float:
        """The end of the grace, before which this policy deletes nothing."""
        return self._grace_end("graceStartTime")

    @property
    def soft_not_before(self) -> float:
        """The same for its default TTL and its rules."""
        return max(self.not_before, self._grace_end("tightenedTime"))

    def _grace_end(self, key: str) -> float:
        start = read_time(self.terms.get(key))
        return start + self.policy["spec"].get("graceSeconds", DEFAULT_GRACE) if start else 0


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
            terms |= _graces(terms, before, now)
        found.append(PolicyLimit(policy, terms))
    return found


def _graces(terms: Obj, before: Obj | None, now: float) -> Obj:
    """When each grace began, for a Sandbox that was there before these terms were."""
    if before is None or before.get("audit") or _tighter(terms, before, "maxSeconds"):
        return {"graceStartTime": format_time(now)}
    kept: Obj = {key: before[key] for key in ("graceStartTime", "tightenedTime") if key in before}
    # A new probe brings to life rules that could not act without one.
    tightened = any(_tighter(terms, before, key) for key in (*_SOFT_TERMS, "lendsProbe"))
    return kept | {"tightenedTime": format_time(now)} if tightened else kept


def _lacks_ttl(sandbox: Obj, claim: Obj | None) -> bool:
    return not any(dig(obj, "spec", "ttl") or ttl.opted_out(obj) for obj in (sandbox, claim))


def _terms(policy: Obj, sandbox: Obj, namespace: Obj, takes_default: bool) -> Obj:
    spec = policy["spec"]
    rule = rules.deciding_rule(
        spec.get("activityRules", []), rules.DELETE, labels(namespace), pod_labels(sandbox)
    )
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
