"""The API server's address and our credentials, from a kubeconfig or the pod's own account."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import should_bypass_proxies

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    host: str
    headers: dict[str, str]
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None


@dataclass(frozen=True)
class Source:
    """Where the credentials are: with the pod's ServiceAccount, or else in a kubeconfig."""

    kubeconfig: str | None = None  # None: $KUBECONFIG, then ~/.kube/config
    context: str | None = None
    in_pod: bool = False
    saves_tokens: bool = False  # whether a refreshed token is written back to the kubeconfig

    def namespace(self) -> str:
        """The pod's namespace, or the context's."""
        if self.in_pod:
            return _POD_NAMESPACE.read_text().strip()
        contexts, current = config.list_kube_config_contexts(self.kubeconfig)
        chosen = next((each for each in contexts if each["name"] == self.context), current)
        return chosen["context"].get("namespace") or "default"

    def load(self) -> Credentials:
        """Read them afresh, which is what picks up a rotated token. May run an exec plugin."""
        loaded = Configuration()
        if self.in_pod:
            config.load_incluster_config(loaded)
        else:
            config.load_kube_config(self.kubeconfig, self.context, loaded, self.saves_tokens)
        headers = {auth["key"]: auth["value"].strip() for auth in loaded.auth_settings().values()}
        direct = should_bypass_proxies(loaded.host, loaded.no_proxy or "")
        proxy = None if direct else loaded.proxy
        return Credentials(
            loaded.host.rstrip("/"), headers, _tls(loaded), loaded.tls_server_name, proxy
        )


def for_server(kubeconfig: Path | str | None) -> Source:
    """The controller and the webhook use their pod's account, unless a kubeconfig is named."""
    named = kubeconfig or os.environ.get("KUBECONFIG")
    in_pod = not named and _POD_NAMESPACE.exists()
    return Source(str(kubeconfig) if kubeconfig else None, in_pod=in_pod)


def for_command(kubeconfig: Path | str | None, context: str | None = None) -> Source:
    """Like kubectl, a command uses the pod's account only if it finds no kubeconfig."""
    if not kubeconfig and not context and _POD_NAMESPACE.exists():
        try:
            config.list_kube_config_contexts()
        except config.ConfigException:
            return Source(in_pod=True)
    return Source(str(kubeconfig) if kubeconfig else None, context, saves_tokens=True)


def _tls(loaded: Configuration) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
    # Python 3.13's strict mode refuses older cluster CAs, which lack key identifiers.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not loaded.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if loaded.cert_file:
        tls.load_cert_chain(loaded.cert_file, loaded.key_file)
    return tls
