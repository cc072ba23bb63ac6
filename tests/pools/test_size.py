"""Filling, refilling and shrinking a pool."""

from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, dig, labels, name, uid
from tests.support.builders import claim, pod_template, pool, sandbox, steer, template
from tests.support.objects import owner
from tests.support.pools import members, resize, wait_members, wait_ready_replicas


def test_a_pool_fills_with_labelled_members(api):
    filled = api.warm_pool(3, podTemplate=pod_template(labels={"team": "a"}))

    pool_hash = keys.name_hash("pool")
    assert filled["status"] == {
        "replicas": 3,
        "readyReplicas": 3,
        "observedGeneration": 1,
        "selector": f"{keys.POOL}={pool_hash}",
    }
    assert len(members(api)) == 3
    for member in members(api):
        pod = api.get("Pod", name(member))
        assert member["metadata"]["generateName"] == "pool-"
        assert owner(member)["uid"] == uid(filled)
        assert labels(member)[keys.LAUNCH_TYPE] == "warm"
        assert labels(member)[keys.CREATED_BY] == "controller"
        assert labels(member)[keys.TEMPLATE_HASH]
        assert annotations(member)[keys.TEMPLATE_REF] == "template"
        assert labels(pod).items() >= {"team": "a", keys.POOL: pool_hash}.items()
        assert annotations(pod)[keys.SAFE_TO_EVICT] == "true"
        assert pod["spec"]["topologySpreadConstraints"][0]["whenUnsatisfiable"] == "ScheduleAnyway"


def test_a_claimed_or_deleted_member_is_replaced(api):
    api.warm_pool(2)

    claimed = api.claim()
    deleted = wait_members(api, 2)[0]
    api.delete("Sandbox", name(deleted))

    after = wait_members(api, 2, without=[deleted])
    assert uid(claimed) not in map(uid, after)


def test_the_scale_subresource_grows_and_shrinks_it(api, kubectl):
    api.warm_pool(1)
    kept = api.claim()

    kubectl("scale", "swp/pool", "--replicas=4")
    wait_ready_replicas(api, 4)
    scale = api.request("GET", api.path("SandboxWarmPool", "pool", "scale"))
    assert scale["status"] == {"replicas": 4, "selector": f"{keys.POOL}={keys.name_hash('pool')}"}
    assert kubectl("get", "swp", "--no-headers").stdout.split()[:3] == ["pool", "4", "4"]

    kubectl("scale", "swp/pool", "--replicas=0")
    wait_members(api, 0)
    assert uid(api.sandbox_of("claim")) == uid(kept)


def test_members_outlive_a_missing_template_and_the_pool_says_so(api, settle):
    api.warm_pool(2)

    api.delete("SandboxTemplate", "template")
    api.wait_reason("SandboxWarmPool", "pool", "TemplateNotFound", type="Degraded")
    assert api.wait_event("pool", "TemplateNotFound")["type"] == "Warning"
    resize(api, 3)
    settle()
    assert len(members(api)) == 2

    api.create(template())
    assert "conditions" not in wait_ready_replicas(api, 3)["status"]


def test_a_new_pool_takes_in_orphans_that_still_match_and_no_other_sandbox(api, settle):
    api.warm_pool(2)
    first, second = members(api)
    api.delete("SandboxWarmPool", "pool", propagationPolicy="Orphan")
    api.wait_gone("SandboxWarmPool", "pool")
    other_image = {"spec": {"podTemplate": {"spec": pod_template(image="other:1")["spec"]}}}
    api.patch("Sandbox", name(second), other_image)
    once_claimed = {keys.POOL: keys.name_hash("pool"), keys.CLAIM_UID: "gone"}
    api.create(sandbox("in-use", labels=once_claimed))

    api.create(pool(replicas=2))

    api.wait_gone("Sandbox", name(second))
    assert uid(first) in map(uid, wait_members(api, 2))
    settle()
    assert owner(api.get("Sandbox", "in-use")) is None


