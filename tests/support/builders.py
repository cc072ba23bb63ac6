"""Valid objects with every default filled in, so that a test shows only what it is about.

Keyword arguments are fields of `spec`, spelt as in YAML. None removes a field.
"""

from sandkeeper.dev.simulator.pods import BEHAVIOR, START_SECONDS, STOP_SECONDS
from sandkeeper.policies.objects import compact

AGENTS = "agents.x-k8s.io/v1beta1"
EXTENSIONS = "extensions.agents.x-k8s.io/v1beta1"
IMAGE = "busybox:1.36"


def steer(behavior=None, *, start_seconds=None, stop_seconds=None):
    """Return the pod annotations that tell a simulated kubelet what to do."""
    values = {BEHAVIOR: behavior, START_SECONDS: start_seconds, STOP_SECONDS: stop_seconds}
    return {key: str(value) for key, value in values.items() if value is not None}


def pod_template(*, image=IMAGE, container=None, labels=None, annotations=None, **spec):
    """`container` adds fields to the one container, which is called "main"."""
    main = {"name": "main", "image": image, **(container or {})}
    metadata = compact({"labels": labels, "annotations": annotations})
    return compact({"metadata": metadata, "spec": {"containers": [main], **spec}})


def volume(name="data", size="1Gi"):
    """Return an entry for `volumeClaimTemplates`."""
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return {"metadata": {"name": name}, "spec": spec}


def pod(name="pod", **options):
    """Return a plain Pod. The options are those of `pod_template`."""
    built = pod_template(**options)
    metadata = {"name": name, **built.get("metadata", {})}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": built["spec"]}


def sandbox(name="sandbox", **fields):
    return _build(AGENTS, "Sandbox", name, **{"podTemplate": pod_template(), **fields})


def template(name="template", **fields):
    return _build(EXTENSIONS, "SandboxTemplate", name, **{"podTemplate": pod_template(), **fields})


def pool(name="pool", *, template="template", **fields):
    defaults = {"sandboxTemplateRef": {"name": template}, "replicas": 1}
    return _build(EXTENSIONS, "SandboxWarmPool", name, **defaults | fields)


def claim(name="claim", *, pool="pool", **fields):
    return _build(EXTENSIONS, "SandboxClaim", name, **{"warmPoolRef": {"name": pool}, **fields})


def policy(name="policy", *, only=None, **fields):
    """`only` is the name of the one namespace that it matches."""
    selector = {"matchLabels": {"kubernetes.io/metadata.name": only}}
    defaults = {"match": {"matchNamespace": {"selector": selector}}} if only else {}
    return _build("sandkeeper.io/v1beta1", "SandboxPolicy", name, **defaults | fields)


def _build(version, kind, name, *, namespace=None, labels=None, annotations=None, **spec):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": compact(metadata),
        "spec": {key: value for key, value in spec.items() if value is not None},
    }
