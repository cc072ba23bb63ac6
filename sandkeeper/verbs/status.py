"""`sandkeeper status`."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.activity.clock import is_failing
from sandkeeper.policies.kinds import Claim, Pod, Pool, Sandbox, Timed
from sandkeeper.policies.objects import Obj, dig, uid
from sandkeeper.verbs import text
from sandkeeper.verbs.cluster import CLAIM, POOL, SANDBOX, Cluster, Failure
from sandkeeper.verbs.states import state
from sandkeeper.verbs.upcoming import UpcomingAction, upcoming_actions

_BALLOONS = "app.kubernetes.io/name=sandkeeper,app.kubernetes.io/component=placeholder"
_KINDS = {"pools": POOL, "claims": CLAIM, "Sandboxes": SANDBOX}
_REFRESH_SECONDS = 2

Pair = tuple[Claim | None, Sandbox | None]  # either may be missing


def gather(cluster: Cluster, everywhere: bool) -> Obj:
    cluster.hidden, cluster.odd = [], []
    found: dict[str, list[Any]] = defaultdict(list)
    for what, kind in _KINDS.items():
        with cluster.if_allowed(what):
            found[kind] = cluster.all(kind, everywhere)
    if len(cluster.hidden) == len(_KINDS):
        where = "in all namespaces" if everywhere else f'in namespace "{cluster.namespace}"'
        raise Failure(f"you may not list pools, claims or Sandboxes {where}; name yours with -n")
    with cluster.if_allowed("balloons"):
        listed = cluster.all("Pod", everywhere=True, labelSelector=_BALLOONS)
        found["Pod"] = [pod for pod in listed if not pod.is_stopped]

    pairs = _in_use(found[CLAIM], found[SANDBOX])
    return {
        "namespace": None if everywhere else cluster.namespace,
        "pools": _pools(found[POOL], None if "claims" in cluster.hidden else found[CLAIM]),
        "sandboxes": dict(sorted(Counter(state(_first(pair)) for pair in pairs).items())),
        "probesFailing": sum(is_failing(s.activity) for s in found[SANDBOX]),
        "nodes": _nodes(found[SANDBOX], found["Pod"]),
        "balloons": _balloons(found["Pod"]),
        "next": sorted(_upcoming(cluster, pairs), key=lambda row: row["time"]),
        "unreadable": cluster.odd,
        "notAllowed": cluster.hidden,
    }


def follow(cluster: Cluster, everywhere: bool) -> Iterator[Obj]:
    """Yield a report at each change. A terminal gets every report, so that its countdowns run."""
    last = None
    while True:
        start = time.monotonic()
        try:
            report = gather(cluster, everywhere)
        except ApiError as error:
            if last is None or error.status == 401:
                raise
            text.tell(f"warning: {error}")
        else:
            if report != last or sys.stdout.isatty():
                yield (last := report)
        # Each turn lists everything, so a large or slow cluster is asked less often.
        time.sleep(max(_REFRESH_SECONDS, min(60, 4 * (time.monotonic() - start))))


def _in_use(claims: list[Claim], sandboxes: list[Sandbox]) -> list[Pair]:
    by_owner = {sandbox.owner_uid: sandbox for sandbox in sandboxes}
    known = set(map(uid, claims))
    alone = (s for s in sandboxes if not s.is_member and s.owner_uid not in known)
    return [*((claim, by_owner.get(claim.uid)) for claim in claims), *((None, s) for s in alone)]


def _first(pair: Pair) -> Timed:
    return next(filter(None, pair))


def _pools(pools: list[Pool], claims: list[Claim] | None) -> list[Obj]:
    live = (claim for claim in claims or () if state(claim) not in ("Expired", "Failed"))
    claimed = Counter(claim.pool_key for claim in live)
    return [
        {
            "namespace": pool.namespace,
            "name": pool.name,
            "ready": pool.status.get("readyReplicas", 0),
            "desired": pool.status.get("desiredReplicas") or pool.replicas,
            "minReplicas": pool.replicas,
            "maxReplicas": dig(pool, "spec", "autoscaling", "maxReplicas"),
            "outdated": pool.status.get("outdatedReplicas", 0),
            "claims": None if claims is None else claimed[pool.key],
            "warmUpSeconds": pool.status.get("warmUpSeconds"),
            "currentWindow": pool.status.get("currentWindow"),
            "nextWindow": pool.status.get("nextWindow"),
            "reason": pool.condition("Degraded").get("reason"),
            "message": pool.condition("Degraded").get("message"),
        }
        for pool in pools
    ]


def _nodes(sandboxes: list[Sandbox], balloons: list[Pod]) -> list[Obj]:
    """The busiest node first. The counts come from Sandboxes, since few people may list nodes."""
    counts: dict[str | None, Counter[str]] = defaultdict(
        lambda: Counter(inUse=0, warm=0, balloons=0)
    )
    for sandbox in sandboxes:
        counts[sandbox.node]["warm" if sandbox.is_member else "inUse"] += 1
    for pod in balloons:
        counts[pod.node]["balloons"] += 1
    rows: list[Obj] = [{"name": node, **found} for node, found in counts.items() if node]
    return sorted(rows, key=lambda row: (-row["inUse"], -row["warm"], row["name"]))


def _balloons(found: list[Pod]) -> list[Obj]:
    counts: dict[str, Counter[str]] = defaultdict(lambda: Counter(placed=0, pending=0))
    for pod in found:
        pool = pod.labels.get("sandkeeper.io/pool", "")
        counts[pool]["placed" if pod.node else "pending"] += 1
    return [{"pool": pool or None, **counts[pool]} for pool in sorted(counts)]


def _upcoming(cluster: Cluster, pairs: list[Pair]) -> Iterator[Obj]:
    """The first pause or end of each pair that has one."""
    for claim, sandbox in pairs:
        obj = _first((claim, sandbox))
        with cluster.unless_odd(obj["kind"], obj):
            for first in upcoming_actions(claim, sandbox)[:1]:
                yield {"namespace": obj.namespace, "object": text.title(obj), **asdict(first)}


def render(report: Obj, limit: int) -> list[str]:
    scoped = report["namespace"] is not None
    windows = _windows(report["pools"])
    sections = [
        _pool_lines(report, scoped),
        _limited(_window_lines(windows, scoped), len(windows), limit),
        _limited(_node_lines(report), len(report["nodes"]), limit),
        _limited(_next_lines(report["next"], scoped), len(report["next"]), limit),
        [*_summary(report), *map(_balloon_line, report["balloons"]), *text.not_shown(report)],
    ]
    return "\n\n".join("\n".join(section) for section in sections if section).split("\n")


def _limited(lines: list[str], rows: int, limit: int) -> list[str]:
    if not limit or rows <= limit:
        return lines if rows else []
    return [*lines[: limit + 1], f"and {rows - limit} more; --limit 0 shows all"]


def _pool_lines(report: Obj, scoped: bool) -> list[str]:
    if not report["pools"]:
        where = f'namespace "{report["namespace"]}"; try -A' if scoped else "any namespace"
        return [] if "pools" in report["notAllowed"] else [f"No pools in {where}."]
    header = "NAMESPACE", "POOL", "READY", "AUTOSCALING", "CLAIMS", "WARM-UP", "STATE"
    rows = [
        (
            pool["namespace"],
            pool["name"],
            f"{pool['ready']}/{pool['desired']}",
            f"{pool['minReplicas']} to {pool['maxReplicas']}" if pool["maxReplicas"] else "-",
            "-" if pool["claims"] is None else pool["claims"],
            "-" if pool["warmUpSeconds"] is None else text.duration(pool["warmUpSeconds"]),
            _pool_state(pool),
        )
        for pool in report["pools"]
    ]
    return text.table(header[scoped:], (row[scoped:] for row in rows))


def _pool_state(pool: Pool) -> str:
    outdated = f", {text.paint(f'{old} outdated', 'yellow')}" if (old := pool["outdated"]) else ""
    if pool["reason"]:
        return f"{text.paint(pool['reason'], 'red')}{outdated}: {text.brief(pool['message'])}"
    if pool["ready"] < pool["desired"]:
        return text.paint("Filling", "yellow") + outdated
    return (text.paint("Full", "green") if pool["desired"] else "Empty") + outdated


def _windows(pools: list[Pool]) -> list[tuple[Obj, Obj]]:
    """Each pool's current and next window, the earliest first. During a lead, they are the same."""
    found = []
    for pool in pools:
        current, upcoming = pool["currentWindow"], pool["nextWindow"]
        found += [(pool, each) for each in (current, upcoming != current and upcoming) if each]
    return sorted(found, key=lambda pair: pair[1].get("startTime", ""))


