"""The webhook under load, under bad input, and while it is down."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from sandkeeper.dev.api import Api, ApiError
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.admission.messages import MAX_LINES
from sandkeeper.policies.objects import dig
from sandkeeper.policies.schemas import KINDS
from sandkeeper.policies.schemas.crds import crd
from sandkeeper.webhook.app import MAX_BODY_BYTES
from tests.support.audit import WEBHOOK
from tests.support.builders import claim, pod, policy, pool, sandbox, template, volume

REVIEWS = "sandkeeper_webhook_reviews_total"


def review(obj, namespace, uid="1", **changes):
    request = {
        "uid": uid,
        "kind": {"kind": obj["kind"]},
        "operation": "CREATE",
        "namespace": namespace,
        "userInfo": {"username": "someone"},
        "object": obj,
    }
    header = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    return header | {"request": request | changes}


def test_300_claims_with_a_ttl_all_pass_for_few_api_calls(api, audit):
    # The pool does not exist, so that this tests admission and starts no pods.
    api.create(policy(only=api.namespace, ttl={"maxSeconds": 3600}))
    claims = [claim(f"claim-{number}", ttl={"seconds": 3600}) for number in range(300)]
    audit.mark()

    with ThreadPoolExecutor(300) as threads:
        created = list(threads.map(api.create, claims))

    assert [each["spec"]["ttl"]["startPolicy"] for each in created] == ["onCreate"] * 300
    assert 0 < len(audit.reads(WEBHOOK, resource="sandboxpolicies")) < 100


def test_200_reviews_beside_idle_connections_cost_one_dry_run(api, audit, endpoint):
    client, tls = endpoint.client(), endpoint.tls()

    def ask(uid):
        body = review(sandbox(), api.namespace, uid)
        return client.request("POST", f"{endpoint.url}/validate?timeout=99s", json=body).json()

    uids = [str(number) for number in range(200)]
    with ExitStack() as idle, ThreadPoolExecutor(200) as threads:
        for _ in range(25):
            idle.enter_context(socket.create_connection(endpoint.address))
            connection = socket.create_connection(endpoint.address)
            idle.enter_context(tls.wrap_socket(connection, server_hostname="127.0.0.1"))
        answers = list(threads.map(ask, uids))

    assert [each["response"] for each in answers] == [{"uid": x, "allowed": True} for x in uids]
    assert len(audit.writes(WEBHOOK, resource="podtemplates", namespace=api.namespace)) == 1


def test_no_input_gives_a_500(api, endpoint):
    client, sound = endpoint.client(), review(claim(), api.namespace)
    not_reviews = [
        *({"body": text} for text in (b"", b"{", b"\xff", b"[]", b"null", b"[" * 100_000)),
        {"json": sound | {"apiVersion": "admission.k8s.io/v1beta1"}},
        {"json": sound | {"request": None}},
        {"json": review(claim(), api.namespace, uid=5)},
        {"json": review(claim(), api.namespace, object=[])},
        {"json": review(claim(), api.namespace, userInfo={})},
    ]
    allowed = [review(pod(), ""), review(claim(), "", operation="DELETE", object=None)]
    refused = [
        review(claim(), "", object={}),
        review(claim(ttl=5), "", oldObject={"metadata": {"generation": "x"}}),
    ]

    for url in (f"{endpoint.url}/mutate", f"{endpoint.url}/validate"):
        assert {client.request("POST", url, **each).status for each in not_reviews} == {400}
        assert client.request("GET", url).status == 405
        for body in allowed + refused:
            answer = client.request("POST", url, json=body).json()["response"]
            assert answer["allowed"] == (body in allowed)


def test_an_oversized_body_is_refused_unread(endpoint):
    head = f"POST /validate HTTP/1.1\r\nHost: x\r\nContent-Length: {MAX_BODY_BYTES + 1}\r\n\r\n"
    connection = socket.create_connection(endpoint.address, timeout=120)

    with endpoint.tls().wrap_socket(connection, server_hostname="127.0.0.1") as secure:
        secure.sendall(head.encode())

        assert secure.recv(12) == b"HTTP/1.1 413"


def test_a_long_list_of_faults_is_cut(api):
    with pytest.raises(ApiError) as refusal:
        api.create(claim(ttl={"seconds": 5}, env=[{"name": "A", "value": 1}] * 100))

    lines = refusal.value.message.splitlines()[1:]
    assert len(lines) == MAX_LINES + 1
    assert lines[-1].endswith("more")


def test_only_writes_with_something_to_check_reach_it(api, webhook):
    api.warm_pool(ttl={"seconds": 3600})
    before = webhook.metric(REVIEWS)
    from_sdk = {keys.CLIENT_REQUESTED_AT: "2027-01-04T18:00:00+00:00", keys.TRACE_CONTEXT: "{}"}

    bound = api.claim(
        annotations=from_sdk,
        labels={keys.CREATED_BY: "python-client"},
        lifecycle={"shutdownTime": "2099-01-01T00:00:00Z", "shutdownPolicy": "Delete"},
        additionalPodMetadata={"labels": {"sandbox.users.io/run": "1"}},
        readyTimeoutSeconds=600,
    )
    api.annotate("SandboxClaim", "claim", {keys.LAST_ACTIVITY: "1", "example.com/note": "x"})
    api.annotate("Sandbox", bound["metadata"]["name"], {keys.LAST_ACTIVITY: "1"})
    api.patch("SandboxWarmPool", "pool", {"spec": {"replicas": 0}}, "scale")
    assert webhook.metric(REVIEWS) == before

    for ttl in ({"seconds": 3600}, None):
        before = webhook.metric(REVIEWS)
        api.patch("SandboxClaim", "claim", {"spec": {"ttl": ttl}})
        assert webhook.metric(REVIEWS) > before


def test_a_newer_policy_blocks_no_unrelated_edit(api):
    held = claim(ttl={"seconds": 7200})
    held["metadata"]["finalizers"] = ["example.com/hold"]
    api.create(held)
    api.create(policy(only=api.namespace, ttl={"maxSeconds": 3600}))

    api.patch("SandboxClaim", "claim", {"spec": {"readyTimeoutSeconds": 600}})
    with pytest.raises(ApiError, match="7201 is over the 3600"):
        api.patch("SandboxClaim", "claim", {"spec": {"ttl": {"seconds": 7201}}})
    api.delete("SandboxClaim", "claim")
    api.patch("SandboxClaim", "claim", {"metadata": {"finalizers": None}})

    assert api.find("SandboxClaim", "claim") is None


def test_the_cluster_works_while_it_is_down(api, webhook):
    from_chart = {"sandkeeper.io/from-chart": "true"}
    api.create(sandbox("kept", volumeClaimTemplates=[volume()]))

    with webhook.stopped():
        with pytest.raises(ApiError, match="failed calling webhook"):
            api.create(claim(ttl={"seconds": 60}))
        api.create(pod())
        api.create(policy(labels=from_chart, only=api.namespace, ttl={"maxSeconds": 900}))
        api.create(template(labels=from_chart))
        api.create(pool(labels=from_chart))
        api.create(template("short", labels=from_chart, ttl={"seconds": 1}))
        api.create(pool("short", labels=from_chart, template="short", replicas=0))
        api.create(template("broken", labels=from_chart, podTemplate={"spec": {"containers": 5}}))
        api.create(pool("broken", labels=from_chart, template="broken"))

        served = api.claim()["metadata"]["name"]
        api.wait("Sandbox", served, lambda obj: dig(obj, "status", "ttl", "seconds") == 900)
        api.create(claim("expiring", pool="short"))
        api.wait_gone("SandboxClaim", "expiring")
        api.annotate("SandboxClaim", "claim", {keys.LAST_ACTIVITY: "now"})
        api.delete("Sandbox", "kept")

        for field in ({"seconds": 0}, {"seconds": "30m"}, {"shutdownAt": "2099-01-01T00:00:00Z"}):
            with pytest.raises(ApiError, match=r"is invalid.*ttl"):
                api.create(template("refused-by-the-crd", labels=from_chart, ttl=field))

    assert api.create(claim("later", ttl={"seconds": 60}))


def test_the_crds_alone_keep_volumes_immutable_and_ranges(api):
    api.create(sandbox("with", volumeClaimTemplates=[volume()]))
    api.create(sandbox("without"))
    immutable = "volumeClaimTemplates is immutable"

    for name, spec, message in [
        ("with", {"volumeClaimTemplates": [volume(size="2Gi")]}, immutable),
        ("with", {"volumeClaimTemplates": None}, immutable),
        ("without", {"volumeClaimTemplates": [volume()]}, immutable),
        ("without", {"activityProbe": {"http": {"port": 65536}}}, "65535"),
        ("without", {"activityProbe": {"http": {"port": "80"}}}, "should match"),
        ("without", {"ttl": {"startPolicy": "OnCreate"}}, "Unsupported value"),
    ]:
        with pytest.raises(ApiError, match=f"is invalid.*{message}"):
            api.unchecked.patch("Sandbox", name, {"spec": spec})
    with pytest.raises(ApiError, match=f"denied the request: \n.*{immutable}"):
        api.patch("Sandbox", "with", {"spec": {"volumeClaimTemplates": None}})


def test_it_follows_a_rotated_token(api, cluster, webhook):
    api.create(policy(only=api.namespace, ttl={"maxSeconds": 60}))
    with_old_token = Api(cluster.operator.kubeconfig("webhook"))

    def revoked():
        try:
            with_old_token.request("GET", "/api")
        except ApiError as error:
            return error.code == 401

    webhook.rotate_token()
    wait_for(revoked, "the old token to be refused")

    with pytest.raises(ApiError, match="61 is over the 60"):
        api.create(claim(ttl={"seconds": 61}))


@pytest.mark.parametrize("kind", KINDS)
def test_a_crd_is_stored_as_it_is_written(api, kind):
    written = crd(kind)

    stored = api.get("CustomResourceDefinition", written["metadata"]["name"])

    assert stored["spec"]["versions"] == written["spec"]["versions"]
