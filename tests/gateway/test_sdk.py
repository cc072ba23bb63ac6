"""What agent-sandbox's SDK is told by the gateway, and a backend's whole job under one role."""

import json
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from k8s_agent_sandbox import SandboxClient
from k8s_agent_sandbox.exceptions import SandboxRequestError
from k8s_agent_sandbox.models import (
    SandboxDirectConnectionConfig,
    SandboxdRouterTunnelConnectionConfig,
)
from kubernetes import client, config

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.gateway import tokens
from sandkeeper.policies.objects import name, uid
from sandkeeper.policies.times import format_time, parse_time
from tests.gateway.support import (
    DOMAIN,
    Server,
    account_token,
    bearer,
    pause,
    running_gateway,
    start,
    to,
)
from tests.support import workloads
from tests.support.builders import claim, pool, sandbox, template
from tests.support.together import outcomes, together  # noqa: F401

shared = {}


@pytest.fixture(scope="module", autouse=True)
def _shared(cluster):
    with running_gateway(cluster, "gateway-sdk", "--auth=token", f"--domain={DOMAIN}") as gateway:
        shared.update(cluster=cluster, gateway=gateway)
        yield


@contextmanager
def sdk(token, how=None, *, as_admin=True):
    """The SDK, which sends this token to the gateway and, unless `as_admin`, to the API server."""
    settings = client.Configuration()
    config.load_kube_config(str(shared["cluster"].kubeconfig), client_configuration=settings)
    if not as_admin:
        settings.cert_file = settings.key_file = settings.refresh_api_key_hook = None
        settings.api_key = dict.fromkeys(("authorization", "BearerToken"), f"Bearer {token}")
    direct = {"api_url": shared["gateway"].url, "extra_headers": bearer(token)}
    with client.ApiClient(settings) as kubernetes:
        yield SandboxClient(how or SandboxDirectConnectionConfig(**direct), api_client=kubernetes)


@contextmanager
def claimed(api, server, called="mine", *, sandboxd=False):
    """The SDK's handle for a claim whose pod runs at the server's IP."""
    api.warm_pool(0, podTemplate=workloads.played())
    api.create(claim(called))
    workloads.run(api, server, called)
    token = account_token(api, "sandkeeper-gateway-user")
    how = SandboxdRouterTunnelConnectionConfig(router_auth_token=token, rest_port=server.port)
    with sdk(token, how if sandboxd else None) as connected:
        handle = connected.get_sandbox(called, api.namespace)
        if sandboxd:  # simulated nodes have no port-forward, so the tunnel is a direct connection
            tunnel = handle.connector.strategy
            tunnel._connect = lambda: shared["gateway"].url
        yield handle


def refusal(action, *arguments, **options):
    with pytest.raises(SandboxRequestError) as raised:
        action(*arguments, **options)
    reply = raised.value.response
    return raised.value.status_code, reply.text if reply is not None else ""


@together
def test_a_slow_wake_leaves_the_command_half_its_time_or_says_that_it_did_not_run(api):
    with Server() as server, claimed(api, server) as handle:
        pause(api, "mine")
        began = time.monotonic()
        status, text = refusal(handle.commands.run, "true", timeout=20)

        assert 10 <= time.monotonic() - began < 18
        assert status == 504
        assert "The request was not delivered." in text


@together
def test_a_sandboxd_command_that_never_started_is_not_reported_as_timed_out(api):
    with Server() as server, claimed(api, server, sandboxd=True) as handle:
        pause(api, "mine")
        with pytest.raises(RuntimeError, match=r"UNAVAILABLE.*not delivered"):
            handle.commands.run("true", command_timeout=10)


@together
def test_a_deleted_sandbox_does_not_look_like_a_missing_file(api):
    with Server() as server, claimed(api, server, sandboxd=True) as handle:
        assert handle.files.exists("notes.txt")
        api.delete("SandboxClaim", "mine")

        assert refusal(wait_for, lambda: not handle.files.exists("notes.txt"))[0] == 502


@pytest.mark.parametrize("called", ["ada.lovelace", "a.b" * 84], ids=["dots", "long"])
@together
def test_every_name_is_reachable(api, called):
    with Server() as server, claimed(api, server, called) as handle:
        assert [handle.commands.run("hello").stdout for _ in range(3)] == ["hello"] * 3
        caller = bearer(account_token(api, "sandkeeper-gateway-user"))
        assert called in shared["gateway"].ask(to(api, called) | caller, "/hang-up").json["detail"]


