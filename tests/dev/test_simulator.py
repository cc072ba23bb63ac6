"""The simulated nodes."""

import socket
import time

import pytest

from sandkeeper.dev.simulator.pods import STOP_SECONDS
from sandkeeper.policies.objects import dig, name
from tests.support.builders import pod, steer, volume
from tests.support.objects import is_true


def pass_a_pod_through(api):
    """One process plays every kubelet, so this shows that it has seen node-1's earlier events."""
    api.create(pod("later", nodeName="node-1"))
    api.wait_ready("Pod", "later")
    api.delete("Pod", "later")
    api.wait_gone("Pod", "later")


def test_pods_turn_ready_each_with_an_address_to_listen_on(api):
    api.create_all(pod(f"pod-{number}") for number in range(20))

    addresses = {each["status"]["podIP"] for each in api.wait_all_ready("Pod", 20)}

    assert len(addresses) == 20
    assert all(address.startswith("127.") for address in addresses)
    with socket.create_server((addresses.pop(), 0)) as server:
        socket.create_connection(server.getsockname()).close()


@pytest.mark.parametrize(
    ("behavior", "phase", "has_ip", "waiting"),
    [
        ("NotReady", "Running", True, None),
        ("NoIP", "Pending", False, "ContainerCreating"),
        ("ImagePullFailure", "Pending", True, "ImagePullBackOff"),
    ],
)
def test_an_annotation_holds_a_pod_back_until_it_changes(api, behavior, phase, has_ip, waiting):
    api.create(pod(annotations=steer(behavior)))

    held = api.wait("Pod", "pod", lambda found: dig(found, "status", "startTime"))

    assert not is_true(held, "Ready")
    assert (held["status"]["phase"], "podIP" in held["status"]) == (phase, has_ip)
    assert dig(held["status"]["containerStatuses"][0], "state", "waiting", "reason") == waiting
    api.annotate("Pod", "pod", steer("Ready"))
    assert api.wait_ready("Pod", "pod")["status"]["podIP"]


def test_a_pod_can_be_slow_to_start_and_to_stop(api):
    began = time.monotonic()
    api.create(pod(annotations=steer(start_seconds=1, stop_seconds=3600)))
    api.wait_ready("Pod", "pod")
    assert time.monotonic() - began >= 1

    api.delete("Pod", "pod")
    pass_a_pod_through(api)
    assert api.find("Pod", "pod")

    api.annotate("Pod", "pod", {STOP_SECONDS: None})
    api.wait_gone("Pod", "pod")


def test_a_status_that_is_not_the_kubelets_to_write_is_left_alone(api, add_node):
    add_node("by-hand")
    api.create(pod("elsewhere", nodeName="by-hand"))
    api.create(pod("manual", nodeName="node-1", annotations=steer("Manual")))
    api.create(pod("edited", nodeName="node-1"))
    api.wait_ready("Pod", "edited")
    api.play_pod("edited", "NotReady")
    api.annotate("Pod", "edited", {"unrelated": "change"})

    pass_a_pod_through(api)

    assert [name(each) for each in api.list("Pod") if is_true(each, "Ready")] == []
    assert is_true(api.play_pod("elsewhere"), "Ready")


def test_a_volume_is_provisioned_and_later_removed(api):
    api.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", **volume("data")})
    api.create(pod(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))

    api.wait_ready("Pod", "pod")
    bound = api.get("PersistentVolumeClaim", "data")["spec"]["volumeName"]
    api.delete("Pod", "pod")
    api.delete("PersistentVolumeClaim", "data")

    api.wait_gone("PersistentVolume", bound)


def test_nodes_keep_their_leases(api):
    leases = api.within("kube-node-lease")

    assert leases.wait("Lease", "node-3")["spec"]["holderIdentity"] == "node-3"
