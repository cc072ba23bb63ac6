"""`sandkeeper explain`."""

from collections.abc import Iterator
from dataclasses import asdict

from sandkeeper.policies import keys, pods
from sandkeeper.policies.claims.status import claim_ready
from sandkeeper.policies.objects import (
    Obj,
    compact,
    condition,
    dig,
    is_true,
    labels,
    name,
    owner,
    owns,
    uid,
)
from sandkeeper.policies.states import is_member
from sandkeeper.policies.times import parse_time
from sandkeeper.verbs import target, text
from sandkeeper.verbs.cluster import POOL, Cluster
from sandkeeper.verbs.states import state
from sandkeeper.verbs.upcoming import UpcomingAction, upcoming_actions

_MOST_EVENTS = 3
_COLOURS = {"Ready": "green", "Failed": "red", "Expired": "red"}


def gather(cluster: Cluster, reference: str) -> Obj:
    try:
        found = target.find(cluster, reference)
    except target.Missing as missing:
        raise target.Missing("\n".join([str(missing), *_last_words(cluster, reference)])) from None
    claim, sandbox, named = found.claim, found.sandbox, found.named
    pod = _pod(cluster, sandbox)
    clock = dig(sandbox or claim, "status", "activity", default={})
    member = bool(sandbox and is_member(sandbox))
    return {
        "object": text.title(named),
        "namespace": cluster.namespace,
        "state": state(named),
        "reason": dig(condition(named, "Ready"), "reason"),
        "message": _message(found, pod),
        "claim": claim and name(claim),
        "sandbox": name(sandbox) if sandbox else dig(claim, "status", "sandbox", "name"),
        "pool": dig(claim, "spec", "warmPoolRef", "name") or dig(owner(named, POOL), "name"),
        "member": member,
        "launchType": labels(sandbox).get(keys.LAUNCH_TYPE),
        "node": dig(sandbox, "status", "nodeName"),
        "podIPs": dig(sandbox, "status", "podIPs")
        or dig(claim, "status", "sandbox", "podIPs", default=[]),
        "times": _times(claim, pod),
        "activity": compact(
            {key: clock.get(key) for key in ("lastActivity", "lastProbe", "pausedBy", "message")}
        ),
        "ttl": dig(claim or sandbox, "status", "ttl"),
        "endings": [asdict(each) for each in upcoming_actions(claim, sandbox)],
        "warnings": _warnings(cluster, [claim, sandbox, pod]),
        "notAllowed": cluster.hidden,
    }


def _pod(cluster: Cluster, sandbox: Obj | None) -> Obj | None:
    if sandbox:
        with cluster.if_allowed("the Pod"):
            pod = cluster.find("Pod", name(sandbox)) or next(
                iter(_named_otherwise(cluster, sandbox)), None
            )
            return pod if pod and owns(sandbox, pod) else None
    return None


def _named_otherwise(cluster: Cluster, sandbox: Obj) -> list[Obj]:
    """Older releases of agent-sandbox did not name a warm pod after its Sandbox."""
    return cluster.all("Pod", labelSelector=f"{keys.NAME_HASH}={keys.name_hash(name(sandbox))}")


def _message(found: target.Target, pod: Obj | None) -> str:
    ready = condition(found.named, "Ready")
    if ready is None:
        return target.NO_CONTROLLER
    if ready["reason"] != "DependenciesNotReady":
        return ready["message"]
    # A claim's message says what holds the pod up. A Sandbox's does not, and neither names a crash.
    message = ready["message"]
    if found.named is found.sandbox:
        # Its PodScheduled is a copy of the pod's, for those who may not read the pod.
        message = claim_ready(found.named, pod or found.named).message
    if waiting := not pods.pull_failure(pod) and pods.waiting_reasons(pod):
        detail = filter(None, (waiting[0].get("reason"), waiting[0].get("message")))
        message += "; " + ": ".join(detail)
    return message


def _times(claim: Obj | None, pod: Obj | None) -> Obj:
    def since(kind: str) -> str | None:
        return dig(condition(pod, kind), "lastTransitionTime") if is_true(pod, kind) else None

    return compact(
        {
            "podCreated": dig(pod, "metadata", "creationTimestamp"),
            "nodeAssigned": since("PodScheduled"),
            "podReady": since("Ready"),
            "claimCreated": dig(claim, "metadata", "creationTimestamp"),
            "claimReady": dig(claim, "status", "firstReadyTime"),
        }
    )


def _events(cluster: Cluster, selector: str) -> list[Obj]:
    with cluster.if_allowed("Events"):
        return [
            {
                "time": event.get("lastTimestamp") or event["metadata"]["creationTimestamp"],
                "kind": dig(event, "involvedObject", "kind"),
                "reason": event.get("reason", ""),
                "message": event.get("message", ""),
            }
            for event in cluster.all("Event", fieldSelector=selector)
        ]
    return []


