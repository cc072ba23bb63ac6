"""Answers to what the checks ask, from the API server."""

import hashlib
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import orjson

from sandkeeper.kube.blocking import BlockingClient
from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.admission.request import Unknown, show
from sandkeeper.policies.claims.inputs import label_domains
from sandkeeper.policies.objects import Obj, compact, dig
from sandkeeper.policies.schemas import api_version, definition
from sandkeeper.policies.violation import Violation
from sandkeeper.webhook.dry_run import check_pod
from sandkeeper.webhook.sharing import SharedCalls

_CORE = {"Namespace": "namespaces", "ConfigMap": "configmaps"}
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


class SharedLookups:
    """What all requests share."""

    def __init__(self, api: BlockingClient, namespace: str) -> None:
        self.api, self.namespace = api, namespace
        # A lone request reads live, so it sees the policy applied just before it. A burst does not.
        self.reads = SharedCalls(keep_seconds=1, min_askers=4)
        # Not for ever: the namespace's Pod Security level may change.
        self.dry_runs = SharedCalls(keep_seconds=600, min_askers=1)


class ClusterLookups:
    """The cluster as one request sees it: each fact is read once, and none after `deadline`."""

    def __init__(self, shared: SharedLookups, user: Obj, deadline: float) -> None:
        self._shared, self._user, self._deadline = shared, user, deadline
        self._seen: dict[str, Obj | None] = {}

    def find(self, kind: str, name: str, namespace: str = "") -> Obj | None:
        path = f"{_collection(kind, namespace)}/{quote(name, safe='')}"
        return self._read(path, f"what depends on {kind} {show(name)}")

    def policies(self) -> list[Obj]:
        found = self._read(_collection("SandboxPolicy", ""), "the limits of SandboxPolicies")
        return dig(found, "items", default=[])

    def label_domains(self) -> tuple[str, ...]:
        found = self.find("ConfigMap", "agent-sandbox-config", self._shared.namespace)
        return label_domains(dig(found, "data", "allowed-label-domains", default=""))

    def pod_findings(self, namespace: str, pod_spec: Obj) -> list[Violation]:
        key = namespace, hashlib.sha256(orjson.dumps(pod_spec)).digest()
        fetch = lambda: check_pod(self._shared.api, namespace, pod_spec)  # noqa: E731
        return self._ask(self._shared.dry_runs, key, fetch, "the pod spec")

    def exec_refusal(self, namespace: str) -> str | None:
        user = {key: self._user.get(key) for key in ("uid", "groups", "extra")}
        action = {"verb": "create", "resource": "pods", "subresource": "exec"}
        spec = compact(user) | {
            "user": self._user["username"],
            "resourceAttributes": action | {"namespace": namespace},
        }
        fetch = lambda: self._shared.api.send("POST", _ACCESS_REVIEWS, {"spec": spec}).checked()  # noqa: E731
        try:
            reply = self._shared.reads.get(orjson.dumps(spec), fetch, self._deadline)
        except ApiError as error:  # unlike the other checks, this one guards a privilege
            return f"the right to exec could not be confirmed ({error})"
        where = f"namespace {show(namespace)}" if namespace else "all namespaces"
        allowed = dig(reply.body, "status", "allowed")
        return None if allowed else f"user {show(spec['user'])} may not exec in {where}"

    def _read(self, path: str, what: str) -> Obj | None:
        if path not in self._seen:
            api = self._shared.api
            self._seen[path] = self._ask(self._shared.reads, path, lambda: api.get(path), what)
        return self._seen[path]

    def _ask(self, calls: SharedCalls, key: object, fetch: Callable[[], Any], what: str) -> Any:
        try:
            return calls.get(key, fetch, self._deadline)
        except ApiError as error:
            raise Unknown(f"{what} (from the API server: {error})") from error


def _collection(kind: str, namespace: str) -> str:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    if kind in _CORE:
        return f"/api/v1{scope}/{_CORE[kind]}"
    return f"/apis/{api_version(kind)}{scope}/{definition(kind)['names']['plural']}"
