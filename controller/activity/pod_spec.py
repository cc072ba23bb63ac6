"""What a probe needs from a Pod's spec. The cache does not keep it, so it is read live."""

import asyncio
import base64

from sandkeeper.controller.cluster import PODS, SECRETS
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import NotFound
from sandkeeper.kube.resource import key_of
from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.objects import Obj, dig, namespace, uid

# Hundreds of probes can fall due together, and claims share the same requests in flight.
_reads = asyncio.Semaphore(8)


async def _get(client: Client, path: str) -> Obj:
    async with _reads:
        return await client.request("GET", path)


async def read(client: Client, pod: Obj) -> Obj:
    live = await _get(client, PODS.path(*key_of(pod)))
    if uid(live) != uid(pod):
        raise ProbeError("the pod was replaced")
    return live


def _containers(pod: Obj) -> list[Obj]:
    return pod["spec"]["containers"] + pod["spec"].get("initContainers", [])


def named_port(pod: Obj, port_name: str) -> int:
    for container in _containers(pod):
        for port in container.get("ports", ()):
            if port.get("name") == port_name:
                return port["containerPort"]
    raise ProbeError(f'the pod has no port named "{port_name}"')


async def variable(client: Client, pod: Obj, wanted: str) -> str:
    """The value that the pod itself has for a variable: given in place, or from a Secret."""
    for container in _containers(pod):
        # As for the kubelet, `env` beats `envFrom`, and a later entry beats an earlier one.
        for entry in reversed(container.get("env", [])):
            if entry["name"] != wanted:
                continue
            if "valueFrom" not in entry:
                return entry.get("value", "")
            ref = entry["valueFrom"].get("secretKeyRef")
            if ref and (value := await _secret(client, pod, ref["name"], ref["key"])) is not None:
                return value
        for source in reversed(container.get("envFrom", [])):
            secret, prefix = dig(source, "secretRef", "name"), source.get("prefix", "")
            if secret and wanted.startswith(prefix):
                value = await _secret(client, pod, secret, wanted.removeprefix(prefix))
                if value is not None:
                    return value
    raise ProbeError(f"tokenEnv: no container has {wanted} as a value or from a Secret")


async def _secret(client: Client, pod: Obj, secret_name: str, key: str) -> str | None:
    try:
        secret = await _get(client, SECRETS.path(namespace(pod), secret_name))
    except NotFound:
        return None
    encoded = dig(secret, "data", key)
    return encoded and base64.b64decode(encoded).decode()
