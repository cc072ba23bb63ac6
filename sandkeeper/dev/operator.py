"""Runs the operator as local processes.

Their arguments and permissions come from the rendered chart, so they match a real install.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from sandkeeper.dev import binaries
from sandkeeper.dev.api import Api, ApiError
from sandkeeper.dev.errors import DevError
from sandkeeper.dev.layout import Layout
from sandkeeper.dev.loopback import free_port
from sandkeeper.dev.processes import Processes, Program
from sandkeeper.dev.waiting import wait_for
from sandkeeper.paths import CHART
from sandkeeper.policies.objects import Obj, dig, name

NAMESPACE = "sandkeeper-system"
# -P keeps a folder called "sandkeeper" in the caller's directory from shadowing ours.
SANDKEEPER = [sys.executable, "-P", "-m", "sandkeeper"]

TOKEN_SECONDS = 10 * 365 * 86400
SUPPORT_KINDS = (
    "ServiceAccount",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "FlowSchema",
    "ConfigMap",
    "Secret",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
)
_WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_WEBHOOK_TRIAL = {
    "apiVersion": "extensions.agents.x-k8s.io/v1beta1",
    "kind": "SandboxClaim",
    "metadata": {"generateName": "trial-"},
    "spec": {"warmPoolRef": {"name": "trial"}, "ttl": {"seconds": 1}},
}


class Operator:
    def __init__(self, layout: Layout, processes: Processes, api: Api) -> None:
        self._layout = layout
        self._processes = processes
        self._api = api.within(NAMESPACE)
        self._manifests = render_chart()

    def install_crds(self) -> None:
        for crd in self._of_kind("CustomResourceDefinition"):
            self._api.apply(crd)
        kinds = [crd["spec"]["names"]["kind"] for crd in self._of_kind("CustomResourceDefinition")]
        wait_for(lambda: all(map(self._api.serves, kinds)), "the CRDs to be served")

    def start(self) -> None:
        self._api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        for obj in self._of_kind(*SUPPORT_KINDS):
            self._api.apply(obj)
        for component in ("controller", "webhook"):
            self.rotate_token(component)
        self.define_controller("controller")
        self._define_webhook()
        self._processes.start("controller", wait=False)
        self._processes.start("webhook", wait=False)

    def wait_usable(self) -> None:
        self._processes.wait_ready("controller")
        self._processes.wait_ready("webhook")
        self.wait_leading("controller")
        self.wait_admitting()

    def wait_admitting(self) -> None:
        what = "the API server to reach the webhook"
        self._processes.wait_for("webhook", lambda: admits(self._api), what)

    def leads(self, replica: str = "controller") -> bool:
        """Whether the replica has become the leader since it was last started."""
        return self._processes.running(replica) and '"leading"' in self._processes.log(replica)

    def wait_leading(self, replica: str = "controller") -> None:
        self._processes.wait_for(replica, lambda: self.leads(replica), f"{replica} to lead")

    def define_controller(self, replica: str) -> None:
        """Define a replica of the controller, with ports of its own, for `Processes.start`."""
        metrics, health = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        flags = [f"--metrics-bind-address={metrics}", f"--health-probe-bind-address={health}"]
        argv = [*self._command("controller"), *flags]
        program = Program(argv, None, f"http://{health}/readyz", f"http://{metrics}/metrics")
        self._processes.define(replica, program)

    def kubeconfig(self, component: str, server: str | None = None) -> Path:
        """Write a kubeconfig for the component's ServiceAccount; `server` may be a proxy."""
        server = server or self._api.access.server
        path = self._layout.state / f"{component}-{urlsplit(server).port}.kubeconfig"
        user = {"tokenFile": str(self._layout.state / f"{component}.token")}
        return self._layout.write_kubeconfig(path, server, user, NAMESPACE)

    def rotate_token(self, component: str) -> None:
        """Replace the component's token file, and revoke the old token.

        The API server caches authentication, so it may accept the old token for 10 s more.
        """
        account = self._pod_spec(component)["serviceAccountName"]
        # Bind each token to a Secret of its own. Deleting the object that a token is bound to is
        # the only way to revoke the token.
        labels = {"dev.sandkeeper.io/token-of": account}
        older = self._api.list("Secret", labelSelector=f"dev.sandkeeper.io/token-of={account}")
        metadata = {"generateName": f"{account}-token-", "labels": labels}
        anchor = self._api.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
        spec = {
            "expirationSeconds": TOKEN_SECONDS,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": name(anchor)},
        }
        path = self._api.path("ServiceAccount", account, "token")
        draft = self._layout.state / f"{component}.draft"
        draft.write_text(self._api.request("POST", path, {"spec": spec})["status"]["token"])
        draft.replace(draft.with_suffix(".token"))
        for secret in older:
            self._api.delete("Secret", name(secret))

    def _define_webhook(self) -> None:
        secure, plain = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        for configuration in self._of_kind(*_WEBHOOK_KINDS):
            self._api.apply(_aimed_at(secure, configuration))
        flags = [f"--bind={secure}", f"--http-bind={plain}", "--host=127.0.0.1"]
        argv = [*self._command("webhook"), *flags]
        program = Program(argv, None, f"http://{plain}/readyz", f"http://{plain}/metrics")
        self._processes.define("webhook", program)

    def _command(self, component: str) -> list[str]:
        """Return the chart's arguments and then the local ones, which override a repeated flag."""
        arguments = self._pod_spec(component)["containers"][0]["args"]
        local = [f"--kubeconfig={self.kubeconfig(component)}", f"--namespace={NAMESPACE}"]
        return [*SANDKEEPER, *arguments, *local]

    def _pod_spec(self, component: str) -> Obj:
        deployments = {name(each): each for each in self._of_kind("Deployment")}
        pod: Obj = dig(deployments[f"sandkeeper-{component}"], "spec", "template", "spec")
        return pod

    def _of_kind(self, *kinds: str) -> Iterator[Obj]:
        return (obj for kind in kinds for obj in self._manifests if obj["kind"] == kind)


def admits(api: Api) -> bool:
    """Whether the API server reaches the webhook."""
    try:
        api.create(_WEBHOOK_TRIAL, dryRun="All")
    except ApiError as error:
        if error.code == 500:  # the CA has not reached the API server yet
            return False
        raise
    return True


def render_chart(*values: str) -> list[Obj]:
    options = [f"--namespace={NAMESPACE}", f"--kube-version={binaries.KUBERNETES_VERSION}"]
    command = [str(binaries.helm()), "template", "sandkeeper", str(CHART), *options, *values]
    done = subprocess.run(
        [*command, "--include-crds", "--no-hooks"], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise DevError(f"helm could not render {CHART}:\n{done.stderr}")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [obj for obj in yaml.load_all(done.stdout, loader) if obj]


def _aimed_at(address: str, configuration: Obj) -> Obj:
    """Return the webhook configuration with a URL in place of each Service."""
    hooks = [
        hook
        | {"clientConfig": {"url": f"https://{address}{hook['clientConfig']['service']['path']}"}}
        for hook in configuration["webhooks"]
    ]
    return configuration | {"webhooks": hooks}
