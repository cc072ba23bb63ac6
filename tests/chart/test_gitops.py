"""Git and the operator do not fight. A server-side apply stands for ArgoCD's sync and self-heal."""

import sys
from datetime import UTC, datetime

import pytest
import yaml
from lupa.lua51 import LuaRuntime

from sandkeeper.paths import EXAMPLES
from sandkeeper.policies.objects import dig, name
from tests.chart.rendering import NAMESPACE, everything, grant_gateway, of_kind, one, render
from tests.support.builders import claim, pod_template, policy, pool, sandbox, steer, volume
from tests.support.builders import template as sandbox_template
from tests.support.objects import is_true
from tests.support.tools import Tool

ARGOCD = EXAMPLES / "argocd"
APPLICATION = yaml.safe_load((ARGOCD / "application.yaml").read_text())["spec"]
CHECKS = yaml.safe_load((ARGOCD / "health.yaml").read_text())["data"]
INSTANCE = "app.kubernetes.io/instance"
TRACKING = "argocd.argoproj.io/tracking-id"


def health(obj):
    """Run the kind's check as ArgoCD does: in Lua 5.1, without the string library."""
    lua = LuaRuntime()
    lua.execute("string = nil")
    lua.globals().obj = lua.table_from(obj, recursive=True)
    group = obj["apiVersion"].split("/")[0]
    verdict = lua.execute(CHECKS[f"resource.customizations.health.{group}_{obj['kind']}"])
    assert isinstance(verdict["message"], str)
    return verdict["status"]


def wait_health(api, obj, expected):
    return api.wait(obj["kind"], name(obj), lambda found: health(found) == expected)


