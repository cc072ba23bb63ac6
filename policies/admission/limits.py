"""What SandboxPolicies allow. The controller enforces it; this tells people at once."""

from collections.abc import Iterator

from sandkeeper.policies.admission import lifetime
from sandkeeper.policies.admission.request import Caution, Findings, Request, Unknown, show
from sandkeeper.policies.concurrency import limit_faults
from sandkeeper.policies.lifetime import ttl
from sandkeeper.policies.lifetime.limits import PolicyLimit, is_audit, pod_labels
from sandkeeper.policies.objects import Obj, dig, labels, name
from sandkeeper.policies.pools.pod_labels import claimed_pod_labels
from sandkeeper.policies.selectors import matches
from sandkeeper.policies.times import format_time, read_time
from sandkeeper.policies.violation import Violation

_NAME_LABEL = "kubernetes.io/metadata.name"


def holding(request: Request) -> Iterator[Obj]:
    """Yield the policies that match. Then raise Unknown if a lookup left any policy undecided."""
    doubt = None
    for policy in request.lookups.policies():
        request.lookups.pause()
        match = dig(policy, "spec", "match")
        try:
            of_namespace = _namespace_labels(request, _keys(match, "matchNamespace"))
            of_pod = _pod_labels(request) if _keys(match, "matchPodConfig") else {}
        except Unknown as unknown:
            doubt = unknown
            continue
        if of_pod is not None and matches(match, of_namespace, of_pod):
            yield policy
    if doubt:
        raise doubt


def requested_lifetime(request: Request) -> Findings:
    given = request.spec.get("ttl", {})
    if not given and not ttl.opted_out(request.obj):
        return
    for policy, most in _maxima(request):
        allows = f"the {most} that policy {show(name(policy))} allows"
        if not lifetime.has_timer(request.obj):
            problem = f"no timer of its own runs, but it lives no longer than {allows}"
            if not is_audit(policy):
                yield Caution("spec.ttl", problem, "nothing opts out of maxSeconds")
        elif "shutdownAt" in given:
            at = read_time(given["shutdownAt"]) or 0
            yield from _beyond(request, policy, at, "spec.ttl.shutdownAt")
        elif given["seconds"] > most:
            problem, fix = f"{given['seconds']} is over {allows}", f"set it to {most} or less"
            yield _by_mode(policy, Violation("spec.ttl.seconds", problem, fix))


def extension(request: Request) -> Findings:
    target = lifetime.extension_target(request)
    if target is not None:
        for policy, _ in _maxima(request):
            yield from _beyond(request, policy, target, lifetime.EXTEND_BY_FIELD)


def policy_itself(request: Request) -> Findings:
    default, most = (dig(request.spec, "ttl", key) for key in ("defaultSeconds", "maxSeconds"))
    if default and most and default > most:
        problem = f"{default} is over maxSeconds"
        yield Violation("spec.ttl.defaultSeconds", problem, f"set it to {most} or less")
    yield from limit_faults(request.obj)
    if not any(map(request.spec.get, ("ttl", "activityProbe", "activityRules", "concurrency"))):
        yield Caution(
            "spec", "does nothing", "add ttl, activityProbe, activityRules or concurrency"
        )
    for index, entry in enumerate(request.spec.get("concurrency", ())):
        if entry.get("maxRunning") == 0:
            problem, fix = "0 lets no matching sandbox start", "remove the entry to have no limit"
            yield Caution(f"spec.concurrency[{index}].maxRunning", problem, fix)


def _maxima(request: Request) -> Iterator[tuple[Obj, int]]:
    for policy in holding(request):
        if most := dig(policy, "spec", "ttl", "maxSeconds"):
            yield policy, most


def _beyond(request: Request, policy: Obj, at: float, field: str) -> Findings:
    most, sandbox = policy["spec"]["ttl"]["maxSeconds"], _sandbox(request)
    latest = (ttl.birth(sandbox) if sandbox else request.now) + most
    for terms in dig(sandbox, "status", "policies", default=()):
        if terms.get("name") == name(policy):
            latest = max(latest, PolicyLimit(policy, terms).not_before)
    if at > latest:
        allows = f"the {most} seconds that policy {show(name(policy))} allows"
        problem = f"an expiry at {format_time(at)} is past {allows}"
        fix = f"ask for {format_time(latest)} or earlier"
        yield _by_mode(policy, Violation(field, problem, fix))


def _by_mode(policy: Obj, fault: Violation) -> Violation:
    if is_audit(policy):
        return Caution(fault.field, f"{fault.problem} once it is enforced", fault.fix)
    return fault


def _keys(match: Obj | None, part: str) -> set[str]:
    """The label keys that one of the two selectors reads."""
    selector = dig(match, part, "selector", default={})
    terms = selector.get("matchExpressions", ())
    return {*selector.get("matchLabels", ()), *(term["key"] for term in terms)}


def _namespace_labels(request: Request, wanted: set[str]) -> dict[str, str]:
    found = request.lookups.find("Namespace", request.namespace) if wanted - {_NAME_LABEL} else None
    return labels(found) | {_NAME_LABEL: request.namespace}


def _sandbox(request: Request) -> Obj | None:
    """The Sandbox whose age a policy limits: the object itself, or the one that a claim has."""
    if request.kind == "Sandbox":
        return request.obj
    return request.find("Sandbox", dig(request.obj, "status", "sandbox", "name"))


def _pod_labels(request: Request) -> dict[str, str] | None:
    """The labels of the pod once it is claimed; None for a claim with no template yet."""
    if sandbox := _sandbox(request):
        return pod_labels(sandbox)
    template = request.template() if request.kind == "SandboxClaim" else request.obj
    if template is None:
        return None
    return claimed_pod_labels(template, request.obj if request.kind == "SandboxClaim" else None)
