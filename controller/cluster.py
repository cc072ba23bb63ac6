"""What the controller knows of the cluster: a cache for each kind, and its indexes."""

from collections.abc import Hashable
from typing import Any

from sandkeeper.controller.settings import Settings
from sandkeeper.controller.trim import (
    trim_node,
    trim_pod,
    trim_service,
    trim_volume,
    with_edit_times,
)
from sandkeeper.kube.client import Client
from sandkeeper.kube.events import Events
from sandkeeper.kube.recent import Recent
from sandkeeper.kube.resource import Key, Resource
from sandkeeper.kube.scheduler import Scheduler
from sandkeeper.kube.store import Store
from sandkeeper.kube.watch import Watch
from sandkeeper.policies import keys
from sandkeeper.policies.claims import adoption
from sandkeeper.policies.kept_volumes import set_of
from sandkeeper.policies.kinds import Claim, Pod, Policy, Pool, Sandbox, Template, View
from sandkeeper.policies.lifetime.deadline import DeadlineInputs
from sandkeeper.policies.objects import dig, namespace, owns
from sandkeeper.policies.pools import isolation, network_policy
from sandkeeper.policies.pools.template import TemplateRevision

_EXTENSIONS = "extensions.agents.x-k8s.io/v1beta1"
SANDBOXES = Resource("agents.x-k8s.io/v1beta1", "Sandbox", "sandboxes")
CLAIMS = Resource(_EXTENSIONS, "SandboxClaim", "sandboxclaims")
POOLS = Resource(_EXTENSIONS, "SandboxWarmPool", "sandboxwarmpools")
TEMPLATES = Resource(_EXTENSIONS, "SandboxTemplate", "sandboxtemplates")
POLICIES = Resource("sandkeeper.io/v1beta1", "SandboxPolicy", "sandboxpolicies", namespaced=False)
PODS = Resource("v1", "Pod", "pods")
SERVICES = Resource("v1", "Service", "services")
VOLUMES = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
NETWORK_POLICIES = Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
NODES = Resource("v1", "Node", "nodes", namespaced=False)
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
SECRETS = Resource("v1", "Secret", "secrets")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
SERVICE_CIDRS = Resource("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs", namespaced=False)
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")