@together
def test_an_error_says_what_the_sandbox_waits_for_or_which_port_is_closed(api):
    with Server(port=1234) as server, claimed(api, server) as handle:
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": format_time(0)}
        api.set_status("Pod", "mine", {"conditions": [ready]})
        status, text = refusal(handle.commands.run, "true", timeout=100)
        assert status == 502
        assert "port 8888" in text and "0.0.0.0" in text

        api.play_pod("mine", "ImagePullFailure")
        api.wait_reason("Sandbox", "mine", "DependenciesNotReady")
        status, text = refusal(handle.commands.run, "true", timeout=6)
        assert status == 504
        assert "ImagePullBackOff" in text


def link(api, token, **asked):
    body = json.dumps({"namespace": api.namespace, "sandbox": "sandbox"} | asked)
    return shared["gateway"].ask(bearer(token), "/links", "POST", body)


@together
def test_one_role_does_a_backends_whole_job(api):
    gateway, token = shared["gateway"], account_token(api, "sandkeeper-backend")
    api.create(template())
    api.create(pool("python3.12", replicas=0))

    with sdk(token, as_admin=False) as first, sdk(token, as_admin=False) as second:
        made = first.create_sandbox("python3.12", api.namespace)
        handle = second.get_sandbox(made.claim_name, api.namespace)
        with Server(handle.get_pod_ip()):
            assert handle.commands.run("hello").stdout == "hello"

            url = urlsplit(link(api, token, sandbox=handle.sandbox_id, path="/lab").json["url"])
            traded = gateway.ask({"Host": url.netloc}, f"{url.path}?{url.query}").headers
            cookie = {"Host": url.netloc, "Cookie": traded["Set-Cookie"].partition(";")[0]}
            assert gateway.ask(cookie, traded["Location"]).json["path"] == "/lab"

        def set_mode(mode):
            patch = {"spec": {"operatingMode": mode}}
            second.k8s_helper.patch_sandbox_claim(made.claim_name, api.namespace, patch)

        set_mode("Suspended")
        workloads.wait_paused(api, handle.sandbox_id)
        set_mode("Running")
        api.wait_ready("SandboxClaim", made.claim_name)
        with Server(handle.get_pod_ip()):
            assert handle.commands.run("again").stdout == "again"

        with pytest.raises(client.ApiException, match="Forbidden"):
            second.k8s_helper.core_v1_api.read_namespaced_secret(tokens.KEY_SECRET, api.namespace)
        handle.terminate()
        api.wait_gone("Sandbox", handle.sandbox_id)


@together
def test_a_link_opens_one_port_of_one_sandbox_for_a_bounded_time(api):
    gateway, backend = shared["gateway"], account_token(api, "sandkeeper-backend")
    with Server(port=3000) as server:
        start(api, server)
        api.create(sandbox("other"))
        user = account_token(api, "sandkeeper-gateway-user")
        assert link(api, user).status == 403
        assert link(api, "nonsense").status == 401
        assert link(api, backend, namespace="default").status == 403
        assert link(api, backend, sandbox="missing").status == 502
        assert api.list("Secret") == []

        before = int(time.time())
        made = link(api, backend, port=3000, seconds=600).json
        assert before <= parse_time(made["expires"]) - 600 <= time.time()

        def status(*target, **more):
            return gateway.ask(to(api, *target, **more) | bearer(made["token"])).status

        assert (status(Port=3000), status(), status("other", Port=3000)) == (200, 403, 403)
        assert link(api, made["token"], port=3000).status == 401
        assert "--max-link-seconds" in link(api, backend, seconds=86401).json["detail"]
        api.delete("Secret", tokens.KEY_SECRET)
        wait_for(lambda: status(Port=3000) == 401, "the link to end with its key")


@together
def test_no_link_is_made_to_a_member_that_somebody_else_will_get(api):
    api.warm_pool()
    (member,) = api.list("Sandbox")
    backend = account_token(api, "sandkeeper-backend")

    assert link(api, backend, sandbox=name(member)).status == 502
    api.claim()
    assert uid(member) in link(api, backend, sandbox=name(member)).json["url"]
