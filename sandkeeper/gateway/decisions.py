"""Answers nginx's two questions about a request. Neither sees the request's body.

`/now` answers at once, and nginx remembers a yes for a moment. Anything but a yes sends nginx on to
`/wait`, which takes as long as it needs and words the refusals.
"""

import json
import time
from dataclasses import replace

from aiohttp import web

from sandkeeper.gateway import config, metrics
from sandkeeper.gateway.activity import Activity
from sandkeeper.gateway.allowance import CacheAllowance
from sandkeeper.gateway.cluster import CachedCluster
from sandkeeper.gateway.holding import Holding
from sandkeeper.gateway.reviews import Reviews
from sandkeeper.gateway.routes import Route
from sandkeeper.gateway.settings import Settings, host_and_port
from sandkeeper.kube.resource import key_of
from sandkeeper.policies.gateway import access, links, tokens
from sandkeeper.policies.gateway.refusal import GRPC_STATUSES, Refusal
from sandkeeper.policies.gateway.requests import Request, Target, hold_seconds, read_target
from sandkeeper.policies.objects import dig

_HEADERS = {field: config.header(field) for field in config.QUESTION}


class Decisions:
    def __init__(
        self, settings: Settings, cluster: CachedCluster, holding: Holding, activity: Activity
    ) -> None:
        self._settings, self._cluster = settings, cluster
        self._holding, self._activity = holding, activity
        self._reviews = Reviews(cluster.sandboxes.client)
        self._allowance = CacheAllowance()

    async def answer(self, asked: web.BaseRequest) -> web.Response:
        request = Request(**{name: asked.headers.get(key, "") for name, key in _HEADERS.items()})
        wait, arrived = asked.path == "/wait", time.monotonic()
        try:
            target = read_target(request, self._settings.domain)
            if self._settings.authenticates:
                credential = access.credential(request, target)
                client = asked.headers.get("X-Client", "")
                scope = await self._authenticate(credential, target, client, wait=wait)
                if scope and credential.carrier == "link":
                    return _to_cookie(request, scope) if wait else web.Response(status=204)
                target = replace(target, uid=target.uid or (scope.uid if scope else None))
            if wait:
                timeout = asked.headers.get("X-Timeout", "")
                seconds = hold_seconds(timeout, self._settings.wake_timeout)
                seconds -= time.monotonic() - arrived
                return self._pass_on(request, target, await self._holding.wait(target, seconds))
            if route := self._holding.at_once(target):
                reply = self._pass_on(request, target, route)
                if self._allowance.take(route.sandbox_uid, request, time.monotonic()):
                    reply.headers["X-Accel-Expires"] = "1"  # until the end of the next second
                return reply
        except Refusal as refusal:
            if wait:
                return _refuse(refusal)
        return web.Response(status=204)

    async def _authenticate(
        self, credential: access.Credential, target: Target, client: str, *, wait: bool
    ) -> tokens.Scope | None:
        """Raise Refusal unless it opens the target. A Kubernetes token has no scope to return."""
        cluster = self._cluster
        if credential.carrier == "header" and not tokens.is_scoped(credential.token):
            sandbox = cluster.find(target)
            key = key_of(sandbox) if sandbox else target.key
            await self._reviews.require(credential.token, key, client, wait=wait)
            return None
        scope = await self._verify(credential.token, wait=wait)
        key = scope.namespace, scope.name
        if wait and scope.uid not in (None, dig(cluster.sandboxes.get(key), "metadata", "uid")):
            await cluster.refresh(key)  # the link's Sandbox may be ahead of our watch
        if refusal := access.scope_refusal(scope, target, cluster.find(target)):
            raise refusal
        return scope

    async def _verify(self, token: str, *, wait: bool) -> tokens.Scope:
        scope = tokens.verify(token, self._cluster.signing_key, time.time())
        if wait and not scope and (said := tokens.unverified_scope(token, time.time())):
            # A namespace's first link creates its key, and can be here ahead of our watch.
            await self._cluster.refresh_signing_key(said.namespace)
            scope = tokens.verify(token, self._cluster.signing_key, time.time())
        if scope is None:
            raise access.unauthenticated()
        return scope

    def _pass_on(self, request: Request, target: Target, route: Route) -> web.Response:
        self._activity.passed_on(route, target.port)
        address = host_and_port((route.endpoint.ip, target.port))
        headers = {
            "X-Address": address,
            # A web application compares Host with Origin, so it has to see the browser's.
            "X-Host": request.host if target.by_host else address,
            "X-Sandbox": route.sandbox_uid,
            "X-Route": route.file.name,
        }
        return web.Response(status=204, headers=headers)


def _refuse(refusal: Refusal) -> web.Response:
    """nginx's `auth_request` knows no refusal but 403, so the real status is in a header."""
    metrics.REFUSALS.labels(refusal.reason).inc()
    headers = {
        "X-Status": str(refusal.status),
        "X-Body": json.dumps({"detail": str(refusal)}),
        "X-Grpc-Status": str(GRPC_STATUSES[refusal.status]),
        "X-Grpc-Message": str(refusal),
    }
    return web.Response(status=403, headers=headers)


def _to_cookie(request: Request, scope: tokens.Scope) -> web.Response:
    """Trade a link for a cookie, so that the token stays out of the sandbox and the history."""
    token, location = links.read_link(request.link)
    cookie = links.set_cookie(token, scope.expires - int(time.time()))
    onward = {"X-Status": "303", "X-Location": location}
    if links.from_another_page(request.fetch_site):
        # After a redirect the request would still be that page's, and be refused. A refresh is not.
        onward = {"X-Status": "200", "X-Refresh": f"0; url={location}"}
    return web.Response(status=403, headers=onward | {"X-Cookie": cookie})
