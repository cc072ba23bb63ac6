"""The gateway's pure decisions: targets, routes, and when traffic is written down."""

import hashlib
import socket
from dataclasses import fields

import pytest

from sandkeeper.gateway import config, connections
from sandkeeper.gateway.allowance import CacheAllowance
from sandkeeper.policies import keys
from sandkeeper.policies.activity import wake
from sandkeeper.policies.gateway import routing
from sandkeeper.policies.gateway.refusal import GRPC_STATUSES, STATUSES, Refusal
from sandkeeper.policies.gateway.requests import Request, Target, hold_seconds, read_target
from sandkeeper.policies.objects import owner_reference
from sandkeeper.policies.times import format_time
from tests.support import builders

NOW = 1_800_000_000
UID = "0a1b2c3d-0000-4000-8000-00000000abcd"
IP = "10.0.0.5"
PAUSED = {keys.PAUSED_BY: "rule"}
GOING = {"deletionTimestamp": format_time(NOW)}


def owned_by(kind):
    parent = {
        "apiVersion": builders.EXTENSIONS,
        "kind": kind,
        "metadata": {"name": "a", "uid": "p"},
    }
    return {"ownerReferences": [owner_reference(parent)]}


def sandbox(reason="DependenciesReady", metadata=None, status=None, **fields):
    built = builders.sandbox(namespace="home", **fields)
    built["metadata"] |= {"uid": UID, "generation": 1, **(metadata or {})}
    ready = {"type": "Ready", "status": str(reason == "DependenciesReady"), "reason": reason}
    conditions = [ready | {"observedGeneration": 1}]
    return built | {"status": {"conditions": conditions, "podIPs": [IP], **(status or {})}}


def pod(ip=IP, ready=True, metadata=None, **spec):
    named = {"uid": "pod", "namespace": "home", "ownerReferences": [owner_reference(sandbox())]}
    conditions = [{"type": "Ready", "status": str(ready)}]
    status = {"phase": "Running", "podIPs": [{"ip": ip}], "conditions": conditions}
    return {"metadata": named | (metadata or {}), "spec": spec, "status": status}


@pytest.mark.parametrize(
    ("given", "target"),
    [
        pytest.param({"name": "a"}, Target(8888, ("default", "a")), id="defaults"),
        pytest.param(
            {"name": "a", "namespace": "b", "port": "65535", "uid": "u"},
            Target(65535, ("b", "a"), "u"),
            id="every-header",
        ),
        pytest.param({"host": f"80-{UID}.D.test:443", "name": "a"}, Target(80, uid=UID), id="host"),
        pytest.param({"host": "api.d.test", "name": "a"}, Target(8888, ("default", "a")), id="api"),
        pytest.param({"host": f"80-{UID}.x.d.test"}, "X-Sandbox-ID header is", id="other-domain"),
        pytest.param({"host": f"65536-{UID}.d.test"}, "Invalid port format.", id="host-port"),
        pytest.param({"name": "a" * 64}, "Invalid sandbox ID format.", id="long-name"),
        pytest.param({"name": "a\n"}, "Invalid sandbox ID format.", id="line-break"),
        pytest.param({"name": "a", "namespace": "A"}, "Invalid namespace format.", id="namespace"),
        pytest.param({"name": "a", "port": "0"}, "Invalid port format.", id="port-zero"),
        pytest.param({"name": "a", "port": "80/x"}, "Invalid port format.", id="port-and-path"),
        pytest.param({"name": "a", "port": "٨٠"}, "Invalid port format.", id="other-digits"),
    ],
)
def test_target(given, target):
    if isinstance(target, Target):
        assert read_target(Request(**given), "d.test") == target
    else:
        with pytest.raises(Refusal, match=target):
            read_target(Request(**given), "d.test")


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("60", 59), ("0.5", 0.45), ("500", 120), ("", 120), ("-1", 120), ("nan", 120), ("inf", 120)],
)
def test_a_hold_ends_before_the_client_gives_up(header, seconds):
    assert hold_seconds(header, 120) == seconds


@pytest.mark.parametrize(
    ("found", "status"),
    [
        pytest.param(sandbox(), None, id="ready"),
        pytest.param(sandbox("DependenciesNotReady"), None, id="starting"),
        pytest.param(sandbox("SetupFailed"), None, id="setup-is-retried"),
        pytest.param(sandbox(operatingMode="Suspended", annotations=PAUSED), None, id="paused"),
        pytest.param(sandbox(operatingMode="Suspended"), 409, id="suspended"),
        pytest.param(sandbox(shutdownTime=format_time(NOW + 1)), None, id="about-to-expire"),
        pytest.param(sandbox(shutdownTime=format_time(NOW)), 404, id="expired"),
        pytest.param(sandbox(metadata=GOING), 404, id="being-deleted"),
        pytest.param(sandbox(metadata=owned_by("SandboxWarmPool")), 404, id="member"),
        pytest.param(sandbox(labels={keys.POOL: "x"}), 404, id="orphaned-member"),
        pytest.param(sandbox("PodFailed"), 502, id="pod-ended"),
        pytest.param(sandbox("PodFailed", {"generation": 2}), None, id="restarted-since"),
    ],
)
def test_refusal(found, status):
    refusal = routing.refusal(found, NOW)

    assert (refusal and refusal.status) == status


def set_up(pod_uid):
    status = {"setup": {"podUID": pod_uid}}
    return sandbox(metadata=owned_by("SandboxClaim"), status=status, claimSetup={})


