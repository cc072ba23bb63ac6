"""Members that admission does not let a pool delete."""

from sandkeeper.policies.objects import name
from tests.pools.test_pressure import limit, wait_degraded
from tests.pools.test_updates import image, set_pod, set_strategy
from tests.support.builders import sandbox
from tests.support.objects import condition
from tests.support.pools import members, wait_members


def test_a_member_that_cannot_be_deleted_holds_up_no_other(api, proxy):
    api.warm_pool(3)
    set_strategy(api, type="Recreate")
    held, *others = members(api)

    with proxy.fail(403, verb="delete", resource="sandboxes", name=name(held)):
        set_pod(api, image="new:2")
        found = wait_members(api, 3, without=others)
        assert [name(each) for each in found if image(each) != "new:2"] == [name(held)]
        wait_degraded(api, "ReconcilerError")

    wait_members(api, 3, without=[held])
    api.wait("SandboxWarmPool", "pool", lambda pool: not condition(pool, "Degraded"))


def test_another_member_gives_way_if_the_first_cannot_be_deleted(api, proxy):
    limit(api, {"pods": "2"})
    api.warm_pool(2)
    held = min(members(api), key=name)
    api.play_pod(name(held), "NotReady")
    api.wait("SandboxWarmPool", "pool", lambda pool: pool["status"]["readyReplicas"] == 1)

    with proxy.fail(403, verb="delete", resource="sandboxes", name=name(held)) as refusal:
        api.create(sandbox())
        api.wait_ready("Sandbox", "sandbox")

    assert refusal.hits
