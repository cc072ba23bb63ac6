import math
import random

import pytest

from sandkeeper.policies.kinds import Pod, Pool, Sandbox, Template
from sandkeeper.policies.objects import name
from sandkeeper.policies.pools import autoscaling
from sandkeeper.policies.pools.member import Backoff, Member, obstacle
from sandkeeper.policies.pools.plan import grace_period, plan
from sandkeeper.policies.times import format_time

NOW = 1_800_000_000
HOUR, DAY = 3600, 86400
GRACE = 300


def member(label, *, age=60, unready_for=None, placed_for=None, node=True, **options):
    """`unready_for` and `placed_for` are seconds before NOW."""
    ready = unready_for is None
    metadata = {"name": label, "creationTimestamp": format_time(NOW - age)}
    stored = {
        "type": "Ready",
        "status": str(ready),
        "reason": options.pop("reason", "DependenciesNotReady"),
        "lastTransitionTime": format_time(NOW - (unready_for or 0)),
    }
    placed = {
        "type": "PodScheduled",
        "status": "True",
        "lastTransitionTime": format_time(NOW - (placed_for or age)),
    }
    pod = {
        "metadata": dict(metadata),
        "spec": {"nodeName": "node"} if node else {},
        "status": {"conditions": [placed]},
    }
    if options.pop("deleting", False):
        metadata["deletionTimestamp"] = format_time(NOW)
    sandbox = {"metadata": metadata, "spec": {}, "status": {"conditions": [stored]}}
    return Member(Sandbox(sandbox), Pod(pod), ready, **options)


def finished(label, **options):
    made = member(label, unready_for=0, reason="PodFailed", **options)
    ending = {"type": "Finished", "status": "True", "message": "Pod failed"}
    made.sandbox["status"]["conditions"].append(ending)
    return made


def unschedulable(label, *, message="no room", volumes=False, was_ready=False, age=60, **options):
    made = member(label, age=age, unready_for=age, node=False, **options)
    refused = {"status": "False", "reason": "Unschedulable", "message": message}
    made.pod["status"]["conditions"][0] |= refused
    made.sandbox["spec"]["volumeClaimTemplates"] = [{}] * volumes
    if was_ready:
        made.sandbox["status"]["firstReadyTime"] = format_time(NOW - age)
    return made


PINNED = "1 node(s) didn't match PersistentVolume's node affinity"


def with_strategy(kind, surge="25%"):
    return Pool({"spec": {"updateStrategy": {"type": kind, "maxSurge": surge}}})


def old(*labels):
    return [member(label, outdated=True) for label in labels]


CASES = {
    "fills": ("OnReplenish", 3, [member("a")], 2, ""),
    "terminating-members-count": ("OnReplenish", 2, [member("a", deleting=True)], 1, ""),
    "shrinks-newest-first": ("OnReplenish", 1, [member("a", age=9), member("b", age=99)], 0, "a"),
    "shrinks-unplaced-then-unready": (
        "OnReplenish",
        2,
        [member("a", age=1), member("b", unready_for=9), member("c", unready_for=60, node=False)],
        0,
        "c",
    ),
    "waits-an-hour-for-a-node": (
        "OnReplenish",
        1,
        [member("a", age=HOUR, unready_for=HOUR, node=False)],
        0,
        "",
    ),
    "survives-a-blip": ("OnReplenish", 1, [member("a", age=DAY, unready_for=5)], 0, ""),
    "has-just-got-its-node": (
        "OnReplenish",
        1,
        [member("a", age=HOUR, unready_for=HOUR, placed_for=10)],
        0,
        "",
    ),
    "nearly-stuck": ("OnReplenish", 1, [member("a", age=DAY, unready_for=GRACE - 1)], 0, ""),
    "stuck": ("OnReplenish", 1, [member("a", age=DAY, unready_for=GRACE)], 0, "a"),
    "an-error-is-not-cured-by-churn": (
        "OnReplenish",
        1,
        [member("a", age=DAY, unready_for=HOUR, reason="ReconcilerError")],
        0,
        "",
    ),
    "nor-is-an-invalid-spec": (
        "OnReplenish",
        1,
        [member("a", age=DAY, unready_for=HOUR, reason="InvalidConfiguration")],
        0,
        "",
    ),
    "finished": ("OnReplenish", 1, [finished("a")], 0, "a"),
    "tied-to-its-old-node": (
        "OnReplenish",
        1,
        [unschedulable("a", volumes=True, was_ready=True)],
        0,
        "a",
    ),
    "drained-without-volumes": ("OnReplenish", 1, [unschedulable("a", was_ready=True)], 0, ""),
    "new-with-volumes": ("OnReplenish", 1, [unschedulable("a", volumes=True, age=DAY)], 0, ""),
    "tied-from-the-start": (
        "OnReplenish",
        1,
        [unschedulable("a", volumes=True, message=PINNED)],
        0,
        "",
    ),
    "tied-for-too-long": (
        "OnReplenish",
        1,
        [unschedulable("a", volumes=True, message=PINNED, age=GRACE)],
        0,
        "a",
    ),
    "held-up-by-an-old-template": ("OnReplenish", 1, [unschedulable("a", outdated=True)], 0, "a"),
    "older-than-a-policy-allows": (
        "OnReplenish",
        1,
        [member("a", age=HOUR, lifetime=HOUR)],
        0,
        "a",
    ),
    "on-replenish-keeps-outdated": ("OnReplenish", 1, old("a"), 0, ""),
    "recreate-deletes-outdated": ("Recreate", 2, [*old("a"), member("b")], 0, "a"),
    "rolling-surge-rounds-up": ("RollingUpdate", 5, old(*"abcde"), 2, ""),
    "rolling-waits-for-ready": ("RollingUpdate", 1, [*old("a"), member("b", unready_for=1)], 0, ""),
    "rolling-swaps": ("RollingUpdate", 1, [*old("a"), member("b")], 0, "a"),
}


