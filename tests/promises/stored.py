"""Saving the objects that a release stored, and putting them into another cluster.

They go back straight into etcd, which is where an upgrade finds them. A create request would not
do: the API server would give each object a new UID, generation and creation time, and deadlines
count from those.
"""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

from sandkeeper.dev import binaries
from sandkeeper.policies.objects import name, namespace, uid
from sandkeeper.policies.times import format_time, parse_time

# Each kind's folder in etcd. Owners come first, or the garbage collector would take their objects.
FOLDERS = {
    "Namespace": "namespaces",
    "SandboxPolicy": "sandkeeper.io/sandboxpolicies",
    "SandboxTemplate": "extensions.agents.x-k8s.io/sandboxtemplates",
    "SandboxWarmPool": "extensions.agents.x-k8s.io/sandboxwarmpools",
    "SandboxClaim": "extensions.agents.x-k8s.io/sandboxclaims",
    "Sandbox": "agents.x-k8s.io/sandboxes",
    "Secret": "secrets",
    "NetworkPolicy": "networkpolicies",
    "Service": "services/specs",
    "PersistentVolume": "persistentvolumes",
    "PersistentVolumeClaim": "persistentvolumeclaims",
    "Pod": "pods",
}
# The objects are made this much older, so that a timer which starts again is plain to see.
DOWNTIME_SECONDS = 3600
_PATIENT = ("--dial-timeout=60s", "--command-timeout=60s")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")


def read(api):
    """Return the namespace of `api` and what belongs to it, by `Kind/name`."""
    belongs = {
        "Namespace": lambda obj: name(obj) == api.namespace,
        "SandboxPolicy": lambda obj: name(obj).startswith(api.namespace),
        "PersistentVolume": lambda obj: (
            obj["spec"].get("claimRef", {}).get("namespace") == api.namespace
        ),
    }
    found = (obj for kind in FOLDERS for obj in filter(belongs.get(kind), api.list(kind)))
    return {f"{obj['kind']}/{name(obj)}": obj for obj in found}


def save(objects, file):
    """Write the time of the recording, and then one object on each line."""
    lines = [{"recorded": format_time(time.time())}]
    for obj in objects.values():
        del obj["metadata"]["resourceVersion"]
        # `managedFields` is bulky. A policy's grace reads it, but only on these two kinds.
        if obj["kind"] not in ("Namespace", "SandboxPolicy"):
            obj["metadata"].pop("managedFields", None)
        lines.append(obj)
    file.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))


def load(file):
    """Return the objects with every time moved by the same amount, as if stored an hour ago."""
    header, *lines = file.read_text().splitlines()
    age = time.time() - parse_time(json.loads(header)["recorded"])
    shift = timedelta(seconds=int(age) - DOWNTIME_SECONDS)

    def shifted(match):
        return (datetime.fromisoformat(match[0]) + shift).isoformat()

    objects = (json.loads(_TIME.sub(shifted, line)) for line in lines)
    return {f"{obj['kind']}/{name(obj)}": obj for obj in objects}


def restore(cluster, objects):
    """Write the objects to the cluster's etcd, a kind at a time.

    Each gets a revision of its own, or a watch that resumes would miss some. A PersistentVolume
    shares its PVC's, since Kubernetes deletes one whose PVC is missing.
    """
    volumes = {
        obj["spec"]["claimRef"]["uid"]: [obj]
        for obj in objects.values()
        if obj["kind"] == "PersistentVolume"
    }
    with ThreadPoolExecutor(4) as threads:
        for kind in (each for each in FOLDERS if each != "PersistentVolume"):
            found = (obj for obj in objects.values() if obj["kind"] == kind)
            list(threads.map(lambda obj: _put(cluster, [obj, *volumes.get(uid(obj), ())]), found))


def _put(cluster, objects):
    puts = []
    for obj in objects:
        key = "/".join(filter(None, ["/registry", FOLDERS[obj["kind"]], namespace(obj), name(obj)]))
        puts.append(f"put {key} {json.dumps(json.dumps(obj))}\n")
    etcd = cluster.processes.program("etcd")
    endpoint = flag_value(etcd, "--listen-client-urls")
    subprocess.run(
        [binaries.kubernetes() / "etcdctl", "txn", f"--endpoints={endpoint}", *_PATIENT],
        input=f"\n{''.join(puts)}\n\n",  # no conditions, the writes, and nothing to do otherwise
        cwd=etcd.cwd,
        stdout=subprocess.DEVNULL,
        text=True,
        check=True,
    )


def flag_value(program, flag):
    """Return the value that one of the cluster's processes was last given for a flag."""
    return dict(word.partition("=")[::2] for word in program.argv)[flag]
