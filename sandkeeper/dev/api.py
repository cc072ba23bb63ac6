"""A small blocking client for the local cluster. Objects are plain JSON, addressed by kind."""

import base64
import copy
import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode

import orjson
import urllib3
import yaml

from sandkeeper.dev.errors import DevError
from sandkeeper.dev.waiting import TIMEOUT, WaitTimeout, wait_for
from sandkeeper.policies.objects import Obj, dig

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

Objects = list[Obj]


class ApiError(DevError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message


@dataclass(frozen=True)
class Access:
    """The server and the credentials of a kubeconfig's first cluster and user."""

    server: str
    tls: ssl.SSLContext
    headers: dict[str, str]

    @classmethod
    def read(cls, kubeconfig: Path) -> Self:
        config = yaml.safe_load(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        authority = base64.b64decode(cluster.get("certificate-authority-data", "")).decode()
        tls = ssl.create_default_context(
            cafile=cluster.get("certificate-authority"), cadata=authority or None
        )
        token = user.get("token") or Path(user["tokenFile"]).read_text()
        return cls(cluster["server"], tls, {"Authorization": f"Bearer {token}"})


class Api:
    """A client for one namespace. Keyword arguments are query parameters (`dryRun="All"`)."""

    def __init__(self, kubeconfig: Path, namespace: str | None = "default") -> None:
        self.namespace = namespace
        self.access = Access.read(kubeconfig)
        self._pool = urllib3.PoolManager(
            ssl_context=self.access.tls, maxsize=64, retries=False, timeout=TIMEOUT
        )
        self._resources: dict[str, tuple[str, str, bool]] = {}

    def within(self, namespace: str | None) -> Self:
        """Return a client for another namespace; None lists and watches across all of them."""
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def create(self, obj: Obj, **query: str) -> Obj:
        return self.request("POST", self._home(obj).path(obj["kind"]), obj, **query)

    def apply(self, obj: Obj, **query: str) -> Obj:
        path = self._home(obj).path(obj["kind"], obj["metadata"]["name"])
        query = {"fieldManager": "sandkeeper-dev", "force": "true", **query}
        return self.request("PATCH", path, obj, "application/apply-patch+yaml", **query)

    def replace(self, obj: Obj, **query: str) -> Obj:
        path = self._home(obj).path(obj["kind"], obj["metadata"]["name"])
        return self.request("PUT", path, obj, **query)

    def get(self, kind: str, name: str) -> Obj:
        return self.request("GET", self.path(kind, name))

    def find(self, kind: str, name: str) -> Obj | None:
        try:
            return self.get(kind, name)
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    def list(self, kind: str, **query: str) -> Objects:
        reply = self.request("GET", self.path(kind), **query)
        return [{"apiVersion": reply["apiVersion"], "kind": kind} | each for each in reply["items"]]

    def patch(
        self, kind: str, name: str, patch: Obj | Objects, subresource: str = "", **query: str
    ) -> Obj:
        """Send a dict as a merge patch, or a list as a JSON patch."""
        form = "merge" if isinstance(patch, dict) else "json"
        path = self.path(kind, name, subresource)
        return self.request("PATCH", path, patch, f"application/{form}-patch+json", **query)

    def set_status(self, kind: str, name: str, status: Obj) -> Obj:
        return self.patch(kind, name, {"status": status}, "status")

    def annotate(self, kind: str, name: str, annotations: Obj) -> Obj:
        return self.patch(kind, name, {"metadata": {"annotations": annotations}})

    def delete(self, kind: str, name: str, **query: str) -> Obj:
        return self.request("DELETE", self.path(kind, name), **query)

    def delete_all(self, kind: str, **query: str) -> None:
        self.request("DELETE", self.path(kind), **query)

    def watch(self, kind: str, **query: str) -> urllib3.BaseHTTPResponse:
        """Open a watch. Each line of the reply is an event; the caller closes it."""
        return self.send("GET", self.path(kind), None, None, True, watch="true", **query)

    def wait(
        self, kind: str, name: str, until: Callable[[Obj], Any] = bool, timeout: float = TIMEOUT
    ) -> Obj:
        """Return the object once it exists and `until(it)` is true."""

        def holds(obj: Obj | None) -> bool:
            return obj is not None and bool(until(obj))

        found: Obj = _watch_state(lambda: self.find(kind, name), holds, f"{kind} {name}", timeout)
        return found

    def wait_gone(self, kind: str, name: str, timeout: float = TIMEOUT) -> None:
        what = f"{kind} {name} to go"
        _watch_state(lambda: self.find(kind, name), lambda obj: obj is None, what, timeout)

    def wait_list(
        self, kind: str, until: Callable[[Objects], Any], timeout: float = TIMEOUT, **query: str
    ) -> Objects:
        """Return the list once `until(it)` is true."""
        return [*_watch_state(lambda: self.list(kind, **query), until, f"the {kind} list", timeout)]

    def path(self, kind: str, name: str = "", subresource: str = "") -> str:
        if not self.serves(kind):
            raise DevError(f'the API server has no kind "{kind}"')
        prefix, plural, namespaced = self._resources[kind]
        scope = f"namespaces/{self.namespace}" if namespaced and self.namespace else ""
        return "/".join(filter(None, [prefix, scope, plural, quote(name, safe=""), subresource]))

    def serves(self, kind: str) -> bool:
        if kind not in self._resources:
            for found, resource in self._discover():
                # Keep the first resource that is found for a kind. Discovery lists the preferred
                # version first, and the core group's Event before that of events.k8s.io.
                self._resources.setdefault(found, resource)
        return kind in self._resources

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        content_type: str = "application/json",
        /,
        **query: str,
    ) -> Obj:
        headers = {"Content-Type": content_type}
        reply: Obj = orjson.loads(self.send(method, path, body, headers, False, **query).data)
        return reply

    def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        headers: dict[str, str] | None = None,
        stream: bool = False,
        **query: str,
    ) -> urllib3.BaseHTTPResponse:
        """Return the whole reply, headers included. Raises ApiError unless it is a success."""
        reply = self._pool.request(
            method,
            f"{self.access.server}{path}?{urlencode(query)}",
            body=None if body is None else orjson.dumps(body),
            headers={"Content-Type": "application/json", **self.access.headers, **(headers or {})},
            preload_content=not stream,
            timeout=None if stream else TIMEOUT,
        )
        if reply.status >= 300:
            is_status = "json" in reply.headers.get("Content-Type", "")
            message = reply.json().get("message", "") if is_status else reply.data.decode()
            raise ApiError(reply.status, message)
        return reply

    def _home(self, obj: Obj) -> Self:
        return self.within(dig(obj, "metadata", "namespace", default=self.namespace))

    def _discover(self) -> Iterator[tuple[str, tuple[str, str, bool]]]:
        for root in ("/api", "/apis"):
            for group in self.send("GET", root, headers={"Accept": _DISCOVERY}).json()["items"]:
                name = dig(group, "metadata", "name")
                for version in group["versions"]:
                    prefix = "/".join(filter(None, [root, name, version["version"]]))
                    for each in version.get("resources", ()):
                        resource = prefix, each["resource"], each["scope"] == "Namespaced"
                        yield dig(each, "responseKind", "kind"), resource


def _watch_state(
    read: Callable[[], Any], until: Callable[[Any], Any], what: str, timeout: float
) -> Any:
    state = None

    def holds() -> bool:
        nonlocal state
        state = read()
        return bool(until(state))

    try:
        wait_for(holds, what, timeout)
    except WaitTimeout as error:
        raise WaitTimeout(f"{error}. Last seen:\n{_show(state)}") from None
    return state


def _show(state: Obj | Objects | None) -> str:
    found = [state] if isinstance(state, dict) else state or []
    shown = found[:5]
    for obj in shown:
        obj["metadata"].pop("managedFields", None)
    return f"{len(found)} object(s)\n{yaml.safe_dump_all(shown)}"
