"""The field `runtime` against the API server, with the pod's runtime as a local process."""

import asyncio
import json
from contextlib import contextmanager

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.dev.operator import NAMESPACE
from sandkeeper.dev.simulator.pods import any_ip
from sandkeeper.dev.simulator.runtimes import Runtimes
from sandkeeper.policies import runtime
from sandkeeper.runtime import contract
from tests.gateway.support import Server, Team, account_token, bearer, running_gateway, to
from tests.runtime.support import e2b_client
from tests.support import builders, workloads

pytestmark = pytest.mark.xdist_group("runtime-in-cluster")
PORT = 3000  # of a server of the sandbox's own
KEY = "sandkeeper-runtime-key"
ECHO = "/execute", "POST", json.dumps({"command": "echo ran"})


@contextmanager
def served(api, folder, name="box"):
    """A Sandbox whose pod has a running runtime. Yields the pod's IP."""
    api.create(builders.sandbox(name, podTemplate=workloads.played(), runtime={}))
    pod, ip, runtimes = api.wait("Pod", name), any_ip(), Runtimes(folder)

    async def stop():
        runtimes.stop(pod)

    try:
        assert asyncio.run(runtimes.start(pod, ip))
        api.play_pod(name, ip=ip)
        yield ip
    finally:
        asyncio.run(stop())


def test_the_gateway_adds_the_secret_only_for_a_credential_as_strong_as_a_shell(
    cluster, api, tmp_path
):
    with (
        running_gateway(cluster, "tokens", "--auth=token") as gateway,
        Server() as other,
        served(api, tmp_path) as ip,
        Server(ip, PORT),
    ):
        team = Team(api, other)
        credentials = {
            "kubernetes": account_token(api, "sandkeeper-gateway-user"),
            "whole-sandbox": team.token("box"),
            "this-port": team.token("box", port=8888),
            "another-port": team.token("box", port=PORT),
            "another-sandbox": team.token(),
        }
        statuses = {
            kind: gateway.ask(to(api, "box") | bearer(token), *ECHO).status
            for kind, token in credentials.items()
        }
        forged = bearer(credentials["kubernetes"]) | {contract.SECRET_HEADER: "forged"}
        seen = gateway.ask(to(api, "box", Port=PORT) | forged).json["headers"]

    assert list(statuses.values()) == [200, 200, 403, 403, 403]
    assert not {"authorization", contract.SECRET_HEADER.lower()} & set(map(str.lower, seen))


def test_a_named_user_reaches_the_runtime_through_the_gateway(cluster, api, tmp_path):
    with running_gateway(cluster, "open") as gateway, served(api, tmp_path):
        commands = e2b_client(gateway.url, to(api, "box", Port=contract.PORT)).commands

        assert commands.run("echo ran").stdout == "ran\n"
        with pytest.raises(Exception, match='has no "no-such-user"'):
            commands.run("true", user="no-such-user")


def test_a_lost_key_is_named_and_new_pods_get_another(cluster, api, tmp_path):
    with served(api, tmp_path, "old"):
        api.within(NAMESPACE).delete("Secret", KEY)
        with served(api, tmp_path, "new"), running_gateway(cluster, "later") as gateway:
            old, new = (gateway.ask(to(api, name), *ECHO) for name in ("old", "new"))

    assert (old.status, KEY in old.json["detail"]) == (502, True)
    assert new.json["stdout"] == "ran\n"


def test_a_pool_meets_restricted_and_a_plain_claim_needs_no_exec(new_namespace, audit, settle):
    api = new_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    security = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    pod = builders.pod_template(container={"securityContext": security})
    api.warm_pool(replicas=1, podTemplate=pod, runtime={})
    settle()
    audit.mark()

    bound = api.claim("mine")

    assert "claimSetup" not in bound["spec"]
    assert audit.entries(resource="pods/exec") == []
    (policy,) = api.list("NetworkPolicy")
    assert policy["spec"]["ingress"][-1]["ports"] == [{"port": contract.PORT, "protocol": "TCP"}]


def test_a_claim_with_a_variable_that_is_too_large_is_refused(api):
    api.warm_pool(replicas=1, runtime={}, envVarsInjectionPolicy="Allowed")

    api.unchecked.create(builders.claim("large", env=[{"name": "A", "value": "x" * 140_000}]))

    refused = api.wait_reason("SandboxClaim", "large", "InvalidConfiguration")
    assert "spec.env[0].value" in json.dumps(refused["status"])


@pytest.mark.parametrize(
    ("given", "container", "pod", "complaint"),
    [
        ({"container": "absent"}, {}, {}, "spec.runtime.container"),
        ({"directory": "relative"}, {}, {}, "spec.runtime.directory"),
        ({"directory": "/proc/a"}, {}, {}, "is in /proc"),
        ({}, {"command": None, "args": ["a"]}, {}, r"containers\[0\].args"),
        ({}, {}, {"hostNetwork": True}, "hostNetwork"),
        ({}, {}, {"volumes": [{"name": runtime.SEEDER, "emptyDir": {}}]}, "rename yours"),
        (
            {},
            {"volumeMounts": [{"name": "a", "mountPath": "/home", "readOnly": True}]},
            {"volumes": [{"name": "a", "emptyDir": {}}]},
            "read-only mount",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_webhook_names_the_field(api, given, container, pod, complaint):
    made = builders.sandbox(
        podTemplate=builders.pod_template(container=container, **pod), runtime=given
    )

    with pytest.raises(ApiError, match=complaint) as refused:
        api.create(made)

    assert "claimSetup" not in refused.value.message