@pytest.mark.parametrize(
    ("found", "pods", "routed"),
    [
        pytest.param(sandbox(), [pod()], True, id="ready"),
        pytest.param(sandbox(), [], False, id="no-pod"),
        pytest.param(sandbox("DependenciesNotReady"), [pod()], False, id="status-lags"),
        pytest.param(sandbox(), [pod("10.0.0.6")], False, id="the-watches-disagree"),
        pytest.param(sandbox(), [pod(ready=False)], False, id="pod-not-ready"),
        pytest.param(sandbox(), [pod(metadata=GOING)], False, id="pod-terminating"),
        pytest.param(sandbox(), [pod(hostNetwork=True)], False, id="host-network"),
        pytest.param(sandbox(), [pod(), pod("10.0.0.6")], False, id="two-pods"),
        pytest.param(sandbox(), [pod(metadata=GOING), pod()], True, id="old-pod-is-going"),
        pytest.param(sandbox(), [pod(metadata={"namespace": "x"})], False, id="other-namespace"),
        pytest.param(sandbox(metadata={"uid": "new"}), [pod()], False, id="predecessors-pod"),
        pytest.param(sandbox(annotations=PAUSED), [pod()], False, id="resume-not-taken-in"),
        pytest.param(set_up("pod"), [pod()], True, id="set-up"),
        pytest.param(set_up("earlier"), [pod()], False, id="an-earlier-pod-was-set-up"),
    ],
)
def test_endpoint(found, pods, routed):
    endpoint = routing.endpoint(
        found, pods, lambda ip: [p for p in pods if routing.live_ip(p) == ip]
    )

    assert (endpoint and endpoint.ip) == (IP if routed else None)


@pytest.mark.parametrize(("ready_for", "wait"), [(0, 30), (20, 10), (600, 1.4), (-600, 30)])
def test_a_new_pod_gets_time_to_open_its_port(ready_for, wait):
    endpoint = routing.Endpoint("pod", IP, NOW - ready_for)

    assert routing.closed_port_deadline(endpoint, NOW) == NOW + wait


def idle(seconds, of=3600, heartbeat=None, audit=False, **fields):
    """A Sandbox that has been idle for `seconds` of a rule's period."""
    rule = {"eligibleAfter": format_time(NOW - seconds + of), "audit": audit}
    clock = {"lastActivity": format_time(NOW - seconds), "rules": {"pauseSandbox": rule}}
    clock["heartbeats"] = {"sandbox": hashlib.sha256(b"counted").hexdigest()[:16]}
    built = sandbox(status={"activity": clock}, **fields)
    built["metadata"].setdefault("annotations", {})[keys.LAST_ACTIVITY] = heartbeat or "counted"
    return built


@pytest.mark.parametrize(
    ("found", "due", "first"),
    [
        pytest.param(sandbox(), False, False, id="no-rules"),
        pytest.param(idle(14, of=60), False, False, id="within-a-batch"),
        pytest.param(idle(15, of=60), True, False, id="a-quarter-of-the-period"),
        pytest.param(idle(600, of=86400), True, False, id="ten-minutes-at-most"),
        pytest.param(idle(3569), True, False, id="not-yet-close"),
        pytest.param(idle(3570), True, True, id="close"),
        pytest.param(idle(7, of=16), True, False, id="first-half-of-a-short-period"),
        pytest.param(idle(8, of=16), True, True, id="second-half-of-a-short-period"),
        pytest.param(idle(9000), True, True, id="overdue"),
        pytest.param(idle(9000, audit=True), True, False, id="an-audit-rule-holds-nothing-up"),
        pytest.param(idle(9000, heartbeat="new"), False, False, id="one-is-not-yet-counted"),
        pytest.param(idle(9000, operatingMode="Suspended"), False, False, id="suspended"),
        pytest.param(
            idle(9000, operatingMode="Suspended", annotations=dict(PAUSED)),
            False,
            True,
            id="paused",
        ),
        pytest.param(
            idle(9000, heartbeat="new", operatingMode="Suspended", annotations=dict(PAUSED)),
            False,
            False,
            id="already-woken",
        ),
    ],
)
def test_heartbeats(found, due, first):
    assert (wake.is_heartbeat_due(found, NOW), wake.needs_heartbeat_first(found, NOW)) == (
        due,
        first,
    )


def test_nginx_remembers_a_decision_under_everything_that_it_depends_on():
    assert list(config.QUESTION) == [field.name for field in fields(Request)]


def test_no_caller_fills_the_memory_with_remembered_decisions():
    allowance, small, large = CacheAllowance(), Request(), Request(origin="x" * 16000)

    assert sum(allowance.take("greedy", large, 0) for _ in range(1000)) == 6
    assert sum(allowance.take(str(each), small, 0.9) for each in range(5000)) == 1024 - 6 * 5
    assert allowance.take("greedy", large, 1)


def test_nginx_can_word_every_refusal():
    assert set(STATUSES.values()) == set(GRPC_STATUSES)


@pytest.mark.parametrize("host", ["127.1.2.3", "::1"])
def test_a_connection_is_listed_while_it_is_open(host):
    try:
        server = socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0])
    except OSError:
        pytest.skip("this machine has no IPv6")
    with server:
        address = server.getsockname()[:2]
        with socket.create_connection(address):
            assert address in connections.open_addresses()
        assert address not in connections.open_addresses()