def _warnings(cluster: Cluster, objects: list[Obj | None]) -> list[Obj]:
    found = []
    for obj in filter(None, objects):
        if "Events" not in cluster.hidden:
            found += _events(cluster, f"type=Warning,involvedObject.uid={uid(obj)}")
    return sorted(found, key=lambda event: event["time"])[-_MOST_EVENTS:]


def _last_words(cluster: Cluster, reference: str) -> Iterator[str]:
    """Events outlive their object, by an hour on most clusters, and say why it went."""
    kinds, called = target.parse(reference)
    events = [e for e in _events(cluster, f"involvedObject.name={called}") if e["kind"] in kinds]
    if events:
        last = max(reversed(events), key=lambda event: event["time"])
        yield f"Its last Event, {text.relative(last['time'])}: {text.printable(last['message'])}"


def render(report: Obj) -> list[str]:
    word = report["state"]
    rows = {
        "Why": _why(report),
        "Sandbox": _where(report),
        "Start": _start(report["times"]),
        "Activity": _activity(report["activity"]),
        "Ends": _ends(report),
        "Warnings": (
            f"{text.relative(e['time'])}: {e['reason']}: {text.brief(e['message'])}"
            for e in report["warnings"]
        ),
    }
    lines = [f"{text.paint(report['object'])}: {text.paint(word, _COLOURS.get(word, 'yellow'))}"]
    for label, found in rows.items():
        lines += [f"  {'' if index else label:<11}{line}" for index, line in enumerate(found)]
    return lines + text.not_shown(report)


def _why(report: Obj) -> Iterator[str]:
    again = f"`sandkeeper resume {report['object']} -n {report['namespace']}` starts it again"
    if report["state"] == "Paused":
        yield from (f"it was idle, by {report['activity'].get('pausedBy', 'a rule')}", again)
    elif report["state"] == "Suspended":
        yield from ("somebody set spec.operatingMode to Suspended", again)
    elif report["state"] == "Failed":
        yield f"{report['reason']}: {report['message']}"
    elif report["state"] not in ("Ready", "Terminating"):
        yield text.brief(report["message"])


def _where(report: Obj) -> Iterator[str]:
    if not report["sandbox"]:
        return
    origin = "waiting in" if report["member"] else f"{report['launchType'] or ''} from".strip()
    named = report["object"].startswith("sandbox/")
    parts = [
        None if named else report["sandbox"],
        report["pool"] and f"{origin} pool {report['pool']}",
        report["claim"] and named and f"for claim {report['claim']}",
        report["node"] and f"on {report['node']}",
        *report["podIPs"],
    ]
    if any(parts):
        yield ", ".join(filter(None, parts))


def _start(times: Obj) -> Iterator[str]:
    def step(done: str, after: str, what: str, otherwise: str) -> str:
        if done not in times or after not in times:
            return otherwise
        return f"{what} after {text.duration(parse_time(times[done]) - parse_time(times[after]))}"

    if "podCreated" in times:
        node = step("nodeAssigned", "podCreated", "node assigned", "no node yet")
        ready = step("podReady", "nodeAssigned", "then Ready", "not Ready")
        yield f"pod created {text.relative(times['podCreated'])}, {node}, {ready}"
    if "claimCreated" in times:
        ready = step("claimReady", "claimCreated", ", Ready", "")
        yield f"claim created {text.relative(times['claimCreated'])}{ready}"


def _activity(clock: Obj) -> Iterator[str]:
    if "lastActivity" in clock:
        yield f"last active {text.when(clock['lastActivity'])}"
    if probe := clock.get("lastProbe"):
        outcome = probe["result"]
        if outcome != "Success":
            outcome = f"{text.paint(outcome, 'red')}: {probe.get('message', '')}"
            outcome += "; no idle rule acts until one succeeds"
        yield f"last probe {text.relative(probe['endTime'])}: {outcome}"
    if "message" in clock:
        yield f"its rules cannot act: {clock['message']}"


def _ends(report: Obj) -> Iterator[str]:
    lines = [
        f"{e.verb} {text.when(e.time)}: {e.why}" for e in map(UpcomingAction.of, report["endings"])
    ]
    timer = report["ttl"] or {}
    if "seconds" in timer and "startTime" not in timer:
        lines.append(f"delete {text.duration(timer['seconds'])} after it is Ready: TTL")
    if not lines and report["state"] in ("Ready", "Paused", "Suspended"):
        lines.append(
            "no clock runs until it is claimed" if report["member"] else "when somebody deletes it"
        )
    yield from lines
