"""The TTL table, the hand-over from pool to claim, and claims."""

import time

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, name
from sandkeeper.policies.times import format_time
from tests.support.builders import claim, pod_template, sandbox, steer, volume
from tests.support.clocks import (
    HOUR,
    edit,
    from_now,
    happened,
    moment,
    next_second,
    status,
    table_row,
    wait_judged,
    wait_past,
    wait_status,
)
from tests.support.objects import condition, created, is_deleting
from tests.support.together import together

MANUAL = pod_template(annotations=steer("Manual"))
NO_IMAGE = pod_template(annotations=steer("ImagePullFailure"))
BOTH_KINDS = pytest.mark.parametrize("kind", ["Sandbox", "SandboxClaim"])


def start(api, kind, **fields):
    """Return "it", a Sandbox or a claim, once it is Ready."""
    if kind == "SandboxClaim":
        api.warm_pool(replicas=0)
    api.create((sandbox if kind == "Sandbox" else claim)("it", **fields))
    return api.wait_ready(kind, "it")


def wait_expiry(api, kind, name, at):
    return api.wait(kind, name, lambda obj: moment(obj, "expiryTime") == at)


@BOTH_KINDS
@together
def test_on_create_is_the_default_and_shows_in_kubectl(api, kubectl, kind):
    it = start(api, kind, ttl={"seconds": HOUR})

    born = it["metadata"]["creationTimestamp"]
    assert status(it, "ttl") == {"startTime": born, "seconds": HOUR, "source": "Spec"}
    row, expiry = table_row(kubectl, kind, "it"), format_time(created(it) + HOUR)
    shown = [row[column] for column in ("TTL", "EXPIRES", "NEXT", "AT", "SOURCE")]
    assert shown == ["3600", expiry, "Delete", expiry, "Spec"]


@BOTH_KINDS
@together
def test_on_ready_starts_at_first_readiness(api, kind):
    api.warm_pool(replicas=0, podTemplate=MANUAL)
    ttl = {"seconds": HOUR, "startPolicy": "onReady"}
    api.create(
        sandbox("it", ttl=ttl, podTemplate=MANUAL) if kind == "Sandbox" else claim("it", ttl=ttl)
    )
    waiting = wait_status(api, kind, "it", "ttl")
    assert status(waiting, "ttl") == {"seconds": HOUR, "source": "Spec"}
    assert status(waiting, "expiryTime") is None

    next_second()
    api.play_pod("it")
    ready = api.wait_ready(kind, "it")

    assert moment(ready, "expiryTime") == moment(ready, "firstReadyTime") + HOUR
    assert moment(ready, "firstReadyTime") > created(ready)


@BOTH_KINDS
@together
def test_on_enable_starts_at_the_edit_and_only_once(api, kind):
    assert not status(start(api, kind, ttl={"seconds": HOUR, "startPolicy": "never"}), "ttl")
    next_second()
    before = time.time() // 1

    enabled = edit(api, kind, "it", ttl={"startPolicy": "onEnable"})
    assert before <= moment(enabled, "ttl", "startTime") <= time.time()

    next_second()
    longer = edit(api, kind, "it", ttl={"seconds": 2 * HOUR, "startPolicy": "onEnable"})
    assert moment(longer, "expiryTime") == moment(enabled, "expiryTime") + HOUR


@BOTH_KINDS
@pytest.mark.parametrize(
    "ttl", [{"startPolicy": "never"}, {"startPolicy": "disable"}, None], ids=str
)
@together
def test_a_timer_can_be_stopped(api, kind, ttl):
    assert status(start(api, kind, ttl={"seconds": HOUR}), "expiryTime")

    stopped = edit(api, kind, "it", ttl=ttl)

    assert not stopped["status"].keys() & {"expiryTime", "ttl", "next"}


