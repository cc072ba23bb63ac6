"""The few API calls that replacing CRDs takes, in plain JSON."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import urllib3
from kubernetes import client, config

from sandkeeper.policies.objects import Obj, dig, name, namespace

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
JSON = "application/json"
METADATA_ONLY = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
PAGE_SIZE = 500
TIMEOUT_SECONDS = 90


class ApiError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def storage_version(crd: Obj) -> Obj:
    return next(version for version in crd["spec"]["versions"] if version["storage"])


def resource_of(crd: Obj) -> str:
    """The path that lists a CRD's objects in every namespace."""
    spec = crd["spec"]
    return f"/apis/{spec['group']}/{storage_version(crd)['name']}/{spec['names']['plural']}"


class Api:
    def __init__(self, kubeconfig: Path | None, context: str | None = None) -> None:
        settings = client.Configuration()
        try:
            config.load_kube_config(kubeconfig and str(kubeconfig), context, settings)
        except config.ConfigException as error:
            in_pod = Path(config.incluster_config.SERVICE_TOKEN_FILENAME).exists()
            if kubeconfig or context or not in_pod:
                raise ApiError(f"{error} Set KUBECONFIG, or give --kubeconfig.") from error
            config.load_incluster_config(settings)
        self._client = client.ApiClient(settings)
        self.warnings: list[str] = []  # the Warning headers of the last reply

    def crd(self, crd_name: str) -> Obj | None:
        return self._unless_gone("GET", f"{CRDS}/{crd_name}")

    def write_crd(self, crd: Obj, *, dry_run: bool) -> Obj:
        """Create the CRD; or replace it, if it still has the resourceVersion given."""
        query = {"dryRun": "All"} if dry_run else {}
        if "resourceVersion" in crd["metadata"]:
            return self._request("PUT", f"{CRDS}/{name(crd)}", crd, **query)
        return self._request("POST", CRDS, crd, **query)

    def forget_old_versions(self, crd: Obj) -> None:
        """Fails if the storage version has changed since `crd` was read."""
        patch = [
            {"op": "test", "path": "/metadata/generation", "value": crd["metadata"]["generation"]},
            {
                "op": "add",
                "path": "/status/storedVersions",
                "value": [storage_version(crd)["name"]],
            },
        ]
        self._request("PATCH", f"{CRDS}/{name(crd)}/status", patch)

    def each(self, resource: str, accept: str = JSON, **query: str) -> Iterator[Obj]:
        while True:
            page = self._request("GET", resource, None, accept, limit=str(PAGE_SIZE), **query)
            yield from page["items"] or ()
            if not (token := dig(page, "metadata", "continue")):
                return
            query["continue"] = token

    def patch(self, resource: str, obj: Obj, operations: list[Obj]) -> None:
        """Send a JSON patch to a namespaced object, unless it has gone since it was listed."""
        prefix, plural = resource.rsplit("/", 1)
        path = f"{prefix}/namespaces/{namespace(obj)}/{plural}/{name(obj)}"
        self._unless_gone("PATCH", path, operations)

    def _unless_gone(self, method: str, path: str, body: object = None) -> Obj | None:
        try:
            return self._request(method, path, body)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def _request(
        self, method: str, path: str, body: object = None, accept: str = JSON, /, **query: str
    ) -> Obj:
        patch = "json" if isinstance(body, list) else "merge"
        content_type = f"application/{patch}-patch+json" if method == "PATCH" else JSON
        _, url, headers, *_ = self._client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": accept, "Content-Type": content_type},
            auth_settings=["BearerToken"],
        )
        # The API server names the field manager after the user agent.
        headers["User-Agent"] = "sandkeeper"
        try:
            reply = self._client.call_api(method, url, headers, body, None, TIMEOUT_SECONDS)
            data = reply.read()
        except (client.ApiException, urllib3.exceptions.HTTPError) as error:
            host = self._client.configuration.host
            raise ApiError(f"No answer from the API server at {host}: {error}") from error
        self.warnings = reply.response.headers.getlist("Warning")
        if reply.status < 300:
            return json.loads(data)
        message = reply.reason
        with suppress(ValueError, KeyError):
            message = json.loads(data)["message"]
        raise ApiError(f"The API server answered: {message}", reply.status)
