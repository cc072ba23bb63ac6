"""What `sandkeeper gateway` was told."""

from dataclasses import dataclass
from pathlib import Path

from sandkeeper.policies.objects import Obj

Address = tuple[str, int]


@dataclass(frozen=True)
class Settings:
    authenticates: bool
    peers: list[Obj]  # who may connect if it does not authenticate
    domain: str | None
    max_link_seconds: int
    wake_timeout: int
    max_held: int
    max_open: int  # of one namespace
    namespaces: list[str]  # empty: all
    runtime_key: tuple[str, str]  # the Secret's namespace and name
    address: Address
    health_address: Address
    metrics_address: Address
    nginx: str
    workers: int
    work_dir: Path
    shutdown_delay: int
    drain_seconds: int
    kubeconfig: str | None


def host_and_port(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