@pytest.fixture
def git(cluster, api):
    """The whole rendered chart, aimed at this cluster's operator, and applied."""
    grant_gateway(cluster)
    values = everything() | {"nodeSelector": {}, "controller": {}}
    for each in values["pools"].values():
        each["namespace"] = api.namespace
    objects = render(values, "--no-hooks")
    for each in of_kind(objects, "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        live = api.get(each["kind"], name(each))
        for entry, current in zip(each["webhooks"], live["webhooks"], strict=True):
            entry["clientConfig"] = {"url": current["clientConfig"]["url"]}
    added = [
        obj
        for obj in objects
        if not api.within(obj["metadata"].get("namespace")).find(obj["kind"], name(obj))
    ]
    for obj in objects:
        api.apply(obj)
    yield objects
    for obj in added:
        api.within(obj["metadata"].get("namespace")).delete(obj["kind"], name(obj))
    ours = "app.kubernetes.io/name=sandkeeper"
    for each in (NAMESPACE, "agent-sandbox-system"):
        api.within(each).wait_list("Pod", lambda pods: not pods, labelSelector=ours)


def test_the_diff_is_empty_after_the_operator_has_run(cluster, api, git, settle):
    api.wait("SandboxWarmPool", "python", lambda found: dig(found, "status", "readyReplicas") == 2)
    api.claim(pool="python")
    settle()

    kubectl = Tool("kubectl", f"--cache-dir={cluster.folder / 'kubectl-cache'}", env=cluster.env())
    flags = "--server-side", "--field-manager=sandkeeper-dev", "--filename=-"
    assert kubectl("diff", *flags, stdin=git).stdout == ""
    live = api.get("ValidatingWebhookConfiguration", "sandkeeper")
    assert all(entry["clientConfig"]["caBundle"] for entry in live["webhooks"])
    api.patch("SandboxWarmPool", "python", {"spec": {"replicas": 3}})
    drift = kubectl("diff", *flags, "--force-conflicts", stdin=git, check=False)
    assert "-  replicas: 3" in drift.stdout


def test_the_example_applications_values_render_the_pool_that_its_claim_names():
    objects = render(APPLICATION["sources"][0]["helm"]["valuesObject"])

    example = yaml.safe_load((ARGOCD / "workloads/claim.yaml").read_text())
    made = one(objects, "SandboxWarmPool", example["spec"]["warmPoolRef"]["name"])
    assert made["metadata"]["namespace"] == example["metadata"]["namespace"]


def test_the_application_ignores_a_pause():
    ignored = {"group": "agents.x-k8s.io", "kind": "Sandbox"}

    assert ignored | {"jsonPointers": ["/spec/operatingMode"]} in APPLICATION["ignoreDifferences"]
    assert "RespectIgnoreDifferences=true" in APPLICATION["syncPolicy"]["syncOptions"]


def test_a_sync_keeps_a_pause_unless_git_pins_the_mode_and_then_it_is_a_resume(api):
    rules = [{"config": {"secondsSinceActive": 16}, "effect": {"pauseSandbox": True}}]
    idle = {"activityProbe": {"heartbeat": {}}, "activityRules": rules}
    silent, pinned = sandbox("silent", **idle), sandbox("pinned", operatingMode="Running", **idle)
    for each in (silent, pinned):
        api.apply(each)
    for each in ("silent", "pinned"):
        assert health(api.wait_reason("Sandbox", each, "SandboxSuspended")) == "Healthy"
    healed_at = datetime.now(UTC).replace(microsecond=0)

    with api.record("Sandbox") as seen:
        modes = [api.apply(each)["spec"]["operatingMode"] for each in (silent, pinned)]
        api.wait("Sandbox", "pinned", lambda _: any(map(pause_time, ready_states(seen))))

    assert modes == ["Suspended", "Running"]
    for due in filter(None, map(pause_time, ready_states(seen))):
        assert (datetime.fromisoformat(due) - healed_at).total_seconds() >= 16


def ready_states(seen):
    return [state for state in seen.states("pinned") if is_true(state, "Ready")]


def pause_time(obj):
    return dig(obj, "status", "activity", "rules", "pauseSandbox", "eligibleAfter")


def test_nothing_inherits_argocds_tracking_marks(api, settle):
    marks = {"labels": {INSTANCE: "app"}, "annotations": {TRACKING: "app:x"}}
    api.create(sandbox_template(service=True, volumeClaimTemplates=[volume()], **marks))
    api.create(pool(**marks))
    api.wait_all_ready("Sandbox", 1)
    api.claim("warm", **marks)
    api.create(pool("empty", replicas=0, **marks))
    api.claim("cold", pool="empty", **marks)
    api.wait_all_ready("Sandbox", 3)
    settle()

    for kind in ("Sandbox", "Pod", "Service", "PersistentVolumeClaim", "NetworkPolicy"):
        children = api.list(kind)
        assert children
        assert INSTANCE not in str(children)
        assert TRACKING not in str(children)
    for each in of_kind(render(everything()), "Deployment", "DaemonSet"):
        assert INSTANCE not in str(each["spec"])


def test_the_example_claim_stays_expired_and_synced(api, settle):
    example = yaml.safe_load((ARGOCD / "workloads/claim.yaml").read_text())
    example["metadata"]["namespace"] = api.namespace
    api.create(sandbox_template())
    api.create(pool("python", replicas=0))
    wait_health(api, api.apply(example), "Healthy")
    example["spec"]["lifecycle"]["shutdownTime"] = "2020-01-01T00:00:00Z"
    api.apply(example)
    api.wait_list("Sandbox", lambda found: not found)
    settle()
    expired = api.wait_reason("SandboxClaim", "workshop", "ClaimExpired")

    healed = api.apply(example)
    settle()

    assert healed["metadata"]["uid"] == expired["metadata"]["uid"]
    assert healed["metadata"]["generation"] == expired["metadata"]["generation"]
    assert health(healed) == "Healthy"
    assert not api.list("Sandbox")


def test_health_is_progressing_until_the_controller_has_seen_the_spec(api):
    for new in (sandbox(), claim(), pool(), policy(only=api.namespace, ttl={"maxSeconds": 600})):
        assert health(api.create(new, dryRun="All")) == "Progressing"

    wait_health(api, api.create(sandbox()), "Healthy")
    assert health(api.patch("Sandbox", "sandbox", {"spec": {"service": True}})) == "Progressing"


def test_health_of_live_objects(api):
    def steered(behavior):
        return pod_template(annotations=steer(behavior))

    api.warm_pool()
    api.create(sandbox_template("broken", podTemplate=steered("ImagePullFailure")))
    expected = [
        (sandbox("ready"), "Healthy"),
        (sandbox("done", podTemplate=steered("Succeeded")), "Healthy"),
        (sandbox("failed", podTemplate=steered("Failed")), "Degraded"),
        (claim("bound"), "Healthy"),
        (claim("refused", env=[{"name": "A", "value": "b"}]), "Degraded"),
        (claim("timed-out", pool="broken", readyTimeoutSeconds=1), "Degraded"),
        (pool("full"), "Healthy"),
        (pool("empty", replicas=0), "Healthy"),
        (pool("broken", template="broken"), "Degraded"),
        (policy(only=api.namespace, ttl={"maxSeconds": 3600}), "Healthy"),
    ]

    for obj, _ in expected:
        api.create(obj)
    api.create(claim("early", pool="later"))

    for obj, verdict in expected:
        wait_health(api, obj, verdict)
    assert health(api.wait_reason("SandboxClaim", "early", "WarmPoolNotFound")) == "Progressing"


def test_the_script_of_helm_test_passes_and_cleans_up(cluster, api):
    pod = one(render({"operator": {"watchNamespaces": [api.namespace]}}), "Pod", "sandkeeper-test")
    _, *arguments = pod["spec"]["containers"][0]["command"]

    done = Tool(sys.executable, *arguments, env=cluster.env())()

    assert "both work" in done.stdout
    assert not api.list("Sandbox")


@pytest.mark.parametrize(
    ("reason", "verdict"),
    [
        ("PodTerminating", "Progressing"),
        *((each, "Degraded") for each in ("InvalidConfiguration", "SetupFailed", "VolumeMissing")),
    ],
)
@pytest.mark.parametrize("build", [sandbox, claim])
def test_health_is_degraded_for_a_reason_that_needs_a_person(build, reason, verdict):
    obj = build()
    obj["metadata"]["generation"] = 1
    ready = {"type": "Ready", "status": "False", "reason": reason, "message": "why"}

    assert health(obj | {"status": {"conditions": [ready | {"observedGeneration": 1}]}}) == verdict