def test_lag_makes_no_extra_members(api, proxy, settle):
    api.create(template())
    settle()

    with proxy.lag("sandboxes"):
        api.create(pool(replicas=5))
        for surge in range(1, 11):
            strategy = {"type": "RollingUpdate", "maxSurge": surge}
            edited = api.patch("SandboxWarmPool", "pool", {"spec": {"updateStrategy": strategy}})
            seen = edited["metadata"]["generation"]
            api.wait("SandboxWarmPool", "pool", lambda p, g=seen: _observed(p) == g)
    settle()

    assert len(proxy.requests(verb="create", resource="sandboxes", namespace=api.namespace)) == 5


def _observed(found):
    return dig(found, "status", "observedGeneration")


def test_terminating_members_count_until_they_are_gone(api, settle):
    api.warm_pool(2)
    stuck = members(api)
    for member in stuck:
        api.patch("Sandbox", name(member), {"metadata": {"finalizers": ["example.com/hold"]}})
        api.delete("Sandbox", name(member))

    api.wait("SandboxWarmPool", "pool", lambda found: "replicas" not in found["status"])
    settle()
    assert len(members(api)) == 2

    for member in stuck:
        api.patch("Sandbox", name(member), {"metadata": {"finalizers": None}})
    wait_members(api, 2, without=stuck)


def test_a_member_that_is_adopted_first_is_not_deleted(api, proxy, settle):
    api.warm_pool(1)
    (member,) = members(api)
    pod = api.get("Pod", name(member))

    with proxy.hold(verb="delete", resource="sandboxes", name=name(member)) as held:
        resize(api, 0)
        sent = held.wait_hit()
        assert uid(api.claim()) == uid(member)
    settle()

    assert sent.body["preconditions"].keys() == {"uid", "resourceVersion"}
    assert sent.code == 409
    assert uid(api.get("Pod", name(member))) == uid(pod)


def test_a_mistyped_size_is_bounded_and_other_claims_are_served(api, proxy):
    api.warm_pool(1)
    api.create(template("big", podTemplate=pod_template(annotations=steer("Manual"))))

    def is_big(request):
        return dig(request.body, "metadata", "generateName") == "big-"

    with proxy.hold(verb="create", resource="sandboxes", where=is_big) as held:
        api.create(pool("big", template="big", replicas=100_000))
        held.wait_hit()
        assert labels(api.claim())[keys.LAUNCH_TYPE] == "warm"
        resize(api, 1, "big")
        api.create(claim("later"))  # served after the correction, so the controller has seen it
        api.wait_ready("SandboxClaim", "later")

    api.wait("SandboxWarmPool", "big", lambda p: _observed(p) == 2 and p["status"]["replicas"] == 1)
    assert sum(map(is_big, proxy.requests(verb="create", resource="sandboxes"))) <= 32


def test_a_pool_that_is_large_enough_to_reuse_its_plans_makes_no_extra_member(api, audit):
    api.create(template(podTemplate=pod_template(schedulerName="none")))
    api.create(pool(replicas=300))

    api.wait("SandboxWarmPool", "pool", lambda found: dig(found, "status", "replicas") == 300)
    resize(api, 260)
    api.wait("SandboxWarmPool", "pool", lambda found: found["status"]["replicas"] == 260)

    assert len(members(api)) == 260
    created = audit.entries(namespace=api.namespace, verb="create", resource="sandboxes", code=201)
    assert len(created) == 300


def test_the_replenish_delay_holds_refills_back_but_not_the_first_fill(api, controller, settle):
    controller.restart("--sandbox-warm-pool-replenish-delay=1h", "--enable-warm-pool-eviction=0")
    api.warm_pool(2)

    api.claim()
    settle()

    (left,) = members(api)
    assert keys.SAFE_TO_EVICT not in annotations(api.get("Pod", name(left)))
