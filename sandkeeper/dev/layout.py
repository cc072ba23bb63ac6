"""The files in a cluster's folder."""

import json
from dataclasses import dataclass
from pathlib import Path

from sandkeeper.policies.objects import Obj


@dataclass(frozen=True)
class Layout:
    folder: Path

    @property
    def settings(self) -> Path:
        return self.folder / "cluster.json"

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def audit_log(self) -> Path:
        return self.folder / "audit.log"

    @property
    def state(self) -> Path:
        """Keys, tokens, sockets and etcd's data. Only the owner may enter it."""
        return self.folder / "state"

    @property
    def certificate(self) -> Path:
        """The API server's certificate and its CA, which it makes when it first starts."""
        return self.state / "apiserver.crt"

    def write_kubeconfig(
        self, path: Path, server: str, user: Obj, namespace: str = "default"
    ) -> Path:
        name = "sandkeeper-dev"
        # Name the CA by its path. Python clients copy an inline CA to a temporary file, and that
        # file is left behind when the client is killed.
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        context = {"cluster": name, "user": name, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": context}],
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path
