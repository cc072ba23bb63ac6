"""Children whose names are taken already."""

import pytest

from sandkeeper.policies.keys import name_hash
from sandkeeper.policies.objects import labels, uid
from tests.core.steps import A, core, said, stranger, wait_message
from tests.support.builders import pod, sandbox, volume
from tests.support.objects import owns

KINDS = {"pod": "Pod", "service": "Service", "PVC": "PersistentVolumeClaim"}
FULL = {"service": True, "volumeClaimTemplates": [volume()]}


def namesake(api, what, **metadata):
    child = {
        "pod": core("Pod", "sandbox", pod()["spec"], **metadata),
        "service": core("Service", "sandbox", {"clusterIP": "None"}, **metadata),
        "PVC": core("PersistentVolumeClaim", "data-sandbox", volume()["spec"], **metadata),
    }[what]
    return api.create(child)


@pytest.mark.parametrize("what", KINDS)
@pytest.mark.parametrize("owned", [True, False], ids=["owned", "ownerless"])
def test_a_foreign_child_is_named_and_left_alone_until_it_goes(api, audit, what, owned):
    owners = [stranger(api)] if owned else []
    foreign = namesake(api, what, ownerReferences=owners)
    taken = foreign["metadata"]["name"]

    api.create(sandbox(**FULL))
    clash = api.wait_reason("Sandbox", "sandbox", "ReconcilerError")

    assert said(clash)[2] == "Error seen: " + (
        f'{what} "{taken}" is owned by ConfigMap/x (UID: {owners[0]["uid"]}), '
        'not by sandbox "sandbox"'
        if owned
        else f'cannot adopt unowned {what} "{taken}": missing required pool authorization label '
        f'("{A}adoptable") or sandbox tracking label ("{A}sandbox-name-hash")'
    )
    changes = audit.writes(namespace=api.namespace, resource=f"{KINDS[what].lower()}s")
    # Every PVC is cached, so there is no attempt to create that one.
    assert {change.code for change in changes} == (set() if what == "PVC" else {409})
    if what == "PVC":
        assert api.list("Pod") == []
    if what == "pod":
        assert "podIPs" not in clash["status"]
        assert clash["status"]["selector"] == f"{A}sandbox-name-hash={name_hash('sandbox')}"
        assert said(clash, "PodScheduled") == (
            "Unknown",
            "PodSchedulingUnknown",
            "Pod state is unknown. Pod scheduling cannot be determined",
        )

    api.delete(KINDS[what], taken)
    api.wait_ready("Sandbox", "sandbox")


@pytest.mark.parametrize(
    "label",
    [{A + "adoptable": "true"}, {A + "sandbox-name-hash": name_hash("sandbox")}],
    ids=["adoptable", "tracked"],
)
def test_ownerless_children_with_either_label_are_adopted(api, label):
    before = [namesake(api, what, labels=label) for what in KINDS]

    made = api.create(sandbox(**FULL))
    api.wait_ready("Sandbox", "sandbox")

    for child in before:
        [after] = api.list(child["kind"])
        assert uid(after) == uid(child)
        assert owns(made, after)
        assert labels(after)[A + "sandbox-name-hash"] == name_hash("sandbox")


def test_a_service_with_a_cluster_ip_is_not_adopted(api):
    spec = {"ports": [{"port": 80}]}
    service = api.create(core("Service", "sandbox", spec, labels={A + "adoptable": "true"}))

    api.create(sandbox(service=True))

    assert said(api.wait_reason("Sandbox", "sandbox", "ReconcilerError"))[2] == (
        'Error seen: cannot adopt service "sandbox": '
        f'ClusterIP is "{service["spec"]["clusterIP"]}" (expected "None", field is immutable)'
    )


@pytest.mark.parametrize("wanted", [None, False])
def test_an_ownerless_service_is_ignored_unless_one_is_asked_for(api, wanted):
    foreign = namesake(api, "service", labels={A + "sandbox-name-hash": name_hash("sandbox")})

    api.create(sandbox(service=wanted))

    assert "service" not in api.wait_ready("Sandbox", "sandbox")["status"]
    assert api.get("Service", "sandbox") == foreign


def test_a_suspended_sandbox_does_not_delete_a_foreign_pod(api):
    foreign = namesake(api, "pod")

    api.create(sandbox(operatingMode="Suspended"))
    held = api.wait_reason("Sandbox", "sandbox", "PodNotOwned", "Suspended")

    assert said(held) == ("False", "SandboxSuspended", "Sandbox is suspending")
    assert said(held, "Suspended")[2] == (
        "Refused to delete pod because it is not owned by this sandbox"
    )
    assert "deletionTimestamp" not in api.get("Pod", "sandbox")["metadata"]
    assert uid(api.get("Pod", "sandbox")) == uid(foreign)

    api.delete("Pod", "sandbox")
    api.wait_reason("Sandbox", "sandbox", "PodTerminated", "Suspended")


@pytest.mark.parametrize("what", KINDS)
def test_the_child_of_a_deleted_namesake_is_waited_out(api, what):
    earlier = api.create(sandbox(**FULL))
    api.wait_ready("Sandbox", "sandbox")
    [left] = api.list(KINDS[what])
    where = KINDS[what], left["metadata"]["name"]
    api.patch(*where, {"metadata": {"finalizers": ["example.com/hold"]}})
    api.delete("Sandbox", "sandbox")
    for kind in set(KINDS.values()) - {KINDS[what]}:
        api.wait_list(kind, lambda found: all("deletionTimestamp" in o["metadata"] for o in found))

    made = api.create(sandbox(**FULL))
    wait_message(api, "Sandbox", "sandbox", f"is owned by Sandbox/sandbox (UID: {uid(earlier)})")
    assert owns(earlier, api.get(*where))

    api.patch(*where, {"metadata": {"finalizers": None}})
    api.wait_ready("Sandbox", "sandbox")
    assert owns(made, api.get(*where))
