"""Keeping the serving certificate current: our own through a Secret, or cert-manager's files."""

import base64
import ssl
import tempfile
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from socket import socket
from typing import Any

import structlog
from prometheus_client import Gauge

from sandkeeper.kube.blocking import BlockingClient
from sandkeeper.policies import instances
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.webhook import authority
from sandkeeper.webhook.authority import Identity

# Time for every API server to learn of a new CA before it meets a certificate from it.
SETTLE_SECONDS = 10
_HANDSHAKE_SECONDS = 10
_SECRET_KEYS = ("ca.crt", "tls.crt", "tls.key")
_CONFIGURATIONS = [
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
    for kind in ("mutating", "validating")
]

EXPIRY = Gauge(
    "sandkeeper_webhook_certificate_expiry_timestamp_seconds",
    "When the certificate being served expires.",
)
log = structlog.get_logger()


class Tls:
    """Stands in for the server's SSLContext, so that new connections get the latest certificate."""

    def __init__(self) -> None:
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._pem = b""

    @property
    def ready(self) -> bool:
        return bool(self._pem)

    def use(self, certificate: bytes, key: bytes) -> None:
        """Raises if the two do not belong together, and the pair in use then stays."""
        pem = certificate + b"\n" + key
        if pem == self._pem:
            return
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # The API server resumes no session, and reconnects often in a burst.
        context.num_tickets = 0
        with tempfile.NamedTemporaryFile(buffering=0) as file:  # ssl reads keys only from files
            file.write(pem)
            context.load_cert_chain(file.name)
        self._context, self._pem = context, pem
        EXPIRY.set(authority.expiry(certificate))
        log.info("certificate_loaded")

    def wrap_socket(self, connection: socket, **options: Any) -> ssl.SSLSocket:
        connection.settimeout(_HANDSHAKE_SECONDS)
        return self._context.wrap_socket(connection, **options)


def load_folder(tls: Tls, folder: Path) -> None:
    tls.use((folder / "tls.crt").read_bytes(), (folder / "tls.key").read_bytes())


class OwnCertificates:
    """Replicas agree through conditional writes to one Secret; each then injects what it holds."""

    def __init__(
        self,
        tls: Tls,
        api: BlockingClient,
        namespace: str,
        hosts: Sequence[str],
        instance: str = "",
    ) -> None:
        self._tls, self._api, self._hosts = tls, api, hosts
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"
        prefix = instances.prefix(instance)
        self._secret = f"{prefix}-webhook-certs"
        self._configurations = [f"{kind}/{prefix}" for kind in _CONFIGURATIONS]
        self._serving: Identity | None = None
        self._trusted_since: dict[Identity, float] = {}

    def refresh(self) -> None:
        # Read before the Secret: then a CA that we have not heard of cannot be in them.
        configurations = {path: self._api.get(path) for path in self._configurations}
        now = datetime.now(UTC)
        newest = self._agreed_identity(now)
        if newest is None:
            return
        serving = self._serving or newest
        trusted = [
            self._inject(path, configuration, newest, serving, now)
            for path, configuration in configurations.items()
            if configuration
        ]
        clock = time.monotonic()
        since = self._trusted_since.get(newest, clock) if all(trusted) else clock
        self._trusted_since = {newest: since}
        self._serving = newest if clock - since >= SETTLE_SECONDS else serving
        self._tls.use(self._serving.certificate, self._serving.key)

    def _agreed_identity(self, now: datetime) -> Identity | None:
        """The Secret's, renewed if need be. None if another replica has just written it."""
        secret = self._api.get(f"{self._secrets}/{self._secret}")
        parts = (dig(secret, "data", key, default="") for key in _SECRET_KEYS)
        stored = Identity(*map(base64.b64decode, parts))
        if authority.is_sound(stored, self._hosts, now):
            return stored
        fresh = authority.issue(self._hosts, now)
        data = {"data": dict(zip(_SECRET_KEYS, map(_encode, fresh), strict=True))}
        if secret:
            reply = self._api.send("PUT", f"{self._secrets}/{self._secret}", secret | data)
        else:
            metadata = {"name": self._secret, "labels": {"app.kubernetes.io/name": "sandkeeper"}}
            reply = self._api.send("POST", self._secrets, {"metadata": metadata} | data)
        if reply.checked(409).code == 409:
            return None
        log.info("certificate_issued")
        return fresh

    def _inject(
        self, path: str, configuration: Obj, newest: Identity, serving: Identity, now: datetime
    ) -> bool:
        """Bring each entry's bundle up to date. Return whether all trusted `newest` already."""
        present = [
            base64.b64decode(dig(entry, "clientConfig", "caBundle", default=""))
            for entry in configuration.get("webhooks", ())
        ]
        wanted = authority.bundle(b"".join(present), newest, serving, now)
        patch = [
            {"op": "add", "path": f"/webhooks/{at}/clientConfig/caBundle", "value": _encode(wanted)}
            for at, given in enumerate(present)
            if given != wanted
        ]
        if patch:
            version = configuration["metadata"]["resourceVersion"]
            patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
            if self._api.send("PATCH", path, patch).checked(409).code != 409:
                log.info("ca_bundle_injected", path=path)
        return all(newest.ca in given for given in present)


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()
