"""A Sandbox's Service and volumes, and its Pod's metadata."""

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.keys import name_hash
from sandkeeper.policies.objects import annotations, dig, labels, name, uid
from tests.core.steps import A, edit, members, reference, said, wait_message
from tests.support import roles
from tests.support.builders import claim, pod_template, pool, sandbox, steer, template, volume
from tests.support.objects import condition, owner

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
        "karpenter.sh/do-not-disrupt": "true",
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
        "karpenter.sh/do-not-disrupt": "true",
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


def test_a_pod_stays_in_its_network_policy_when_a_tenant_orphans_its_sandbox(api, settle):
    api.warm_pool()
    tenant = roles.tenant(api)
    tenant.create(claim())
    bound = name(api.sandbox_of("claim"))
    api.wait_all_ready("Sandbox", 2)
    everyone = sorted([bound, *members(api)])
    selector = api.get("NetworkPolicy", "template-network-policy")["spec"]["podSelector"]

    with api.record("Pod") as seen:
        tenant.delete("SandboxClaim", "claim", propagationPolicy="Orphan")
        api.delete("SandboxWarmPool", "pool", propagationPolicy="Orphan")
        api.wait_list("Sandbox", lambda found: not any(map(owner, found)))
        settle()
        assert selected(api, selector["matchLabels"]) == everyone
        for old in api.list("Pod"):
            api.delete("Pod", name(old))
            api.wait("Pod", name(old), lambda new, old=old: uid(new) != uid(old))

    assert selected(api, selector["matchLabels"]) == everyone
    assert all(selector["matchLabels"].items() <= labels(state).items() for state in seen.states())
    assert A + "claim-uid" not in labels(api.get("Pod", bound))


def test_a_pod_names_its_claim_even_if_it_started_without_those_keys(api):
    api.warm_pool()
    warm, cold = api.claim("warm"), api.claim("cold", pool=cold_pool(api))

    for claim_name, pod_name in (("warm", name(warm)), ("cold", name(cold))):
        expected = uid(api.get("SandboxClaim", claim_name)), claim_name

        def names_it(pod, expected=expected):
            return (
                labels(pod).get(A + "claim-uid"),
                annotations(pod).get(A + "claim-name"),
            ) == expected

        before = api.wait("Pod", pod_name, names_it)
        bare = {"labels": {A + "claim-uid": None}, "annotations": {A + "claim-name": None}}
        api.patch("Pod", pod_name, {"metadata": bare})
        assert uid(api.wait("Pod", pod_name, names_it)) == uid(before)


def cold_pool(api):
    return name(api.create(pool("empty", replicas=0)))


def test_an_annotation_that_an_injector_changed_stays_until_the_claim_changes_it(api, settle):
    port = "prometheus.io/port"
    api.warm_pool(replicas=0, podTemplate=pod_template(annotations=steer("Manual")))
    api.create(claim(additionalPodMetadata={"annotations": {port: "8080"}}))
    api.wait("Pod", "claim")

    api.annotate("Pod", "claim", {port: "15020"})
    api.play_pod("claim")
    api.wait_ready("SandboxClaim", "claim")
    edit(api, "SandboxClaim", "claim", additionalPodMetadata={"annotations": {"other": "1"}})
    api.wait("Pod", "claim", lambda pod: "other" in annotations(pod))
    settle()
    assert annotations(api.get("Pod", "claim"))[port] == "15020"

    edit(api, "SandboxClaim", "claim", additionalPodMetadata={"annotations": {port: "9090"}})
    api.wait("Pod", "claim", lambda pod: annotations(pod)[port] == "9090")


def is_accepted(client, obj):
    try:
        return bool(client.create(obj, dryRun="All"))
    except ApiError:
        return False


def store_under_an_older_crd(api, obj, rule):
    """Create the object while the CRD lacks a rule, given by its path in the schema."""
    crd = "CustomResourceDefinition", "sandboxes.agents.x-k8s.io"
    versions = api.get(*crd)["spec"]["versions"]
    api.patch(*crd, [{"op": "remove", "path": f"/spec/versions/0/schema/openAPIV3Schema/{rule}"}])
    try:
        wait_for(lambda: is_accepted(api.unchecked, obj), "the older CRD to apply")
        api.unchecked.create(obj)
    finally:
        api.patch(*crd, {"spec": {"versions": versions}})
    other = obj | {"metadata": {"name": "x" + name(obj)}}
    wait_for(lambda: not is_accepted(api.unchecked, other), "the CRD to apply again")


def test_a_new_sandbox_has_at_most_128_volumes_and_a_stored_one_stays_writable(api):
    volumes = [volume(f"v{n}") for n in range(129)]
    # It has expired, so that none of its volumes is created.
    large = sandbox(volumeClaimTemplates=volumes, shutdownTime="2020-01-01T00:00:00Z")

    assert is_accepted(api, sandbox(volumeClaimTemplates=volumes[:128]))
    for client in (api, api.unchecked):
        with pytest.raises(ApiError, match=r"volumeClaimTemplates.*128"):
            client.create(large)

    store_under_an_older_crd(api, large, "properties/spec/properties/volumeClaimTemplates/maxItems")
    edit(api, "Sandbox", "sandbox", operatingMode="Suspended")
    api.wait("Sandbox", "sandbox", lambda s: dig(condition(s, "Ready"), "observedGeneration") == 2)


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
    refused = wait_message(api, "SandboxClaim", odd, "metadata.name: ")
    if len(odd) <= 63:  # the CRD refuses a longer name, so that claim gets no Sandbox
        api.wait("Sandbox", odd, lambda found: dig(found, "status", "podIPs"))
    settle()
    audit.mark()
    settle()

    assert said(refused)[1] == "InvalidConfiguration"
    assert audit.writes(namespace=api.namespace) == []


def test_a_stored_sandbox_with_a_service_and_too_long_a_name_stays_writable(api):
    long = "a" * 64
    api.create(sandbox("b" * 64))
    with pytest.raises(ApiError, match="over 63 characters"):
        edit(api.unchecked, "Sandbox", "b" * 64, service=True)

    store_under_an_older_crd(api, sandbox(long, service=True), "x-kubernetes-validations")

    api.wait_reason("Sandbox", long, "InvalidConfiguration")
    edit(api, "Sandbox", long, operatingMode="Suspended")
    api.wait_reason("Sandbox", long, "PodTerminated", "Suspended")


def test_the_longest_names_work(api):
    long_pool, long_template, long_claim = "p" * 63, "t" * 200, "c" * 253
    api.create(template(long_template, service=True))
    api.create(pool(long_pool, template=long_template))
    api.wait_all_ready("Sandbox", 1)

    adopted = api.claim(long_claim, pool=long_pool)

    assert adopted["status"]["service"] == name(adopted)
    api.wait_event(long_claim, "SandboxAdopted")