@BOTH_KINDS
@together
def test_shutdown_at_beats_seconds(api, kind):
    at = from_now(HOUR)

    it = start(api, kind, ttl={"seconds": 1, "shutdownAt": at})

    assert status(it, "expiryTime") == at
    with pytest.raises(ApiError, match=r"would do nothing.*remove spec.ttl.shutdownAt"):
        api.patch(kind, "it", {"spec": {"ttl": {"seconds": 2}}})


@together
def test_a_shutdown_at_of_unix_time_zero_is_a_time_too(api):
    api.create(sandbox(ttl={"shutdownAt": "1970-01-01T00:00:00Z"}))

    api.wait_gone("Sandbox", "sandbox")


@BOTH_KINDS
@together
def test_no_ttl_apply_holds_even_shutdown_at(api, kind):
    it = start(api, kind, ttl={"shutdownAt": from_now(-HOUR)}, annotations={keys.NO_TTL: "true"})
    assert status(it, "expiryTime") is None

    api.annotate(kind, "it", {keys.NO_TTL: None})

    api.wait_gone(kind, "it")


@BOTH_KINDS
@together
def test_each_annotate_extends_once(api, kubectl, kind):
    expiry = moment(start(api, kind, ttl={"seconds": HOUR}), "expiryTime")

    for value, seconds in (("90m", 5400), ("90m", 5400), ("4600", 4600)):
        kubectl("annotate", kind, "it", f"{keys.EXTEND_BY}={value}")
        expiry += seconds
        extended = wait_expiry(api, kind, "it", expiry)
        assert extended["spec"]["ttl"]["shutdownAt"] == format_time(expiry)
        assert keys.EXTEND_BY not in annotations(extended)
    assert happened(api, "it", "Extended")[1].startswith("Extended until")


@together
def test_an_extension_with_no_timer_sets_none_even_past_the_webhook(api):
    start(api, "Sandbox")

    api.unchecked.annotate("Sandbox", "it", {keys.EXTEND_BY: "1s"})

    assert "no timer runs" in happened(api, "it", "ExtensionRefused")[1]
    it = api.get("Sandbox", "it")
    assert "ttl" not in it["spec"]
    assert keys.EXTEND_BY not in annotations(it)


@together
def test_expiry_takes_pod_service_and_volumes_and_is_not_early(api, audit, controller):
    unkept = {"volumeClaimTemplates": [volume()], "keepVolumesSeconds": 0}
    it = start(api, "Sandbox", ttl={"seconds": HOUR}, service=True, **unkept)
    children = "Pod", "Service", "PersistentVolumeClaim"
    assert all(api.list(kind) for kind in children)
    seconds = int(time.time() - created(it)) + 4

    api.patch("Sandbox", "it", {"spec": {"ttl": {"seconds": seconds}}})

    api.wait_gone("Sandbox", "it")
    for kind in children:
        api.wait_list(kind, lambda found: not found)
    expiry = created(it) + seconds
    message = f"Deleted: the TTL from Spec ended at {format_time(expiry)}"
    assert happened(api, "it", "TTLExpired")[1] == message
    assert deletions(audit, api, "sandboxes")[0].start >= expiry
    assert controller.metric("sandkeeper_expiries_total", namespace=api.namespace, cause="TTL") == 1


def deletions(audit, api, resource):
    writes = audit.writes(namespace=api.namespace, resource=resource)
    return [write for write in writes if write.verb == "delete"]


@together
def test_a_suspended_sandbox_expires_with_one_event_and_no_other_writes(api, audit):
    api.create(sandbox(ttl={"seconds": HOUR}, operatingMode="Suspended"))
    api.wait_reason("Sandbox", "sandbox", "PodTerminated", type="Suspended")
    at = time.time() // 1 + 5

    api.patch("Sandbox", "sandbox", {"spec": {"ttl": {"shutdownAt": format_time(at)}}})
    audit.mark()

    api.wait_gone("Sandbox", "sandbox")
    assert "TTL from Spec" in happened(api, "sandbox", "TTLExpired")[1]
    writes = [(w.verb, w.resource) for w in audit.writes(namespace=api.namespace) if w.start >= at]
    # On a slow machine, the status that shows the new expiry is written this late too.
    assert [w for w in writes if w[1] != "sandboxes/status"] == [
        ("delete", "sandboxes"),
        ("create", "events"),
    ]
    assert len(audit.writes(namespace=api.namespace, resource="sandboxes/status")) <= 1


