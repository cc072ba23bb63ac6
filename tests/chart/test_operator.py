"""The rendered operator: its rights, its webhook entries and its options."""

import json
import shutil

import pytest
import yaml

from sandkeeper.dev import binaries
from sandkeeper.paths import CHART
from tests.chart.rendering import (
    NAMESPACE,
    everything,
    of_kind,
    one,
    pod_spec,
    render,
    rights,
    template,
)
from tests.support.tools import Tool

CONFIGURATIONS = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"


def entries(objects):
    return [entry for each in of_kind(objects, *CONFIGURATIONS) for entry in each["webhooks"]]


def conditions(entry):
    return {each["name"]: each["expression"] for each in entry["matchConditions"]}


def arguments(objects, component):
    return pod_spec(objects, f"sandkeeper-{component}")["containers"][0]["args"]


@pytest.mark.parametrize("major", [3, 4])
def test_rendering_twice_gives_the_same_bytes(major):
    first, second = (template(everything(), major=major).stdout for _ in range(2))

    assert first == second


def test_no_bundle_or_certificate_is_rendered_and_no_hook_can_change_the_webhook():
    objects = render(everything())

    assert [set(entry["clientConfig"]) for entry in entries(objects)] == [{"service"}] * 8
    assert not of_kind(objects, "Secret")
    assert not [each for each in rights(objects, "sandkeeper-crds") if "webhook" in each[1]]


def test_each_crd_fits_the_annotation_of_a_client_side_apply():
    crds = of_kind(render({}, "--include-crds"), "CustomResourceDefinition")

    assert len(crds) == 5
    assert max(len(json.dumps(crd)) for crd in crds) < 262144


def test_nothing_that_an_uninstall_or_a_prune_deletes_takes_sandboxes_with_it():
    objects = render(everything())

    assert not of_kind(objects, "CustomResourceDefinition", "Namespace")
    assert not [obj for obj in objects if "finalizers" in obj["metadata"]]
    operations = {op for e in entries(objects) for rule in e["rules"] for op in rule["operations"]}
    assert operations == {"CREATE", "UPDATE"}
    for crd in of_kind(render({}, "--include-crds"), "CustomResourceDefinition"):
        options = crd["metadata"]["annotations"]["argocd.argoproj.io/sync-options"]
        assert options == "Prune=false,Delete=false"


def test_only_a_trusted_installers_definitions_pass_while_the_webhook_is_down():
    # These two take no request away from another entry, and see no definitions.
    extra = ("lifecycle.warn.sandkeeper.io", "extensions.validate.sandkeeper.io")
    checks = [entry for entry in entries(render()) if entry["name"] not in extra]
    ignored = [entry for entry in checks if entry["failurePolicy"] == "Ignore"]

    assert len(ignored) == 2
    for entry in ignored:
        resources = {resource for rule in entry["rules"] for resource in rule["resources"]}
        assert resources == {"sandboxtemplates", "sandboxwarmpools", "sandboxpolicies"}
        assert entry["objectSelector"]["matchExpressions"] == [
            {"key": "sandkeeper.io/from-chart", "operator": "In", "values": ["true"]}
        ]
        trusted = conditions(entry)["requester"]
        assert "authorizer." in trusted
        assert [conditions(other).get("requester") for other in checks].count(f"!({trusted})") == 2


def test_values_withdraw_exec_and_secrets():
    less = render({"controller": {"rbac": {"podExec": False, "readSecrets": False}}})

    assert rights(render(), "sandkeeper-controller") - rights(less, "sandkeeper-controller") == {
        (None, "pods/exec", "get"),
        (None, "pods/exec", "create"),
        (None, "secrets", "get"),
    }


def test_the_limited_mode_has_no_right_to_workloads_outside_its_namespaces():
    objects = render({"operator": {"watchNamespaces": ["a", "b"]}})

    held = rights(objects, "sandkeeper-controller") | rights(objects, "sandkeeper-webhook")
    assert {resource for where, resource, _ in held if where is None} == {
        "nodes",
        "servicecidrs",
        "endpointslices",
        "namespaces",
        "sandboxpolicies",
        "sandboxpolicies/status",
        "subjectaccessreviews",
        *(f"{kind.lower()}s" for kind in CONFIGURATIONS),
    }
    assert {where for where, resource, _ in held if resource == "pods"} == {"a", "b"}
    assert "--watch-namespaces=a,b" in arguments(objects, "controller")
    for entry in entries(objects):
        assert conditions(entry)["watched-namespace"].endswith(' in ["","a","b"]')


