"""A claim's deadlines when several meet, or a write along the way fails."""

import time

import pytest

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, dig, name
from sandkeeper.policies.times import format_time, parse_time
from tests.support.builders import claim
from tests.support.clocks import edit, moment
from tests.support.objects import condition, is_true


def sets_a_deadline(request):
    return bool(dig(request.body, "spec", "ttl", "shutdownAt"))


def test_a_refused_annotation_holds_up_neither_ready_nor_the_ttl(api, proxy):
    api.warm_pool(1)

    with proxy.fail(403, verb="patch", resource="sandboxclaims"):
        api.claim(ttl={"seconds": 3600})
        api.patch("SandboxClaim", "claim", {"spec": {"ttl": {"seconds": 1}}})

        api.wait_gone("SandboxClaim", "claim")


def test_an_extension_counts_once_when_its_write_to_the_claim_is_repeated(api, proxy):
    api.warm_pool(1)
    sandbox = name(api.claim())
    end = int(time.time()) + 3600
    api.patch("Sandbox", sandbox, {"spec": {"ttl": {"shutdownAt": format_time(end)}}})
    api.wait("SandboxClaim", "claim", lambda c: dig(c, "status", "expiryTime"))
    api.wait("SandboxClaim", "claim", lambda c: keys.FIRST_READY_AT in annotations(c))

    with proxy.fail(409, verb="patch", resource="sandboxclaims"):
        api.annotate("SandboxClaim", "claim", {keys.EXTEND_BY: "100"})
        api.wait("SandboxClaim", "claim", lambda c: parse_time(c["status"]["expiryTime"]) > end)
    extended = api.wait("SandboxClaim", "claim", lambda c: keys.EXTEND_BY not in annotations(c))

    assert extended["spec"]["ttl"]["shutdownAt"] == format_time(end + 100)
    assert api.get("Sandbox", sandbox)["spec"]["ttl"]["shutdownAt"] == format_time(end + 100)


def bound_with_the_templates_ttl(api, settle):
    api.warm_pool(1, ttl={"seconds": 3600})
    sandbox = name(api.claim())
    settle()
    return sandbox, moment(api.get("SandboxClaim", "claim"), "expiryTime")


def expiry_once_extended(api, sandbox, settle):
    for kind, called in (("SandboxClaim", "claim"), ("Sandbox", sandbox)):
        api.wait(kind, called, lambda obj: keys.EXTEND_BY not in annotations(obj))
    settle()
    return moment(api.get("SandboxClaim", "claim"), "expiryTime")


@pytest.mark.parametrize(("own", "claims"), [(10, 500), (500, 10)])
def test_a_sandboxs_extension_on_its_way_adds_to_its_claims(api, proxy, settle, own, claims):
    sandbox, end = bound_with_the_templates_ttl(api, settle)

    with proxy.hold(verb="patch", resource="sandboxes", name=sandbox, times=1) as held:
        api.annotate("Sandbox", sandbox, {keys.EXTEND_BY: str(own)})
        held.wait_hit()
        api.annotate("SandboxClaim", "claim", {keys.EXTEND_BY: str(claims)})
        wait_for(lambda: sum(map(sets_a_deadline, proxy.requests())) > 1, "the claim's pass")

    assert expiry_once_extended(api, sandbox, settle) == end + 510


def test_a_claims_extension_on_its_way_is_not_cut_short_by_its_sandboxs(api, proxy, settle):
    sandbox, end = bound_with_the_templates_ttl(api, settle)

    with proxy.hold(verb="patch", resource="sandboxclaims", where=sets_a_deadline) as held:
        api.annotate("SandboxClaim", "claim", {keys.EXTEND_BY: "500"})
        held.wait_hit()
        api.annotate("Sandbox", sandbox, {keys.EXTEND_BY: "10"})
        edit(api, "Sandbox", sandbox, service=True)

    assert expiry_once_extended(api, sandbox, settle) == end + 500


def test_an_expired_claim_takes_no_member_when_its_ttl_comes(api, settle):
    api.warm_pool(1)
    members = api.list("Sandbox")
    api.create(claim(ttl={"seconds": 3600}, lifecycle={"shutdownTime": "2020-01-01T00:00:00Z"}))
    api.wait_reason("SandboxClaim", "claim", "ClaimExpired")

    with api.record("SandboxClaim") as seen:
        api.patch("SandboxClaim", "claim", {"spec": {"ttl": {"seconds": 1}}})
        api.wait_gone("SandboxClaim", "claim")
    settle()

    assert {condition(state, "Ready")["reason"] for state in seen.states()} == {"ClaimExpired"}
    assert list(map(name, api.list("Sandbox"))) == list(map(name, members))


def test_a_finished_claim_still_expires_if_its_sandbox_goes_first(api):
    api.warm_pool(1)
    lifecycle = {"ttlSecondsAfterFinished": 3600, "shutdownPolicy": "Delete"}
    sandbox = name(api.claim(lifecycle=lifecycle))
    api.play_pod(sandbox, "Succeeded")
    api.wait("SandboxClaim", "claim", lambda c: is_true(c, "Finished"))

    api.delete("Sandbox", sandbox)
    assert is_true(api.wait_reason("SandboxClaim", "claim", "SandboxMissing"), "Finished")

    api.patch("SandboxClaim", "claim", {"spec": {"lifecycle": {"ttlSecondsAfterFinished": 0}}})
    api.wait_gone("SandboxClaim", "claim")
