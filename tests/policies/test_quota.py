"""Who waits for a quota, and which member gives way."""

import pytest

from sandkeeper.policies.kinds import Pod, Sandbox, View, view
from sandkeeper.policies.objects import name
from sandkeeper.policies.pools import quota
from sandkeeper.policies.pools.member import Member
from sandkeeper.policies.pools.quota import Group, QuotaRefusal
from tests.support.builders import pod_template, template, volume

GPU, GI = "requests.nvidia.com/gpu", 2**30
POOL = {"apiVersion": "agents.x-k8s.io/v1beta1", "kind": "SandboxWarmPool", "controller": True}


def refused(requested="pods=1", used="pods=3", limited="pods=3", reason="ReconcilerError"):
    message = (
        'Error seen: pods "a" is forbidden: exceeded quota: team, '
        f"requested: {requested}, used: {used}, limited: {limited}"
    )
    ready = {"type": "Ready", "status": "False", "reason": reason, "message": message}
    return {"metadata": {}, "spec": {}, "status": {"conditions": [ready]}}


@pytest.mark.parametrize(
    ("obj", "lacking"),
    [
        pytest.param(refused(), {"pods": 1}, id="one-pod"),
        pytest.param(
            refused("cpu=2,memory=1Gi", "cpu=2500m,memory=4Gi", "cpu=3,memory=4Gi"),
            {"cpu": 1.5, "memory": GI},
            id="two-resources",
        ),
        pytest.param(refused("cpu=4", "cpu=0", "cpu=3"), None, id="larger-than-the-quota"),
        pytest.param(refused(reason="InvalidConfiguration"), None, id="only-quoted"),
        pytest.param(refused() | {"metadata": {"ownerReferences": [POOL]}}, None, id="a-member"),
        pytest.param(refused() | {"spec": {"operatingMode": "Suspended"}}, None, id="suspended"),
        pytest.param(refused("x", "=", ","), None, id="garbled"),
    ],
)
def test_who_waits(obj, lacking):
    assert quota.refusal(Sandbox(obj)) == (lacking and QuotaRefusal("team", lacking))


def asking(**resources):
    return {"name": "c", "resources": resources}


def test_what_a_member_uses():
    spec = {
        "containers": [
            asking(limits={"cpu": "1", "nvidia.com/gpu": "1"}),
            asking(requests={"cpu": "500m"}),
        ],
        "initContainers": [
            asking(requests={"cpu": "1", "memory": "1Gi"}),
            asking(requests={"cpu": "250m"}) | {"restartPolicy": "Always"},
        ],
    }
    fast = volume()
    fast["spec"]["storageClassName"] = "fast"

    used = quota.usage(Pod({"spec": spec}), [View(fast), View(volume())], service=False)

    expected = {"pods": 1, "cpu": 1.75, "requests.cpu": 1.75, "limits.cpu": 1, "memory": GI, GPU: 1}
    expected |= {
        "requests.storage": 2 * GI,
        "fast.storageclass.storage.k8s.io/requests.storage": GI,
    }
    assert {key: used[key] for key in expected} == expected
    assert "services" not in used
    assert "pods" not in quota.usage(
        Pod({"spec": spec, "status": {"phase": "Failed"}}), [], service=True
    )


@pytest.mark.parametrize(
    ("fields", "resource", "used"),
    [
        ({}, "pods", True),
        ({}, "limits.memory", True),
        ({}, GPU, False),
        ({"podTemplate": pod_template(container=asking(limits={"nvidia.com/gpu": 1}))}, GPU, True),
        ({"podTemplate": {"spec": {"containers": [1, {"resources": {"limits": []}}]}}}, GPU, False),
        ({}, "requests.storage", False),
        ({"volumeClaimTemplates": [volume()]}, "count/persistentvolumeclaims", True),
        ({}, "services", False),
        ({"service": True}, "services", True),
    ],
)
def test_what_a_new_member_would_use(fields, resource, used):
    assert quota.would_use(view(template(**fields)), resource) is used


def member(label, ready=True):
    sandbox = {"metadata": {"name": label, "creationTimestamp": "2026-01-01T00:00:00Z"}}
    return Member(Sandbox(sandbox), None, ready)


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        pytest.param([{"pods": 1}], "unready", id="the-least-useful"),
        pytest.param([{GPU: 1}], "gpu", id="only-a-holder"),
        pytest.param([{GPU: 1, "pods": 1}], "gpu", id="one-that-holds-both"),
        pytest.param([{"services": 1}], None, id="no-holder"),
        pytest.param([{GPU: 2}], None, id="all-together-are-too-few"),
        pytest.param([{GPU: 2}, {"pods": 3}], "unready", id="the-next-waiter"),
    ],
)
def test_who_gives_way(wanted, chosen):
    groups = [
        Group([member("ready"), member("unready", ready=False)], {"pods": 1}),
        Group([member("gpu")], {"pods": 1, GPU: 1}),
    ]

    found = quota.giving_way([QuotaRefusal("team", lacking) for lacking in wanted], groups)

    assert (found and name(found.sandbox)) == chosen


def test_the_next_member_goes_soon_only_if_the_last_one_helped():
    def lacking(count):
        return {("Sandbox", "a"): QuotaRefusal("team", {"pods": count})}

    pacing, waits = quota.Pacing(), []
    for before, after in [(3, 3), (3, 4), (4, 2), (2, 2)]:
        pacing.gave_way(member("m"), lacking(before), 0)
        pacing.observe(lacking(after), 0)
        waits.append(pacing.next_at)

    assert waits == [60, 120, 1, 60]


def test_overhead_and_devices_count_as_a_quota_counts_them():
    spec = {"containers": [asking(limits={"cpu": 1})], "overhead": {"cpu": 1, "memory": "1Gi"}}
    either = [{"deviceClassName": "a", "count": count} for count in (3, 2)]
    either.append({"deviceClassName": "b", "allocationMode": "All"})
    requests = [{"exactly": {"deviceClassName": "a"}}, {"firstAvailable": either}]

    used = quota.usage(
        Pod({"spec": spec}),
        [],
        [View({"spec": {"devices": {"requests": requests}}})],
        service=False,
    )

    assert (used["limits.cpu"], used["requests.cpu"], used["memory"]) == (2, 2, GI)
    assert "limits.memory" not in used
    assert [used[f"{each}.deviceclass.resource.k8s.io/devices"] for each in "ab"] == [4, 32]
    assert used["count/resourceclaims.resource.k8s.io"] == 1