def test_the_lease_can_be_in_another_namespace():
    objects = render({"controller": {"leaderElectionNamespace": "old"}})

    held = rights(objects, "sandkeeper-controller")
    assert {where for where, resource, _ in held if resource == "leases"} == {"old"}
    hook = one(objects, "Job", "sandkeeper-crds")["spec"]["template"]["spec"]["containers"][0]
    for flags in (arguments(objects, "controller"), hook["args"]):
        assert "--leader-election-namespace=old" in flags


def test_new_label_domains_restart_the_controller():
    before, after = render(), render({"controller": {"allowedLabelDomains": ["a.io", "b.io"]}})

    config = one(after, "ConfigMap", "agent-sandbox-config")
    assert config["data"] == {"allowed-label-domains": "a.io,b.io"}
    old, new = (one(each, "Deployment", "sandkeeper-controller") for each in (before, after))
    assert old["spec"]["template"] != new["spec"]["template"]


def test_pod_labels_cannot_displace_the_selector():
    labels = {"app.kubernetes.io/component": "other", "team": "a"}

    objects = render({"controller": {"podLabels": labels}})

    spec = one(objects, "Deployment", "sandkeeper-controller")["spec"]
    assert spec["template"]["metadata"]["labels"] == spec["selector"]["matchLabels"] | {"team": "a"}


def test_hooks_follow_the_controllers_node_affinity_only():
    term = {"matchExpressions": [{"key": "system", "operator": "Exists"}]}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    nodes = {"nodeAffinity": {required: {"nodeSelectorTerms": [term]}}}
    apart = {"podAntiAffinity": {required: [{"topologyKey": "kubernetes.io/hostname"}]}}

    objects = render({"controller": {"affinity": nodes | apart}})

    assert pod_spec(objects, "sandkeeper-controller")["affinity"] == nodes | apart
    assert one(objects, "Job", "sandkeeper-crds")["spec"]["template"]["spec"]["affinity"] == nodes
    assert one(objects, "Pod", "sandkeeper-test")["spec"]["affinity"] == nodes


@pytest.mark.parametrize(("issuer", "made"), [({}, 2), ({"name": "ours"}, 0)])
def test_cert_manager_takes_over_the_certificate(issuer, made):
    objects = render({"webhook": {"certManager": {"enabled": True, "issuerRef": issuer}}})

    certificate = one(objects, "Certificate", "sandkeeper-webhook")["spec"]
    assert certificate["dnsNames"] == [f"sandkeeper-webhook.{NAMESPACE}.svc"]
    assert certificate["issuerRef"]["name"] == issuer.get("name", "sandkeeper-webhook")
    assert len(of_kind(objects, "Issuer")) == made
    volume = {"name": "certs", "secret": {"secretName": certificate["secretName"]}}
    assert volume in pod_spec(objects, "sandkeeper-webhook")["volumes"]
    assert "--cert-dir=/certs" in arguments(objects, "webhook")
    for each in of_kind(objects, *CONFIGURATIONS):
        source = each["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
        assert source == f"{NAMESPACE}/sandkeeper-webhook"
    held = {resource for _, resource, _ in rights(objects, "sandkeeper-webhook")}
    assert not held & {"secrets", *(f"{kind.lower()}s" for kind in CONFIGURATIONS)}


def test_monitoring_includes_the_rules_and_the_dashboard_as_they_are(tmp_path):
    rules = {"groups": [{"name": "g", "rules": [{"annotations": {"summary": "{{ $value }}"}}]}]}
    dashboard = {"legendFormat": "{{pool}}"}
    chart = shutil.copytree(CHART, tmp_path / "chart")
    (chart / "files/alerts.yaml").write_text(yaml.safe_dump(rules))
    (chart / "files/dashboard.json").write_text(json.dumps(dashboard, indent=2))
    parts = "serviceMonitor", "prometheusRule", "dashboard"
    flags = [f"--set=monitoring.{part}.enabled=true" for part in parts]

    text = Tool(binaries.helm(), "template", chart)("--no-hooks", *flags).stdout

    objects = list(filter(None, yaml.safe_load_all(text)))
    assert one(objects, "PrometheusRule", "sandkeeper")["spec"] == rules
    (shipped,) = one(objects, "ConfigMap", "sandkeeper-dashboard")["data"].values()
    assert json.loads(shipped) == dashboard
    monitor = one(objects, "ServiceMonitor", "sandkeeper")["spec"]
    for service in of_kind(objects, "Service"):
        assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert monitor["endpoints"][0]["port"] in [p["name"] for p in service["spec"]["ports"]]
