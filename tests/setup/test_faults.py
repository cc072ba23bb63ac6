"""Setups that hang or are refused, by faults between the controller and the API server."""

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import dig, name
from tests.scenarios.steps import wait_saying
from tests.setup.test_binding import TOKEN
from tests.support.builders import claim, pool, sandbox, template
from tests.support.objects import condition, is_true
from tests.support.pools import wait_ready_replicas


def test_hanging_setups_hold_up_no_claim_refill_namespace_or_probe(
    api, new_namespace, controller, proxy
):
    other = new_namespace()
    controller.restart("--setup-concurrency=4")
    for each in (api, other):
        each.warm_pool(claimSetup={})
    api.create_all([template("plain"), pool("plain", template="plain")])
    probe = {"probeIntervalSeconds": 1, "podExec": {"script": "#!/bin/sh", "timeoutSeconds": 600}}

    def execs(**where):
        return len(proxy.requests(resource="pods/exec", **where))

    with proxy.hold(resource="pods/exec"):
        api.create_all([claim(f"hangs-{number}") for number in range(6)])
        for number in range(6):
            wait_saying(api, f"hangs-{number}", "waiting for the claim's files")
        wait_for(lambda: execs(namespace=api.namespace) == 3, "three quarters of the slots")

        api.claim("plain", pool="plain")
        wait_ready_replicas(api, 1)
        other.create(claim())
        api.create(sandbox("probed", activityProbe=probe))
        wait_for(lambda: execs(namespace=other.namespace), "the other namespace's setup")
        wait_for(lambda: execs(name="probed"), "the probe")
        assert execs(namespace=api.namespace) == 4


def test_a_right_that_the_controller_lacks_is_named(api, proxy):
    api.warm_pool(claimSetup={})

    with proxy.fail(403, resource=("secrets", "pods/exec")):
        api.create_all([claim("secret", files=TOKEN), claim("exec")])

        for called, value in (("secret", "readSecrets"), ("exec", "podExec")):
            wait_saying(api, called, f"controller.rbac.{value}")
            assert condition(api.sandbox_of(called), "Ready")["reason"] == "SetupFailed"


def crash_during_setup(api, controller, proxy):
    """Leave "claim" bound to a member whose status is still from before that."""
    api.warm_pool(claimSetup={})
    [member] = api.list("Sandbox")
    statuses = "sandboxes/status", "sandboxclaims/status"
    with proxy.fail(500, resource=statuses), proxy.hold(resource="pods/exec") as held:
        api.create(claim())
        held.wait_hit()
        controller.crash()
    return member


def test_an_edit_that_the_setup_missed_is_waited_for(api, controller, proxy):
    member = crash_during_setup(api, controller, proxy)
    api.patch("SandboxClaim", "claim", {"spec": {"files": TOKEN}})

    controller.start()

    found = api.wait(
        "SandboxClaim",
        "claim",
        lambda now: is_true(now, "Ready") or dig(now, "status", "setup", "message"),
    )
    assert "firstReadyTime" not in found["status"]
    assert "firstReadyTime" not in wait_saying(api, "claim", "Secret")["status"]
    # Or the gateway would serve it, and its claim's readyTimeoutSeconds would not count.
    assert not is_true(api.get("Sandbox", name(member)), "Ready")
    api.patch("SandboxClaim", "claim", {"spec": {"readyTimeoutSeconds": 1}})
    wait_saying(api, "claim", "Not Ready after 1 s")
