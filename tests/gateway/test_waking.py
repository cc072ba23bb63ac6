"""Holding, waking, traffic as activity, and faults. These wait on timers, so they run together."""

import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from hashlib import sha256
from http.client import HTTPConnection

import psutil
import pytest

from sandkeeper.dev.loopback import answers
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.gateway import tokens
from sandkeeper.policies.objects import annotations, uid
from sandkeeper.policies.times import format_time
from tests.gateway.support import (
    ACCOUNT,
    Server,
    Team,
    account_token,
    answer_to,
    bearer,
    grpc_call,
    grpc_server,
    pause,
    running_gateway,
    start,
    start_pausable,
    to,
)
from tests.support import namespaces, workloads
from tests.support.builders import claim, sandbox
from tests.support.proxy import Proxy
from tests.support.together import outcomes, together  # noqa: F401
from tests.support.workloads import IDLE, eligible, is_running, run

shared = {}


@pytest.fixture(scope="module", autouse=True)
def _shared(cluster):
    with running_gateway(cluster, "gateway-waking") as gateway:
        shared.update(cluster=cluster, gateway=gateway)
        yield


def own_gateway(api, *flags, server=None):
    name = f"gateway-{api.namespace}"
    return running_gateway(shared["cluster"], name, "--workers=1", *flags, server=server)


@contextmanager
def behind_proxy(api, *flags):
    """A gateway of the test's own, and the fault proxy between it and the API server."""
    flags = *flags, f"--watch-namespaces={api.namespace}"
    with Proxy(shared["cluster"]) as proxy, own_gateway(api, *flags, server=proxy.url) as gateway:
        yield gateway, proxy


def heartbeats(api, audit):
    return audit.writes(ACCOUNT, namespace=api.namespace, code=200)


@together
def test_requests_share_one_wake_and_wait_until_the_port_opens(api, audit):
    gateway = shared["gateway"]
    with Server() as old, Server(port=1234) as new:
        start_pausable(api, old)
        assert gateway.ask(to(api)).status == 200
        pause(api)

        held = [gateway.send(to(api), f"/{n}", "POST", b"x" * 30_000) for n in range(20)]
        run(api, new)
        assert gateway.ask(to(api, Port=1234)).status == 200
        with Server(new.ip) as late:
            assert {answer_to(each).json["ip"] for each in held} == {new.ip}

    assert sorted(late.paths) == sorted(f"/{n}" for n in range(20))
    assert old.paths == ["/"]
    assert len(heartbeats(api, audit)) <= 3  # one for each pod's traffic, and the wake


@together
def test_a_hold_ends_at_its_limits_and_what_was_given_up_is_never_delivered(api):
    other = namespaces.create(api)
    flags = "--max-held-requests=4", "--wake-timeout-seconds=20"
    with own_gateway(api, *flags) as gateway, Server() as server:
        for each in (api, other):
            each.create(sandbox(podTemplate=workloads.played()))
        timed_out = gateway.ask(to(api, Timeout=0.3), "/timed-out")
        assert timed_out.status == 504
        assert "Timed out waiting for the backend sandbox: sandbox." in timed_out.json["detail"]

        elsewhere = gateway.send(to(other))
        leaving = [gateway.send(to(api), "/left", "POST", b"x" * size) for size in (0, 30_000)]
        kept = gateway.send(to(api), "/kept")
        gateway.wait_held(4)
        assert gateway.ask(to(api)).status == 429
        for each in leaving:
            each.close()
        gateway.wait_held(2)
        for _ in range(20):
            gateway.send(to(api), "/left-at-once", "POST").close()
        assert gateway.ask({}, "/healthz").status == 200
        gateway.wait_held(2)

        run(api, server)
        assert answer_to(kept).status == 200
        assert answer_to(elsewhere).status == 504
        assert server.paths == ["/kept"]
    namespaces.empty(other)


@together
def test_a_grpc_call_wakes_and_one_that_was_cancelled_is_never_delivered(api):
    received = []

    def echo(messages, _):
        for message in messages:
            received.append(message[:4])
            yield message

    with own_gateway(api) as gateway, gateway.channel() as channel, Server() as server:
        start_pausable(api, server)
        pause(api)
        kept, left = (
            grpc_call(channel, [word * 100_000], to(api, Port=9090)) for word in (b"kept", b"left")
        )
        gateway.wait_held(2)
        left.cancel()
        gateway.wait_held(1)

        with grpc_server(server.ip, 9090, echo):
            run(api, server)
            assert list(kept) == [b"kept" * 100_000]
    assert received == [b"kept"]


