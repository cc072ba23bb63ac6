"""A pool's disruption budget, under the real eviction API."""

from sandkeeper.dev.api import ApiError
from sandkeeper.policies.objects import dig, name
from tests.chart.rendering import of_kind, pool_values, render


def may_evict(api, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    try:
        api.request("POST", api.path("Pod", pod, "eviction"), eviction, dryRun="All")
    except ApiError as error:
        if error.code != 429:
            raise
        return False
    return True


def test_a_pool_has_no_budget_unless_it_asks():
    budgets = {"absent": {}, "blank": {"disruptionBudget": None}}
    budgets["unwanted"] = {"disruptionBudget": {"enabled": False}}
    pools = {key: pool_values(**fields) for key, fields in budgets.items()} | {"removed": None}

    found = of_kind(render({"pools": pools}), "PodDisruptionBudget")

    assert list(map(name, found)) == ["sandkeeper-webhook"]


def test_only_the_pools_claimed_and_ready_pods_are_held(api, release):
    held = pool_values(replicas=1, disruptionBudget={"enabled": True})
    held["template"]["envVarsInjectionPolicy"] = "Allowed"
    release({"pools": {"held": held, "free": pool_values(replicas=0)}})
    api.wait_all_ready("Sandbox", 1)
    warm = name(api.claim("warm", pool="held"))
    cold = name(api.claim("cold", pool="held", env=[{"name": "A", "value": "b"}]))
    sick = name(api.claim("sick", pool="held"))
    other = name(api.claim("other", pool="free"))
    (member,) = set(map(name, api.wait_all_ready("Sandbox", 5))) - {warm, cold, sick, other}

    api.play_pod(sick, "NotReady")
    api.wait(
        "PodDisruptionBudget",
        "held-claimed",
        lambda budget: (
            [dig(budget, "status", n) for n in ("expectedPods", "currentHealthy")] == [3, 2]
        ),
    )

    evictable = {pod for pod in (warm, cold, sick, other, member) if may_evict(api, pod)}
    assert evictable == {sick, other, member}
    assert not [event for event in api.events("held-claimed") if event["type"] == "Warning"]
