"""What a sandbox can and cannot reach, where NetworkPolicies are enforced.

Every address here is inside the cluster's own namespaces.
"""

import pytest
import urllib3

from sandkeeper.dev import real
from sandkeeper.dev.waiting import TIMEOUT, WaitTimeout, wait_for
from sandkeeper.policies.objects import dig, name
from tests.real.site import pod_template
from tests.support import builders

pytestmark = pytest.mark.real

NAMESPACE, PORT, PROBED_PORT = "network", 8888, 7070
SERVE = f"""
echo '{{"idle": 0}}' >/data/state
httpd -p {PROBED_PORT} -h /data && exec httpd -f -p {PORT} -h /data
"""
DNS = {"ports": [{"port": 53, "protocol": "UDP"}]}
FRIEND = [{"podSelector": {"matchLabels": {"role": "friend"}}}]
NOBODY = {"matchLabels": {"role": "nobody"}}
TEMPLATES = {
    "default": {},
    "probed": {
        "activityProbe": {
            "probeIntervalSeconds": 6,
            "http": {"port": PROBED_PORT, "path": "/state", "idleSeconds": "/idle"},
        },
        "claimSetup": {"script": "#!/bin/sh\necho done >/data/setup\n"},
    },
    "own-rules": {
        "networkPolicy": {"ingress": [{"from": FRIEND}], "egress": [{"to": FRIEND}, DNS]}
    },
    "unmanaged": {"networkPolicyManagement": "Unmanaged", "service": True},
}
# Traffic within a node and between nodes meets different rules, so each has a plain pod.
PLAIN_PODS = {"friend": "node-1", "stranger": "node-2"}
# What has no NetworkPolicy of its own.
OPEN = {*PLAIN_PODS, "unmanaged", "a Service", "the API server", "DNS", "node-1", "node-2"}


def server(**options):
    container = {
        "command": ["sh", "-c", SERVE],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1},
    }
    return pod_template(container, volumes=[{"name": "data", "emptyDir": {}}], **options)


@pytest.fixture(scope="module")
def api(site):
    """A claim of each template, a second one of the default, and the plain pods."""
    site.first_install(4)
    inside = site.namespace(NAMESPACE)
    # Without this, sandboxes under the default rules would be given public name servers.
    cluster_dns = {"dnsPolicy": "ClusterFirst"}
    for called, fields in TEMPLATES.items():
        inside.create(builders.template(called, podTemplate=server(**cluster_dns), **fields))
        inside.create(builders.pool(called, template=called, replicas=0))
        inside.create(builders.claim(called, pool=called))
    inside.create(builders.claim("sibling", pool="default"))
    for called, node in PLAIN_PODS.items():
        pod = builders.pod(called, labels={"role": called})
        inside.create(pod | {"spec": server(nodeName=node)["spec"]})
    service = {"selector": {"role": "stranger"}, "ports": [{"port": PORT}]}
    inside.create(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": service}
    )
    inside.wait_all_ready("SandboxClaim", len(TEMPLATES) + 1)
    inside.wait_all_ready("Pod", len(TEMPLATES) + 1 + len(PLAIN_PODS))
    yield inside
    site.api.delete("Namespace", NAMESPACE)
    site.api.wait_gone("Namespace", NAMESPACE)


@pytest.fixture(scope="module")
def pods(api):
    """The name of each pod, by its claim's name or its own."""
    claimed = {name(claim): name(api.sandbox_of(name(claim))) for claim in api.list("SandboxClaim")}
    return claimed | {called: called for called in PLAIN_PODS}


@pytest.fixture(scope="module")
def attempts(site, api, pods):
    """For each target, a command that succeeds if it is reached."""

    def cluster_ip(namespace, service):
        return api.within(namespace).get("Service", service)["spec"]["clusterIP"]

    places = {
        called: (api.get("Pod", pod)["status"]["podIP"], PORT) for called, pod in pods.items()
    }
    places |= {
        "the probe's port": (places["probed"][0], PROBED_PORT),
        "a Service": (cluster_ip(NAMESPACE, "web"), PORT),
        "the API server": (cluster_ip("default", "kubernetes"), 443),
        "the gateway": (cluster_ip(site.gateway.namespace, "sandbox-router-svc"), 8080),
    }
    for node in api.list("Node"):
        places[name(node)] = (node["status"]["addresses"][0]["address"], 10250)
    found = {target: f"nc -w 3 {host} {port} -e true" for target, (host, port) in places.items()}
    return found | {"DNS": "timeout 3 nslookup -type=a kubernetes.default.svc.cluster.local"}


