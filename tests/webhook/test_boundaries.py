"""What users with the chart's roles can and cannot do through the webhook."""

import json

import orjson
import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.objects import owner_reference
from tests.chart.rendering import render
from tests.support import roles
from tests.support.builders import claim, pod_template, policy, pool, sandbox, template, volume
from tests.webhook.rights import grant

FROM_CHART = {"sandkeeper.io/from-chart": "true"}
PROBE = {"podExec": {"script": "#!/bin/sh"}}
TTL = {"seconds": 3600}
ENDS = {"shutdownTime": "2099-01-01T00:00:00Z"}


def warnings(client, obj):
    reply = client.send("POST", client.path(obj["kind"]), obj, dryRun="All")
    return reply.headers.getlist("Warning")


def with_managed_fields(obj, fields):
    """The JSON of an object with these `fieldsV1`, which may be deeper than Python can write."""
    entry = {"manager": "m", "operation": "Update", "apiVersion": obj["apiVersion"]}
    entry |= {"fieldsType": "FieldsV1", "fieldsV1": "HERE"}
    text = json.dumps(obj | {"metadata": obj["metadata"] | {"managedFields": [entry]}})
    return orjson.Fragment(text.replace('"HERE"', fields))


def test_the_charts_label_skips_the_webhook_only_for_those_who_may_exec(api, webhook):
    author, installer = roles.template_author(api), roles.template_author(api)
    grant(api, installer, "create", "pods/exec")
    labelled = template(labels=FROM_CHART, activityProbe=PROBE)
    with pytest.raises(ApiError, match="may not exec"):
        author.create(labelled)

    with webhook.stopped():
        for obj in (labelled, template(labels=FROM_CHART), pool(labels=FROM_CHART)):
            with pytest.raises(ApiError, match="failed calling webhook"):
                author.create(obj)
        with pytest.raises(ApiError, match="failed calling webhook"):
            installer.create(template(activityProbe=PROBE))
        installer.create(labelled)
        installer.create(pool(labels=FROM_CHART, replicas=0))
        edit = {"spec": {"activityProbe": {"podExec": {"script": "#!/bin/sh\nid"}}}}
        for metadata in ({}, {"labels": None}):
            with pytest.raises(ApiError, match="failed calling webhook"):
                author.patch("SandboxTemplate", "template", edit | {"metadata": metadata})
        assert api.create(claim(lifecycle={"ttlSecondsAfterFinished": 5}), dryRun="All")


def test_the_pod_under_a_script_cannot_be_changed_without_the_right(api):
    author = roles.template_author(api)
    grant(api, author, "patch", "sandboxes", "agents.x-k8s.io")
    api.create(template(activityProbe=PROBE))
    lender = {"ownerReferences": [owner_reference(api.create(pool(replicas=0)))]}
    other_pod = {keys.POD_NAME: "database"}
    api.create(sandbox(activityProbe=PROBE))
    api.create(sandbox("plain"))

    def as_author(kind, name, patch):
        return author.patch(kind, name, patch, dryRun="All")

    for kind, name, patch in [
        ("SandboxTemplate", "template", {"spec": {"podTemplate": pod_template(image="other")}}),
        ("Sandbox", "sandbox", {"metadata": {"annotations": other_pod}}),
        ("Sandbox", "plain", {"metadata": {"annotations": other_pod} | lender}),
    ]:
        with pytest.raises(ApiError, match="may not exec"):
            as_author(kind, name, patch)
    assert as_author("SandboxTemplate", "template", {"spec": {"ttl": TTL}})
    assert as_author("Sandbox", "sandbox", {"spec": {"operatingMode": "Suspended"}})
    assert as_author("Sandbox", "plain", {"metadata": {"annotations": other_pod}})


