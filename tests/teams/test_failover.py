"""Limits and kept volumes while the controller is killed, stopped or behind."""

import time

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.concurrency import REASON, order
from sandkeeper.policies.kinds import Claim
from sandkeeper.policies.objects import annotations, labels, name, uid
from sandkeeper.policies.times import parse_time
from tests.support.builders import claim, sandbox, volume
from tests.support.clocks import add_policy
from tests.support.objects import is_true, owner, ready_reason

CLAIM, PVC = "SandboxClaim", "PersistentVolumeClaim"


def most_at_once(events):
    """The most Sandboxes that were ever claimed at one time, by every version of each."""
    running, most = set(), 0
    for event in events:
        claimed = event["type"] != "DELETED" and owner(event["object"], CLAIM)
        (running.add if claimed else running.discard)(uid(event["object"]))
        most = max(most, len(running))
    return most


def test_200_claims_against_a_limit_of_20_with_the_leader_killed_midway(api, controller):
    api.warm_pool(10)
    add_policy(api, concurrency=[{"maxRunning": 20}])

    def settled(found):
        ready = sum(is_true(each, "Ready") for each in found)
        waiting = sum(ready_reason(each) == REASON for each in found)
        return ready == min(20, len(found)) and ready + waiting == len(found)

    with api.record("Sandbox") as seen:
        api.create_all([claim(f"claim-{number * 7 % 200:03}") for number in range(200)])
        controller.crash()  # in the middle of the burst
        controller.start()
        found = api.wait_list(CLAIM, settled)
        queue = [
            name(each)
            for each in sorted(map(Claim, found), key=order)
            if not is_true(each, "Ready")
        ]
        for turn in range(9):
            for each in found:
                if is_true(each, "Ready"):
                    api.delete(CLAIM, name(each))
            if turn == 4:  # in the middle of serving the queue
                controller.crash()
                controller.start()
            found = api.wait_list(CLAIM, settled)
            served = {name(each) for each in found if is_true(each, "Ready")}
            assert served == set(queue[turn * 20 : turn * 20 + 20])

    assert most_at_once(seen.events) == 20


def test_volumes_outlive_a_sandbox_that_ends_while_the_controller_is_down(api, controller):
    api.warm_pool(1, volumeClaimTemplates=[volume()], keepVolumesSeconds=3600)
    called = f"data-{name(api.claim())}"

    with controller.stopped():
        api.delete(CLAIM, "claim", propagationPolicy="Foreground")
        api.wait_gone(CLAIM, "claim")
        back = time.time()

    pvc = api.wait(PVC, called, lambda it: keys.KEPT_UNTIL in annotations(it))
    assert parse_time(annotations(pvc)[keys.KEPT_UNTIL]) >= back + 3600


def test_a_claim_is_not_ready_until_its_volumes_are_safe(api, proxy):
    api.warm_pool(1, volumeClaimTemplates=[volume()], keepVolumesSeconds=3600)

    with proxy.hold(verb="patch", resource="persistentvolumeclaims") as held:
        api.create(claim())
        held.wait_hit()
        waiting = api.wait_reason(CLAIM, "claim", "DependenciesNotReady")
    api.wait_ready(CLAIM, "claim")

    assert "Volumes are not marked" in str(waiting["status"])
    assert keys.KEPT_FOR in labels(api.get(PVC, f"data-{name(api.sandbox_of('claim'))}"))


def test_a_volume_whose_time_is_moved_while_its_deletion_is_on_its_way_stays(api, proxy, settle):
    api.warm_pool(0, volumeClaimTemplates=[volume()], keepVolumesSeconds=1)
    api.claim()

    with proxy.hold(verb="delete", resource="persistentvolumeclaims") as held:
        api.delete(CLAIM, "claim")
        request = held.wait_hit()
        api.annotate(PVC, "data-claim", {keys.KEPT_UNTIL: "2099-01-01T00:00:00Z"})
    settle()

    assert request.code == 409
    assert "deletionTimestamp" not in api.get(PVC, "data-claim")["metadata"]


def test_no_volume_is_deleted_while_the_clocks_differ(api, proxy, controller):
    api.warm_pool(0, volumeClaimTemplates=[volume()], keepVolumesSeconds=1)
    api.claim()

    proxy.clock_offset = -600
    api.delete(CLAIM, "claim")
    wait_for(lambda: controller.logged("deletions wait: our clock is off"), "the warning")
    assert "deletionTimestamp" not in api.get(PVC, "data-claim")["metadata"]

    proxy.clock_offset = 0
    api.wait_gone(PVC, "data-claim")


def test_a_new_leader_gives_no_place_to_a_deleted_sandbox_that_a_finalizer_holds(api, controller):
    add_policy(api, concurrency=[{"maxRunning": 1}])
    api.create(sandbox("held"))
    api.wait_ready("Sandbox", "held")
    api.patch("Sandbox", "held", {"metadata": {"finalizers": ["example.com/hold"]}})

    with controller.stopped():
        api.delete("Sandbox", "held", propagationPolicy="Foreground")
        api.wait_gone("Pod", "held")
        api.create(sandbox("next"))

    api.wait_ready("Sandbox", "next")
