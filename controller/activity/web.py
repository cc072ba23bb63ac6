"""The `http` and `jupyter` probes. They reach only the IP of a Pod that the Sandbox owns."""

import time

from yarl import URL

from sandkeeper.controller.activity.connection import PodClient
from sandkeeper.controller.activity.jupyter import JupyterServer
from sandkeeper.controller.activity.pod_spec import PodReader
from sandkeeper.policies import pods
from sandkeeper.policies.activity import containers, replies, rules
from sandkeeper.policies.activity.clock import ProbeReply, is_decisive
from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.objects import Obj


async def ask(reader: PodReader, probe: Obj, sandbox: Obj, pod: Obj) -> ProbeReply:
    if pod["spec"].get("hostNetwork"):
        raise ProbeError("the pod is on the host's network, which is never probed; use podExec")
    if not (addresses := pods.addresses(pod)):
        raise ProbeError("the pod has no IP")
    port = rules.probe_port(probe)
    if not isinstance(port, int):
        port = containers.named_port(sandbox, await reader.read(pod), str(port))
    root, client = URL.build(scheme="http", host=addresses[0], port=port), PodClient()

    if "http" in probe:
        path, _, query = probe["http"].get("path", "/").partition("?")
        body = await client.get(root.with_path(path, encoded=False).with_query(query))
        return replies.http_reply(body, probe["http"], time.time())

    if variable := probe["jupyter"].get("tokenEnv"):
        client.headers["Authorization"] = f"token {await reader.token(sandbox, pod, variable)}"
    base = root.with_path(probe["jupyter"].get("basePath", "/"))
    server = JupyterServer(client, base, kernel_wait=rules.probe_timeout(probe) / 2)
    return await server.probe(lambda reply: is_decisive(sandbox, reply, time.time()))