def _window_lines(windows: list[tuple[Obj, Obj]], scoped: bool) -> list[str]:
    header = "NAMESPACE", "POOL", "WINDOW", "MEMBERS", "OPENS", "CLOSES"
    rows = (
        (
            pool["namespace"],
            pool["name"],
            window.get("name"),
            window.get("replicas"),
            text.when(window.get("startTime", "")),
            text.relative(window.get("endTime", "")),
        )
        for pool, window in windows
    )
    return text.table(header[scoped:], (row[scoped:] for row in rows))


def _node_lines(report: Obj) -> list[str]:
    columns = 4 if report["balloons"] else 3
    rows = ((n["name"], n["inUse"], n["warm"], n["balloons"])[:columns] for n in report["nodes"])
    return text.table(("NODE", "IN USE", "WARM", "BALLOONS")[:columns], rows)


def _next_lines(upcoming: list[Obj], scoped: bool) -> list[str]:
    rows = []
    for row in upcoming:
        action = UpcomingAction.of(row)
        rows.append(
            (row["namespace"], row["object"], action.verb, text.relative(action.time), action.why)
        )
    header = "NAMESPACE", "NAME", "NEXT", "WHEN", "WHY"
    return text.table(header[scoped:], (row[scoped:] for row in rows))


def _summary(report: Obj) -> list[str]:
    states = ", ".join(f"{count} {word.lower()}" for word, count in report["sandboxes"].items())
    if failing := report["probesFailing"]:
        states += f"; {text.paint(text.count(failing, 'failing probe'), 'red')}"
    return [f"In use: {states}"] if states else []


def _balloon_line(balloons: Obj) -> str:
    whose = f" of {balloons['pool']}" if balloons["pool"] else ""
    waiting = f", {balloons['pending']} waiting for a node" if balloons["pending"] else ""
    return f"Balloons{whose}: {balloons['placed']} holding room{waiting}"
