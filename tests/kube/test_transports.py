"""One table of proxies and TLS settings, which the clients of all three programs must pass."""

import asyncio
import base64
import os
import socket
import ssl
from ipaddress import ip_address

import pytest
from cryptography import x509

from sandkeeper.kube import credentials, proxies
from sandkeeper.kube.blocking import BlockingClient
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError
from sandkeeper.verbs.cluster import Cluster
from tests.kube import servers

# Both are reserved for examples. `only_loopback` leads them to the test's own server.
NAME, ADDRESS = "api.cluster.test", "192.0.2.10"
PROXY = "http://127.0.0.1:{proxy}"
LOGIN, WITH_LOGIN = "me:p@ss/word", "http://me:p%40ss%2Fword@127.0.0.1:{proxy}"
INSECURE = {"certificate-authority": "", "insecure-skip-tls-verify": True}
ELSEWHERE = "other.cluster.test"  # a name that the server's certificate lacks


def controller(kubeconfig):
    async def ask():
        async with Client(str(kubeconfig), max_in_flight=1) as client:
            return await client.request("GET", "/version")

    return asyncio.run(ask())


def webhook(kubeconfig):
    source = credentials.for_server(kubeconfig)
    return BlockingClient(source, user_agent="test", timeout=60, resend_writes=True).get("/version")


def command(kubeconfig):
    return Cluster(kubeconfig, None, None).get("/version")


each_program = pytest.mark.parametrize("program", [controller, webhook, command])


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Every name resolves to loopback and every connection goes there, whatever its address."""
    resolve, connect = socket.getaddrinfo, socket.socket.connect
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))
    monkeypatch.setattr(socket.socket, "connect", lambda s, to: connect(s, ("127.0.0.1", to[1])))
    for variable in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)


@pytest.fixture(autouse=True)
def as_python_3_13(monkeypatch):
    """Its default is to refuse a CA with no key identifiers, such as the one in every case here."""
    create = ssl.create_default_context

    def strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


@pytest.fixture
def route(tmp_path, monkeypatch):
    """`route(program, …)` makes a request, and returns "proxy" or "direct"."""
    old = servers.certificate(tmp_path / "old-ca", servers.IS_CA)
    servers.certificate(tmp_path / "other-ca", servers.IS_CA)
    names = [x509.DNSName(NAME), *(x509.IPAddress(ip_address(a)) for a in (ADDRESS, "127.0.0.1"))]
    servers.certificate(tmp_path / "server", x509.SubjectAlternativeName(names), old)

    def request(program, host, settings, login=""):
        with (
            servers.serving(servers.Answering, tmp_path / "server") as server,
            servers.serving(servers.Tunnelling, target=server.server_address, login=login) as proxy,
        ):
            ports = {"server": server.server_port, "proxy": proxy.server_port}
            cluster = {"server": f"https://{host}:{server.server_port}"}
            cluster["certificate-authority"] = "old-ca"
            for key, value in settings.items():
                filled = value.format(**ports) if isinstance(value, str) else value
                if key.lower().endswith("_proxy"):
                    monkeypatch.setenv(key, filled)
                else:
                    cluster[key] = filled
            assert program(servers.write_kubeconfig(tmp_path / "config", cluster))["reached"]
        [headers] = server.seen
        assert headers["Authorization"] == "Bearer the-token"
        assert "Proxy-Authorization" not in headers
        return "proxy" if proxy.seen else "direct"

    return request


@each_program
@pytest.mark.parametrize(
    ("host", "settings", "expected"),
    [
        (NAME, {}, "direct"),
        (NAME, {"HTTPS_PROXY": PROXY}, "proxy"),
        (NAME, {"https_proxy": "127.0.0.1:{proxy}"}, "proxy"),
        (NAME, {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, "direct"),
        (NAME, {"HTTPS_PROXY": PROXY, "NO_PROXY": f"example.test, {NAME}"}, "direct"),
        (NAME, {"HTTPS_PROXY": PROXY, "no_proxy": "*.cluster.test"}, "direct"),
        (ADDRESS, {"HTTPS_PROXY": PROXY, "NO_PROXY": "10.0.0.0/8,192.0.2.0/24"}, "direct"),
        (ADDRESS, {"HTTPS_PROXY": PROXY, "NO_PROXY": "192.0.2.128/25"}, "proxy"),
        ("127.0.0.1", {"HTTPS_PROXY": PROXY}, "direct"),
        ("127.0.0.1", {"proxy-url": PROXY}, "proxy"),
        (NAME, {"proxy-url": PROXY, "NO_PROXY": "*"}, "proxy"),
        (NAME, {"proxy-url": "", "HTTPS_PROXY": PROXY}, "proxy"),
        (ELSEWHERE, INSECURE, "direct"),
        (ELSEWHERE, INSECURE | {"proxy-url": PROXY}, "proxy"),
        (ELSEWHERE, {"tls-server-name": NAME}, "direct"),
        (ELSEWHERE, {"tls-server-name": NAME, "proxy-url": PROXY}, "proxy"),
    ],
)
def test_it_reaches_the_server_by_the_route_that_was_set(route, program, host, settings, expected):
    assert route(program, host, settings) == expected


@each_program
@pytest.mark.parametrize("setting", ["proxy-url", "HTTPS_PROXY"])
def test_it_logs_in_to_the_proxy(route, program, setting):
    assert route(program, NAME, {setting: WITH_LOGIN}, LOGIN) == "proxy"


@each_program
def test_a_proxys_refusal_is_reported_without_the_password(route, program):
    with pytest.raises(ApiError, match="407") as caught:
        route(program, NAME, {"proxy-url": WITH_LOGIN}, "me:another")

    for secret in ("p@ss", "p%40ss", base64.b64encode(LOGIN.encode()).decode(), "the-token"):
        assert secret not in str(caught.value)


@each_program
@pytest.mark.parametrize(
    ("host", "settings", "error"),
    [
        (NAME, {"certificate-authority": "other-ca"}, "local issuer"),
        (NAME, {"certificate-authority": "other-ca", "proxy-url": PROXY}, "local issuer"),
        (NAME, INSECURE | {"insecure-skip-tls-verify": False}, "local issuer"),
        (ELSEWHERE, {}, "Hostname mismatch"),
        (NAME, {"tls-server-name": ELSEWHERE}, "Hostname mismatch"),
    ],
)
def test_the_chain_and_the_host_name_are_verified(route, program, host, settings, error):
    with pytest.raises(ApiError, match=error):
        route(program, host, settings)


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("api.example.com", "example.com", True),
        ("api.example.com", "EXAMPLE.com:443", True),
        ("api.example.com:6443", "example.com:443", False),
        ("api.example.com", "ample.com", False),
        ("example.com", ".example.com", False),
        ("example.com.", ",", False),
        ("example.com", "*", True),
        ("10.96.0.1", "10.96.0.1:443", True),
        ("10.96.0.1", "fd00::/8,.svc", False),
        ("[fd00::1]:443", "fd00::/8", True),
        ("[fd00::1]:443", "[fd00::1]:443", True),
        ("[::1]:6443", "", True),
        ("localhost:6443", "", True),
    ],
)
def test_what_no_proxy_covers(server, no_proxy, direct):
    environment = {"HTTPS_PROXY": "http://upper", "https_proxy": "lower", "NO_PROXY": no_proxy}

    chosen = proxies.from_environment(f"https://{server}", environment)

    assert chosen == (None if direct else "http://upper")