@pytest.mark.parametrize("policy", ["onCreate", "onReady", "onEnable"])
@together
def test_time_in_the_pool_does_not_count(api, audit, policy):
    api.warm_pool(ttl={"seconds": 4, "startPolicy": policy})
    (member,) = api.list("Sandbox")
    assert member["spec"]["ttl"] == {"seconds": 4, "startPolicy": "never"}
    wait_past(moment(member, "firstReadyTime") + 6)
    assert status(api.get("Sandbox", name(member)), "expiryTime") is None

    made = api.create(claim())

    api.wait_gone("SandboxClaim", "claim")
    api.wait_gone("Sandbox", name(member))
    assert "TTL from Template" in happened(api, "claim", "TTLExpired")[1]
    assert deletions(audit, api, "sandboxclaims")[0].start >= created(made) + 4


@pytest.mark.parametrize("replicas", [1, 0], ids=["warm", "cold"])
@pytest.mark.parametrize(
    ("given", "bound"),
    [("onCreate", "onEnable"), ("onReady", "onReady"), ("never", "never")],
)
@together
def test_the_hand_over_is_the_same_warm_and_cold(api, replicas, given, bound):
    api.warm_pool(replicas, ttl={"seconds": HOUR, "startPolicy": given})
    next_second()

    name_of = name(api.claim())
    it = wait_status(api, "Sandbox", name_of, "claimedTime")

    assert it["spec"]["ttl"] == {"seconds": HOUR, "startPolicy": bound}
    mine = api.get("SandboxClaim", "claim")
    if given == "never":
        assert status(it, "expiryTime") is status(mine, "expiryTime") is None
        return
    ready = moment(it, "firstReadyTime") if given == "onReady" else 0
    begin = max(moment(it, "claimedTime"), created(it), ready)
    assert begin >= created(mine)
    assert status(it, "ttl") == {
        "startTime": format_time(begin),
        "seconds": HOUR,
        "source": "Template",
    }
    assert moment(it, "expiryTime") == moment(mine, "expiryTime") == begin + HOUR


@together
def test_a_bound_sandbox_keeps_the_ttl_that_it_was_bound_with(api):
    api.warm_pool(ttl={"seconds": HOUR})
    first = name(api.claim("first"))

    api.patch("SandboxTemplate", "template", {"spec": {"ttl": {"seconds": 2 * HOUR}}})
    api.wait_list("Sandbox", lambda found: len(found) == 2)
    second = api.claim("second")

    assert second["spec"]["ttl"]["seconds"] == 2 * HOUR
    assert status(wait_status(api, "Sandbox", first, "ttl"), "ttl", "seconds") == HOUR


@together
def test_a_claims_ttl_holds_the_templates_which_then_starts_afresh(api, audit):
    api.warm_pool(ttl={"seconds": 3})
    bound = name(api.claim(ttl={"seconds": HOUR}))
    it = wait_status(api, "Sandbox", bound, "claimedTime")
    wait_past(moment(it, "claimedTime") + 5)
    assert it["spec"]["ttl"]["seconds"] == 3
    assert status(api.get("SandboxClaim", "claim"), "ttl", "seconds") == HOUR
    removed = time.time() // 1

    api.patch("SandboxClaim", "claim", {"spec": {"ttl": None}})

    api.wait_gone("SandboxClaim", "claim")
    assert deletions(audit, api, "sandboxclaims")[0].start >= removed + 3


