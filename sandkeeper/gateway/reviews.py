"""Asks the API server whose a Kubernetes token is, and what that user may reach."""

import asyncio
import hashlib
import time
from collections import Counter, OrderedDict
from collections.abc import Hashable

import structlog

from sandkeeper.api_resources import ACCESS_REVIEWS, TOKEN_REVIEWS
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.fair import FairSemaphore
from sandkeeper.kube.resource import Key, Obj, Resource
from sandkeeper.policies.gateway import access
from sandkeeper.policies.gateway.refusal import Refusal

log = structlog.get_logger()
_YES_SECONDS, _NO_SECONDS = 30, 5
# While the API server gives no verdict, an earlier yes stands until it is this old.
_OUTAGE_SECONDS = 60
_WAIT_SECONDS, _RENEWAL_WAIT_SECONDS = 10, 1
_MOST_VERDICTS = 10_000
_AT_ONCE = 12  # of each kind; both kinds together stay within what the client sends at once
_MOST_WAITING, _MOST_WAITING_EACH = 4096, 256
_RENEWALS = "renewals"


class Reviews:
    def __init__(self, client: Client) -> None:
        self._users = _Verdicts(client, TOKEN_REVIEWS, "authenticated")
        self._rights = _Verdicts(client, ACCESS_REVIEWS, "allowed")

    async def require(
        self, token: str, key: Key | None, client: str, subresource: str, *, wait: bool
    ) -> str:
        """Return the token's user. Raise Refusal unless they may create this subresource."""
        user = await self.user(token, client, wait=wait)
        await self.require_right(user, key, subresource, wait=wait)
        return str(user["username"])

    async def user(self, token: str, client: str, *, wait: bool) -> Obj:
        digest = hashlib.sha256(token.encode()).digest()
        found = await self._users.get(digest, {"token": token}, client, wait=wait)
        if found is None:
            raise access.unauthenticated()
        return {**found["user"], "digest": digest}

    async def require_right(
        self, user: Obj, key: Key | None, subresource: str, *, wait: bool = True
    ) -> None:
        if key is None:
            raise access.forbidden()
        user = dict(user)
        asked = user.pop("digest"), key, subresource
        right = {"verb": "create", "group": "agents.x-k8s.io", "resource": "sandboxes"}
        right |= {"subresource": subresource, "namespace": key[0], "name": key[1]}
        spec = {"user": user.pop("username"), **user, "resourceAttributes": right}
        if await self._rights.get(asked, spec, spec["user"], wait=wait) is None:
            raise access.forbidden(subresource)


class _Verdicts:
    """One kind of review, with its answers remembered.

    A flood of bad tokens must not lock others out. So refusals are kept apart from the rest, and
    callers take turns to ask, with all renewals as one more caller.
    """

    def __init__(self, client: Client, resource: Resource, field: str) -> None:
        self._client, self._resource, self._field = client, resource, field
        self._yes: OrderedDict[Hashable, tuple[float, Obj]] = OrderedDict()
        self._no: OrderedDict[Hashable, tuple[float, Obj]] = OrderedDict()
        self._under_way: dict[Hashable, asyncio.Task[None]] = {}
        self._turns, self._waiting = FairSemaphore(_AT_ONCE), Counter[str]()

    async def get(self, key: Hashable, spec: Obj, caller: str, *, wait: bool) -> Obj | None:
        """The review's status if it says yes, or else None. Raises Refusal if that is not known."""
        if wait and not (_age(self._yes, key) < _YES_SECONDS or _age(self._no, key) < _NO_SECONDS):
            await self._ask(key, spec, _RENEWALS if key in self._yes else caller)
        if _age(self._yes, key) < (_OUTAGE_SECONDS if wait else _YES_SECONDS):
            return self._yes[key][1]
        if _age(self._no, key) < _NO_SECONDS:
            return None
        raise Refusal("ClusterUnavailable", "The token could not be checked; try again.")

    async def _ask(self, key: Hashable, spec: Obj, caller: str) -> None:
        if key not in self._under_way:
            full = len(self._under_way) >= _MOST_WAITING
            if caller != _RENEWALS and (full or self._waiting[caller] >= _MOST_WAITING_EACH):
                return
            self._waiting[caller] += 1
            self._under_way[key] = asyncio.create_task(self._review(key, spec, caller))
        renewal = _age(self._yes, key) < _OUTAGE_SECONDS - _RENEWAL_WAIT_SECONDS
        seconds = _RENEWAL_WAIT_SECONDS if renewal else _WAIT_SECONDS
        await asyncio.wait([self._under_way[key]], timeout=seconds)

    async def _review(self, key: Hashable, spec: Obj, caller: str) -> None:
        resource = self._resource
        body = {"apiVersion": resource.api_version, "kind": resource.kind, "spec": spec}
        try:
            async with self._turns.slot(caller):
                reply = await self._client.request("POST", resource.path(), body)
        except ApiError as error:
            log.warning("review failed", kind=resource.kind, error=str(error))
            return
        finally:
            del self._under_way[key]
            self._waiting -= Counter([caller])
        self._yes.pop(key, None)
        self._no.pop(key, None)
        kept = self._yes if reply["status"].get(self._field) else self._no
        kept[key] = time.monotonic(), reply["status"]
        if len(kept) > _MOST_VERDICTS:
            kept.popitem(last=False)


def _age(kept: OrderedDict[Hashable, tuple[float, Obj]], key: Hashable) -> float:
    return time.monotonic() - kept[key][0] if key in kept else float("inf")
