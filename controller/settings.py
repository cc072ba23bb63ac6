"""The controller's settings, from its flags and its ConfigMap. `sandkeeper/flags.py` has each."""

from dataclasses import dataclass
from typing import NamedTuple

Address = tuple[str | None, int]  # a host of None means every interface


class Tls(NamedTuple):
    cert_dir: str  # empty for a self-signed certificate
    min_version: str  # a name in ssl.TLSVersion
    ciphers: tuple[str, ...]  # by OpenSSL's names; empty for the usual ones


@dataclass(frozen=True)
class Settings:
    kubeconfig: str | None
    namespace: str
    instance: str  # empty unless it is a further operator of the cluster
    watch_namespaces: tuple[str, ...]  # empty for all namespaces
    lease_namespace: str | None  # None if it acts without a Lease
    metrics_address: Address | None
    metrics_tls: Tls | None  # None for plain HTTP
    request_metrics: bool
    health_address: Address | None
    cluster_domain: str
    router_namespace: str
    runtime_image: str
    extensions: bool
    max_in_flight: int
    qps: float
    burst: int
    sandbox_workers: int
    claim_workers: int
    template_workers: int
    pool_workers: int
    probe_concurrency: int
    setup_concurrency: int
    max_batch: int
    replenish_delay: float
    max_refill_rate: float
    stuck_after: float
    evictable_members: bool
    network_wait: float
    blocked_cidrs: tuple[str, ...]
    sandbox_events: bool
    claim_events: bool
    claim_annotations: bool
