"""The SandboxTemplate reconciler: its label, and the NetworkPolicy of its sandboxes.

Besides the template, the policy has its namespace as an owner. That keeps the garbage collector
off it when the template goes, and we delete it when the last Sandbox made from it has gone too.
"""

from collections import Counter

from sandkeeper.controller.cluster import CachedCluster, hashed_name
from sandkeeper.kube.errors import ApiError, Conflict
from sandkeeper.kube.queue import Queue, Retry
from sandkeeper.kube.resource import Key
from sandkeeper.policies import keys
from sandkeeper.policies.objects import (
    Obj,
    annotations,
    dig,
    is_deleting,
    labels,
    namespace,
    owner_reference,
    owns,
)
from sandkeeper.policies.pools import network_policy
from sandkeeper.policies.pools.references import is_name
from sandkeeper.policies.pools.template import is_managed


class TemplateReconciler:
    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster = cluster
        # By template, how many of its Sandboxes are probed on each port (None: on no port).
        self._ports: dict[Key, Counter[int | str | None]] = {}
        workers = cluster.settings.template_workers
        self.queue = Queue("template", self._reconcile, cluster.scheduler, workers)

    def sandbox_changed(self, old: Obj | None, new: Obj | None) -> None:
        before, after = _use(old), _use(new)
        if before == after:
            return
        for use, step in ((after, 1), (before, -1)):
            if use:
                key, port = use
                ports = self._ports.setdefault(key, Counter())
                ports[port] += step
                if ports[port] == max(step, 0):  # its first use, or its last
                    self.queue.add(key)
                if not ports[port]:
                    del ports[port]
                if not ports:
                    del self._ports[key]

    async def _reconcile(self, key: Key) -> None:
        cluster = self._cluster
        template, home = cluster.templates.get(key), cluster.namespaces.get(("", key[0]))
        if home is None or is_deleting(home):
            return
        policy_key = key[0], f"{key[1]}-network-policy"
        policy = cluster.network_policies.get(policy_key)
        if template is None or is_deleting(template):
            if policy and network_policy.is_ours(policy, home) and key not in self._ports:
                await self._retire(key, policy)
            return

        label = {keys.TEMPLATE_REF_HASH: keys.name_hash(key[1])}
        if not label.items() <= labels(template).items():
            template = await cluster.templates.set_metadata(template, {"labels": label})
        policy = policy or await cluster.network_policies.read(policy_key)
        foreign = policy and not (owns(template, policy) or network_policy.is_ours(policy, home))
        if not is_managed(template):
            if policy and not foreign:
                await cluster.templates.require_unchanged(template)
                await cluster.network_policies.delete(policy)
            return
        if foreign:
            message = (
                f'NetworkPolicy "{policy_key[1]}" is not this template\'s, so it is left alone'
            )
            cluster.events.record(template, "NetworkPolicyNotOwned", message, warning=True)
            raise Retry(None)  # we watch only policies with our label, so would miss its deletion
        try:
            await self._ensure(key, template, home, policy)
        except ApiError as error:
            if error.refused:
                # A template has no status, and its pods run whether or not they are isolated.
                cluster.events.record(template, "NetworkPolicyRefused", str(error), warning=True)
            raise

    async def _ensure(self, key: Key, template: Obj, home: Obj, policy: Obj | None) -> None:
        cluster = self._cluster
        twins = cluster.templates_by_hash[hashed_name(template)]
        narrowed = dig(policy, "spec", "podSelector", "matchLabels", keys.TEMPLATE_ID)
        policies = cluster.sandbox_policies.all()
        ports = network_policy.probe_ports(template, self._ports.get(key, ()), home, policies)
        spec = network_policy.spec(
            template,
            ports,
            own_namespace=cluster.settings.namespace,
            router_namespace=cluster.settings.router_namespace,
            collides=len(twins) > 1 or bool(narrowed),
            blocked=cluster.settings.blocked_cidrs,
            instance=cluster.settings.instance,
        )
        metadata = dig(policy, "metadata", default={}) | {
            "name": f"{key[1]}-network-policy",
            "namespace": key[0],
            "labels": labels(policy) | {keys.TEMPLATE_REF_HASH: keys.name_hash(key[1])},
            "ownerReferences": [owner_reference(template), owner_reference(home, controller=False)],
        }
        wanted = {"metadata": metadata, "spec": spec}
        if policy:
            await cluster.network_policies.update(policy, policy | wanted)
        elif not owns(template, await cluster.network_policies.create(wanted)):
            raise Conflict(409, "somebody else has just made a NetworkPolicy of that name")

    async def _retire(self, key: Key, policy: Obj) -> None:
        """Pods outlive their Sandboxes by their grace period, and stay isolated until they end."""
        cluster = self._cluster
        selector = policy["spec"]["podSelector"].get("matchLabels", {})
        query = {"labelSelector": ",".join(map("=".join, selector.items())), "limit": 1}
        left = await cluster.client.request("GET", cluster.pods.resource.path(key[0]), params=query)
        if left["items"]:
            raise Retry(None)
        await cluster.network_policies.delete(policy)


def _use(sandbox: Obj | None) -> tuple[Key, int | str | None] | None:
    """The template that the Sandbox was made from, and the port on which it is probed."""
    template_name = annotations(sandbox).get(keys.TEMPLATE_REF, "")
    if sandbox is None or not is_name(template_name):
        return None
    return (namespace(sandbox), template_name), network_policy.probed_port(sandbox)
