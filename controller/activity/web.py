"""The `http` and `jupyter` probes. They reach only the IP of a Pod that the Sandbox owns."""

import re
import time
from urllib.parse import quote

from yarl import URL

from sandkeeper.controller.activity.connection import PodClient
from sandkeeper.controller.activity.jupyter import JupyterServer
from sandkeeper.controller.activity.pod_spec import PodReader
from sandkeeper.policies.activity import containers, replies, rules
from sandkeeper.policies.activity.clock import ProbeReply, is_decisive
from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.kinds import Pod, Sandbox
from sandkeeper.policies.objects import Obj


async def ask(reader: PodReader, probe: Obj, sandbox: Sandbox, pod: Pod) -> ProbeReply:
    if pod.spec.get("hostNetwork"):
        raise ProbeError("the pod is on the host's network, which is never probed; use podExec")
    if not (addresses := pod.ips):
        raise ProbeError("the pod has no IP")
    port = rules.probe_port(probe)
    if not isinstance(port, int):
        port = containers.named_port(sandbox, await reader.read(pod), str(port))
    root, client = URL.build(scheme="http", host=addresses[0], port=port), PodClient()

    if "http" in probe:
        body = await client.get(_at(root, probe["http"].get("path", "/")))
        return replies.http_reply(body, probe["http"], time.time())

    if variable := probe["jupyter"].get("tokenEnv"):
        client.headers["Authorization"] = f"token {await reader.token(sandbox, pod, variable)}"
    base = _at(root, probe["jupyter"].get("basePath", "/"))
    server = JupyterServer(client, base, kernel_wait=rules.probe_timeout(probe) / 2)
    return await server.probe(lambda reply: is_decisive(sandbox, reply, time.time()))


def _at(root: URL, target: str) -> URL:
    """Encode only what is not encoded yet. Servers tell `%40` from `@`, so neither is changed."""
    encoded = quote(re.sub("%(?![0-9a-fA-F]{2})", "%25", target), safe="%/?:@!$&'()*+,;=")
    return URL(f"{root}/{encoded.removeprefix('/')}", encoded=True)
