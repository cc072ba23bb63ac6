"""What the soak's SandboxPolicies asked of a Sandbox at any moment, read from their history."""

from dataclasses import dataclass
from math import inf

from tests.soak.checker.state import CLAIM, annotation, get, owners, seconds

LABEL = "soak.example/policy"  # of pods. Its values are also the names of the pools
CAPPED, WATCHED = "capped", "watched"  # their policies stay as they are
RETIMED, RULED = "retimed", "ruled"  # the users edit the lifetimes of one, the rules of the other
EDITED_AT = "soak.example/edited-at"  # the users write the time of sending an edit there


@dataclass(frozen=True)
class Limit:
    """One term of one policy."""

    value: int
    since: float  # when it was added, or last tightened
    grace: int
    created: float  # when the policy was


def holds(policy, sandbox):
    return _pod_labels(sandbox).get(LABEL) == policy and bool(owners(sandbox, CLAIM))


def limits(state, sandbox, moment=inf):
    """The limits on a Sandbox just before that moment, as a list for each term.

    A policy's clocks do not run while the Sandbox is a member of a pool.
    """
    found = {}
    for policy in state.policies if owners(sandbox, CLAIM) else ():
        edits = [version for at, version in policy.edits if at < moment]
        if edits and (policy.ended or inf) >= moment and selects(edits[-1], sandbox):
            for term, limit in _limits(edits).items():
                found.setdefault(term, []).append(limit)
    return found


def selects(policy, sandbox):
    [among] = get(policy, "spec", "match", "matchPodConfig", "selector", "matchExpressions")
    return _pod_labels(sandbox).get(among["key"]) in among["values"]


def terms(policy):
    """For each term, a lower number is tighter. A policy in Audit mode has none."""
    spec = get(policy, "spec") or {}
    found = dict(spec.get("ttl") or {})
    for rule in spec.get("activityRules") or ():
        found |= dict.fromkeys(rule["effect"], rule["config"]["secondsSinceActive"])
    for entry in spec.get("concurrency") or ():
        found |= entry
    return {} if spec.get("mode") == "Audit" else found


def _limits(edits):
    since, known = {}, {}
    for version in edits:
        before, known = known, terms(version)
        tighter = (term for term, value in known.items() if value < before.get(term, inf))
        since |= dict.fromkeys(tighter, seconds(annotation(version, EDITED_AT)) // 1)
    grace, created = edits[-1]["spec"]["graceSeconds"], edits[-1]["metadata"]["creationTimestamp"]
    return {term: Limit(known[term], since[term], grace, seconds(created)) for term in known}


def _pod_labels(sandbox):
    return get(sandbox, "spec", "podTemplate", "metadata", "labels") or {}
