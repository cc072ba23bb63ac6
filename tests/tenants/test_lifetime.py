"""Deadlines hold against whatever a user who may write only claims does to a claim."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.policies import keys
from sandkeeper.policies.objects import name
from sandkeeper.policies.times import parse_time
from tests.support import roles
from tests.support.audit import CONTROLLER
from tests.support.builders import claim, sandbox
from tests.support.clocks import HOUR, add_policy, from_now, moment, wait_past
from tests.support.objects import is_deleting
from tests.support.together import together

CLAIM = "SandboxClaim"
HOLD = {"metadata": {"finalizers": ["example.com/hold"]}}
SECONDS = 8


def claimed(api, limit, **fields):
    """Return a tenant, and the pod of its claim, which this kind of limit ends."""
    api.warm_pool(replicas=0)
    tenant = roles.tenant(api)
    if limit == "maxSeconds":
        add_policy(api, ttl={"maxSeconds": HOUR}, graceSeconds=0)
    tenant.create(claim(**fields))
    api.wait_ready(CLAIM, "claim")
    return tenant, api.get("Pod", "claim")


def tighten(api):
    """The limit starts out long, so that a slow machine cannot end the claim too soon."""
    api.patch("SandboxPolicy", api.namespace, {"spec": {"ttl": {"maxSeconds": 1}}})


@contextmanager
def editing(tenant, edit):
    """Four threads patch the claim without pause, until it is gone or the block ends."""
    stop, numbers = threading.Event(), count()

    def run():
        with suppress(ApiError):
            while not stop.is_set() and (number := next(numbers)) < 100_000:
                tenant.patch(CLAIM, "claim", edit(str(number)))

    with ThreadPoolExecutor(4) as threads:
        for _ in range(4):
            threads.submit(run)
        try:
            yield
        finally:
            stop.set()


def heartbeat(value):
    return {"metadata": {"annotations": {keys.LAST_ACTIVITY: value}}}


def pod_label(value):
    return {"spec": {"additionalPodMetadata": {"labels": {"sandbox.users.io/n": value}}}}


def pad(tenant):
    """Grow the claim until etcd would refuse it with a few more bytes."""
    least = size = (3 << 19) - (1 << 14)  # etcd takes 1.5 MiB
    step = 1 << 13
    while step >= 4:
        padding = [{"name": "PAD", "value": "x" * (size + step)}]
        with suppress(ApiError):
            tenant.patch(CLAIM, "claim", {"spec": {"env": padding}})
            size += step
        step //= 2
    assert size > least


@together
@pytest.mark.parametrize("edit", [heartbeat, pod_label])
def test_the_maximum_holds_against_edits_without_pause(api, edit):
    tenant, pod = claimed(api, "maxSeconds")

    with editing(tenant, edit):
        tighten(api)
        api.wait_gone("Pod", name(pod))


@together
def test_a_ttl_is_not_held_back_by_edits_that_cannot_move_it(api):
    tenant, pod = claimed(api, "ttl")

    with editing(tenant, heartbeat):
        api.patch("Sandbox", "claim", {"spec": {"ttl": {"seconds": 1}}})
        api.wait_gone("Pod", name(pod))


@together
def test_the_maximum_holds_against_a_padded_claim_with_a_finalizer(api, controller):
    tenant, pod = claimed(api, "maxSeconds")
    tenant.patch(CLAIM, "claim", HOLD)
    pad(tenant)

    tighten(api)

    api.wait_gone("Pod", name(pod))
    api.wait_gone("Sandbox", "claim")
    api.wait_event("claim", "TTLExpired")
    assert "too large" in api.wait_event("claim", "DeletionRefused")["message"]
    assert f"{api.namespace}/claim" in {line["claim"] for line in controller.logged("deadline met")}
    api.patch(CLAIM, "claim", {"spec": {"env": None}})


@together
def test_the_maximum_holds_for_a_sandbox_that_its_claim_orphaned(api):
    tenant, pod = claimed(api, "maxSeconds")
    tenant.delete(CLAIM, "claim", propagationPolicy="Orphan")
    api.wait_gone(CLAIM, "claim")

    tighten(api)

    api.wait_gone("Pod", name(pod))


@together
@pytest.mark.parametrize("field", ["ttl", "lifecycle"])
def test_a_deleted_claim_that_a_finalizer_holds_keeps_its_timer(api, audit, field):
    tenant, pod = claimed(api, "ttl")
    tenant.patch(CLAIM, "claim", HOLD)
    tenant.delete(CLAIM, "claim")
    at = from_now(SECONDS)

    timer = {"shutdownAt": at} if field == "ttl" else {"shutdownTime": at}
    tenant.patch(CLAIM, "claim", {"spec": {field: timer}})

    api.wait_gone("Pod", name(pod))
    first = audit.entries(user=CONTROLLER, verb="delete", namespace=api.namespace)[0]
    assert first.start >= parse_time(at)


@together
def test_a_deleted_sandbox_that_a_finalizer_holds_keeps_its_timer(api):
    api.create(sandbox(ttl={"seconds": HOUR}))
    api.wait_ready("Sandbox", "sandbox")
    api.patch("Sandbox", "sandbox", HOLD)
    api.delete("Sandbox", "sandbox")

    api.patch("Sandbox", "sandbox", {"spec": {"ttl": {"seconds": 1}}})

    api.wait_gone("Pod", "sandbox")
    assert is_deleting(api.get("Sandbox", "sandbox"))


@together
def test_a_stored_extension_wins_however_often_the_claim_is_edited(api):
    tenant, pod = claimed(api, "ttl", ttl={"seconds": HOUR})
    ends = from_now(2)

    with editing(tenant, heartbeat):
        asked = {"annotations": {keys.EXTEND_BY: "1h"}}
        # Past the webhook, since a write that waits for it loses to the other edits every time.
        api.unchecked.patch(
            CLAIM, "claim", {"metadata": asked, "spec": {"ttl": {"shutdownAt": ends}}}
        )
        wait_past(parse_time(ends) + 4)

    api.wait(CLAIM, "claim", lambda found: moment(found, "expiryTime") == parse_time(ends) + HOUR)
    assert not is_deleting(api.get("Pod", name(pod)))


def test_a_claim_whose_deletion_meets_an_outage_at_the_maximum_goes_afterwards(
    api, proxy, controller
):
    _, pod = claimed(api, "maxSeconds")

    with proxy.fail(500, verb="delete", resource="sandboxclaims"):
        tighten(api)
        api.wait_gone("Pod", name(pod))
        controller.crash()
    controller.start()

    api.wait_gone(CLAIM, "claim")
    api.wait_gone("Sandbox", "claim")