def test_deep_managed_fields_stop_no_review(api):
    tenant, deep = roles.tenant(api), '{"f:a":' * 1100 + "{}" + "}" * 1100
    limit = policy(only=api.namespace, ttl={"maxSeconds": 3600})
    api.send("POST", api.path("SandboxPolicy"), with_managed_fields(limit, deep))
    path = api.path("SandboxClaim")

    try:
        stored = tenant.send("POST", path, with_managed_fields(claim(ttl=TTL), deep))

        assert stored.data.count(b'"f:a"') == 1100
        with pytest.raises(ApiError, match="3601 is over the 3600"):
            tenant.patch("SandboxClaim", "claim", {"spec": {"ttl": {"seconds": 3601}}})
    finally:  # the tests' own client cannot read these two
        api.send("DELETE", path)
        api.send("DELETE", api.path("SandboxPolicy", "policy"))


def test_a_claim_over_the_limits_can_be_extended_shrunk_and_released(api):
    tenant = roles.tenant(api)
    env = [{"name": f"V{number}", "value": ""} for number in range(8000)]
    notes = {f"example.com/{number:0>40}": "" for number in range(4500)}
    wide = claim(env=env, ttl=TTL, annotations=notes)
    wide["metadata"]["finalizers"] = ["example.com/hold"]
    with pytest.raises(ApiError, match="has over 10000 values"):
        tenant.create(wide)
    api.unchecked.create(wide)

    tenant.annotate("SandboxClaim", "claim", {keys.EXTEND_BY: "1h"})
    with pytest.raises(ApiError, match="has over 10000 values"):
        tenant.patch("SandboxClaim", "claim", {"spec": {"env": env + env[:10]}})
    tenant.patch("SandboxClaim", "claim", {"spec": {"env": env[:7000]}})
    tenant.delete("SandboxClaim", "claim")
    tenant.patch("SandboxClaim", "claim", {"metadata": {"finalizers": None}})

    assert api.find("SandboxClaim", "claim") is None


def test_a_plain_claims_lifecycle_gets_its_warnings(api):
    tenant = roles.tenant(api)
    api.create(template(volumeClaimTemplates=[volume()]))
    api.create(pool(replicas=0))

    [retained] = warnings(tenant, claim(lifecycle=ENDS))
    finished = warnings(tenant, claim(lifecycle={"ttlSecondsAfterFinished": 60}))

    assert "spec.lifecycle.shutdownTime: will delete the volumes too" in retained
    assert "will hardly ever fire" in finished[1]


def test_the_api_server_cuts_none_of_many_warnings(api):
    misspelt = {f"{keys.SANDKEEPER}key-{number}": "" for number in range(80)}
    obj = claim(annotations=misspelt, lifecycle=ENDS, ttl=TTL, volumeClaimTemplates=[volume()])

    shown = warnings(api, obj)

    assert "will delete the volumes" in shown[0]
    assert shown[-1].endswith(' more"')


def test_only_watched_namespaces_and_policies_reach_it(api, new_namespace):
    other, kind = new_namespace(), "ValidatingWebhookConfiguration"
    rendered = render({"operator": {"watchNamespaces": [api.namespace]}})
    [limited] = [obj for obj in rendered if obj["kind"] == kind]
    usual = api.get(kind, "sandkeeper")

    def use_conditions_of(configuration):
        edits = [
            {"op": "add", "path": f"/webhooks/{at}/matchConditions", "value": x["matchConditions"]}
            for at, x in enumerate(configuration["webhooks"])
        ]
        api.patch(kind, "sandkeeper", edits)

    use_conditions_of(limited)
    try:
        wait_for(lambda: not warnings(other, pool()), "the other namespace to be left alone")

        assert "create it or correct the name" in warnings(api, pool())[0]
        assert "does nothing" in warnings(api, policy())[0]
        assert not any("namespaceSelector" in entry for entry in limited["webhooks"])
    finally:
        use_conditions_of(usual)
        wait_for(lambda: warnings(other, pool()), "every namespace to be checked again")
