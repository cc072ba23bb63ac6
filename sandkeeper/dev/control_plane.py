"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on the loopback interface."""

import json
import secrets

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sandkeeper.dev import binaries
from sandkeeper.dev.layout import Layout
from sandkeeper.dev.loopback import free_port
from sandkeeper.dev.processes import Processes, Program

# Each of these clients has a user of its own, so that the audit log tells them apart.
_CLIENTS = ("controller-manager", "scheduler", "kubelets")
# etcd has no authentication, so it listens on Unix sockets in the cluster's private folder. etcd
# requires socket names that look like host:port. The names are relative, because an absolute path
# could exceed the length limit of a socket's path.
_ETCD, _ETCD_PEER = "unix://localhost:2379", "unix://localhost:2380"

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver", "system:anonymous"]},
        {"level": "None", "users": list(_CLIENTS), "verbs": ["get", "list", "watch"]},
        {"level": "None", "namespaces": ["kube-node-lease"]},
        {"level": "Metadata"},
    ],
}


def start_api_server(layout: Layout, processes: Processes, *, audit: bool) -> None:
    """Start etcd and the API server, and write every client's kubeconfig."""
    port = free_port()
    server = f"https://127.0.0.1:{port}"
    tokens = _write_credentials(layout)
    flags = _api_server_flags(port) + (_audit_flags(layout) if audit else [])
    processes.define("etcd", _program(layout, "etcd", _ETCD_FLAGS))
    processes.define("apiserver", _program(layout, "kube-apiserver", flags, f"{server}/readyz"))
    processes.start("etcd")
    socket = layout.state / _ETCD.removeprefix("unix://")
    processes.wait_for("etcd", socket.exists, "etcd to listen")
    processes.start("apiserver")
    layout.write_kubeconfig(layout.kubeconfig, server, {"token": tokens["admin"]})
    for name in _CLIENTS:
        path = layout.state / f"{name}.kubeconfig"
        layout.write_kubeconfig(path, server, {"token": tokens[name]})


def start_controllers(layout: Layout, processes: Processes) -> None:
    for name, flags in (("controller-manager", _MANAGER_FLAGS), ("scheduler", _SCHEDULER_FLAGS)):
        flags = [f"--kubeconfig={name}.kubeconfig", *_CLIENT_FLAGS, *flags]
        processes.define(name, _program(layout, f"kube-{name}", flags))
        processes.start(name)


def _program(
    layout: Layout, binary: str, flags: list[str], ready_url: str | None = None
) -> Program:
    return Program([str(binaries.kubernetes() / binary), *flags], str(layout.state), ready_url)


def _write_credentials(layout: Layout) -> dict[str, str]:
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (layout.state / "service-account.key").write_bytes(key)
    tokens = {user: secrets.token_hex(24) for user in ("admin", *_CLIENTS)}
    rows = [f"{token},{user},{user},system:masters\n" for user, token in tokens.items()]
    (layout.state / "tokens.csv").write_text("".join(rows))
    return tokens


def _api_server_flags(port: int) -> list[str]:
    return [
        f"--etcd-servers={_ETCD}",
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # Endpoints refuse a loopback address
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        # Turn streaming lists off, since they need a newer etcd than 3.4.16. With them on, a watch
        # that gives no resourceVersion ends in an error whenever no object of its kind changes.
        "--feature-gates=WatchList=false",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=service-account.key",
        "--service-account-signing-key-file=service-account.key",
        "--shutdown-watch-termination-grace-period=1s",  # or open watches delay a stop by 60 s
    ]


def _audit_flags(layout: Layout) -> list[str]:
    (layout.state / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))
    return [
        "--audit-policy-file=audit-policy.json",
        f"--audit-log-path={layout.audit_log}",
        "--audit-log-maxsize=1000",
        "--audit-log-maxbackup=1",
    ]


_ETCD_FLAGS = [
    "--data-dir=etcd",
    f"--listen-client-urls={_ETCD}",
    f"--advertise-client-urls={_ETCD}",
    f"--listen-peer-urls={_ETCD_PEER}",
    f"--initial-advertise-peer-urls={_ETCD_PEER}",
    f"--initial-cluster=default={_ETCD_PEER}",
    "--logger=zap",
    "--quota-backend-bytes=8000000000",
    "--unsafe-no-fsync",  # the data need not survive a power cut
]

_CLIENT_FLAGS = [
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=2000",
    "--kube-api-burst=4000",
]

# The scheduler can miss that a pod's volume has been bound, and by default then leaves the pod for
# five minutes: https://github.com/kubernetes/kubernetes/issues/73216.
_SCHEDULER_FLAGS = ["--pod-max-in-unschedulable-pods-duration=5s"]

_MANAGER_FLAGS = [
    # Turn the endpoint controllers off. Simulated pods have loopback addresses, which the API
    # server refuses in an endpoint.
    "--controllers=*,-endpoints-controller,-endpointslice-controller",
    "--root-ca-file=apiserver.crt",
    "--service-account-private-key-file=service-account.key",
    "--flex-volume-plugin-dir=flex-volumes",
    # Keep Nodes Ready without heartbeats. A Node that a test adds sends none, and nor do the
    # simulated nodes while a laptop sleeps.
    "--node-monitor-grace-period=720h",
    "--node-startup-grace-period=720h",
]
