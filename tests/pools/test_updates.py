"""What becomes of members when their template changes."""

from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, dig, labels, name, uid
from tests.support.builders import pod_template, steer
from tests.support.clocks import table_row
from tests.support.objects import is_true
from tests.support.pools import members, wait_members


def image(sandbox):
    return sandbox["spec"]["podTemplate"]["spec"]["containers"][0]["image"]


def set_strategy(api, **strategy):
    api.patch("SandboxWarmPool", "pool", {"spec": {"updateStrategy": strategy}})


def set_pod(api, **options):
    api.patch("SandboxTemplate", "template", {"spec": {"podTemplate": pod_template(**options)}})


def test_on_replenish_hands_out_old_members_and_refills_with_new(api, settle, kubectl):
    api.warm_pool(1)
    (old,) = members(api)

    set_pod(api, image="new:2")
    settle()

    assert api.get("SandboxWarmPool", "pool")["status"]["outdatedReplicas"] == 1
    assert table_row(kubectl, "swp", "pool")["OUTDATED"] == "1"
    assert uid(api.claim()) == uid(old)
    assert image(wait_members(api, 1)[0]) == "new:2"
    api.wait("SandboxWarmPool", "pool", lambda found: "outdatedReplicas" not in found["status"])


def test_recreate_replaces_members_for_a_spec_edit_but_not_for_metadata(api, settle):
    api.warm_pool(2)
    set_strategy(api, type="Recreate")
    old = members(api)

    set_pod(api, labels={"release": "2"})
    settle()
    assert list(map(uid, members(api))) == list(map(uid, old))

    set_pod(api, image="new:2")
    assert {image(member) for member in wait_members(api, 2, without=old)} == {"new:2"}


def test_a_rolling_update_never_lowers_the_ready_count_and_keeps_to_its_surge(api, settle):
    api.warm_pool(6)
    claimed = api.claim()
    old = wait_members(api, 6)
    set_strategy(api, type="RollingUpdate", maxSurge="25%")
    settle()

    with api.record("Sandbox", labelSelector=keys.POOL) as seen:
        set_pod(api, image="new:2")
        wait_members(api, 6, without=old)

    present, totals, ready = {uid(member): member for member in old}, [], []
    for event in seen.events:
        present[uid(event["object"])] = event["object"]
        if event["type"] == "DELETED":
            del present[uid(event["object"])]
        totals.append(len(present))
        ready.append(sum(is_true(member, "Ready") for member in present.values()))
    assert min(ready) == 6
    assert max(totals) <= 8
    assert uid(api.sandbox_of("claim")) == uid(claimed)


def test_a_stalled_rollout_still_serves_claims_current_members_first(api, settle):
    api.warm_pool(3)
    set_strategy(api, type="RollingUpdate", maxSurge=1)
    set_pod(api, image="new:2", annotations=steer("NotReady"))
    found = wait_members(api, 4, each=lambda member: dig(member, "status", "podIPs"))
    (new,) = [member for member in found if image(member) == "new:2"]

    api.play_pod(name(new), "Ready")
    wait_members(api, 4, each=lambda member: dig(member, "status", "podIPs"))
    api.wait_ready("Sandbox", name(new))
    settle()

    assert uid(api.claim("first")) == uid(new)
    assert image(api.claim("second")) == "busybox:1.36"


def test_claimed_pod_metadata_reaches_a_pod_only_once_it_is_claimed(api):
    held = {"karpenter.sh/do-not-disrupt": "true"}
    api.warm_pool(1, claimedPodMetadata={"annotations": held, "labels": {"billed": "yes"}})

    for claimed in (api.claim("warm"), api.claim("next")):
        pod = api.wait("Pod", name(claimed), lambda pod: held.items() <= annotations(pod).items())
        assert labels(pod)["billed"] == "yes"

    waiting = api.get("Pod", name(wait_members(api, 1)[0]))
    assert held.keys().isdisjoint(annotations(waiting))
    assert "billed" not in labels(waiting)
