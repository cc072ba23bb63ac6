"""A CI and reinforcement-learning farm: examples/farm, with steps of six claims and shorter times.

Not checked here:

- How soon a burst of claims is Ready, and how late an expiry is: `make bench`.
- That the controller's memory is flat after a day. No test runs that long.
"""

import pytest

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.objects import name, uid
from tests.scenarios.steps import CLAIM, POOL, example, named, wait_saying
from tests.support.builders import steer
from tests.support.clocks import moment, status, wait_status
from tests.support.objects import condition, created
from tests.support.pools import wait_members

STEP, TTL, PULL = 6, 15, 2


@pytest.fixture
def values(api):
    (values,) = example("farm/values.yaml", {"farm": api})
    for pool in values["pools"].values():
        pool["autoscaling"]["maxReplicas"] = 1
        pool["template"]["ttl"]["seconds"] = TTL
    values["pools"]["python"]["autoscaling"]["maxReplicas"] = STEP
    # A simulated kubelet pulls nothing, so it is told which pull is slow and which tag is wrong.
    for pool, how in {"node": steer(start_seconds=PULL), "rust": steer("ImagePullFailure")}.items():
        values["pools"][pool]["template"]["podTemplate"]["metadata"] = {"annotations": how}
    return values


@pytest.fixture
def claim(api):
    return example("farm/claim.yaml", {"farm": api})[0]


@pytest.fixture
def no_gpu_left(api):
    _, quota = example("farm/namespace.yaml", {"farm": api})
    quota["spec"]["hard"] = dict.fromkeys(quota["spec"]["hard"], "0")
    api.create(quota)
    wait_status(api, "ResourceQuota", name(quota), "used")


def test_a_run_whose_driver_dies(
    api, values, claim, no_gpu_left, release, cluster, controller, kubectl, audit
):
    release(values)
    wait_status(api, POOL, "python", "selector")

    with api.record(CLAIM) as claims, api.record("Pod") as pods:

        def step(number):
            return [named(claim, f"step-{number}-{test}") for test in range(STEP)]

        def wait_served(made):
            """From the recording, since on a slow machine a claim may have expired by now."""
            return [wait_for(lambda each=each: last_ready(claims, name(each))) for each in made]

        served = wait_served(api.create_all(step(1)))
        api.create_all([named(claim, pool, pool) for pool in ("node", "rust", "cuda")])
        extended_until = a_slow_test_is_extended_once(api, claim, kubectl)
        trouble_is_named(api, "rust", "ImagePullFailed", "Back-off pulling image")
        trouble_is_named(api, "cuda", "QuotaExceeded", "exceeded quota: gpus")

        full = wait_members(api, STEP, pool="python")
        before = warm_claims(api, controller)
        warm = wait_served(api.create_all(step(2)))
        assert sorted(map(sandbox_name, warm)) == sorted(map(name, full))
        wait_for(lambda: warm_claims(api, controller) == [n + STEP for n in before], "the metrics")
        label_values = {value for s in cluster.metrics("controller") for value in s.labels.values()}
        assert not label_values & {*map(name, full), *map(name, warm)}

        last = step(3)
        api.create_all(last[: STEP // 2])
        controller.crash()
        api.create_all(last[STEP // 2 :])
        controller.start()
        served += warm + wait_served(last) + wait_served([named(claim, "node")])
        wait_members(api, STEP, pool="python")

        # The driver dies here. The two claims that can never be Ready reach their timeout.
        for stuck in ("rust", "cuda"):
            api.patch(CLAIM, stuck, {"spec": {"readyTimeoutSeconds": 1}})
        for pool in values["pools"].values():
            pool["autoscaling"]["scaleDownDelaySeconds"] = 1
        release(values)
        only_the_slow_test_is_left(api, claim)

    assert moment(api.get(CLAIM, name(claim)), "expiryTime") == extended_until
    assert len(set(map(sandbox_name, served))) == len(served)
    each_had_its_full_ttl(served, audit.writes(resource="sandboxclaims", namespace=api.namespace))
    pulled = last_ready(claims, "node")
    assert moment(pulled, "ttl", "startTime") >= created(pulled) + PULL - 1
    # One pod for each claim of the three steps and the slow test, and one full pool.
    python_pods = {uid(pod) for pod in pods.states() if "runner-python" in str(pod["spec"])}
    assert len(python_pods) == 3 * STEP + 1 + STEP


def last_ready(claims, called):
    timed = [state for state in claims.states(called) if status(state, "expiryTime")]
    return next((state for state in reversed(timed) if status(state, "firstReadyTime")), None)


def sandbox_name(claim):
    return status(claim, "sandbox", "name")


def warm_claims(api, controller):
    """How many were bound, and how many have a latency."""
    series = {"namespace": api.namespace, "pool": "python", "launch_type": "warm"}
    metrics = "sandkeeper_claims_total", "sandkeeper_claim_ready_seconds_count"
    return [controller.metric(metric, **series) for metric in metrics]


def a_slow_test_is_extended_once(api, claim, kubectl):
    slow = name(api.create(claim))
    api.wait_ready(CLAIM, slow)
    before = moment(wait_status(api, CLAIM, slow, "expiryTime"), "expiryTime")

    api.annotate(CLAIM, slow, {keys.EXTEND_BY: "30m"})
    api.wait(CLAIM, slow, lambda found: moment(found, "expiryTime") == before + 1800)
    refused = kubectl("annotate", "sandboxclaim", slow, "agents.x-k8s.io/extend-by=3h", check=False)

    assert 'policy "two-hours"' in refused.stderr
    return before + 1800


def trouble_is_named(api, pool, reason, words):
    wait_saying(api, pool, words)
    short = api.wait_reason(POOL, pool, reason, "Degraded")
    assert words in condition(short, "Degraded")["message"]


def only_the_slow_test_is_left(api, claim):
    api.wait_list(CLAIM, lambda found: list(map(name, found)) == [name(claim)])
    kept = name(api.sandbox_of(name(claim)))
    for kind in ("Sandbox", "Pod", "Service"):
        api.wait_list(kind, lambda found: list(map(name, found)) == [kept])
    api.wait_list(POOL, lambda pools: not any(status(pool, "replicas") for pool in pools))


def each_had_its_full_ttl(served, writes):
    deleted_at = {w.name: w.start for w in reversed(writes) if w.verb == "delete"}
    for claim in served:
        expiry = moment(claim, "expiryTime")
        assert expiry == moment(claim, "ttl", "startTime") + TTL
        assert created(claim) + TTL <= expiry <= deleted_at[name(claim)]
