"""The cluster as one person may see it, through their kubeconfig."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.objects import Obj, name
from sandkeeper.policies.schemas import KINDS, api_version, definition
from sandkeeper.takeover.api import Api
from sandkeeper.verbs import text

CLAIM, SANDBOX, POOL, POLICY = "SandboxClaim", "Sandbox", "SandboxWarmPool", "SandboxPolicy"
_BUILT_IN = {
    "Pod": ("/api/v1", "pods"),
    "Event": ("/api/v1", "events"),
    "Deployment": ("/apis/apps/v1", "deployments"),
}
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


class Failure(Exception):
    """Its message is all that the user needs."""


def checked(word: str, what: str) -> str:
    """Names go into URLs and selectors, so anything but a name stops here."""
    if not _NAME.fullmatch(word):
        raise Failure(f"{word!r} is not a {what}; use up to 253 of a-z, 0-9, - and .")
    return word


def polls(seconds: float) -> Iterator[None]:
    """Yield at once, then ever less often until the time is up. It needs no right to watch."""
    deadline, pause = time.monotonic() + seconds, 0.05
    yield
    while time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 1.5, 1)
        yield


class Cluster(Api):
    def __init__(self, kubeconfig: Path | None, context: str | None, namespace: str | None) -> None:
        logging.getLogger("urllib3").setLevel(logging.ERROR)  # it reports each retry
        try:
            super().__init__(kubeconfig, context)
        except (yaml.YAMLError, OSError, ValueError, TypeError, AttributeError) as error:
            # Only its type: the text of a parser's error can quote a token.
            raise Failure(f"the kubeconfig cannot be read ({type(error).__name__})") from None
        self.namespace = checked(namespace or self.client.source.namespace(), "namespace")
        self.hidden: list[str] = []  # what the user may not read

    def get(self, path: str) -> Obj | None:
        return self._unless_gone("GET", path)

    def find(self, kind: str, called: str) -> Obj | None:
        return self.get(f"{self._path(kind)}/{called}")

    def all(self, kind: str, everywhere: bool = False, **query: str) -> list[Obj]:
        with _served(kind):
            return list(self.each(self._path(kind, everywhere), **query))

    def create(self, obj: Obj) -> Obj:
        with _served(obj["kind"]):
            return self._write("POST", self._path(obj["kind"]), obj)

    def try_out(self, obj: Obj, namespace: str) -> None:
        """Send it through admission, and store nothing."""
        prefix, plural = self._path(obj["kind"], everywhere=True).rsplit("/", 1)
        self._request("POST", f"{prefix}/namespaces/{namespace}/{plural}", obj, dryRun="All")

    def merge(self, obj: Obj, patch: Obj) -> Obj:
        return self._write("PATCH", f"{self._path(obj['kind'])}/{name(obj)}", patch)

    def delete(self, obj: Obj) -> None:
        options = {"preconditions": {"uid": obj["metadata"]["uid"]}}
        self._unless_gone("DELETE", f"{self._path(obj['kind'])}/{name(obj)}", options)

    def reread(self, obj: Obj) -> Obj:
        live = self.find(obj["kind"], name(obj))
        if live is None or live["metadata"]["uid"] != obj["metadata"]["uid"]:
            raise Failure(f"{text.title(obj)} was deleted; `sandkeeper explain` may say why")
        return live

    @contextmanager
    def if_allowed(self, what: str) -> Iterator[None]:
        """Leave the block at the first refusal, and note what the answer then lacks."""
        try:
            yield
        except ApiError as error:
            if error.status != 403:
                raise
            if what not in self.hidden:
                self.hidden.append(what)

    def _write(self, method: str, path: str, body: Obj) -> Obj:
        written = self._request(method, path, body)
        for header in self.warnings:
            quoted = header.partition('"')[2].removesuffix('"')
            text.tell("warning: " + re.sub(r"\\(.)", r"\1", quoted))
        return written

    def _path(self, kind: str, everywhere: bool = False) -> str:
        prefix, plural = _BUILT_IN.get(kind) or (
            f"/apis/{api_version(kind)}",
            definition(kind)["names"]["plural"],
        )
        return (
            f"{prefix}/{plural}" if everywhere else f"{prefix}/namespaces/{self.namespace}/{plural}"
        )


@contextmanager
def _served(kind: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status == 404 and kind in KINDS and "namespaces" not in str(error):
            raise Failure(f"this cluster has no {kind}; `sandkeeper doctor` says why") from None
        raise