@together
def test_extending_a_claim_extends_the_templates_timer(api, kubectl):
    api.warm_pool(ttl={"seconds": HOUR})
    bound = name(api.claim())
    expiry = moment(api.get("SandboxClaim", "claim"), "expiryTime")

    kubectl("annotate", "sandboxclaim", "claim", f"{keys.EXTEND_BY}=30m")

    wait_expiry(api, "SandboxClaim", "claim", expiry + 1800)
    assert status(api.get("Sandbox", bound), "expiryTime") is None


def bound_and_extended_by_100(api):
    """Return the Sandbox's name, and its expiry before the extension."""
    api.warm_pool(ttl={"seconds": HOUR})
    bound = name(api.claim())
    expiry = moment(wait_status(api, "Sandbox", bound, "expiryTime"), "expiryTime")
    api.annotate("Sandbox", bound, {keys.EXTEND_BY: "100"})
    wait_expiry(api, "SandboxClaim", "claim", expiry + 100)
    return bound, expiry


@together
def test_an_extended_sandbox_shows_on_its_claim_and_moves_with_it(api):
    bound, expiry = bound_and_extended_by_100(api)

    api.annotate("SandboxClaim", "claim", {keys.EXTEND_BY: "100"})

    wait_expiry(api, "SandboxClaim", "claim", expiry + 200)
    wait_expiry(api, "Sandbox", bound, expiry + 200)


@together
def test_an_extended_sandbox_follows_a_longer_ttl_of_its_claim(api):
    api.warm_pool(ttl={"seconds": HOUR})
    bound = name(api.claim())
    expiry = moment(wait_status(api, "Sandbox", bound, "expiryTime"), "expiryTime")
    api.annotate("Sandbox", bound, {keys.EXTEND_BY: "100"})
    wait_expiry(api, "SandboxClaim", "claim", expiry + 100)

    longer = api.patch("SandboxClaim", "claim", {"spec": {"ttl": {"seconds": 2 * HOUR}}})

    wait_expiry(api, "SandboxClaim", "claim", created(longer) + 2 * HOUR)
    api.wait("Sandbox", bound, lambda found: "shutdownAt" not in found["spec"]["ttl"])


@together
def test_a_time_written_on_a_sandbox_stays_under_a_longer_ttl_of_its_claim(api):
    api.warm_pool(ttl={"seconds": HOUR})
    bound = name(api.claim())
    expiry = moment(edit(api, "Sandbox", bound, ttl={"shutdownAt": from_now(HOUR)}), "expiryTime")
    api.annotate("Sandbox", bound, {keys.EXTEND_BY: "100"})
    wait_expiry(api, "SandboxClaim", "claim", expiry + 100)

    api.patch("SandboxClaim", "claim", {"spec": {"ttl": {"seconds": 2 * HOUR}}})

    assert moment(wait_judged(api, "SandboxClaim", "claim"), "expiryTime") == expiry + 100


@together
def test_a_claims_expiry_takes_its_sandbox(api):
    start(api, "SandboxClaim", ttl={"seconds": HOUR})

    api.patch("SandboxClaim", "it", {"spec": {"ttl": {"seconds": 1}}})

    for kind in ("SandboxClaim", "Sandbox", "Pod"):
        api.wait_gone(kind, "it")
    assert "TTL from Spec" in happened(api, "it", "TTLExpired")[1]


@BOTH_KINDS
@together
def test_a_finalizer_does_not_keep_the_pod_past_its_ttl(api, kind):
    start(api, kind)
    api.patch(kind, "it", {"metadata": {"finalizers": ["example.com/keep"]}})

    api.patch(kind, "it", {"spec": {"ttl": {"seconds": 1}}})

    api.wait_gone("Pod", "it")
    assert is_deleting(api.get(kind, "it"))


