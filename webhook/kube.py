"""The webhook's few calls to the API server, as plain JSON."""

import os
import ssl
from pathlib import Path
from typing import NamedTuple

import orjson
import urllib3
from kubernetes import client, config

from sandkeeper.policies.objects import Obj

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUT_SECONDS = 10


class ApiError(Exception):
    """The API server gave no usable answer."""


class Reply(NamedTuple):
    code: int
    body: Obj
    warnings: list[str]

    def checked(self, *also_fine: int) -> "Reply":
        if self.code >= 300 and self.code not in also_fine:
            raise ApiError(f"{self.code} {self.body.get('message', '')}")
        return self


class Api:
    def __init__(self, kubeconfig: Path | None) -> None:
        self._kubeconfig = kubeconfig and str(kubeconfig)
        named = kubeconfig or "KUBECONFIG" in os.environ
        self._in_cluster = not named and "KUBERNETES_SERVICE_HOST" in os.environ
        self._load_credentials()

    def own_namespace(self) -> str:
        if self._in_cluster:
            return _POD_NAMESPACE.read_text().strip()
        _, current = config.list_kube_config_contexts(self._kubeconfig)
        return current["context"].get("namespace", "default")

    def get(self, path: str) -> Obj | None:
        reply = self.send("GET", path).checked(404)
        return None if reply.code == 404 else reply.body

    def send(self, method: str, path: str, body: Obj | list[Obj] | None = None) -> Reply:
        reply = self._send(method, path, body)
        if reply.code == 401:  # the token file has been replaced
            self._load_credentials()
            reply = self._send(method, path, body)
        return reply

    def _send(self, method: str, path: str, body: Obj | list[Obj] | None) -> Reply:
        form = "application/json-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": form, "User-Agent": "sandkeeper-webhook"}
        headers |= {each["key"]: each["value"] for each in self._config.auth_settings().values()}
        data = None if body is None else orjson.dumps(body)
        try:
            reply = self._pool.request(method, self._config.host + path, data, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(str(error)) from error
        is_json = "json" in reply.headers.get("Content-Type", "")
        answer = orjson.loads(reply.data) if is_json else {}
        return Reply(reply.status, answer, reply.headers.getlist("Warning"))

    def _load_credentials(self) -> None:
        settings = client.Configuration()
        if self._in_cluster:
            config.load_incluster_config(settings)
        else:
            config.load_kube_config(self._kubeconfig, None, settings, persist_config=False)
        tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        # Python 3.13 made this the default, and older cluster CAs lack what it asks for.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file)
        self._config = settings
        self._pool = urllib3.PoolManager(
            ssl_context=tls,
            server_hostname=settings.tls_server_name,
            maxsize=32,
            timeout=_TIMEOUT_SECONDS,
            # Once more for a connection that was closed while idle; every call is safe to repeat.
            retries=urllib3.Retry(1, allowed_methods=None, redirect=False, raise_on_status=False),
        )
