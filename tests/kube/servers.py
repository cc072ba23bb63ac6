"""A TLS server and an HTTP proxy on loopback, for testing how the clients connect."""

import base64
import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

IS_CA = x509.BasicConstraints(ca=True, path_length=None)


def certificate(path, extension, issuer=None):
    """Write a certificate with no key identifiers, and its key. Return what signs with it."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.name)])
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


def write_kubeconfig(path, cluster):
    config = {
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "x", "user": "x"}}],
        "clusters": [{"name": "x", "cluster": cluster}],
        "users": [{"name": "x", "user": {"token": "the-token"}}],
    }
    path.write_text(yaml.safe_dump(config))
    return path


class _Quiet(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Answering(_Quiet):
    """Gives each status and Retry-After in `server.refusals` once, and then answers 200."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self.headers)
        code, retry_after = self.server.refusals.pop(0) if self.server.refusals else (200, None)
        body = b'{"reached": true}' if code == 200 else b'{"message": "slow down"}'
        self.send_response(code)
        if retry_after:
            self.send_header("Retry-After", retry_after)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


class Tunnelling(_Quiet):
    """Joins every CONNECT to `server.target`, if the client gives `server.login` or none is set."""

    def do_CONNECT(self):
        self.server.seen.append(self.path)
        given = self.headers.get("Proxy-Authorization", "").removeprefix("Basic ")
        allowed = base64.b64decode(given).decode() == self.server.login
        self.send_response(200 if allowed else 407)
        self.end_headers()
        if not allowed:
            return
        with socket.create_connection(self.server.target) as far, suppress(OSError):
            other = {far: self.connection, self.connection: far}
            while data := (near := select.select(list(other), [], [])[0][0]).recv(65536):
                other[near].sendall(data)


@contextmanager
def serving(handler, certificate_file=None, **attributes):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(seen=[], refusals=[], **attributes)
        if certificate_file:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate_file, certificate_file.with_suffix(".key"))
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
