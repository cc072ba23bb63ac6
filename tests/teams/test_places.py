"""A limit counts pods until they have stopped, and an excess from a change of leader ends."""

import pytest

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.concurrency import REASON
from sandkeeper.policies.objects import name
from sandkeeper.policies.times import parse_time
from tests.support.builders import claim, pod_template, sandbox
from tests.support.clocks import add_policy, edit, from_now, next_second
from tests.support.objects import is_deleting, is_true

CLAIM = "SandboxClaim"
STUDENT = "example.com/student"


def slow_to_stop(grace=3600):
    made = pod_template(annotations={"dev.sandkeeper.io/stop-seconds": "3600"})
    made["spec"]["terminationGracePeriodSeconds"] = grace
    return made


def stop(api, pod):
    api.delete("Pod", pod, gracePeriodSeconds="0")


def test_a_released_pod_holds_its_place_until_it_stops_and_nobody_is_refused_for_it(api, settle):
    api.warm_pool(0, podTemplate=slow_to_stop())
    add_policy(api, concurrency=[{"maxRunning": 1, "perLabel": STUDENT, "whenFull": "Refuse"}])
    api.claim("first", labels={STUDENT: "ann"})
    api.delete(CLAIM, "first")
    api.wait("Pod", "first", is_deleting)
    edit(api, "SandboxPolicy", api.namespace, graceSeconds=5)  # an edit makes it count anew
    settle()

    api.create(claim("second", labels={STUDENT: "ann"}))
    seen = api.wait(CLAIM, "second", lambda it: it.get("status"))
    assert seen["status"]["conditions"][0]["reason"] == REASON
    api.claim("other", labels={STUDENT: "bob"})

    stop(api, "first")
    api.wait_ready(CLAIM, "second")


def test_a_pod_that_never_stops_holds_its_place_for_its_grace_period(api, new_namespace):
    endings = {
        "deleted": lambda home: home.delete("Sandbox", "first"),
        "paused": lambda home: edit(home, "Sandbox", "first", operatingMode="Suspended"),
        "expired": lambda home: edit(home, "Sandbox", "first", shutdownTime=from_now(-1)),
    }
    homes = {how: new_namespace({}) for how in endings}
    for how, home in homes.items():
        add_policy(home, concurrency=[{"maxRunning": 1}])
        home.create(sandbox("first", podTemplate=slow_to_stop(grace=4)))
        home.wait_ready("Sandbox", "first")
        home.create(sandbox("second"))
        home.wait_reason("Sandbox", "second", REASON)
        endings[how](home)

    for how, home in homes.items():
        home.wait_ready("Sandbox", "second")
        old, new = (home.get("Pod", each)["metadata"] for each in ("first", "second"))
        assert parse_time(new["creationTimestamp"]) >= parse_time(old["deletionTimestamp"]), how


def test_a_new_leader_counts_a_pod_whose_sandbox_has_gone(api, controller):
    add_policy(api, concurrency=[{"maxRunning": 1}])
    api.create(sandbox("first", podTemplate=slow_to_stop()))
    api.wait_ready("Sandbox", "first")

    with controller.stopped():
        api.delete("Sandbox", "first")
        api.wait("Pod", "first", is_deleting)
        api.create(sandbox("second"))
    seen = api.wait("Sandbox", "second", lambda it: it.get("status"))

    assert seen["status"].get("concurrency")
    stop(api, "first")
    api.wait_ready("Sandbox", "second")


@pytest.mark.parametrize("late", ["pod", "adoption"])
def test_what_an_old_leader_starts_too_late_goes_back_to_waiting(
    api, proxy, controller, settle, late
):
    api.warm_pool(1)
    add_policy(api, concurrency=[{"maxRunning": 1}])
    api.create(sandbox("older", operatingMode="Suspended"))
    api.wait_reason("Sandbox", "older", "SandboxSuspended")
    next_second()
    settle()
    made = sandbox("late") if late == "pod" else claim("late")
    verb, resource = ("create", "pods") if late == "pod" else ("patch", "sandboxes")

    with proxy.hold(verb=verb, resource=resource, namespace=api.namespace, times=1) as delayed:
        api.create(made)
        request = delayed.wait_hit()
        controller.crash()
        api.patch("Sandbox", "older", {"spec": {"operatingMode": "Running"}})
        controller.start()
        api.wait_ready("Sandbox", "older")
        api.wait_reason(made["kind"], "late", REASON)
    wait_for(lambda: request.code, "the delayed write")
    settle()

    assert request.code in (200, 201)
    pod = name(api.get("Sandbox", request.name or "late"))
    assert (found := api.find("Pod", pod)) is None or is_deleting(found)
    assert not is_true(api.get(made["kind"], "late"), "Ready")
    api.delete("Sandbox", "older")
    assert "podReplacements" not in api.wait_ready(made["kind"], "late")["status"]
