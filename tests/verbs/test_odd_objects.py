"""No object that the API server stores keeps a verb from reporting on the others."""

import orjson

from sandkeeper.policies.keys import LEASE
from tests.support.builders import claim, pod_template, pool, sandbox
from tests.verbs.test_doctor import WEBHOOK, deployment

YEAR_0 = "0000-01-01T00:00:00Z"


def create_nested(api, obj, depth):
    """Store the object with an object nested `depth` deep wherever it has the string "DEEP"."""
    body = orjson.dumps(obj).replace(b'"DEEP"', b'{"f:a":' * depth + b"{}" + b"}" * depth)
    as_json = {"Content-Type": "application/json"}
    reply = api.send("POST", api.path(obj["kind"]), orjson.Fragment(body), as_json)
    assert reply.data.count(b'"f:a"') >= depth


def managed(obj):
    entry = {"manager": "x", "operation": "Update", "apiVersion": obj["apiVersion"]}
    obj["metadata"]["managedFields"] = [entry | {"fieldsType": "FieldsV1", "fieldsV1": "DEEP"}]
    return obj


def test_odd_objects_are_named_and_hide_no_other(api, admin, controller):
    api.warm_pool(replicas=0)
    healthy = api.claim("healthy", ttl={"seconds": 3600})
    with controller.stopped():  # or it would correct the statuses
        for depth in (600, 1100):
            create_nested(api, managed(claim(f"deep-{depth}")), depth)
            nested = sandbox(f"spec-{depth}", podTemplate=pod_template(unknown="DEEP"))
            create_nested(api.unchecked, nested, depth)
        api.unchecked.create(claim("no-pool", pool="../a?b"))
        api.unchecked.create(pool("no-template", template=""))
        statuses = {
            "ancient": {"expiryTime": YEAR_0, "firstReadyTime": YEAR_0},
            "no-time": {"next": {"action": "WouldDance"}},
            "no-rule": {"activity": {"rules": {"pauseSandbox": {}}}},
            "elsewhere": {"sandbox": {"name": "../sandboxes/healthy"}, "podReplacements": {}},
        }
        for name, status in statuses.items():
            api.create(claim(name))
            api.set_status("SandboxClaim", name, status)
        api.set_status(
            "Sandbox",
            "spec-600",
            {"activity": {"lastActivity": YEAR_0, "lastProbe": {"busy": True}}},
        )
        about = {"kind": "Sandbox", "namespace": api.namespace, "uid": healthy["metadata"]["uid"]}
        event = {"type": "Warning", "lastTimestamp": YEAR_0, "involvedObject": about}
        api.create({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "odd"}, **event})
        odd = deployment("odd", WEBHOOK, nodeSelector={"a": "b"})
        term = {"key": "app.kubernetes.io/name", "operator": "Exists"}
        odd["spec"]["selector"] = {"matchExpressions": [term]}
        api.create(odd)
        forever = {"renewTime": "9999-12-31T23:59:59.000000Z", "leaseDurationSeconds": 60}
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": forever}
        api.create(lease | {"metadata": {"name": LEASE}})

        try:
            report, shown = admin.json("status"), admin("status").stdout
            checked = admin("doctor", code=1).stdout
            names = ["healthy", "deep-600", "deep-1100", "spec-600", "spec-1100", "no-pool"]
            explained = {name: admin("explain", name).stdout for name in [*names, *statuses]}
            for name in ("deep-600", "deep-1100", "spec-600", "spec-1100"):
                assert admin.json("resume", name, "--no-wait")["metadata"]["name"] == name
                admin("resume", name, "--no-wait")
        finally:
            api.delete("Lease", LEASE)
            api.delete("Deployment", "odd")
            for kind in ("SandboxClaim", "Sandbox"):  # the tests' client cannot decode them
                api.send("DELETE", api.path(kind))

    unreadable = ["ancient", "no-rule", "no-time"]
    assert [row["object"] for row in report["next"]] == ["sandboxclaim/healthy"]
    assert [each["object"] for each in report["unreadable"]] == [
        f"sandboxclaim/{name}" for name in unreadable
    ]
    assert f"makes no sense: sandboxclaim/ancient in namespace {api.namespace}" in shown
    named = [name for name, said in explained.items() if f"sense: sandboxclaim/{name}" in said]
    assert sorted(named) == unreadable
    assert all(f"/{name}: " in said.splitlines()[0] for name, said in explained.items())
    assert f"lease/{LEASE} in namespace {api.namespace}" in checked
    assert f"deployment/odd in namespace {api.namespace}" in checked
    assert "the check failed" not in checked
