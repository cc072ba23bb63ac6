"""Objects that the API server stores and that no sensible client would write."""

import copy
import json

from sandkeeper.policies import keys
from tests.support import builders
from tests.support.workloads import probe, rule

KEYS = [v for k, v in vars(keys).items() if k.isupper() and isinstance(v, str) and "/" in v[:-1]]
TEXTS = [
    "",
    "..",
    "a/b",
    "null",
    "[]",
    '{"labels":7}',
    "[" * 3000,
    "0000-01-01T00:00:00Z",
    "\u2028",
]
TEXTS += ["9999-12-31T23:59:59-23:59", "1e999", "-1", "x" * 20_000, "true"]


class Raw(str):
    """Text that goes into the request as it is, since no encoder would produce it."""


def nested(depth):
    return Raw('{"f:a":' * depth + "{}" + "}" * depth)


def encode(obj):
    raws = []

    def swap(value):
        if isinstance(value, Raw):
            raws.append(value)
            return f"<raw {len(raws) - 1}>"
        if isinstance(value, dict):
            return {key: swap(each) for key, each in value.items()}
        return [swap(each) for each in value] if isinstance(value, list) else value

    text = json.dumps(swap(obj))
    for number, raw in enumerate(raws):
        text = text.replace(f'"<raw {number}>"', raw)
    return text.encode()


def with_deep_fields(obj, depth=1100):
    entry = {"manager": "odd", "operation": "Update", "apiVersion": obj["apiVersion"]}
    entry |= {"fieldsType": "FieldsV1", "fieldsV1": nested(depth)}
    return obj | {"metadata": obj["metadata"] | {"managedFields": [entry]}}


def plain(kind, name, namespace):
    """A valid object of a kind that the controller watches, labelled so that it does."""
    ours = {keys.NAME_HASH: keys.name_hash("odd-sandbox-0"), keys.TEMPLATE_REF_HASH: "0"}
    activity = {"activityProbe": probe(heartbeat={}), "activityRules": [rule(idle=3600)]}
    timed = {"ttl": {"seconds": 3600}}

    def built_in(version, spec):
        metadata = {"name": name, "labels": ours}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}

    return {
        "Sandbox": lambda: builders.sandbox(name, service=True, **timed, **activity),
        "SandboxTemplate": lambda: builders.template(name, **timed, **activity),
        "SandboxWarmPool": lambda: builders.pool(
            name, template=name.replace("warmpool", "template")
        ),
        "SandboxClaim": lambda: builders.claim(
            name, pool=name.replace("claim", "warmpool"), **timed
        ),
        "SandboxPolicy": lambda: builders.policy(name, only=namespace, **activity),
        "Pod": lambda: built_in("v1", builders.pod()["spec"]),
        "Service": lambda: built_in("v1", {"type": "ExternalName", "externalName": "a.example"}),
        "PersistentVolumeClaim": lambda: built_in("v1", builders.volume()["spec"]),
        "NetworkPolicy": lambda: built_in("networking.k8s.io/v1", {"podSelector": {}}),
        "Node": lambda: built_in("v1", {"unschedulable": True}),
        "Namespace": lambda: built_in("v1", {}),
    }[kind]()


KINDS = ["SandboxPolicy", "SandboxTemplate", "SandboxWarmPool", "SandboxClaim", "Sandbox", "Pod"]
KINDS += ["Service", "PersistentVolumeClaim", "NetworkPolicy", "Node", "Namespace"]


def spoil(obj, chance):
    """Return the object with a few oddities. The API server will refuse some of them."""
    obj = copy.deepcopy(obj)
    metadata = obj["metadata"]
    metadata["annotations"] = {key: chance.choice(TEXTS) for key in chance.sample(KEYS, 6)}
    if chance.random() < 0.3:
        metadata["ownerReferences"] = [
            {
                "apiVersion": chance.choice(["x.agents.x-k8s.io/v9", "v1"]),
                "kind": chance.choice(["Sandbox", "SandboxClaim", "SandboxWarmPool"]),
                "name": chance.choice(["..", "a/b", "x" * 300, metadata["name"]]),
                "uid": "none",
                "controller": True,
            }
        ]
    if (pod := obj["spec"].get("podTemplate")) and chance.random() < 0.8:
        odd = [7, None, "x", [[]], [None], {"a": 1}, [{"ports": 3}], nested(300), nested(2000)]
        fields = ["containers", "volumes", "affinity", "dnsConfig", "initContainers", "unknown"]
        pod["spec"][chance.choice(fields)] = chance.choice(odd)
    if "ttl" in obj["spec"] and obj["kind"] != "SandboxTemplate" and chance.random() < 0.3:
        obj["spec"]["ttl"] = {"shutdownAt": chance.choice(TEXTS[7::2][:2])}
    return with_deep_fields(obj, chance.choice([200, 1100, 4000])) if chance.random() < 0.5 else obj