@together
def test_failing_heartbeats_stop_no_request_and_a_wake_is_tried_again(api):
    with behind_proxy(api) as (gateway, proxy), Server() as server:
        start_pausable(api, server)
        workloads.backdate(api, seconds=3570)
        api.wait("Sandbox", "sandbox", lambda s: eligible(s) <= time.time() + 30)
        with proxy.fail(503, verb="patch") as failing:
            assert gateway.ask(to(api, UID="another")).status == 502  # it has now read this version
            assert gateway.ask(to(api)).status == 200
            pause(api)
            tries, held = len(failing.hits), gateway.send(to(api))
            failing.wait_hit(tries + 9)
        run(api, server)

        assert answer_to(held).status == 200
        assert gateway.metric("sandkeeper_gateway_wakes_total") == 1


@together
def test_a_users_right_is_checked_again_unless_the_api_server_cannot_say(api):
    kept, revoked = (bearer(account_token(api, "sandkeeper-gateway-user")) for _ in range(2))
    with behind_proxy(api, "--auth=token") as (gateway, proxy), Server() as server:
        start(api, server)
        assert gateway.ask(to(api) | kept).status == gateway.ask(to(api) | revoked).status == 200

        api.delete_all("RoleBinding")
        token = kept["Authorization"].split()[1]
        first = proxy.requests(resource="subjectaccessreviews")[0].body["spec"]["user"]
        with proxy.fail(503, where=lambda sent: token in str(sent.body) or first in str(sent.body)):
            while (reply := gateway.ask(to(api) | revoked)).status == 200:
                time.sleep(0.5)
            assert reply.status == 403
            assert gateway.ask(to(api) | kept).status == 200
        wait_for(lambda: gateway.ask(to(api) | kept).status == 403, "the next check to refuse")


@together
def test_a_flood_of_bad_tokens_leaves_turns_for_other_callers(api):
    good = bearer(account_token(api, "sandkeeper-gateway-user"))
    with behind_proxy(api, "--auth=token") as (gateway, proxy), Server() as server:
        start(api, server)
        with proxy.hold(resource="tokenreviews", where=lambda sent: "junk" in str(sent.body)):
            flood = [gateway.send(to(api) | bearer(f"junk-{n}")) for n in range(300)]
            refusals = "sandkeeper_gateway_refusals_total"
            wait_for(lambda: gateway.metric(refusals) >= 300 - 256, "the excess to be refused")

            elsewhere = HTTPConnection(*gateway.address, source_address=("127.0.0.2", 0))
            elsewhere.request("GET", "/", headers=to(api) | good)
            assert answer_to(elsewhere).status == 200
        assert {answer_to(each).status for each in flood} <= {401, 503}


@together
def test_a_namespace_with_too_many_open_requests_stops_no_other(api):
    other = namespaces.create(api)
    with own_gateway(api, "--max-open-requests=5") as gateway, Server() as ours, Server() as theirs:
        start(api, ours)
        start(other, theirs)
        silent = [gateway.send(to(api), "/silent") for _ in range(5)]
        wait_for(lambda: len(ours.paths) == 5, "them to arrive")

        wait_for(lambda: gateway.ask(to(api)).status == 429, "new requests to be refused")
        assert gateway.ask(to(other)).status == 200
        ours.release()
        assert {answer_to(each).status for each in silent} == {200}
        wait_for(lambda: gateway.ask(to(api)).status == 200, "new requests to be served")
    namespaces.empty(other)


@together
def test_a_closed_port_and_an_ended_pod_get_502(api):
    gateway, long_ago = shared["gateway"], format_time(time.time() - 60)
    with Server() as server:
        start(api, server, podTemplate=workloads.played(restartPolicy="Never"))
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": long_ago}
        api.set_status("Pod", "sandbox", {"conditions": [ready]})
        assert gateway.ask(to(api, Port=1234)).status == 502

        api.play_pod("sandbox", "Failed")
        api.wait_reason("Sandbox", "sandbox", "PodFailed")
        wait_for(lambda: gateway.ask(to(api)).status == 502, "the ended pod to be refused")


@together
def test_a_silent_request_is_activity_until_its_last_byte(api, audit):
    gateway = shared["gateway"]
    with Server() as server:
        start_pausable(api, server, idle=IDLE)
        silent = gateway.send(to(api), "/silent", "POST")
        server.wait_for_request("/silent")

        # The request's start alone, written a batch late, would have let it pause before this.
        outlasted = time.time() + IDLE * 1.5
        api.wait("Sandbox", "sandbox", lambda _: time.time() > outlasted)
        assert api.events("sandbox", "Paused") == []
        ended = time.time()
        server.release()
        assert answer_to(silent).status == 200

        api.wait("Sandbox", "sandbox", lambda s: eligible(s) >= int(ended) + IDLE)
    assert len(heartbeats(api, audit)) <= 9


