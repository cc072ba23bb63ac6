"""The `http` and `jupyter` probes. They reach only the IP of a Pod that the Sandbox owns."""

import time

import aiohttp
from yarl import URL

from sandkeeper.controller.activity import pod_spec
from sandkeeper.kube.client import Client
from sandkeeper.policies import pods
from sandkeeper.policies.activity import replies, rules
from sandkeeper.policies.activity.clock import ProbeReply
from sandkeeper.policies.activity.replies import LARGEST_REPLY, ProbeError
from sandkeeper.policies.objects import Obj


def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "sandkeeper-probe", "Accept-Encoding": "identity"},
        auto_decompress=False,
        timeout=aiohttp.ClientTimeout(),
    )


async def ask(http: aiohttp.ClientSession, client: Client, probe: Obj, pod: Obj) -> ProbeReply:
    if pod["spec"].get("hostNetwork"):
        raise ProbeError("the pod is on the host's network, which is never probed; use podExec")
    if not (addresses := pods.addresses(pod)):
        raise ProbeError("the pod has no IP")
    port = rules.probe_port(probe)
    if not isinstance(port, int):
        port = pod_spec.named_port(await pod_spec.read(client, pod), str(port))
    root = URL.build(scheme="http", host=addresses[0], port=port)

    if "http" in probe:
        path, _, query = probe["http"].get("path", "/").partition("?")
        body = await _get(http, root.with_path(path, encoded=False).with_query(query), {})
        return replies.http_reply(body, probe["http"], time.time())

    headers = {}
    if variable := probe["jupyter"].get("tokenEnv"):
        token = await pod_spec.variable(client, await pod_spec.read(client, pod), variable)
        headers["Authorization"] = f"token {token.strip()}"
    base = probe["jupyter"].get("basePath", "/").rstrip("/")
    # Without the query, Jupyter counts the probe itself as activity.
    kernels_url, status_url = (
        root.with_path(f"{base}/api/{part}").with_query(no_track_activity=1)
        for part in ("kernels", "status")
    )
    # Kernels first: a cell that ends between the two calls then shows in one or the other.
    kernels = await _get(http, kernels_url, headers)
    return replies.jupyter_replies(await _get(http, status_url, headers), kernels)


async def _get(http: aiohttp.ClientSession, url: URL, headers: dict[str, str]) -> bytes:
    try:
        async with http.get(url, headers=headers, allow_redirects=False) as reply:
            if not 200 <= reply.status < 300:
                raise ProbeError(f"{url.path} answered {reply.status}")
            body = bytearray()
            async for chunk in reply.content.iter_any():
                body += chunk
                if len(body) > LARGEST_REPLY:
                    raise ProbeError(f"{url.path} answered with more than 1 MiB")
            return bytes(body)
    except aiohttp.ClientConnectorError:
        raise ProbeError(f"cannot connect to port {url.port}") from None
