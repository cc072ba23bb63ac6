"""With `auth: none` the gateway checks who connects, as no NetworkPolicy is enforced here."""

import pytest

from sandkeeper.dev.simulator.pods import any_ip
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import name
from tests.chart.rendering import pod_spec, render
from tests.gateway.support import Server, running_gateway, start, to
from tests.support import workloads


@pytest.fixture
def as_installed(cluster, api):
    """Runs a gateway with the chart's arguments and rights for these peers."""

    def run(peers):
        objects = render({"gateway": {"enabled": True, "auth": "none", "peers": peers}})
        for obj in objects:
            if name(obj) == "sandkeeper-gateway-peers":
                api.apply(obj)
        arguments = pod_spec(objects, "sandkeeper-gateway")["containers"][0]["args"]
        flags = [each for each in arguments if each.startswith("--peers=")]
        return running_gateway(cluster, "gateway-peers", "--workers=1", *flags)

    return run


def pod_at(api, called, **labels):
    """Return the IP of a new running pod."""
    pod = workloads.played()
    pod["metadata"] |= {"name": called, "labels": labels}
    api.create({"apiVersion": "v1", "kind": "Pod", **pod})
    return api.play_pod(called, ip=any_ip())["status"]["podIP"]


def test_with_no_peers_only_the_tunnel_gets_in(api, as_installed):
    with as_installed([]) as gateway, Server() as server:
        start(api, server)
        assert [gateway.ask(to(api)).status for _ in range(3)] == [200] * 3

        refused = gateway.ask(to(api), "/stranger", source=any_ip())

        assert refused.status == 403
        assert "gateway.peers" in refused.json["detail"]
        assert "/stranger" not in server.paths


def test_it_serves_its_peers_and_nobody_else(api, new_namespace, as_installed):
    ours = new_namespace({"team": api.namespace})
    backends = {
        "namespaceSelector": {"matchLabels": {"team": api.namespace}},
        "podSelector": {"matchLabels": {"app": "backend"}},
    }
    block = {"ipBlock": {"cidr": "127.0.1.0/24", "except": ["127.0.1.128/25"]}}
    with as_installed([backends, block]) as gateway, Server() as server:
        start(api, server)

        def status(source):
            return gateway.ask(to(api), source=source).status

        backend = pod_at(ours, "backend", app="backend")
        assert status(backend) == status("127.0.1.1") == status("127.0.0.1") == 200
        assert status(pod_at(api, "elsewhere", app="backend")) == status("127.0.1.200") == 403

        ours.play_pod("backend", "Succeeded")  # its address may now be anybody's
        wait_for(lambda: status(backend) == 403, "the address to be refused")