@together
def test_short_requests_cost_a_few_writes_and_the_pause_follows_the_last(api, audit):
    with Server() as server:
        start_pausable(api, server, idle=IDLE)
        until = time.time() + IDLE * 0.75
        while (last := time.time()) < until:
            assert shared["gateway"].ask(to(api)).status == 200
            time.sleep(0.1)

        workloads.wait_paused(api)
        assert time.time() >= int(last) - 1 + IDLE
    assert len(heartbeats(api, audit)) <= 5


@together
def test_a_held_request_is_activity(api):
    with Server() as server:
        start_pausable(api, server, idle=IDLE)
        pause(api)
        held = shared["gateway"].send(to(api, Port=1234))
        run(api, server)

        outlasted = time.time() + IDLE * 1.75
        api.wait("Sandbox", "sandbox", lambda _: time.time() > outlasted)
        assert api.events("sandbox", "Paused") == []
        with Server(server.ip, 1234):
            assert answer_to(held).status == 200


@pytest.mark.parametrize("path", ["/", "/silent"])
@together
def test_a_gateway_that_is_killed_brings_no_pause_forward(api, path):
    with own_gateway(api) as gateway, Server() as server:
        start_pausable(api, server, idle=120)
        workloads.backdate(api, seconds=20)
        api.wait("Sandbox", "sandbox", lambda s: eligible(s) < time.time() + 110)
        assert gateway.ask(to(api, UID="another")).status == 502  # it has now read this version
        with closing(gateway.send(to(api), path)):
            server.wait_for_request(path)
            gateway.kill()
            killed = time.time()

        api.wait("Sandbox", "sandbox", lambda s: 120 <= (eligible(s) or 0) - killed <= 180)


@together
def test_a_request_gets_a_new_pod_for_one_that_was_evicted(api):
    gateway = shared["gateway"]
    with Server() as old, Server() as new:
        start(api, old)
        evicted = api.play_pod("sandbox", "Failed")
        api.wait_reason("Sandbox", "sandbox", "PodFailed")
        assert gateway.ask(to(api, UID="another")).status == 502  # it has now read this version

        with ThreadPoolExecutor() as threads:
            threads.submit(run, api, new, after=uid(evicted))
            assert gateway.ask(to(api), "/", "POST").json.get("ip") == new.ip


@together
def test_a_large_request_is_not_completed_after_its_client_has_left(api):
    with own_gateway(api) as gateway, Server() as server:
        api.create(sandbox(podTemplate=workloads.played()))
        body = b"x" * 600_000
        left, kept = (
            [gateway.send(to(api), path, "POST", each) for each in (body, [body])]
            for path in ("/left", "/kept")
        )
        gateway.wait_held(4)
        time.sleep(0.5)  # their clients' patience
        for each in left:
            each.close()

        run(api, server)
        assert {answer_to(each).json["sha256"] for each in kept} == {sha256(body).hexdigest()}
        ended = "sandkeeper_gateway_requests_total"
        wait_for(lambda: gateway.metric(ended) == 4, "all four to end")
        assert server.completed == ["/kept", "/kept"]


@together
def test_watches_that_open_and_bring_nothing_keep_no_route_or_key_alive(api):
    other = namespaces.create(api)
    with behind_proxy(api, "--auth=token") as (gateway, proxy), Server() as server:
        caller = to(api) | bearer(Team(api, server).token())
        assert gateway.ask(caller).status == 200

        with proxy.lag():
            api.delete("Secret", tokens.KEY_SECRET)
            api.delete("Sandbox", "sandbox")
            start(other, server)
            wait_for(lambda: gateway.ask(caller).status == 401, "the token to be refused")
    namespaces.empty(other)


@together
def test_a_request_that_races_a_pause_is_served(api):
    with behind_proxy(api) as (gateway, proxy), Server() as old, Server() as new:
        start_pausable(api, old)
        workloads.backdate(api, seconds=3571)
        near = api.wait("Sandbox", "sandbox", lambda s: eligible(s) < time.time() + 30)
        assert gateway.ask(to(api, UID="another")).status == 502  # it has now read this version

        with proxy.lag():  # the pause wins, and the gateway has not heard of it
            pause(api)
            held = gateway.send(to(api), "/raced", "POST")
            api.wait("Sandbox", "sandbox", is_running)
        run(api, new)

        assert answer_to(held).json["ip"] == new.ip
        assert old.paths == []
        lost = proxy.requests(verb="patch")[0]
        assert (lost.code, keys.LAST_ACTIVITY in annotations(near)) == (409, False)


