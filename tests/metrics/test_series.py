"""What is sampled, and for how long a series lives."""

import time
from types import SimpleNamespace

import pytest

from sandkeeper.controller.metrics import counters as metrics
from sandkeeper.controller.metrics.collector import MetricsCollector
from sandkeeper.dev.waiting import wait_for
from sandkeeper.kube.cache import Cache
from sandkeeper.policies.lifetime.deadline import Deadline
from sandkeeper.policies.objects import namespace
from sandkeeper.policies.times import parse_time
from tests.support.builders import policy, pool, sandbox, template

HOME = "series"


@pytest.fixture
def cached():
    """The controller's caches, holding a namespace with a pool, its template and a policy."""
    kinds = "sandboxes", "claims", "pools", "templates", "sandbox_policies", "namespaces"
    caches = SimpleNamespace(**{kind: Cache() for kind in kinds})
    caches.sandboxes_by_namespace = caches.sandboxes.index(namespace)
    caches.pools_by_namespace = caches.pools.index(namespace)
    for cache, obj in (
        (caches.namespaces, {"metadata": {"name": HOME}}),
        (caches.pools, pool(namespace=HOME)),
        (caches.templates, template(namespace=HOME)),
        (caches.sandbox_policies, policy()),
    ):
        cache.put(obj | {"metadata": obj["metadata"] | {"resourceVersion": "1"}})
    yield caches
    for family in metrics.PER_OBJECT:
        family.clear()


def served(census, label, value):
    return [
        s for family in census.collect() for s in family.samples if s.labels.get(label) == value
    ]


def expire():
    metrics.ended(HOME, Deadline(0, "Delete", "TTL", "Policy/policy"))


@pytest.mark.parametrize(
    ("kinds", "label", "value"),
    [
        pytest.param(["pools"], "pool", "pool", id="pool"),
        pytest.param(["templates"], "template", "template", id="template"),
        pytest.param(["sandbox_policies"], "source", "Policy/policy", id="policy"),
        pytest.param(["namespaces", "pools", "templates"], "namespace", HOME, id="namespace"),
    ],
)
def test_series_go_at_the_second_sweep_after_their_object(cached, kinds, label, value):
    census = MetricsCollector(cached)
    expire()
    before = served(census, label, value)
    census.sweep()
    census.sweep()
    assert served(census, label, value) == before

    for kind in kinds:
        getattr(cached, kind).retain([], "", 2)
    census.sweep()
    assert served(census, label, value)
    census.sweep()

    assert served(census, label, value) == []


def test_a_series_that_still_counts_outlives_its_object(cached):
    census = MetricsCollector(cached)
    cached.sandbox_policies.retain([], "", 2)

    for _ in range(3):
        expire()
        census.sweep()

    assert [each.value for each in served(census, "source", "Policy/policy")] == [3]


def test_a_resumed_pod_is_sampled_and_a_readiness_blip_is_not(api, controller, settle):
    def starts():
        settle()
        return controller.metric("sandkeeper_pod_startup_seconds_count", namespace=api.namespace)

    api.create(sandbox())
    ready = parse_time(api.wait_ready("Sandbox", "sandbox")["status"]["firstReadyTime"])
    wait_for(lambda: time.time() > ready + 1, "the next whole second")
    api.play_pod("sandbox", "NotReady")
    api.wait_reason("Sandbox", "sandbox", "DependenciesNotReady")
    api.play_pod("sandbox", "Ready")
    api.wait_ready("Sandbox", "sandbox")
    assert starts() == 1

    api.patch("Sandbox", "sandbox", {"spec": {"operatingMode": "Suspended"}})
    api.wait_gone("Pod", "sandbox")
    api.patch("Sandbox", "sandbox", {"spec": {"operatingMode": "Running"}})
    api.wait_ready("Sandbox", "sandbox")

    assert starts() == 2
