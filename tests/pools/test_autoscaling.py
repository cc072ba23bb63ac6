from sandkeeper.policies.objects import dig
from tests.support.builders import claim, pod_template, pool, steer, template
from tests.support.pools import resize, wait_members


def wait_desired(api, count):
    return api.wait(
        "SandboxWarmPool", "pool", lambda p: dig(p, "status", "desiredReplicas") == count
    )


def test_it_grows_with_claims_keeps_its_size_over_a_restart_and_then_shrinks(
    api, controller, settle
):
    # No member becomes Ready, so the window stays at its 30 s.
    api.create(template(podTemplate=pod_template(annotations=steer("NotReady"))))
    autoscaling = {"maxReplicas": 20, "scaleDownDelaySeconds": 3600}
    api.create(pool(replicas=0, autoscaling=autoscaling))
    wait_desired(api, 0)

    api.create_all([claim(f"c{n}") for n in range(5)])
    grown = wait_desired(api, 6)
    wait_members(api, 6, each=bool)
    assert grown["spec"]["replicas"] == 0
    assert grown["metadata"]["generation"] == 1

    controller.restart()
    settle()
    assert api.get("SandboxWarmPool", "pool")["status"]["desiredReplicas"] == 6

    api.patch("SandboxWarmPool", "pool", {"spec": {"autoscaling": {"scaleDownDelaySeconds": 2}}})
    wait_desired(api, 0)
    wait_members(api, 0)
    assert len(api.list("Sandbox")) == 5


def test_replicas_is_the_minimum_and_max_replicas_the_ceiling(api):
    api.create(template(podTemplate=pod_template(annotations=steer("NotReady"))))
    api.create(pool(replicas=1, autoscaling={"maxReplicas": 3}))
    wait_desired(api, 1)

    resize(api, 2)
    wait_desired(api, 2)

    api.create_all([claim(f"c{n}") for n in range(6)])
    wait_desired(api, 3)
    wait_members(api, 3, each=bool)


def test_it_measures_how_long_a_member_takes_to_warm_up(api):
    api.create(template(podTemplate=pod_template(annotations=steer(start_seconds=2))))
    api.create(pool(replicas=1, autoscaling={"maxReplicas": 3}))

    found = api.wait("SandboxWarmPool", "pool", lambda p: dig(p, "status", "warmUpSeconds"))

    assert found["status"]["warmUpSeconds"] >= 2
