"""Steps and readings that the tests of this folder share."""

from sandkeeper.policies.objects import dig, labels, name, uid
from tests.support.builders import pod_template, pool, template
from tests.support.objects import condition, is_true, owner, owns

A = "agents.x-k8s.io/"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def said(obj, type="Ready"):
    """Return a condition's status, reason and message, or None."""
    found = condition(obj, type)
    return found and (found["status"], found["reason"], found["message"])


def all_said(obj):
    return {each["type"]: said(obj, each["type"]) for each in obj["status"]["conditions"]}


def wait_message(api, kind, name, text):
    """Return the object once its Ready message has this text in it."""
    return api.wait(kind, name, lambda o: text in dig(condition(o, "Ready"), "message", default=""))


def edit(api, kind, name, **spec):
    return api.patch(kind, name, {"spec": spec})


def reference(parent):
    identity = {key: parent[key] for key in ("apiVersion", "kind")}
    identity |= {"name": name(parent), "uid": uid(parent)}
    return identity | {"controller": True, "blockOwnerDeletion": True}


def core(kind, name, spec, **metadata):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def stranger(api):
    """Return an owner reference to an object that is none of ours."""
    return reference(
        api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}})
    )


def launch_type(sandbox):
    return labels(sandbox)[A + "launch-type"]


def owned_by(api, parent):
    return [sandbox for sandbox in api.list("Sandbox") if owns(parent, sandbox)]


def members(api):
    """Return the names of the pools' members, oldest first."""
    found = [sandbox for sandbox in api.list("Sandbox") if owner(sandbox, "SandboxWarmPool")]
    return [
        name(s) for s in sorted(found, key=lambda s: (s["metadata"]["creationTimestamp"], name(s)))
    ]


def bind(api, pod, node):
    """Do the scheduler's part."""
    api.wait("Pod", pod)
    body = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}}
    api.request("POST", api.path("Pod", pod, "binding"), body)


def unplaced_pool(api, replicas, **pod_options):
    """Create a pool whose pods get no node until `bind`. Return its members, oldest first."""
    api.create(template(podTemplate=pod_template(schedulerName="none", **pod_options)))
    api.create(pool(replicas=replicas))
    api.wait_list(
        "Sandbox",
        lambda found: len(found) == replicas and all(said(s, "PodScheduled") for s in found),
    )
    return members(api)


def placed_pool(api, nodes, **pod_options):
    """Create a pool with a Ready member on each of `nodes`, oldest first. Refills get no node."""
    names = unplaced_pool(api, len(nodes), **pod_options)
    for member, node in zip(names, nodes, strict=True):
        bind(api, member, node)
    api.wait_all_ready("Sandbox", len(nodes))
    return names


def evict(api, pod):
    """Ask for the pod's eviction, as `kubectl drain` does."""
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    api.request("POST", api.path("Pod", pod, "eviction"), body)


def wait_replacements(api, kind, name, count):
    """Return `status.podReplacements` once it has this count and the object is Ready."""
    return api.wait(
        kind,
        name,
        lambda o: dig(o, "status", "podReplacements", "count") == count and is_true(o, "Ready"),
    )["status"]["podReplacements"]


def suspend_and_resume(api, sandbox):
    edit(api, "Sandbox", sandbox, operatingMode="Suspended")
    api.wait("Sandbox", sandbox, lambda found: is_true(found, "Suspended"))
    edit(api, "Sandbox", sandbox, operatingMode="Running")
    return api.wait_ready("Sandbox", sandbox)


def make_unready(api, sandbox, behavior="NotReady"):
    api.play_pod(sandbox, behavior)
    return api.wait("Sandbox", sandbox, lambda found: not is_true(found, "Ready"))
