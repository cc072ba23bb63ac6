"""What `sandkeeper webhook` was started with."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    bind: str
    http_bind: str
    kubeconfig: Path | None
    namespace: str | None
    hosts: list[str]
    cert_dir: Path | None
    instance: str
