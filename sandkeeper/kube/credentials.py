"""The API server's address and our credentials, from a kubeconfig or the pod's own account."""

import os
import ssl
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader

from sandkeeper.kube import kubeconfig as files
from sandkeeper.kube import proxies

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    host: str
    headers: dict[str, str]
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None  # a URL, which may hold a user and a password


@dataclass(frozen=True)
class Source:
    """Where the credentials are: with the pod's ServiceAccount, or else in a kubeconfig.

    Its methods raise ConfigException if the kubeconfig is missing or wrong.
    """

    kubeconfig: str | None = None  # None means $KUBECONFIG, or else ~/.kube/config
    context: str | None = None
    in_pod: bool = False
    saves_tokens: bool = False  # whether a refreshed token is written back to the kubeconfig
    default_namespace: str | None = None  # used if the context names no namespace

    def namespace(self) -> str:
        """The pod's namespace, or the context's."""
        if self.in_pod:
            return self.default_namespace or _POD_NAMESPACE.read_text().strip()
        context = files.read(self.kubeconfig).require("context", self._context_name)
        return context.fields.get("namespace") or self.default_namespace or "default"

    def load(self) -> Credentials:
        """Read the credentials afresh, which picks up a rotated token. May run an exec plugin."""
        loaded, proxy = Configuration(), None
        if self.in_pod:
            config.load_incluster_config(loaded)
        else:
            proxy = self._load_kubeconfig(loaded)
        headers = {auth["key"]: auth["value"].strip() for auth in loaded.auth_settings().values()}
        # As with kubectl, NO_PROXY does not apply to a kubeconfig's `proxy-url`.
        proxy = proxy or proxies.from_environment(loaded.host, os.environ)
        return Credentials(
            loaded.host.rstrip("/"), headers, _tls(loaded), loaded.tls_server_name, proxy
        )

    @cached_property
    def _context_name(self) -> str:
        """The context is chosen once, so `kubectl config use-context` moves no running process."""
        return self.context or files.read(self.kubeconfig).current_context

    def _load_kubeconfig(self, loaded: Configuration) -> str | None:
        """Have the library load the context's cluster and user. Return the `proxy-url`, if any."""
        merged = files.read(self.kubeconfig)
        context = merged.require("context", self._context_name).fields
        cluster = merged.require("cluster", context.get("cluster", "")).resolved()
        if "://" not in cluster.get("server", ""):
            problem = f'The kubeconfig\'s cluster "{context["cluster"]}" needs a server'
            raise config.ConfigException(f"{problem}, such as https://example.com:6443.")
        user = merged.entries.get(("user", context.get("user", "")))
        chosen = {
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": user.resolved() if user else {}}],
        }
        save = user.save if user and self.saves_tokens else None
        KubeConfigLoader(chosen, "it", config_persister=save).load_and_set(loaded)
        return cluster.get("proxy-url")


def for_server(kubeconfig: Path | str | None) -> Source:
    """The controller and the webhook use their pod's account, unless a kubeconfig is named."""
    named = kubeconfig or os.environ.get("KUBECONFIG")
    in_pod = not named and _POD_NAMESPACE.exists()
    return Source(str(kubeconfig) if kubeconfig else None, in_pod=in_pod)


def for_command(kubeconfig: Path | str | None, context: str | None = None) -> Source:
    """Like kubectl, a command uses its pod's account only if no kubeconfig selects a context.

    In a pod, the pod's namespace is also the default for a context that names no namespace.
    """
    named = str(kubeconfig) if kubeconfig else None
    if not _POD_NAMESPACE.exists():
        return Source(named, context, saves_tokens=True)
    own = os.environ.get("POD_NAMESPACE") or _POD_NAMESPACE.read_text().strip()
    in_pod = not named and not context and _selects_nothing()
    return Source(named, context, in_pod, saves_tokens=True, default_namespace=own)


def _selects_nothing() -> bool:
    try:
        return not files.read(None).current_context
    except config.ConfigException:
        return False  # loading it reports the fault, where the pod's account would hide it


def _tls(loaded: Configuration) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
    # Python 3.13's strict mode refuses older cluster CAs, which lack key identifiers.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not loaded.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if loaded.cert_file:
        tls.load_cert_chain(loaded.cert_file, loaded.key_file)
    return tls
