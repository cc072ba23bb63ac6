"""The API server's address and our credentials, from a kubeconfig or the pod's own account."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

from kubernetes import config
from kubernetes.client import Configuration

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    host: str
    headers: dict[str, str]
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None


def in_pod(kubeconfig: str | None) -> bool:
    return not (kubeconfig or os.environ.get("KUBECONFIG")) and _POD_NAMESPACE.exists()


def own_namespace(kubeconfig: str | None) -> str:
    if in_pod(kubeconfig):
        return _POD_NAMESPACE.read_text().strip()
    _, current = config.list_kube_config_contexts(kubeconfig)
    return current["context"].get("namespace", "default")


def load(kubeconfig: str | None) -> Credentials:
    """Read them afresh, which is what picks up a rotated token. May run an exec plugin."""
    loaded = Configuration()
    if in_pod(kubeconfig):
        config.load_incluster_config(loaded)
    else:
        config.load_kube_config(kubeconfig, client_configuration=loaded, persist_config=False)
    tls = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
    # Python 3.13's strict mode refuses older cluster CAs, which lack key identifiers.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not loaded.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if loaded.cert_file:
        tls.load_cert_chain(loaded.cert_file, loaded.key_file)
    headers = {auth["key"]: auth["value"].strip() for auth in loaded.auth_settings().values()}
    proxy = loaded.proxy
    return Credentials(loaded.host.rstrip("/"), headers, tls, loaded.tls_server_name, proxy)
