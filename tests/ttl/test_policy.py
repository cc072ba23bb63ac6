"""SandboxPolicy: matching, lifetimes, modes, grace and status."""

import time

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.objects import name
from sandkeeper.policies.times import format_time
from tests.support.builders import claim, pod_template, policy, sandbox
from tests.support.clocks import (
    HOUR,
    add_policy,
    edit,
    happened,
    label_namespace,
    moment,
    next_second,
    status,
    table_row,
    wait_judged,
    wait_past,
    wait_status,
)
from tests.support.objects import condition, created
from tests.support.together import together

DAY = 86400


def start(api, name="sandbox", **fields):
    api.create(sandbox(name, **fields))
    return api.wait_ready("Sandbox", name)


def edit_policy(api, **spec):
    return edit(api, "SandboxPolicy", api.namespace, **spec)


def wait_counts(api, matched, overdue):
    def has_them(found):
        return (status(found, "matched"), status(found, "overdue")) == (matched, overdue)

    return api.wait("SandboxPolicy", api.namespace, has_them)


def assert_graced(api, since, seconds=DAY):
    """The Sandbox has a whole grace from `since`, and a Warning Event gives the date."""
    it = api.wait("Sandbox", "sandbox", lambda s: (moment(s, "expiryTime") or 0) > since + HOUR)
    assert since // 1 + seconds <= moment(it, "expiryTime") <= time.time() + seconds
    event = api.wait_event("sandbox", "PolicyGrace")
    assert event["type"] == "Warning"
    assert status(it, "expiryTime") in event["message"]


@together
def test_the_default_is_for_new_sandboxes_with_no_ttl_from_anywhere(api, kubectl):
    start(api, "older")
    next_second()
    add_policy(api, ttl={"defaultSeconds": HOUR})

    plain = start(api, "plain")
    own = start(api, "own", ttl={"seconds": 2 * HOUR})
    never = start(api, "never", ttl={"startPolicy": "never"})
    opted_out = start(api, "opted-out", annotations={keys.NO_TTL: "true"})

    assert moment(plain, "expiryTime") == created(plain) + HOUR
    assert table_row(kubectl, "sandbox", "plain")["TTL-SOURCE"] == f"Policy/{api.namespace}"
    assert moment(own, "expiryTime") == created(own) + 2 * HOUR
    older = wait_status(api, "Sandbox", "older", "policies")
    assert [status(each, "expiryTime") for each in (older, never, opted_out)] == [None] * 3
    wait_counts(api, matched=5, overdue=0)


@together
def test_a_template_that_says_never_takes_no_default(api):
    add_policy(api, ttl={"defaultSeconds": 1})
    api.warm_pool(ttl={"startPolicy": "never"})

    bound = wait_status(api, "Sandbox", name(api.claim()), "policies")

    assert status(bound, "expiryTime") is None


@together
def test_the_default_counts_from_the_claim_and_can_be_extended(api):
    api.warm_pool()
    add_policy(api, ttl={"defaultSeconds": HOUR})

    bound = wait_status(api, "Sandbox", name(api.claim()), "expiryTime")

    expiry = moment(bound, "claimedTime") + HOUR
    assert moment(api.get("SandboxClaim", "claim"), "expiryTime") == expiry
    api.annotate("SandboxClaim", "claim", {keys.EXTEND_BY: "1h"})
    api.wait("SandboxClaim", "claim", lambda c: moment(c, "expiryTime") == expiry + HOUR)


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({}, id="no-ttl"),
        pytest.param({"ttl": {"seconds": HOUR}}, id="a-longer-ttl"),
        pytest.param({"ttl": {"startPolicy": "never"}}, id="never"),
        pytest.param({"annotations": {keys.NO_TTL: "true"}}, id="no-ttl-apply"),
        pytest.param(
            {"annotations": {keys.CLAIMED_AT: "2999-01-01T00:00:00Z"}}, id="a-future-claim"
        ),
        pytest.param({"operatingMode": "Suspended"}, id="suspended"),
    ],
)
@together
def test_nothing_opts_out_of_the_maximum(api, fields):
    add_policy(api, ttl={"maxSeconds": 3})

    made = api.unchecked.create(sandbox(**fields))

    api.wait_gone("Sandbox", "sandbox")
    at, message = happened(api, "sandbox", "TTLExpired")
    assert at >= created(made) + 3
    assert f"Policy/{api.namespace}" in message


@together
def test_the_maximum_ends_a_claim_and_the_earliest_policy_holds(api):
    api.warm_pool(replicas=0)
    add_policy(api, "-long", ttl={"maxSeconds": HOUR})
    add_policy(api, "-short", ttl={"maxSeconds": 3})

    api.unchecked.create(claim(ttl={"seconds": DAY}))

    api.wait_gone("SandboxClaim", "claim")
    assert f"Policy/{api.namespace}-short" in happened(api, "claim", "TTLExpired")[1]


