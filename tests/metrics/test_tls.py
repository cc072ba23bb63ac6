"""The metrics port over TLS, with real handshakes on loopback."""

import asyncio
import os
import ssl
from contextlib import AsyncExitStack

import pytest
import uvloop
from cryptography import x509

from sandkeeper.cli import controller as cli
from sandkeeper.controller.server import serve
from sandkeeper.dev.loopback import free_port
from tests.takeover.old_crds import write_certificate

pytestmark = pytest.mark.filterwarnings("ignore:ssl.TLSVersion")

V10, V12, V13 = ssl.TLSVersion.TLSv1, ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3
RSA_256 = "--tls-cipher-suites=TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,TLS_AES_128_GCM_SHA256"
EC_CHACHA = "--tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"


def with_server(flags, scrapes):
    """Serve metrics with these flags, and return what `scrapes(port)` returns."""
    port = free_port()
    words = [f"--metrics-bind-address=127.0.0.1:{port}", "--health-probe-bind-address=0", *flags]
    settings = cli._settings(vars(cli.parse(["--metrics-secure-serving", *words])))

    async def run():
        async with AsyncExitStack() as servers:
            await serve(servers, settings, lambda: True)
            return await scrapes(port)

    return uvloop.run(run())


def client(version=V13, ciphers="ALL", trusting=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = context.maximum_version = version
    context.set_ciphers(f"{ciphers}:@SECLEVEL=0")
    context.check_hostname = False
    if trusting:
        context.load_verify_locations(cadata=trusting)
    else:
        context.verify_mode = ssl.CERT_NONE
    return context


async def scrape(port, context):
    """Return the cipher suite of a scrape that succeeds, or None if the handshake fails."""
    try:
        reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=context)
    except OSError:
        return None
    suite = writer.get_extra_info("cipher")[0]
    writer.write(b"GET /metrics HTTP/1.0\r\n\r\n")
    assert b"python_info" in await reader.read()
    writer.close()
    return suite


@pytest.mark.parametrize(
    ("flags", "version", "offered", "agreed"),
    [
        ([], V13, "ALL", "TLS_AES_256_GCM_SHA384"),
        ([], V12, "ECDHE-RSA-AES128-GCM-SHA256", "ECDHE-RSA-AES128-GCM-SHA256"),
        ([], V12, "AES128-SHA", None),
        ([], V10, "ALL", None),
        (["--tls-min-version=VersionTLS10"], V10, "ECDHE-RSA-AES128-SHA", "ECDHE-RSA-AES128-SHA"),
        (["--tls-min-version=VersionTLS13"], V12, "ALL", None),
        ([RSA_256], V12, "ALL", "ECDHE-RSA-AES256-GCM-SHA384"),
        ([RSA_256], V12, "ECDHE-RSA-AES128-GCM-SHA256", None),
        ([EC_CHACHA], V12, "ALL", "ECDHE-ECDSA-CHACHA20-POLY1305"),
    ],
)
def test_the_version_and_the_ciphers_follow_the_flags(flags, version, offered, agreed):
    assert with_server(flags, lambda port: scrape(port, client(version, offered))) == agreed


def test_a_renewed_certificate_is_served_and_a_broken_one_is_not(tmp_path):
    def renew(at):
        write_certificate(tmp_path, x509.DNSName("metrics.example"))
        os.utime(tmp_path / "tls.crt", (at, at))
        return client(trusting=(tmp_path / "tls.crt").read_text())

    first = renew(1)

    async def scrapes(port):
        assert await scrape(port, first)
        second = renew(2)
        assert await scrape(port, second)
        assert not await scrape(port, first)
        (tmp_path / "tls.key").write_text("half written")
        assert await scrape(port, second)

    with_server([f"--metrics-cert-dir={tmp_path}"], scrapes)