@pytest.mark.parametrize(
    ("strategy", "size", "members", "creates", "deletes"), CASES.values(), ids=CASES
)
def test_plan(strategy, size, members, creates, deletes):
    result = plan(with_strategy(strategy), size, members, GRACE, NOW)

    assert (result.create, "".join(map(name, result.delete))) == (creates, deletes)


def test_a_yielding_pool_adds_nothing_and_drops_the_members_that_still_ask_for_room():
    no_pod = Member(member("b").sandbox, None, ready=False)
    members = [member("a"), no_pod, member("c", unready_for=1, reason="ReconcilerError")]

    result = plan(with_strategy("OnReplenish"), 9, members, GRACE, NOW, yielding=True)

    assert (result.create, list(map(name, result.delete))) == (0, ["b", "c"])


def test_members_that_always_finish_are_replaced_ever_more_slowly():
    pool, backoff, now, delays = with_strategy("OnReplenish"), Backoff(), NOW, []
    for _ in range(9):
        newest = [finished("a", age=NOW - now)]
        due = plan(pool, 1, newest, GRACE, now, backoff=backoff).wake_at or now
        result = plan(pool, 1, newest, GRACE, due, backoff=backoff)
        assert len(result.delete) == 1
        delays.append(due - now)
        backoff, now = result.backoff, due

    assert delays == [0, 5, 10, 20, 40, 80, 160, 300, 300]
    assert backoff.after_round(now + 600).rounds == 1
    others = [finished("older", age=0), finished("outdated", age=NOW - now, outdated=True)]
    at_once = plan(pool, 2, others, GRACE, now, backoff=backoff)
    assert (len(at_once.delete), at_once.backoff) == (2, backoff)


@pytest.mark.parametrize(
    ("spec", "template", "seconds"),
    [
        ({}, {"spec": {}}, GRACE),
        ({"readinessGracePeriodSeconds": 30}, {"spec": {}}, 30),
        ({"readinessGracePeriodSeconds": DAY}, {"spec": {}}, DAY),
        ({"readinessGracePeriodSeconds": 30}, None, math.inf),
    ],
)
def test_the_grace_period(spec, template, seconds):
    assert grace_period(Pool({"spec": spec}), template and Template(template), GRACE) == seconds


@pytest.mark.parametrize(
    ("reason", "message", "degraded"),
    [
        ("InvalidConfiguration", "no image", "InvalidConfiguration"),
        ("ReconcilerError", "Error seen: exceeded quota: a", "QuotaExceeded"),
        ("ReconcilerError", "Error seen: denied", "ReconcilerError"),
    ],
)
def test_a_refused_member_gives_the_pool_its_reason(reason, message, degraded):
    refused = member("a", unready_for=1, reason=reason)
    refused.sandbox["status"]["conditions"][0]["message"] = message

    assert obstacle(refused)[2:] == (degraded, message)


@pytest.mark.parametrize("seed", range(50))
def test_a_rollout_ends_and_never_dips_or_overshoots(seed):
    dice = random.Random(seed)
    size, surge = dice.randint(1, 20), dice.randint(1, 6)
    members = old(*(f"old-{n}" for n in range(size)))

    for step in range(200):
        result = plan(with_strategy("RollingUpdate", surge), size, members, GRACE, NOW)
        members = [m for m in members if m.sandbox not in result.delete]
        members += [member(f"{step}-{n}", unready_for=1) for n in range(result.create)]
        assert sum(m.ready for m in members) >= size
        assert len(members) <= size + surge
        members = [
            m if m.ready or dice.random() < 0.5 else member(name(m.sandbox)) for m in members
        ]

    assert [m.outdated for m in members] == [False] * size


def scaled(minimum=0, **status):
    settings = {"maxReplicas": 200, "scaleDownDelaySeconds": 300}
    return Pool({"spec": {"replicas": minimum, "autoscaling": settings}, "status": status})


@pytest.mark.parametrize(
    ("pool", "arrivals", "at", "size"),
    [
        pytest.param(scaled(2), [], 0, 2, id="idles-at-the-minimum"),
        pytest.param(scaled(), [0], 0, 2, id="a-fifth-rounds-up"),
        pytest.param(scaled(), [0] * 10, 0, 12, id="grows-at-once"),
        pytest.param(scaled(), [0] * 5 + [29] * 5, 29, 12, id="within-30-s-until-measured"),
        pytest.param(scaled(warmUpSeconds=10), [0] * 5 + [29] * 5, 29, 6, id="measured-window"),
        pytest.param(scaled(), [0] * 10, 299, 12, id="holds-through-the-delay"),
        pytest.param(scaled(), [0] * 10, 300, 0, id="shrinks-after-it"),
        pytest.param(scaled(), [0] * 10 + [100] * 5, 300, 6, id="shrinks-to-the-next-peak"),
        pytest.param(scaled(), [0] * 500, 0, 200, id="stops-at-the-maximum"),
        pytest.param(scaled(250), [0] * 500, 0, 250, id="the-minimum-beats-the-maximum"),
        pytest.param(scaled(desiredReplicas=40), [], 299, 40, id="survives-a-restart"),
    ],
)
def test_autoscaled_size(pool, arrivals, at, size):
    demand = autoscaling.Demand(pool, NOW)
    for arrival in arrivals:
        demand.record(pool, NOW + arrival)

    assert demand.size(pool, NOW + at)[0] == size
