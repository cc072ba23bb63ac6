"""A Sandbox's Service and volumes, and its Pod's metadata."""

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.policies.keys import name_hash
from sandkeeper.policies.objects import annotations, condition, dig, labels, name, uid
from tests.core.steps import A, edit, reference, said, wait_message
from tests.support.builders import claim, pod_template, pool, sandbox, template, volume

HASH = {A + "sandbox-name-hash": name_hash("sandbox")}
WEB = pod_template(container={"ports": [{"containerPort": 8888, "name": "web"}]})


def test_the_service_is_headless_and_has_the_pods_ports(api):
    sidecar = {"name": "dns", "image": "dns", "restartPolicy": "Always"}
    sidecar["ports"] = [{"containerPort": 53, "protocol": "UDP"}]
    pod = pod_template(initContainers=[sidecar], containers=WEB["spec"]["containers"])
    made = api.create(sandbox(service=True, podTemplate=pod))

    ready = api.wait_ready("Sandbox", "sandbox")

    service = api.get("Service", "sandbox")
    assert service["metadata"]["ownerReferences"] == [reference(made)]
    assert labels(service) == service["spec"]["selector"] == HASH
    assert service["spec"]["clusterIP"] == "None"
    assert service["spec"]["ports"] == [
        {"name": "p-53-udp", "port": 53, "protocol": "UDP", "targetPort": 53},
        {"name": "web", "port": 8888, "protocol": "TCP", "targetPort": 8888},
    ]
    assert said(ready)[2] == "Pod is Ready; Service Exists"
    assert ready["status"]["service"] == "sandbox"
    assert ready["status"]["serviceFQDN"] == f"sandbox.{api.namespace}.svc.cluster.local"


def test_a_service_is_repaired_and_made_again(api):
    api.create(sandbox(service=True, podTemplate=WEB))
    sound = api.wait("Service", "sandbox")

    damage = {"selector": {"other": "x"}, "ports": [{"port": 1}]}
    api.patch("Service", "sandbox", {"metadata": {"labels": None}, "spec": damage})
    api.wait("Service", "sandbox", lambda s: s["spec"] == sound["spec"] and labels(s) == HASH)

    api.delete("Service", "sandbox")
    assert uid(api.wait("Service", "sandbox")) != uid(sound)


def test_unset_keeps_a_service_and_false_deletes_it(api):
    api.create(sandbox(service=True))
    api.wait_ready("Sandbox", "sandbox")

    edit(api, "Sandbox", "sandbox", service=None)
    kept = api.wait(
        "Sandbox", "sandbox", lambda s: condition(s, "Ready")["observedGeneration"] == 2
    )
    assert kept["status"]["service"] == name(api.get("Service", "sandbox"))

    edit(api, "Sandbox", "sandbox", service=False)
    without = api.wait("Sandbox", "sandbox", lambda s: "service" not in s["status"])
    assert said(without)[2] == "Pod is Ready"
    assert "serviceFQDN" not in without["status"]
    assert api.list("Service") == []


def test_a_volume_claim_becomes_a_pvc_and_displaces_its_namesake(api):
    entry = volume("data")
    entry["metadata"] |= {"labels": {"tier": "fast"}, "annotations": {"note": "kept"}}
    volumes = [{"name": "data", "emptyDir": {}}, {"name": "tmp", "emptyDir": {}}]
    pod = pod_template(volumes=volumes, automountServiceAccountToken=False)
    made = api.create(sandbox(podTemplate=pod, volumeClaimTemplates=[entry]))

    api.wait_ready("Sandbox", "sandbox")

    pvc = api.get("PersistentVolumeClaim", "data-sandbox")
    assert pvc["metadata"]["ownerReferences"] == [reference(made)]
    assert labels(pvc) == {"tier": "fast"} | HASH
    assert annotations(pvc)["note"] == "kept"
    assert pvc["spec"]["resources"] == entry["spec"]["resources"]
    assert api.get("Pod", "sandbox")["spec"]["volumes"] == [
        volumes[1],
        {"name": "data", "persistentVolumeClaim": {"claimName": "data-sandbox"}},
    ]
    for change in (None, [volume("other")]):
        with pytest.raises(ApiError, match="volumeClaimTemplates is immutable"):
            edit(api, "Sandbox", "sandbox", volumeClaimTemplates=change)


def test_deleting_a_sandbox_takes_its_children(api):
    api.create(sandbox(service=True, volumeClaimTemplates=[volume()]))
    api.wait_ready("Sandbox", "sandbox")

    api.delete("Sandbox", "sandbox")

    for kind in ("Pod", "Service", "PersistentVolumeClaim"):
        api.wait_list(kind, lambda found: not found)