@pytest.fixture
def assert_reaches(site, api, pods, attempts):
    def check(source, expected):
        others = {target: command for target, command in attempts.items() if target != source}
        tries = [f'{command} >/dev/null && echo "{target}" &' for target, command in others.items()]
        seen = []

        def settled():
            output = site.exec(
                api, pods.get(source, source), "sh", "-c", "\n".join([*tries, "wait"])
            )
            seen.append(set(output.splitlines()))
            return seen[-2:] == [expected - {source}] * 2

        try:
            wait_for(settled)  # an enforcer learns of a new pod a moment after it has started
        except WaitTimeout:
            pytest.fail(f"{source} reaches {sorted(seen[-1])}, and not just {sorted(expected)}")

    return check


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        pytest.param("unmanaged", OPEN, id="an-unmanaged-sandbox-is-open"),
        pytest.param("default", set(), id="the-default-rules-close-the-whole-cluster"),
        pytest.param("probed", {"the probe's port"}, id="a-probe-opens-no-way-out"),
        pytest.param("own-rules", {"friend", "DNS"}, id="own-rules-let-out-what-they-name"),
        pytest.param("friend", OPEN | {"own-rules"}, id="own-rules-let-in-what-they-name"),
        pytest.param("stranger", OPEN, id="other-pods-reach-no-managed-sandbox"),
    ],
)
def test_what_a_pod_reaches(assert_reaches, source, expected):
    assert_reaches(source, expected)


def test_it_is_the_enforcer_that_closes_the_rest(site, assert_reaches, attempts):
    with site.unenforced():
        assert_reaches("default", set(attempts))

    assert_reaches("default", set())


def test_the_gateway_a_setup_and_a_probe_get_through(site, api, pods):
    url = f"{real.gateway_url(site.cluster.folder)}/setup"
    headers = {"X-Sandbox-ID": pods["probed"], "X-Sandbox-Namespace": NAMESPACE}

    reply = urllib3.request("GET", url, headers=headers, timeout=TIMEOUT)

    assert (reply.status, reply.data) == (200, b"done\n")
    result = ("status", "activity", "lastProbe", "result")
    api.wait("Sandbox", pods["probed"], lambda found: dig(found, *result) == "Success")


def test_a_sandboxs_service_name_leads_to_its_pod(site, api, pods):
    host = api.get("Sandbox", pods["unmanaged"])["status"]["serviceFQDN"]
    site.exec(api, pods["unmanaged"], "sh", "-c", "hostname >/data/name")

    def fetch():
        return site.exec(api, "friend", "sh", "-c", f"wget -qO- {host}:{PORT}/name || true")

    assert wait_for(fetch, f"{host} to answer") == f"{pods['unmanaged']}\n"


def test_no_pod_starts_without_its_policy_and_the_first_is_isolated(
    site, api, pods, assert_reaches
):
    block = {"cidr": "10.244.0.0/24", "except": ["10.96.0.0/24"]}
    mistyped = {"egress": [{"to": [{"ipBlock": block}]}]}
    api.unchecked.create(builders.template("late", podTemplate=server(), networkPolicy=mistyped))
    foreign = {"metadata": {"name": "late-network-policy"}, "spec": {"podSelector": NOBODY}}
    api.create(builders.pool("late", template="late", replicas=0))
    api.create(builders.claim("late", pool="late"))
    api.wait_reason("SandboxClaim", "late", "InvalidConfiguration")

    api.create({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"} | foreign)
    api.patch("SandboxTemplate", "late", {"spec": {"networkPolicy": {"egress": [DNS]}}})
    api.wait_reason("SandboxClaim", "late", "NetworkPolicyNotReady")
    assert {name(pod) for pod in api.list("Pod")} == set(pods.values())

    api.delete("NetworkPolicy", "late-network-policy")
    api.wait_ready("SandboxClaim", "late")
    assert_reaches(name(api.sandbox_of("late")), {"DNS"})


def test_helm_test_fails_with_the_cause_where_policies_are_not_enforced(site, api):
    with site.unenforced():
        done = site.helm(3, "test", check=False)

    assert done.returncode != 0
    assert "NetworkPolicies are not enforced: a pod reached" in done.stdout + done.stderr
    site.wait_helm_test_gone()