@together
def test_a_new_pod_at_the_old_address_gets_nothing_meant_for_the_old(api):
    gateway = shared["gateway"]
    with Server() as reused, Server() as moved:
        start(api, reused, "first")
        for _ in range(3):
            assert gateway.ask(to(api, "first"), "/before").status == 200

        # The first pod's status still has the address, as if its node were lost.
        start(api, reused, "second")
        wait_for(lambda: gateway.ask(to(api, "first", Timeout=0.2), "/before").status == 504)
        held = gateway.send(to(api, "first"), "/for-first")
        lost = api.delete("Pod", "first", gracePeriodSeconds="0")
        assert gateway.ask(to(api, "second"), "/for-second").status == 200
        run(api, moved, "first", after=uid(lost))

        assert answer_to(held).status == 200
        assert (set(reused.paths), moved.paths) == ({"/before", "/for-second"}, ["/for-first"])


@together
def test_a_remembered_route_is_withdrawn_with_its_sandbox(api):
    gateway = shared["gateway"]
    with Server() as server:
        start(api, server)
        for _ in range(3):
            assert gateway.ask(to(api)).status == 200
        api.patch("Sandbox", "sandbox", {"spec": {"operatingMode": "Suspended"}})

        # This one is new to nginx, so Python is asked. It reads the Sandbox before it refuses.
        assert gateway.ask(to(api, UID="another")).status == 502
        assert gateway.ask(to(api), "/late").status == 409
        assert "/late" not in server.paths


@together
def test_a_held_request_does_not_pass_to_a_new_claim_of_the_same_name(api):
    api.warm_pool(0, podTemplate=workloads.played())
    with behind_proxy(api) as (gateway, proxy), Server() as server:
        api.create(claim("mine"))
        old = api.sandbox_of("mine")
        held = gateway.send(to(api, "mine"), "/for-the-old")
        gateway.wait_held(1)

        with proxy.lag():  # the gateway never sees the name free
            api.delete("SandboxClaim", "mine", propagationPolicy="Foreground")
            api.wait_gone("SandboxClaim", "mine")
            api.create(claim("mine"))
            api.wait("Sandbox", "mine", lambda new: uid(new) != uid(old))
            run(api, server, "mine")
            proxy.expire_watches()

        assert answer_to(held).status == 502
        assert gateway.ask(to(api, "mine"), "/for-the-new").status == 200
        assert server.paths == ["/for-the-new"]


@together
def test_without_the_api_server_it_serves_on_and_after_30_s_refuses(api):
    with Server() as server:
        start_pausable(api, server)
        with behind_proxy(api) as (gateway, proxy):
            events = gateway.send(to(api), "/events").getresponse()
            with proxy.hold(verb="list") as listing:
                with proxy.disconnect(verb="watch"):
                    lost_at = time.monotonic()
                    proxy.close_watches()
                    while (reply := gateway.ask(to(api))).status == 200:
                        time.sleep(0.5)
                    assert reply.status == 503
                    assert time.monotonic() - lost_at >= 30

                listing.wait_hit(2)  # only a complete list makes it trust its addresses again
                assert gateway.ask(to(api)).status == 503
                assert gateway.metric("sandkeeper_gateway_watch_current") == 0

            wait_for(lambda: gateway.ask(to(api)).status == 200, "the gateway to recover")
            server.release()
            assert events.read() == b"data: first\ndata: last\n"


@together
def test_a_replica_that_is_replaced_drops_no_request(api):
    stopped = threading.Event()

    def keep_asking(gateway):
        """As a client behind a Service does: on one connection, until told to make another."""
        connection, count = gateway.connect(), 0
        while True:
            connection.request("POST", "/short", b"x", to(api))
            reply = connection.getresponse()
            assert (reply.status, bool(reply.read())) == (200, True)
            count += 1
            if reply.will_close:
                assert stopped.is_set()
                return count
            time.sleep(0.01)

    with own_gateway(api, "--shutdown-delay-seconds=3") as gateway, Server() as server:
        start_pausable(api, server)
        ready_url = shared["cluster"].processes.program(gateway.name).ready_url
        silent = gateway.send(to(api), "/silent")
        with ThreadPoolExecutor() as threads:
            clients = [threads.submit(keep_asking, gateway) for _ in range(3)]
            wait_for(lambda: len(server.paths) > 20, "the clients to start")
            stopped.set()
            os.kill(gateway.pid, signal.SIGTERM)
            wait_for(lambda: not answers(ready_url), "it to stop being ready")
            assert sum(each.result() for each in clients) == server.paths.count("/short")

        server.release()
        assert answer_to(silent).status == 200
        wait_for(lambda: not gateway.running, "it to exit")
        assert keys.LAST_ACTIVITY in annotations(api.get("Sandbox", "sandbox"))


@pytest.mark.parametrize("victim", ["python", "nginx"])
@together
def test_neither_process_outlives_the_other(api, victim):
    def refuses():
        with socket.socket() as client:
            return client.connect_ex(gateway.address) != 0

    with own_gateway(api) as gateway:
        python = psutil.Process(gateway.pid)
        (python if victim == "python" else python.children()[0]).kill()

        wait_for(lambda: refuses() and not gateway.running, "both to exit")