def test_pod_metadata_is_kept_in_step_and_only_our_own_keys_are_removed(api):
    reserved = {A + "sandbox-name-hash": "forged", "extensions.agents.x-k8s.io/x": "y"}
    given = pod_template(
        labels={"b": "1", "a": "1"} | reserved,
        annotations={"note": "1", "opentelemetry.io/trace-context": "x"},
    )
    api.unchecked.create(sandbox(podTemplate=given, labels={A + "created-by": "someone"}))
    api.wait_ready("Sandbox", "sandbox")
    first = api.get("Pod", "sandbox")
    ours = HASH | {A + "created-by": "unknown"}
    ours["sandkeeper.io/sandbox-uid"] = first["metadata"]["ownerReferences"][0]["uid"]
    assert labels(first) == {"a": "1", "b": "1"} | ours
    assert annotations(first) == {
        "note": "1",
        A + "propagated-labels": "a,b",
        A + "propagated-annotations": "note",
        "sandkeeper.io/propagated-digests": "83dcefb7",
    }

    # As an injector would: labels of its own, and a spec that differs from the template's.
    injected = {"metadata": {"labels": {"mesh": "on"}, "annotations": {"mesh": "on"}}}
    api.patch("Pod", "sandbox", injected | {"spec": {"activeDeadlineSeconds": 9999}})
    change = {"labels": {"a": None, "b": "2", "c": "1"}, "annotations": {"note": None}}
    edit(api.unchecked, "Sandbox", "sandbox", podTemplate={"metadata": change})

    after = api.wait("Pod", "sandbox", lambda pod: "c" in labels(pod))
    assert uid(after) == uid(first)
    assert labels(after) == {"b": "2", "c": "1", "mesh": "on"} | ours
    assert annotations(after) == {
        "mesh": "on",
        A + "propagated-labels": "b,c",
        A + "propagated-annotations": "",
    }


def test_a_pod_stripped_of_its_labels_gets_them_back(api):
    api.create(sandbox(podTemplate=pod_template(labels={"a": "1"})))
    api.wait_ready("Sandbox", "sandbox")
    before = api.get("Pod", "sandbox")

    api.patch("Pod", "sandbox", {"metadata": {"labels": None}})

    after = api.wait("Pod", "sandbox", labels)
    assert (uid(after), labels(after)) == (uid(before), labels(before))


def selected(api, selector):
    query = ",".join(map("=".join, selector.items()))
    return [name(pod) for pod in api.list("Pod", labelSelector=query)]


def test_services_of_names_with_one_hash_select_only_their_own_pods(api, settle):
    assert name_hash("costarring") == name_hash("liquid") == "5e4daa9d"
    for twin in ("costarring", "liquid"):
        api.create(sandbox(twin, service=True))
        api.wait_ready("Sandbox", twin)
    settle()

    for twin in ("costarring", "liquid"):
        assert selected(api, api.get("Service", twin)["spec"]["selector"]) == [twin]


def test_pools_and_templates_with_one_hash_share_no_member_or_policy(api, settle):
    sizes = {"costarring": 1, "liquid": 2}
    for twin, size in sizes.items():
        api.create(template(twin))
        api.create(pool(twin, template=twin, replicas=size))
    api.wait_all_ready("Sandbox", 3)

    for twin in sizes:
        assert name(api.claim(f"{twin}-claim", pool=twin)).startswith(twin)
    api.wait_all_ready("Sandbox", 5)
    settle()

    for twin, size in sizes.items():
        assert api.get("SandboxWarmPool", twin)["status"]["replicas"] == size
        policy = api.get("NetworkPolicy", f"{twin}-network-policy")
        pods = selected(api, policy["spec"]["podSelector"]["matchLabels"])
        assert [pod.rpartition("-")[0] for pod in pods] == [twin] * (size + 1)


@pytest.mark.parametrize("odd", ["a" * 64, "3b1f-x", "a.b"], ids=["long", "digit", "dot"])
def test_a_name_that_no_service_can_have_is_refused_and_not_retried(api, audit, settle, odd):
    with pytest.raises(ApiError, match="cannot name a Service"):
        api.create(sandbox(odd, service=True))
    api.warm_pool(replicas=0, service=True)

    api.create(claim(odd))
    refused = wait_message(api, "SandboxClaim", odd, "is invalid: metadata.name")
    api.wait("Sandbox", odd, lambda found: dig(found, "status", "podIPs"))
    settle()
    audit.mark()
    settle()

    assert said(refused)[1] == "InvalidConfiguration"
    assert audit.writes(namespace=api.namespace) == []


def test_the_longest_names_work(api):
    long_pool, long_template, long_claim = "p" * 63, "t" * 200, "c" * 253
    api.create(template(long_template, service=True))
    api.create(pool(long_pool, template=long_template))
    api.wait_all_ready("Sandbox", 1)

    adopted = api.claim(long_claim, pool=long_pool)

    assert adopted["status"]["service"] == name(adopted)
    api.wait_event(long_claim, "SandboxAdopted")
