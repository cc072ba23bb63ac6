"""Whatever the API server stores harms, at worst, that one object."""

import os
import random

import pytest
import urllib3

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import name
from tests.support import roles
from tests.support.audit import CONTROLLER
from tests.support.builders import claim, pod_template, pool, template
from tests.tenants import odd


@pytest.fixture
def store(api):
    """`store(client, obj)` says whether the API server took it. Replies are too deep to read."""
    http, paths = urllib3.PoolManager(ssl_context=api.access.tls), []

    def send(client, method, path, body=None):
        headers = client.access.headers | {"Content-Type": "application/json"}
        return http.request(method, client.access.server + path, body=body, headers=headers).status

    def create(client, obj):
        paths.append(client.path(obj["kind"], name(obj)))
        return send(client, "POST", client.path(obj["kind"]), odd.encode(obj)) == 201

    yield create
    for path in reversed(paths):
        send(api, "DELETE", path + "?gracePeriodSeconds=0")
    wait_for(lambda: all(send(api, "GET", path) == 404 for path in paths), "odd objects to go")


def serves_and_expires(api, called):
    api.claim(called)
    api.patch("SandboxClaim", called, {"spec": {"ttl": {"seconds": 1}}})
    api.wait_gone("SandboxClaim", called)


def test_a_tenants_deep_claim_stops_nobody_and_keeps_its_deadline(
    api, new_namespace, store, controller
):
    home = new_namespace()
    for each in (api, home):
        each.warm_pool()

    assert store(roles.tenant(home), odd.with_deep_fields(claim("deep")))
    assert store(home, odd.with_deep_fields(odd.plain("Service", "deep", home.namespace)))
    api.claim("by-the-watch")
    home.wait_event("deep", "SandboxAdopted")
    controller.restart()
    api.claim("by-the-list")

    timed = claim("timed", lifecycle={"shutdownTime": "2020-01-01T00:00:00Z"})
    assert store(roles.tenant(home), odd.with_deep_fields(timed))
    home.wait_event("timed", "ClaimExpired")


def test_odd_objects_of_every_watched_kind_harm_no_other(api, new_namespace, store, controller):
    chance, home, stored = random.Random(int(os.environ.get("SEED", 1))), new_namespace(), set()
    api.warm_pool(2)  # the simulated kubelets start no pod while there is one that they cannot read
    for number in range(8):
        for kind in odd.KINDS[: -1 if number > 1 else None]:  # deleting a namespace is costly
            obj = odd.plain(kind, f"odd-{kind.lower()}-{number}", home.namespace)
            # With the webhook and without it.
            if store(home.unchecked if number % 4 else home, odd.spoil(obj, chance)):
                stored.add(kind)

    serves_and_expires(api, "by-the-watch")
    controller.restart()
    serves_and_expires(api, "by-the-list")

    assert stored == set(odd.KINDS)
    assert controller.metric("sandkeeper_unsynced_seconds") == 0
    assert not controller.logged("starting over")
    assert not controller.logged("change not handled")
    assert not controller.logged("object not indexed")
    failed = {each["object"] for each in controller.logged("pass failed") if "exception" in each}
    for where, _, called in (each.partition("/") for each in failed):
        assert where == home.namespace
        home.wait_event(called, "ReconcileFailed")


def test_an_object_that_cannot_be_served_is_named_in_the_log_and_in_an_event(
    api, store, controller
):
    api.create(pool())
    assert store(api.unchecked, template(podTemplate=pod_template(dnsConfig="not an object")))

    event = api.wait_event("pool", "ReconcileFailed")

    assert event["type"] == "Warning"
    assert f"{api.namespace}/pool" in {each["object"] for each in controller.logged("pass failed")}


def test_a_controller_that_cannot_list_is_not_ready(api, proxy, controller, cluster):
    def readiness():
        url = cluster.processes.program("controller").ready_url
        return urllib3.request("GET", url, retries=False).status

    with proxy.fail(500, verb=("list", "watch"), resource="sandboxclaims"):
        proxy.close_watches("sandboxclaims")
        wait_for(lambda: readiness() == 503, "the controller to turn unready")
        assert controller.metric("sandkeeper_unsynced_seconds") > 10

    wait_for(lambda: readiness() == 200, "the controller to turn Ready")


def test_nothing_is_created_in_a_namespace_that_is_being_deleted(new_namespace, audit, settle):
    home = new_namespace()
    home.warm_pool(replicas=2, service=True)
    home.create_all([claim(f"claim-{number}") for number in range(6)])
    home.wait_all_ready("Sandbox", 8)
    home.wait_all_ready("SandboxClaim", 6)
    settle()

    home.delete("Namespace", home.namespace)
    home.wait_gone("Namespace", home.namespace)

    creates = audit.entries(user=CONTROLLER, verb="create", namespace=home.namespace)
    assert [each for each in creates if each.code == 403] == []
