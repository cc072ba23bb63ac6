"""Trusting an older cluster's CA."""

import asyncio
import ssl
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError


def certificate(path, name, extension, issuer=None):
    """Write a certificate with no key identifiers, and its key. Return what signs with it."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer_name, signer = issuer or (subject, key)
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(
        issuer_name, subject, key.public_key(), 1, now - day, now + day
    )
    signed = builder.add_extension(extension, critical=True).sign(signer, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    path.write_bytes(signed.public_bytes(pem))
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.with_suffix(".key").write_bytes(secret)
    return subject, key


@pytest.fixture
def call(tmp_path, monkeypatch):
    """`call(ca, server_name)` asks a server on loopback whose CA is "old"."""
    is_ca = x509.BasicConstraints(ca=True, path_length=None)
    old = certificate(tmp_path / "old", "old", is_ca)
    certificate(tmp_path / "other", "other", is_ca)
    names = x509.SubjectAlternativeName([x509.DNSName("kubernetes")])
    certificate(tmp_path / "server", "server", names, old)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "server", tmp_path / "server.key")
    create = ssl.create_default_context

    def as_python_3_13(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    async def answer(_):
        return web.json_response({"reached": True})

    async def ask(ca, server_name):
        runner = web.ServerRunner(web.Server(answer))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=serving).start()
        cluster = {"server": f"https://127.0.0.1:{runner.addresses[0][1]}"}
        cluster |= {"certificate-authority": str(tmp_path / ca), "tls-server-name": server_name}
        config = {
            "current-context": "x",
            "contexts": [{"name": "x", "context": {"cluster": "x"}}],
            "clusters": [{"name": "x", "cluster": cluster}],
        }
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        try:
            async with Client(str(tmp_path / "kubeconfig"), max_in_flight=1) as client:
                return await client.request("GET", "/")
        finally:
            await runner.cleanup()

    monkeypatch.setattr(ssl, "create_default_context", as_python_3_13)
    return lambda *arguments: asyncio.run(ask(*arguments))


def test_a_ca_without_key_identifiers_is_accepted(call):
    assert call("old", "kubernetes") == {"reached": True}


@pytest.mark.parametrize(
    ("ca", "server_name", "error"),
    [("other", "kubernetes", "local issuer"), ("old", "elsewhere", "Hostname mismatch")],
)
def test_the_chain_and_the_host_name_are_still_verified(call, ca, server_name, error):
    with pytest.raises(ApiError, match=error):
        call(ca, server_name)