@together
def test_a_timer_that_never_starts_leaves_shutdown_time_to_end_it(api):
    api.create(sandbox(podTemplate=NO_IMAGE, ttl={"seconds": 1, "startPolicy": "onReady"}))
    wait_past(created(wait_judged(api, "Sandbox", "sandbox")) + 3)
    assert status(api.get("Sandbox", "sandbox"), "ttl") == {"seconds": 1, "source": "Spec"}

    ending = {"shutdownTime": from_now(1), "shutdownPolicy": "Delete"}
    api.patch("Sandbox", "sandbox", {"spec": ending})

    api.wait_gone("Sandbox", "sandbox")


@together
def test_a_claim_on_a_missing_pool_ends_only_by_a_timer_from_creation(api):
    api.create(claim("waits", ttl={"seconds": 1, "startPolicy": "onReady"}))
    api.create(claim("ends", ttl={"seconds": 3}))

    api.wait_gone("SandboxClaim", "ends")

    waits = api.wait_reason("SandboxClaim", "waits", "WarmPoolNotFound")
    assert status(waits, "ttl") == {"seconds": 1, "source": "Spec"}


@together
def test_seconds_out_of_range_are_never_stored(api):
    for client in (api, api.unchecked):
        for seconds in (0, -1, 315360001, 2**63 - 1):
            with pytest.raises(ApiError, match=r"spec\.ttl\.seconds"):
                client.create(sandbox(ttl={"seconds": seconds}))

    longest = start(api, "Sandbox", ttl={"seconds": 315360000})
    assert moment(longest, "expiryTime") == created(longest) + 315360000


@together
def test_the_earlier_of_ttl_and_shutdown_time_wins(api):
    api.create(sandbox("by-ttl", ttl={"seconds": 2}, shutdownTime=from_now(HOUR)))
    api.create(sandbox("by-time", ttl={"seconds": HOUR}, shutdownTime=from_now(2)))

    api.wait_gone("Sandbox", "by-ttl")
    retained = api.wait_reason("Sandbox", "by-time", "SandboxExpired")
    api.wait_gone("Pod", "by-time")

    assert moment(retained, "expiryTime") == created(retained) + HOUR
    api.patch("Sandbox", "by-time", {"spec": {"ttl": {"seconds": 1}}})
    api.wait_gone("Sandbox", "by-time")


@together
def test_a_claim_that_is_never_ready_times_out_with_the_cause(api):
    api.warm_pool(replicas=0, podTemplate=NO_IMAGE)
    made = api.create(claim(readyTimeoutSeconds=HOUR))
    api.wait("SandboxClaim", "claim", lambda c: "ImagePullBackOff" in str(status(c, "conditions")))
    seconds = int(time.time() - created(made)) + 3

    api.patch("SandboxClaim", "claim", {"spec": {"readyTimeoutSeconds": seconds}})

    ready = condition(api.wait_reason("SandboxClaim", "claim", "ClaimExpired"), "Ready")
    assert f"Not Ready after {seconds} s" in ready["message"]
    assert "ImagePullBackOff" in ready["message"]
    assert happened(api, "claim", "ClaimExpired")[0] >= created(made) + seconds
    api.wait_gone("Sandbox", "claim")
    assert api.find("SandboxClaim", "claim")


@together
def test_a_timed_out_claim_follows_its_shutdown_policy(api):
    api.create(claim(readyTimeoutSeconds=2, lifecycle={"shutdownPolicy": "Delete"}))

    api.wait_gone("SandboxClaim", "claim")


@together
def test_a_claim_that_was_ready_never_times_out(api):
    made = start(api, "SandboxClaim", readyTimeoutSeconds=HOUR)
    api.play_pod("it", "NotReady")
    api.wait_reason("SandboxClaim", "it", "DependenciesNotReady")
    wait_past(created(made) + 2)

    late = edit(api, "SandboxClaim", "it", readyTimeoutSeconds=1)

    assert condition(late, "Ready")["reason"] == "DependenciesNotReady"
    api.play_pod("it")
    api.wait_ready("SandboxClaim", "it")
