"""What counts as use, and how it adds up. No cluster is needed."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandkeeper.controller.trim import trim_pod
from sandkeeper.policies import keys, usage
from sandkeeper.policies.kinds import Pod, view
from sandkeeper.policies.usage import Ledger, Requests, Series, Use
from tests.admission.judging import NOW, later, stored
from tests.support.builders import EXTENSIONS, pod, pod_template, sandbox


def asking(part="requests", **amounts):
    return {"resources": {part: amounts}}


@pytest.mark.parametrize(
    ("spec", "cores", "memory", "gpus"),
    [
        pytest.param({"containers": [{}]}, 0, 0, 0, id="nothing"),
        pytest.param(
            {"containers": [asking(cpu="250m", memory="1Ki")] * 2}, 0.5, 2048, 0, id="sum"
        ),
        pytest.param({"containers": [asking(memory="129e6")]}, 0, 129e6, 0, id="exponent"),
        pytest.param({"containers": [asking("limits", **{"amd.com/gpu": 2})]}, 0, 0, 2, id="gpu"),
        pytest.param({"containers": [asking(**{"example.com/fpga": 2})]}, 0, 0, 0, id="other"),
        pytest.param(
            {"containers": [asking(cpu=1)], "initContainers": [asking(cpu=3)]}, 3, 0, 0, id="init"
        ),
        pytest.param(
            {"containers": [asking(cpu=1)], "overhead": {"cpu": "250m"}}, 1.25, 0, 0, id="overhead"
        ),
        pytest.param({"containers": [7, asking(cpu=[], memory="-1")], "overhead": 1}, 0, 0, 0),
    ],
)
def test_requests(spec, cores, memory, gpus):
    assert usage.requests(spec) == (cores * 1000, memory * 1000, gpus * 1000)


POOLED = [{"apiVersion": EXTENSIONS, "kind": "SandboxWarmPool", "name": "p", "controller": True}]
EXPIRED = {"conditions": [{"type": "Ready", "reason": "SandboxExpired"}]}
TWO_CORES = pod_template(container=asking(cpu=2))
AWAKE, ASLEEP = (sandbox(podTemplate=TWO_CORES, operatingMode=m) for m in ("Running", "Suspended"))


def its_pod(phase="Running", node="node-1", **status):
    made = pod(container=asking(cpu=1), nodeName=node) | {"status": {"phase": phase, **status}}
    return Pod(trim_pod(stored(made, age=50)))


@pytest.mark.parametrize(
    ("found", "child", "expected"),
    [
        pytest.param(AWAKE, its_pod(), ("running", 1000), id="the-pods-requests-count"),
        pytest.param(AWAKE, its_pod("Pending"), ("running", 1000), id="pulling-its-image"),
        pytest.param(AWAKE, its_pod("Pending", None), None, id="waiting-for-a-node"),
        pytest.param(AWAKE, None, None, id="waiting-for-a-pod"),
        pytest.param(AWAKE, its_pod("Succeeded"), None, id="finished"),
        pytest.param(stored(AWAKE, ownerReferences=POOLED), its_pod(), ("warm", 1000), id="member"),
        pytest.param(ASLEEP, its_pod(), ("running", 1000), id="still-stopping"),
        pytest.param(ASLEEP, None, ("paused", 2000), id="paused"),
        pytest.param(stored(ASLEEP, status=EXPIRED), None, None, id="expired-while-paused"),
    ],
)
def test_the_state_and_the_cores(found, child, expected):
    used = usage.use(view(found), child, "")

    assert (used and (used.state, used.requests.cpu)) == expected


def since(kind, age, status="True"):
    return {"conditions": [{"type": kind, "status": status, "lastTransitionTime": later(-age)}]}


@pytest.mark.parametrize(
    ("status", "child", "state", "age"),
    [
        pytest.param({}, its_pod(**since("PodScheduled", 40)), "running", 40, id="scheduled"),
        pytest.param({}, its_pod(), "running", 50, id="created-on-its-node"),
        pytest.param({"claimedTime": later(-9)}, its_pod(), "running", 9, id="adopted-later"),
        pytest.param(since("Suspended", 30), None, "paused", 30, id="paused"),
        pytest.param(since("Suspended", 30, "False"), None, "paused", None, id="not-shown-yet"),
    ],
)
def test_how_far_back_a_new_leader_may_count(status, child, state, age):
    found = usage.in_state_since(view(stored(AWAKE, age=100, status=status)), child, state)

    assert found == (age and NOW - age)


USES = [
    Use("a", "pool", "running", Requests(cpu=100)),
    Use("a", "pool", "running", Requests(cpu=10**40, gpu=1000)),
    Use("b", "", "paused", Requests()),
]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([*USES, None]), st.booleans())))
def test_the_readings_add_up_to_each_second_of_each_sandbox(steps):
    ledger, uses, expected, read = Ledger(), {}, Counter(), Counter()
    for now, (sandbox_number, used, scraped) in enumerate(steps):
        if before := uses.pop(sandbox_number, None):
            ledger.stop(before, now)
        if used:
            ledger.start(uses.setdefault(sandbox_number, used), now)
        if scraped:
            read.update(ledger.read(now))
        for each in uses.values():
            rates = {"": 1000, **each.requests._asdict()}
            expected.update({Series(*each[:3], r): n / 1000 for r, n in rates.items() if n})

    for _ in range(4):
        read.update(ledger.read(len(steps)))

    assert read == pytest.approx(expected)


def test_a_series_starts_at_zero_loses_nothing_and_is_forgotten_only_when_idle():
    ledger, brief, lasting = Ledger(), Use("a", "", "warm", Requests()), USES[2]
    ledger.start(brief, 0, already=5)
    ledger.stop(brief, 0.5)
    ledger.start(lasting, 0)

    readings = [list(ledger.read(now).values()) for now in (10, 20, 30, 40)]
    ledger.drop_idle(50)
    ledger.start(brief, 50)

    assert readings == [[0, 0], [0, 0], [0, 0], [5.5, 40]]
    assert list(ledger.read(60).values()) == [20, 0]


def test_a_record_has_the_users_labels_up_to_a_limit():
    given = {keys.LAUNCH_TYPE: "cold"} | {f"k{n}": "v" for n in range(1000)}

    record = usage.ending(view(stored(sandbox(labels=given), uid="1")), None, NOW)

    assert list(record["labels"]) == [f"k{n}" for n in range(64)]
