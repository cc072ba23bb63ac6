"""What the command line decides."""

from dataclasses import dataclass

Address = tuple[str | None, int]  # no host: every interface


@dataclass(frozen=True)
class Settings:
    kubeconfig: str | None
    namespace: str
    watch_namespaces: tuple[str, ...]  # none: all
    lease_namespace: str | None  # None: no election
    metrics_address: Address | None
    health_address: Address | None
    cluster_domain: str
    router_namespace: str
    extensions: bool
    max_in_flight: int
    qps: float
    burst: int
    sandbox_workers: int
    claim_workers: int
    template_workers: int
    pool_workers: int
    probe_concurrency: int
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
