"""`sandkeeper url`: signs a link that opens one port of one Sandbox through the gateway."""

import base64
import re
import secrets
import time

from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.gateway import links, tokens
from sandkeeper.policies.objects import Obj, dig, name, uid
from sandkeeper.policies.times import format_time
from sandkeeper.verbs import target, text
from sandkeeper.verbs.cluster import SANDBOX, Cluster, Failure
from sandkeeper.verbs.states import state

# No other namespace is searched, since a tenant's ConfigMap could send links to their own host.
_INSTALLED_IN = "sandkeeper-system"
_BASE_URL = re.compile(r"https?://[-a-z0-9.]*[a-z][-a-z0-9.]*(:\d{1,5})?/?")


def run(
    cluster: Cluster, reference: str, port: int, seconds: int, path: str, base_url: str | None
) -> Obj:
    if not path.startswith("/"):
        raise Failure(f"--path {path!r}: start it with a slash, as in /lab")
    found = target.find_in_use(cluster, reference)
    sandbox, title = found.sandbox, text.title(found.named)
    if not sandbox and f"the {SANDBOX}" in cluster.hidden:
        raise Failure("you may not read the Sandbox, whose UID is part of the link")
    if not sandbox or state(found.named) in ("Expired", "Terminating"):
        raise Failure(f"{title} has no sandbox to open; `sandkeeper explain {title}` says why")
    base_url = base_url or _published_url(cluster)
    if not _BASE_URL.fullmatch(base_url):
        raise Failure(f"{base_url!r} is not a gateway's URL, such as https://sandboxes.example.com")
    expires = int(time.time()) + seconds
    scope = tokens.Scope(cluster.namespace, name(sandbox), expires, uid(sandbox), port)
    token = tokens.sign(scope, _key(cluster))
    if state(sandbox) == "Suspended":
        text.tell(f"warning: the link does not wake it; run `sandkeeper resume {title}` first")
    link = links.link(base_url.removesuffix("/"), uid(sandbox), port, token, path)
    return {"url": link, "token": token, "sandbox": name(sandbox), "expires": format_time(expires)}


def _published_url(cluster: Cluster) -> str:
    with cluster.if_allowed("the gateway's ConfigMap"):
        found = cluster.get(f"/api/v1/namespaces/{_INSTALLED_IN}/configmaps/{links.CONFIG_MAP}")
        if url := dig(found, "data", "url"):
            return url
    raise Failure(
        f'found no gateway with a domain in namespace "{_INSTALLED_IN}"; '
        "set the chart's gateway.domain, or give --gateway-url if it is installed elsewhere"
    )


def _key(cluster: Cluster) -> bytes:
    """The namespace's signing key, which the first link creates."""
    which = f'the Secret "{tokens.KEY_SECRET}" in namespace "{cluster.namespace}"'
    with cluster.if_allowed("the key"):
        secret = cluster.find("Secret", tokens.KEY_SECRET) or _create_key(cluster)
        if key := tokens.key_of(secret):
            return key
        raise Failure(
            f'{which} needs {tokens.MIN_KEY_BYTES} bytes or more in "{tokens.KEY_FIELD}"; '
            "delete it to get a new one"
        )
    raise Failure(f"to sign a link you must be allowed to read {which}, or at first to create it")


def _create_key(cluster: Cluster) -> Obj | None:
    key = secrets.token_urlsafe(tokens.MIN_KEY_BYTES).encode()
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": tokens.KEY_SECRET}}
    try:
        return cluster.create(secret | {"data": {tokens.KEY_FIELD: base64.b64encode(key).decode()}})
    except ApiError as error:
        if error.status != 409:
            raise
        return cluster.find("Secret", tokens.KEY_SECRET)  # somebody else was first


def render(report: Obj) -> list[str]:
    return [report["url"]]