@together
def test_the_maximum_holds_while_a_finalizer_keeps_the_deleted_claim(api):
    api.warm_pool(replicas=0)
    api.claim()
    api.patch("SandboxClaim", "claim", {"metadata": {"finalizers": ["example.com/keep"]}})
    api.delete("SandboxClaim", "claim")

    add_policy(api, ttl={"maxSeconds": 1}, graceSeconds=0)

    api.wait_gone("Pod", "claim")


@together
def test_a_pool_replaces_members_older_than_the_maximum(api):
    api.warm_pool()
    (old,) = api.list("Sandbox")

    add_policy(api, ttl={"maxSeconds": 4})

    api.wait_gone("Sandbox", name(old))
    api.wait_list("Sandbox", lambda found: found)


@together
def test_a_new_policy_gives_grace_and_then_deletes(api):
    wait_past(created(start(api)) + 2)
    since = time.time()

    add_policy(api, ttl={"maxSeconds": 1})

    assert_graced(api, since)
    wait_counts(api, matched=1, overdue=1)
    grace = int(time.time() - since) + 3
    edit_policy(api, graceSeconds=grace)
    api.wait_gone("Sandbox", "sandbox")
    assert happened(api, "sandbox", "TTLExpired")[0] >= since // 1 + grace
    wait_counts(api, matched=0, overdue=0)


@together
def test_a_tightened_policy_gives_grace(api):
    add_policy(api, ttl={"maxSeconds": HOUR})
    it = start(api)
    assert moment(it, "expiryTime") == created(it) + HOUR
    since = time.time()

    edit_policy(api, ttl={"maxSeconds": 1})

    assert_graced(api, since)


@together
def test_audit_reports_and_enforcing_then_gives_grace(api, kubectl):
    add_policy(api, mode="Audit", ttl={"maxSeconds": 1})
    it = start(api)

    assert condition(wait_counts(api, matched=1, overdue=1), "Ready")["reason"] == "Auditing"
    assert status(it, "expiryTime") is None
    row = table_row(kubectl, "sandbox", "sandbox")
    assert (row["NEXT"], row["AT"]) == ("WouldDelete", format_time(created(it) + 1))
    row = table_row(kubectl, "sandboxpolicy", api.namespace)
    assert [row[column] for column in ("MODE", "MATCHED", "OVERDUE")] == ["Audit", "1", "1"]

    since = time.time()
    assert condition(edit_policy(api, mode="Enforce"), "Ready")["reason"] == "Enforcing"
    assert_graced(api, since)


@together
def test_a_namespace_label_brings_a_policy_with_grace_and_takes_it_away(api):
    match = {"matchNamespace": {"selector": {"matchLabels": {"tier": api.namespace}}}}
    add_policy(api, match=match, ttl={"maxSeconds": 1})
    assert status(start(api), "policies") is None
    since = time.time()

    label_namespace(api, tier=api.namespace)
    assert_graced(api, since)

    label_namespace(api, tier=None)
    api.wait("Sandbox", "sandbox", lambda s: not s["status"].keys() & {"expiryTime", "policies"})


@together
def test_both_selectors_must_match(api):
    match = policy(only=api.namespace)["spec"]["match"]
    match["matchPodConfig"] = {"selector": {"matchLabels": {"gpu": "true"}}}
    add_policy(api, match=match, ttl={"maxSeconds": HOUR})

    gpu = start(api, "gpu", podTemplate=pod_template(labels={"gpu": "true"}))
    plain = start(api, "plain", labels={"gpu": "true"})

    assert moment(gpu, "expiryTime") == created(gpu) + HOUR
    assert status(plain, "expiryTime") is None


@together
def test_dropping_a_ttl_gives_grace_from_the_default_but_not_from_the_maximum(api):
    add_policy(api, ttl={"defaultSeconds": 1, "maxSeconds": HOUR})
    it = start(api, ttl={"seconds": HOUR - 1})
    wait_past(created(it) + 2)

    dropped = edit(api, "Sandbox", "sandbox", ttl=None)

    assert moment(dropped, "expiryTime") == created(it) + HOUR


@together
def test_an_invalid_selector_is_reported_and_matches_nothing(api):
    match = policy(only=api.namespace)["spec"]["match"]
    match["matchPodConfig"] = {"selector": {"matchExpressions": [{"key": "a", "operator": "Not"}]}}
    api.unchecked.create(policy(api.namespace, match=match, ttl={"maxSeconds": 1}, graceSeconds=0))

    ready = condition(wait_judged(api, "SandboxPolicy", api.namespace), "Ready")

    assert (ready["status"], ready["reason"]) == ("False", "InvalidConfiguration")
    assert "matchExpressions[0].operator" in ready["message"]
    assert status(start(api), "policies") is None
