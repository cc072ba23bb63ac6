"""Watches that stall or expire, tokens that rotate, and objects from the future."""

import pytest

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import name, uid
from tests.core.steps import said
from tests.support.builders import claim, pod_template, sandbox

pytestmark = pytest.mark.xdist_group("core-proxy")


def test_a_silent_watch_is_replaced_also_with_a_rotated_token(api, proxy, controller):
    """Together, because each has to sit out a timer: ours, and the API server's token cache."""
    api.warm_pool()
    proxy.silence_watches("sandboxclaims")
    controller.rotate_token()

    api.claim()

    wait_for(lambda: proxy.requests(code=401), "the old token to be refused")
    proxy.close_watches()
    api.claim("later")
    assert controller.logged("starting over") == []


@pytest.mark.parametrize("form", ["status", "event"])
def test_an_expired_watch_lists_again_and_notices_what_went_in_the_gap(api, proxy, form):
    api.warm_pool(replicas=0)
    api.claim()
    wait_for(lambda: api.events("claim"), "the claim's last write")

    with proxy.lag("sandboxes", "pods"):
        api.delete("Sandbox", "claim")
        api.wait_gone("Pod", "claim")
        if form == "event":
            proxy.expire_watches("sandboxes")
        else:
            proxy.fail(410, verb="watch", resource="sandboxes", times=1)
            proxy.close_watches("sandboxes")
        api.wait_reason("SandboxClaim", "claim", "SandboxMissing")

    [*_, listed] = proxy.requests(verb="list", resource="sandboxes")
    assert "resourceVersion" not in listed.query
    api.claim("later")
    assert proxy.requests(verb="watch", resource="sandboxes")[-1].query["resourceVersion"]


def test_nothing_is_written_before_every_kind_is_listed(api, proxy, controller):
    api.warm_pool()
    controller.stop()
    api.create(claim())
    proxy.reset()

    with proxy.fail(500, verb="list", resource="pods") as failing:
        controller.start(wait=False)
        failing.wait_hit(5)
        assert {r.resource for r in proxy.requests(verb=("create", "patch", "delete"))} <= {
            "leases"
        }

    assert name(api.sandbox_of("claim")).startswith("pool-")


def test_a_field_that_we_do_not_know_reaches_the_pod_and_patches_name_their_type(api, proxy):
    future = pod_template(fieldOfTheFuture={"keeps": [1, "two"]})

    api.unchecked.create(sandbox(podTemplate=future))
    ready = api.wait_ready("Sandbox", "sandbox")

    [sent] = proxy.requests(verb="create", resource="pods", namespace=api.namespace)
    assert sent.body["spec"] == ready["spec"]["podTemplate"]["spec"] == future["spec"]

    # Only a merge patch removes a key with null.
    api.patch("Sandbox", "sandbox", {"spec": {"operatingMode": "Suspended"}})
    stopped = api.wait_reason("Sandbox", "sandbox", "PodTerminated", "Suspended")
    assert "podIPs" not in stopped["status"]
    assert stopped["spec"]["podTemplate"] == future


def test_a_short_outage_does_not_make_a_ready_sandbox_flap(api, proxy):
    api.create(sandbox())
    ready = api.wait_ready("Sandbox", "sandbox")

    with api.record("Sandbox") as seen:
        with proxy.disconnect(verb="patch", resource="pods") as down:
            api.patch(
                "Sandbox", "sandbox", {"spec": {"podTemplate": pod_template(labels={"a": "b"})}}
            )
            down.wait_hit(5)
        api.wait("Pod", "sandbox", lambda pod: "a" in pod["metadata"]["labels"])

    assert {(uid(state), said(state)) for state in seen.states()} == {(uid(ready), said(ready))}