class CachedCluster:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.client, self.settings = client, settings
        self.scheduler = Scheduler(settings.max_in_flight)
        self.events = Events(client, self.scheduler, "sandkeeper")

        self.sandboxes = Store(client, SANDBOXES, Sandbox)
        # Send claim status writes ahead of other requests. In a burst, a claim that already has its
        # Sandbox would otherwise queue behind claims that are still being bound.
        self.claims = Store(client, CLAIMS, Claim, status_first=True)
        self.pools = Store(client, POOLS, Pool)
        self.templates = Store(client, TEMPLATES, Template)
        self.pods = Store(client, PODS, Pod, label=keys.NAME_HASH, trim=trim_pod)
        self.services = Store(client, SERVICES, View, label=keys.NAME_HASH, trim=trim_service)
        # Every PVC, since a kept one lacks that label, and a person may take its own label off.
        self.volumes = Store(client, VOLUMES, View, trim=trim_volume)
        self.network_policies = Store(client, NETWORK_POLICIES, View, label=keys.TEMPLATE_REF_HASH)
        self.nodes = Store(client, NODES, View, trim=trim_node)
        self.service_ranges = Store(client, SERVICE_CIDRS, View)
        self.api_endpoints = Store(client, ENDPOINT_SLICES, View)
        self.sandbox_policies = Store(client, POLICIES, Policy, trim=with_edit_times)
        self.namespaces = Store(client, NAMESPACES, View, trim=with_edit_times)

        self.pods_by_owner = self.pods.index(_owner_uid)
        self.services_by_owner = self.services.index(_owner_uid)
        self.volumes_by_owner = self.volumes.index(_owner_uid)
        self.volumes_by_set = self.volumes.index(lambda v: set_of(v) and (v.namespace, set_of(v)))
        self.restoring_sandboxes = self.sandboxes.index(_set_if_restoring)
        self.kept_volumes_by_namespace = self.volumes.index(lambda v: set_of(v) and v.namespace)
        self.sandboxes_by_owner = self.sandboxes.index(_owner_uid)
        self.sandboxes_by_namespace = self.sandboxes.index(namespace)
        self.sandboxes_by_hash = self.sandboxes.index(hashed_name)
        self.sandboxes_by_template = self.sandboxes.index(origin_key)
        self.claimed_by_node = self.sandboxes.index(adoption.occupied_node)
        self.orphans_by_pool_hash = self.sandboxes.index(_pool_hash_if_orphan)
        self.unbound_claims_by_pool = self.claims.index(_pool_if_unbound)
        self.pools_by_template = self.pools.index(template_key)
        self.pools_by_hash = self.pools.index(hashed_name)
        self.templates_by_hash = self.templates.index(hashed_name)
        self.claims_lacking_template = self.claims.index(_namespace_if_lacking_template)
        self.pools_by_namespace = self.pools.index(namespace)
        self.templates_by_namespace = self.templates.index(namespace)

        stores: list[Store[Any]] = [self.sandboxes, self.pods, self.services, self.volumes]
        if settings.extensions:
            stores += [self.claims, self.pools, self.templates, self.network_policies]
        scopes = settings.watch_namespaces or ("",)
        self.watches = [Watch(store, scope) for store in stores for scope in scopes]
        self.watches += [
            Watch(store) for store in (self.nodes, self.sandbox_policies, self.namespaces)
        ]
        if settings.extensions:
            self.watches += [
                Watch(self.service_ranges, optional=True),  # since Kubernetes 1.33
                Watch(self.api_endpoints, "default", name="kubernetes"),
            ]
        self._heartbeat_watches = [
            w for w in self.watches if w.store in (self.sandboxes, self.claims)
        ]

        # The UIDs of Sandboxes whose pod was stopped at a deadline that could not delete them.
        self.stopped: set[str] = set()
        self.announced = Recent()  # the deadlines that have been met
        self.policy_writes: dict[Key, isolation.Write] = {}  # by template
        self._revisions: dict[str, TemplateRevision] = {}
        self.templates.listeners.append(self._forget_revision)

    def is_terminating(self, where: str) -> bool:
        """Whether this namespace is being deleted. Nothing can then be created in it."""
        found = self.namespaces.get(("", where))
        return bool(found and found.is_deleting)

    def pod_of(self, sandbox: Sandbox) -> Pod | None:
        return next(iter(self.pods_by_owner[sandbox.uid]), None)

    def claim_of(self, sandbox: Sandbox) -> Claim | None:
        ref = sandbox.owner("SandboxClaim")
        claim = ref and self.claims.get((sandbox.namespace, ref["name"]))
        return claim if claim and owns(claim, sandbox) else None

    def template_of(self, pool: Pool) -> Template | None:
        return self.templates.get(pool.template_key)

    def isolation_obstacle(
        self, key: Key, sandbox: Sandbox | None = None
    ) -> isolation.Obstacle | None:
        """Why the sandboxes of the template with this key may not start."""
        policy = self.network_policies.get((key[0], network_policy.name_for(key[1])))
        template, write = self.templates.get(key), self.policy_writes.get(key)
        return isolation.obstacle(key[1], template, policy, write, sandbox)

    def pod_obstacle(self, sandbox: Sandbox) -> isolation.Obstacle | None:
        """The same for a Sandbox that exists. Without extensions no policy is managed."""
        key = origin_key(sandbox) if self.settings.extensions else None
        return self.isolation_obstacle(key, sandbox) if key else None

    def revision(self, template: Template) -> TemplateRevision:
        known = self._revisions.get(template.uid)
        if known is None or known.template is not template:
            known = self._revisions[template.uid] = TemplateRevision(template)
        return known

    def _forget_revision(self, old: Template | None, _new: Template | None) -> None:
        if old:
            self._revisions.pop(old.uid, None)

    def deadline_inputs(
        self, sandbox: Sandbox, pod: Pod | None, claim: Claim | None
    ) -> DeadlineInputs | None:
        """None until the watch brings the Sandbox's namespace."""
        found = self.namespaces.get(("", sandbox.namespace))
        if found is None:
            return None
        since = max(watch.interrupted_at for watch in self._heartbeat_watches)
        return DeadlineInputs(sandbox, pod, claim, found, list(self.sandbox_policies.all()), since)


def template_key(pool: Pool) -> tuple[str, str]:
    return pool.namespace, pool.template_name


def origin_key(sandbox: Sandbox | None) -> Key | None:
    """The key of the template that the Sandbox was made from."""
    made_from = isolation.template_name(sandbox)
    return (sandbox.namespace, made_from) if sandbox and made_from else None


def pool_key(claim: Claim) -> tuple[str, str]:
    return claim.namespace, claim.pool_name


def hashed_name(obj: View) -> Hashable:
    return obj.namespace, keys.name_hash(obj.name)


def _owner_uid(obj: View) -> str | None:
    return obj.owner_uid


def _set_if_restoring(sandbox: Sandbox) -> Key | None:
    set_id = sandbox.annotations.get(keys.RESTORES)
    return (sandbox.namespace, set_id) if set_id else None


def _pool_hash_if_orphan(sandbox: Sandbox) -> Hashable:
    pool_hash = sandbox.labels.get(keys.POOL)
    return (sandbox.namespace, pool_hash) if pool_hash and not sandbox.controller else None


def _pool_if_unbound(claim: Claim) -> Hashable:
    return None if claim.sandbox_name else claim.pool_key


def _namespace_if_lacking_template(claim: Claim) -> str | None:
    """Such a claim may need the template that a member was made from, rather than its pool's."""
    lacks = "additionalPodMetadata" in claim.spec and claim.ready_reason == "TemplateNotFound"
    return claim.namespace if lacks else None
