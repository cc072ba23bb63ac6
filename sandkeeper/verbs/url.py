"""`sandkeeper url`: a link that opens one port of one Sandbox through the gateway.

Whoever may read the namespace's key signs it here. Anybody else asks the gateway for it.
"""

import re
import time
from typing import Any
from urllib.parse import urlsplit

import urllib3

from sandkeeper.kube.errors import ApiError
from sandkeeper.policies import signing_keys
from sandkeeper.policies.gateway import links, tokens
from sandkeeper.policies.objects import Obj, dig, name, uid
from sandkeeper.verbs import target, text
from sandkeeper.verbs.cluster import SANDBOX, Cluster, Failure
from sandkeeper.verbs.states import state

# No other namespace is searched, since a tenant's ConfigMap could send links to their own host.
_INSTALLED_IN = "sandkeeper-system"
_BASE_URL = re.compile(r"https?://[-a-z0-9.]*[a-z][-a-z0-9.]*(:\d{1,5})?/?")
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_TIMEOUT_SECONDS = 30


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
    base_url = _checked(base_url or _published(cluster)["url"])
    scope = tokens.Scope(
        cluster.namespace, name(sandbox), int(time.time()) + seconds, uid(sandbox), port
    )
    if key := _key(cluster):
        token = tokens.sign(scope, key)
    else:
        token = _ask_gateway(cluster, base_url, scope, seconds)
    if state(sandbox) == "Suspended":
        text.tell(f"warning: the link does not wake it; run `sandkeeper resume {title}` first")
    return links.report(scope, token, base_url, path)


def _published(cluster: Cluster, elsewhere: str = "give --gateway-url") -> Obj:
    with cluster.if_allowed("the gateway's ConfigMap"):
        found = cluster.get(f"/api/v1/namespaces/{_INSTALLED_IN}/configmaps/{links.CONFIG_MAP}")
        if found and dig(found, "data", "url"):
            return dict(found["data"])
    raise Failure(
        f'found no gateway with a domain in namespace "{_INSTALLED_IN}"; '
        f"set the chart's gateway.domain, or {elsewhere} if it is installed elsewhere"
    )


def _checked(url: str) -> str:
    if not _BASE_URL.fullmatch(url):
        raise Failure(f"{url!r} is not a gateway's URL, such as https://sandboxes.example.com")
    if url.startswith("http:") and not f".{urlsplit(url).hostname}".endswith(".localhost"):
        raise Failure(f"{url!r} needs https; over http, browsers keep the cookie only on localhost")
    return url.removesuffix("/")


def _key(cluster: Cluster) -> bytes | None:
    """The namespace's signing key, which the first link creates. None if the user may not."""
    with cluster.if_allowed("the key"):
        secret = cluster.find("Secret", tokens.KEY_SECRET) or _create_key(cluster)
        if key := signing_keys.key_of(secret):
            return key
        raise Failure(f"{_the_key(cluster)} {tokens.WEAK_KEY}")
    return None


def _the_key(cluster: Cluster) -> str:
    return f'the Secret "{tokens.KEY_SECRET}" in namespace "{cluster.namespace}"'


def _create_key(cluster: Cluster) -> Any:
    try:
        return cluster.create(tokens.new_key_secret(cluster.namespace))
    except ApiError as error:
        if error.status != 409:
            raise
        return cluster.find("Secret", tokens.KEY_SECRET)  # somebody else was first


def _ask_gateway(cluster: Cluster, base_url: str, scope: tokens.Scope, seconds: int) -> str:
    """The user's token goes only to this cluster's own gateway, and only if it makes the link."""
    right = {"verb": "create", "group": "agents.x-k8s.io", "resource": "sandboxes"}
    right |= {"subresource": "link", "namespace": scope.namespace, "name": scope.name}
    review = {"spec": {"resourceAttributes": right}}
    allowed = cluster.client.send("POST", _REVIEWS, review).checked().body["status"]["allowed"]
    headers = urllib3.HTTPHeaderDict(cluster.client.source.load().headers)
    if not (allowed and "Authorization" in headers):
        raise Failure(
            "to make a link you need a token with the role sandkeeper-backend, "
            f"or must be allowed to read {_the_key(cluster)} and at first to create it"
        )
    published = _published(cluster, "ask its /links yourself")
    if _checked(published["url"]) != base_url:
        raise Failure(f"this cluster's gateway is {published['url']}; leave out --gateway-url")
    url = _checked(published.get("api", base_url))
    order = {"namespace": scope.namespace, "sandbox": scope.name, "port": scope.port}
    try:
        reply = urllib3.request(
            "POST",
            f"{url}/links",
            json=order | {"seconds": seconds},
            headers={"Authorization": headers["Authorization"]},
            timeout=_TIMEOUT_SECONDS,
            retries=False,
        )
        answer = reply.json()
    except (urllib3.exceptions.HTTPError, ValueError) as error:
        raise Failure(f"no gateway answers at {url}: {error}") from None
    if token := dig(answer, "token"):
        return str(token)
    raise Failure(f"the gateway made no link: {dig(answer, 'detail') or reply.status}")


def render(report: Obj) -> list[str]:
    return [report["url"]]
