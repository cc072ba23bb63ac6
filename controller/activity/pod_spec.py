"""What a probe needs from a Pod's spec. The cache does not keep it, so it is read live."""

from sandkeeper.controller.cluster import PODS, SECRETS
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import NotFound
from sandkeeper.kube.fair import FairSemaphore
from sandkeeper.kube.resource import Key, Resource
from sandkeeper.policies.activity import tokens
from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.objects import Obj, uid

# Hundreds of probes can fall due together. Only this many of their reads are sent at once, so
# that the other requests in flight stay free for claims.
_READS_AT_ONCE = 8


class PodReader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._reads = FairSemaphore(_READS_AT_ONCE)
        # A container keeps its token when the Secret is rotated, so we keep it too, by pod UID.
        self._tokens: dict[str, tokens.Token] = {}

    async def read(self, pod: Pod) -> Pod:
        live = await self._get(PODS, pod.key)
        if uid(live) != pod.uid:
            raise ProbeError("the pod was replaced")
        return live

    async def token(self, sandbox: Sandbox, pod: Pod, variable: str) -> str:
        """The value that the pod's container was given for this variable when it started."""
        live = await self.read(pod)
        token = self._tokens.get(pod.uid)
        if token is None or not token.is_current(live, variable):
            token = self._tokens[pod.uid] = await self._find_token(sandbox, live, variable)
        return token.value

    def forget(self, pod: Pod) -> None:
        self._tokens.pop(pod.uid, None)

    async def _find_token(self, sandbox: Sandbox, live: Pod, variable: str) -> tokens.Token:
        secrets: dict[str, Obj | None] = {}
        while True:
            try:
                return tokens.find(sandbox, live, variable, secrets)
            except tokens.SecretNeeded as needed:
                try:
                    secrets[needed.name] = await self._get(SECRETS, (live.namespace, needed.name))
                except NotFound:
                    secrets[needed.name] = None

    async def _get(self, resource: Resource, key: Key) -> Obj:
        async with self._reads.slot(key[0]):
            return await self._client.request("GET", resource.path(*key))
