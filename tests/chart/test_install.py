"""Helm against a cluster with no operator. No container runs there, so the test plays the hook."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from sandkeeper.dev import binaries
from sandkeeper.dev.api import ApiError
from sandkeeper.dev.cluster import Settings, temporary_cluster
from sandkeeper.dev.operator import SANDKEEPER
from sandkeeper.dev.simulator.pods import BEHAVIOR
from sandkeeper.dev.waiting import wait_for
from sandkeeper.paths import CHART
from sandkeeper.policies.objects import name
from tests.chart.rendering import EVERYTHING, NAMESPACE, everything, of_kind, render
from tests.support.builders import claim, sandbox
from tests.support.tools import Tool
from tests.takeover import old_crds

pytestmark = pytest.mark.xdist_group("chart-install")

POOLS = "sandboxwarmpools.extensions.agents.x-k8s.io"
POLICIES = "sandboxpolicies.sandkeeper.io"
AUTOSCALING = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/autoscaling"
RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    settings = Settings(nodes=1, operator=False, audit=False)
    with temporary_cluster(settings, tmp_path_factory.mktemp("bare")) as cluster:
        for each in (NAMESPACE, "agents", "agent-sandbox-system"):
            metadata = {"name": each, "labels": RESTRICTED}
            cluster.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        yield cluster


def with_hook(cluster, helm, *arguments):
    """Run Helm, and run its hook's command here with the hook's ServiceAccount."""
    api = cluster.api.within(NAMESPACE)

    def hook_pods():
        pods = api.list("Pod", labelSelector="app.kubernetes.io/component=crd-hook")
        return [pod for pod in pods if pod["status"]["phase"] == "Running"]

    with ThreadPoolExecutor(1) as thread:
        helming = thread.submit(helm, *arguments, "--timeout=3m")
        wait_for(lambda: helming.done() or hook_pods(), "the hook's pod")
        for pod in hook_pods():
            path = api.path("ServiceAccount", pod["spec"]["serviceAccountName"], "token")
            user = {"token": api.request("POST", path, {"spec": {}})["status"]["token"]}
            config = cluster.layout.write_kubeconfig(
                cluster.folder / "hook.kubeconfig", api.access.server, user, NAMESPACE
            )
            command = Tool(*SANDKEEPER, *pod["spec"]["containers"][0]["args"])
            ran = command(f"--kubeconfig={config}", check=False)
            api.annotate("Pod", name(pod), {BEHAVIOR: "Succeeded"})
            assert ran.returncode == 0, ran.stderr
        return helming.result()


@pytest.mark.parametrize("major", [3, 4])
def test_a_release_from_first_install_to_reinstall(bare, major):
    over_existing_crds = ["--server-side=false"] if major == 4 else []
    helm = Tool(binaries.helm(major), f"--namespace={NAMESPACE}", env=bare.env())
    release = "sandkeeper", CHART, f"--values={EVERYTHING}"
    api = bare.api.within("agents")
    # One at a time: deleting the collection would leave their objects in etcd.
    for each in api.list("CustomResourceDefinition"):
        old_crds.delete(api, name(each))
    api.wait_list("CustomResourceDefinition", lambda found: not found)

    installed = helm("install", *release, "--no-hooks")

    assert "unknown field" not in installed.stderr
    assert api.get("SandboxPolicy", "ceiling")["spec"]["ttl"] == {"maxSeconds": 31536000}
    wait_for(lambda: is_refused(api, sandbox()), "the webhook's entries to apply")
    api.create(claim())
    wait_for(lambda: not may_delete(api, POLICIES), "the guard of the CRDs to apply")

    make_the_crds_older(api)
    with_hook(bare, helm, "upgrade", *release, "--set=pools.python.autoscaling.maxReplicas=30")

    assert api.get("SandboxWarmPool", "python")["spec"]["autoscaling"] == {"maxReplicas": 30}

    helm("uninstall", "sandkeeper")

    assert api.find("SandboxClaim", "claim")
    assert not api.list("ValidatingWebhookConfiguration")
    assert not api.list("ClusterRole", labelSelector="app.kubernetes.io/name=sandkeeper")

    # As agent-sandbox leaves them: without our fields, and without our own kind.
    make_the_crds_older(api)
    wait_for(lambda: may_delete(api, POLICIES), "the guard of the CRDs to go")
    api.delete("CustomResourceDefinition", POLICIES)
    api.wait_gone("CustomResourceDefinition", POLICIES)
    with_hook(bare, helm, "install", *release, *over_existing_crds)

    assert api.get("SandboxWarmPool", "python")["spec"]["autoscaling"] == {"maxReplicas": 20}
    assert api.find("SandboxPolicy", "ceiling")
    helm("uninstall", "sandkeeper")


def make_the_crds_older(api):
    api.patch("CustomResourceDefinition", POOLS, [{"op": "remove", "path": AUTOSCALING}])


def may_delete(api, crd):
    with suppress(ApiError):
        return api.send("DELETE", api.path("CustomResourceDefinition", crd), dryRun="All")
    return False


def is_refused(api, obj):
    try:
        api.create(obj, dryRun="All")
    except ApiError as error:
        return "failed calling webhook" in error.message
    return False


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(everything(), id="everything"),
        pytest.param({"operator": {"watchNamespaces": ["agents"]}}, id="limited"),
    ],
)
def test_the_api_server_accepts_every_object_without_a_warning(bare, values):
    api = bare.api.within(NAMESPACE)
    objects = render(values)
    ours = of_kind(objects, "SandboxTemplate", "SandboxWarmPool", "SandboxPolicy")

    for obj in (each for each in objects if each not in ours):
        # A Pod is refused without its ServiceAccount, so the test's pod goes in as a template.
        if obj["kind"] == "Pod":
            template = {"spec": obj.pop("spec")}
            obj = obj | {"kind": "PodTemplate", "template": template}
        path = api.within(obj["metadata"].get("namespace")).path(obj["kind"])
        reply = api.send("POST", path, obj, dryRun="All", fieldValidation="Strict")
        assert not reply.headers.getlist("Warning"), json.dumps(obj["metadata"])
