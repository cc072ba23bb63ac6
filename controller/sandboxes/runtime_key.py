"""The installation's key, from which each runtime's secret derives."""

from sandkeeper import api_resources as api
from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.policies import instances, runtime, signing_keys
from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.sandboxes.runtime_pod import Installation


async def installation(cluster: CachedCluster) -> Installation:
    """The key is read for each new pod, so that no pod gets one that the gateway cannot read."""
    settings = cluster.settings
    if not settings.runtime_image:
        raise Refusal.error("spec.runtime: the controller has no --runtime-image; set that flag")
    where = settings.namespace, instances.runtime_key(settings.instance)
    # If two pods race to create it, the loser's conflict has its reconcile run again.
    stored = await cluster.fetch(api.SECRETS, where) or await cluster.client.request(
        "POST", api.SECRETS.path(settings.namespace), signing_keys.new_secret(*where)
    )
    if key := signing_keys.key_of(stored):
        return Installation(settings.runtime_image, key)
    raise Refusal.error(f"spec.runtime: Secret {'/'.join(where)} {runtime.WEAK_KEY}")
