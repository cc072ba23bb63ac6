"""Clients written for agent-sandbox: its SDK, its dashboards, and kubectl."""

import re

import pytest
from k8s_agent_sandbox import SandboxClient
from k8s_agent_sandbox.models import SandboxInClusterConnectionConfig
from kubernetes.config import new_client_from_config

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.keys import name_hash
from sandkeeper.policies.objects import labels, name
from tests.core.steps import A, members
from tests.support.builders import pool, template


@pytest.fixture
def sdk(cluster):
    with new_client_from_config(str(cluster.kubeconfig)) as client:
        yield SandboxClient(SandboxInClusterConnectionConfig(), api_client=client)


def test_the_sdk_claims_a_sandbox_sees_it_ready_and_releases_it(api, sdk):
    api.warm_pool(service=True)
    [member] = members(api)
    team = {"sandbox.users.io/team": "a"}

    handle = sdk.create_sandbox("pool", api.namespace, shutdown_after_seconds=600, pod_labels=team)

    pod = api.get("Pod", member)
    assert handle.status() == ("SandboxReady", "Pod is Ready; Service Exists")
    assert handle.get_pod_name() == member
    assert handle.get_pod_ip() == pod["status"]["podIP"]
    assert handle.get_sandbox_name_hash() == name_hash(member)
    assert handle.get_service_fqdn() == f"{member}.{api.namespace}.svc.cluster.local"
    assert (team | {A + "created-by": "python-client"}).items() <= labels(pod).items()

    handle.terminate()

    assert api.list("SandboxClaim") == []
    api.wait_gone("Pod", member)


def test_the_metrics_have_agent_sandboxs_names_and_labels(api, cluster, controller):
    api.create(template(api.namespace))
    api.create(pool(template=api.namespace))
    api.wait_all_ready("Sandbox", 1)
    stamps = ("client-first-requested-at", "webhook-first-observed-at")
    api.claim(
        labels={A + "created-by": "go-client"},
        annotations={A + key: "2020-01-01T00:00:00.5+00:00" for key in stamps},
    )
    launch = {"launch_type": "warm", "sandbox_template": api.namespace}
    api.wait_all_ready("Sandbox", 2)
    for sampled, count in (("claim_startup", 1), ("creation", 2)):  # the member, and its successor
        metric = f"agent_sandbox_{sampled}_latency_ms_count"
        wait_for(lambda m=metric, n=count: controller.metric(m, **launch) == n, metric)

    samples = cluster.metrics()
    found = [(sample.name, sample.labels, sample.value) for sample in samples]
    for latency in ("claim_startup", "claim_controller_startup", "client_claim_startup"):
        assert (f"agent_sandbox_{latency}_latency_ms_count", launch, 1) in found
    launch["namespace"] = api.namespace
    assert ("agent_sandbox_creation_latency_ms_count", launch, 2) in found
    launch["created_by"] = "go-client"
    binding = {"warmpool_name": "pool", "pod_condition": "ready"}
    assert ("agent_sandbox_claim_creation_total", launch | binding, 1) in found
    state = {"ready_condition": "true", "expired": "false", "owned_by": "SandboxClaim"}
    state["operating_mode"] = "Running"
    assert ("agent_sandboxes", launch | state, 1) in found
    [build] = [sample for sample in samples if sample.name == "agent_sandbox_build_info"]
    assert re.fullmatch("[0-9a-f]{7,40}.*", build.labels["git_commit"])
    assert sorted(build.labels) == sorted(
        ["git_version", "git_commit", "build_date", "go_version", "compiler", "platform"]
    )


def test_kubectl_get_shows_agent_sandboxs_columns_first(api, kubectl):
    api.warm_pool()
    bound = api.claim()
    api.wait_all_ready("Sandbox", 2)
    api.wait("SandboxWarmPool", "pool", lambda found: found["status"].get("readyReplicas"))
    expected = {
        f"sandbox/{name(bound)}": ("NAME READY REASON AGE NODE", "True DependenciesReady"),
        "sandboxclaim/claim": (
            "NAME READY SANDBOX REASON AGE",
            f"True {name(bound)} DependenciesReady",
        ),
        "swp/pool": ("NAME READY DESIRED AGE", "1 1"),
        "sandboxtemplate/template": ("NAME AGE", ""),
    }

    for target, (columns, cells) in expected.items():
        header, row = (line.split() for line in kubectl("get", target).stdout.splitlines())
        assert " ".join(header).startswith(columns)
        assert " ".join(row[1:]).startswith(cells)
