"""What a probe needs from a Pod's spec. The cache does not keep it, so it is read live."""

from sandkeeper.api_resources import PODS, SECRETS
from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.policies.activity import tokens
from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.kinds import Pod, Sandbox, View


class PodReader:
    def __init__(self, cluster: CachedCluster) -> None:
        self._cluster = cluster
        # A container keeps its token when the Secret is rotated, so we keep it too.
        self._tokens = cluster.pods.memo(tokens.Token)

    async def read(self, pod: Pod) -> Pod:
        live = await self._cluster.fetch(PODS, pod.key)
        if live is None or live.uid != pod.uid:
            raise ProbeError("the pod was replaced")
        return Pod(live)

    async def token(self, sandbox: Sandbox, pod: Pod, variable: str) -> str:
        """The value that the pod's container was given for this variable when it started."""
        live, token = await self.read(pod), self._tokens.get(pod)
        secrets: dict[str, View | None] = {}
        while token is None or not token.is_current(live, variable):
            try:
                token = self._tokens[pod] = tokens.find(sandbox, live, variable, secrets)
            except tokens.SecretNeeded as needed:
                secrets[needed.name] = await self._cluster.fetch(
                    SECRETS, (pod.namespace, needed.name)
                )
        return token.value
