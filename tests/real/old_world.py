"""A cluster as agent-sandbox leaves it, built by hand from its published behaviour."""

from pathlib import Path

from cryptography import x509

from sandkeeper.policies import keys
from sandkeeper.policies.objects import name, owner_reference, uid
from tests.real.site import pod_template, with_volume
from tests.support import builders
from tests.takeover import old_crds, stand_in

CONTROLLER = "agent-sandbox-controller"
WEBHOOK = "agent-sandbox-webhook-service"
TEMPLATE_LABEL = {keys.TEMPLATE_REF_HASH: keys.name_hash("template")}
BLUEPRINT = with_volume(ports=[{"containerPort": 8888}]) | {"service": True}
# What agent-sandbox writes into the pod spec of a Sandbox that it makes from a template.
POD_DEFAULTS = {
    "automountServiceAccountToken": False,
    "dnsPolicy": "None",
    "dnsConfig": {"nameservers": ["8.8.8.8", "1.1.1.1"]},
}


def manifest(version, kind, object_name, metadata=None, **fields):
    metadata = {"name": object_name, **(metadata or {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def start_controller(site, folder):
    """Run the stand-in as agent-sandbox's Deployment. Return its webhook's clientConfig."""
    api = site.namespace(stand_in.NAMESPACE)
    bundle = old_crds.write_certificate(folder, x509.DNSName(f"{WEBHOOK}.{api.namespace}.svc"))
    files = [folder / "tls.crt", folder / "tls.key", Path(stand_in.__file__)]
    app = {"app": CONTROLLER}
    container = {
        "command": ["python", "/files/stand_in.py", "/files"],
        "volumeMounts": [{"name": "files", "mountPath": "/files"}],
    }
    volumes = [{"name": "files", "secret": {"secretName": "files"}}]
    template = pod_template(container, image="sandkeeper:dev", labels=app, volumes=volumes)
    # With no grace, the Pod would go while its process still renewed the Lease.
    template["spec"]["terminationGracePeriodSeconds"] = 60
    deployment = {"replicas": 1, "selector": {"matchLabels": app}, "template": template}
    service = {"selector": app, "ports": [{"port": 443, "targetPort": 9443}]}
    rights = {
        "roleRef": {"kind": "ClusterRole", "name": "admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "default"}],
    }
    for obj in (
        manifest("rbac.authorization.k8s.io/v1", "RoleBinding", "admin", **rights),
        manifest("v1", "Secret", "files", stringData={f.name: f.read_text() for f in files}),
        manifest("v1", "Service", WEBHOOK, spec=service),
        manifest("apps/v1", "Deployment", CONTROLLER, spec=deployment),
    ):
        api.apply(obj)
    wait_controller(api)
    place = {"namespace": api.namespace, "name": WEBHOOK, "path": "/convert"}
    return {"service": place, "caBundle": bundle}


def wait_controller(api):
    api.wait("Lease", stand_in.LEASE, lambda lease: holder(lease) == stand_in.HOLDER)
    api.wait_list(
        "EndpointSlice",
        lambda found: any(
            end["conditions"]["ready"] for each in found for end in each["endpoints"] or ()
        ),
    )


def holder(lease):
    return lease["spec"].get("holderIdentity")


def populate(api, webhook, release=old_crds.V05, pod_labels=None):
    """Make a pool of two, a bound claim with these pod labels, and the release's odd Sandboxes."""
    is_v1 = release == old_crds.V1
    if is_v1:
        old_crds.install(api, "v1beta1", None, release)
        make_sandboxes_of_v1(api)
    else:
        make_sandboxes_of_v1alpha1(api, webhook)

    template = api.create(builders.template(labels=TEMPLATE_LABEL, **BLUEPRINT))
    policy = {"podSelector": {"matchLabels": TEMPLATE_LABEL}, "policyTypes": ["Ingress", "Egress"]}
    owned = {"ownerReferences": [owner_reference(template)]}
    kind = ("networking.k8s.io/v1", "NetworkPolicy")
    api.create(manifest(*kind, "template-network-policy", owned, spec=policy))
    # Under Recreate, a member that looked outdated would be replaced at once.
    grace = {"readinessGracePeriodSeconds": 600} if is_v1 else {}
    pool = api.create(builders.pool(replicas=2, updateStrategy={"type": "Recreate"}, **grace))
    for member in ("pool-first", "pool-other"):
        make_member(api, pool, member)
    make_bound_claim(api, pod_labels or {})
    api.wait_all_ready("Pod", 4)
    for sandbox in ("pool-first", "pool-other", "pool-taken"):
        mark_ready(api, sandbox)
    if is_v1:
        update_to_v1(api)


def make_sandboxes_of_v1alpha1(api, webhook):
    """Make two Sandboxes from before v0.5, and leave the CRDs as v0.5 has them."""
    old_crds.install(api, "v1alpha1", webhook)
    paused = old_crds.create_old(api, "Sandbox", "paused", with_volume() | {"replicas": 0})
    make_volume(api, paused)
    annotations = {keys.POD_NAME: "named-otherwise"}
    veteran = old_crds.create_old(api, "Sandbox", "veteran", with_volume(), annotations=annotations)
    make_children(api, veteran, "named-otherwise")
    old_crds.install(api, "v1beta1", webhook)


def make_sandboxes_of_v1(api):
    """Make a Sandbox that waits for its next pod, and one with a stale status and an old pod."""
    fields = with_volume() | {"failedPodPolicy": "Recreate"}
    make_volume(api, api.create(builders.sandbox("between-pods", **fields)))
    veteran = api.create(builders.sandbox("was-terminating", **with_volume()))
    # Its children date from before v0.5, so their owner references still name v1alpha1.
    make_children(api, veteran | {"apiVersion": "agents.x-k8s.io/v1alpha1"}, name(veteran))
    for sandbox, reason, message in (
        ("between-pods", "DependenciesNotReady", "Pod does not exist"),
        ("was-terminating", "PodTerminating", "Pod is terminating"),
    ):
        ready = {"type": "Ready", "status": "False", "reason": reason, "message": message}
        ready |= {"observedGeneration": 1, "lastTransitionTime": "2026-01-01T00:00:00Z"}
        api.set_status("Sandbox", sandbox, {"conditions": [ready]})


def update_to_v1(api):
    """Give the members and the bound claim the keys and the status that 1.0 writes."""
    for sandbox in ("pool-first", "pool-other", "pool-taken"):
        api.annotate("Sandbox", sandbox, {keys.POD_NAME: None})
    identity = {
        "labels": {keys.CLAIM_UID: uid(api.get("SandboxClaim", "bound"))},
        "annotations": {keys.CLAIM_NAME: "bound"},
    }
    api.patch("Pod", "pool-taken", {"metadata": identity})
    address = {"serviceFQDN": f"pool-taken.{api.namespace}.svc.cluster.local"}
    api.set_status("SandboxClaim", "bound", {"sandbox": address})


def make_member(api, pool, member):
    hashes = {keys.TEMPLATE_HASH: "0a1b2c3d", keys.POD_TEMPLATE_HASH: "4e5f6a7b"}
    shared = TEMPLATE_LABEL | hashes | {keys.POOL: keys.name_hash("pool")}
    metadata = {"labels": shared, "annotations": {keys.SAFE_TO_EVICT: "true"}}
    from_template(api, member, pool, shared | {keys.CREATED_BY: "controller"}, metadata)


def make_bound_claim(api, pod_labels):
    lifecycle = {"shutdownTime": "2999-01-01T00:00:00Z", "shutdownPolicy": "Delete"}
    notes = {keys.SANDBOX_NAME: "pool-taken", keys.FIRST_READY_AT: "2026-01-01T00:00:00.5Z"}
    extra = {"additionalPodMetadata": {"labels": pod_labels}} if pod_labels else {}
    claim = api.create(builders.claim("bound", lifecycle=lifecycle, annotations=notes, **extra))
    shared = TEMPLATE_LABEL | {keys.CLAIM_UID: uid(claim)}
    from_template(api, "pool-taken", claim, shared, {"labels": shared | pod_labels})


def from_template(api, sandbox_name, parent, labels, pod_metadata):
    pod = {"metadata": pod_metadata, "spec": BLUEPRINT["podTemplate"]["spec"] | POD_DEFAULTS}
    sandbox = builders.sandbox(
        sandbox_name,
        labels=labels | {keys.LAUNCH_TYPE: "warm"},
        annotations={keys.TEMPLATE_REF: "template", keys.POD_NAME: sandbox_name},
        **BLUEPRINT | {"podTemplate": pod},
    )
    sandbox["metadata"]["ownerReferences"] = [owner_reference(parent)]
    make_children(api, api.create(sandbox), sandbox_name)


def child_metadata(sandbox):
    return {
        "labels": {keys.NAME_HASH: keys.name_hash(name(sandbox))},
        "ownerReferences": [owner_reference(sandbox)],
    }


def make_volume(api, sandbox):
    metadata, spec = child_metadata(sandbox), builders.volume()["spec"]
    claim = manifest("v1", "PersistentVolumeClaim", f"data-{name(sandbox)}", metadata, spec=spec)
    return {"name": "data", "persistentVolumeClaim": {"claimName": name(api.create(claim))}}


def make_children(api, sandbox, pod_name):
    metadata = child_metadata(sandbox)
    service = {"clusterIP": "None", "selector": metadata["labels"]}
    api.create(manifest("v1", "Service", name(sandbox), metadata, spec=service))
    own = sandbox["metadata"].get("labels", {})
    copied = {key: own[key] for key in (keys.POOL, keys.TEMPLATE_REF_HASH) if key in own}
    metadata |= {"labels": metadata["labels"] | copied}
    if keys.POOL in own:
        listed = {keys.PROPAGATED_ANNOTATIONS: keys.SAFE_TO_EVICT}
        metadata["annotations"] = {keys.SAFE_TO_EVICT: "true"} | listed
    spec = sandbox["spec"]["podTemplate"]["spec"] | {"volumes": [make_volume(api, sandbox)]}
    api.create(manifest("v1", "Pod", pod_name, metadata, spec=spec))


def mark_ready(api, sandbox):
    pod = api.get("Pod", sandbox)
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "DependenciesReady",
        "message": "Pod is Ready; Service Exists",
        "observedGeneration": 1,
        "lastTransitionTime": pod["status"]["startTime"],
    }
    addresses = {"podIPs": [pod["status"]["podIP"]]}
    place = {"nodeName": pod["spec"]["nodeName"], "service": sandbox}
    api.set_status("Sandbox", sandbox, {"conditions": [ready]} | addresses | place)
    if sandbox == "pool-taken":
        status = {"conditions": [ready], "sandbox": {"name": sandbox} | addresses}
        api.set_status("SandboxClaim", "bound", status)
