"""The part of the scene that is somebody's work: kept volumes, restores, files, a queue, a link.

`build` returns what users knew of it, which the recording keeps in `known.json`. The tests go by
that, and not by how a release marks its volumes.
"""

import time

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, dig, name, uid
from tests.gateway.support import DOMAIN
from tests.promises import scene
from tests.support import workloads
from tests.support.builders import claim, pod_template, pool, sandbox, template, volume

KEEP_SECONDS = 7 * 86400
QUEUE = ("queued-c", "queued-a", "queued-b")  # in the order of their creation
_MOUNTS = {"home": "/home/user", "cache": "/var/cache"}


def build(api, sandkeeper):
    """`sandkeeper` is the release's command, aimed at the namespace."""
    volumes = _Volumes(api)
    api.create_all([template("keeping", **_keeping()), pool("keeping", template="keeping")])
    _add_kept_volumes(api, volumes)
    _add_queue(api, volumes)
    _add_files(api)
    _add_refused_restores(api, volumes)
    api.create(sandbox("linked"))
    api.wait_ready("Sandbox", "linked")
    link = sandkeeper("url", "sandbox/linked", f"--gateway-url=https://{DOMAIN}", "--for=3650d")
    api.wait("SandboxWarmPool", "keeping", lambda p: dig(p, "status", "readyReplicas") == 1)
    return {"volumes": volumes.sets, "link": link.stdout.strip()}


def mounted(api, box):
    """The name and the UID of the PVC at each path of a Sandbox's pod."""
    spec = api.wait("Pod", name(box))["spec"]
    pvcs = {
        each["name"]: dig(each, "persistentVolumeClaim", "claimName") for each in spec["volumes"]
    }
    return {
        mount["mountPath"]: {"name": pvc, "uid": uid(api.get("PersistentVolumeClaim", pvc))}
        for mount in spec["containers"][0]["volumeMounts"]
        if (pvc := pvcs[mount["name"]])
    }


def wait_clock(api, volumes):
    """Return the PVCs once each shows until when it is kept."""
    return [
        api.wait("PersistentVolumeClaim", each["name"], lambda v: keys.KEPT_UNTIL in annotations(v))
        for each in volumes.values()
    ]


class _Volumes:
    def __init__(self, api):
        self.sets = {}  # what each name has had mounted, newest first
        self._api = api

    def claim(self, called, pool="keeping", **fields):
        return self.note(called, self._api.claim(called, pool=pool, **fields))

    def note(self, called, box):
        self.sets.setdefault(called, []).insert(0, mounted(self._api, box))
        return box

    def release(self, called, kind="SandboxClaim"):
        self._api.delete(kind, called)
        return wait_clock(self._api, self.sets[called][0])


def _keeping(**labels):
    mounts = [{"name": each, "mountPath": path} for each, path in _MOUNTS.items()]
    return {
        "podTemplate": pod_template(container={"volumeMounts": mounts}, labels=labels),
        "volumeClaimTemplates": [volume(each) for each in _MOUNTS],
        "keepVolumesSeconds": KEEP_SECONDS,
    }


def _add_kept_volumes(api, volumes):
    volumes.claim("working")
    resting = name(volumes.claim("resting"))
    api.patch("Sandbox", resting, {"spec": {"operatingMode": "Suspended"}})
    workloads.wait_paused(api, resting)
    for called in ("ended", "twice", "twice", "spare", "first-life"):
        volumes.claim(called)
        volumes.release(called)
        _wait_next_second()
    volumes.claim("second-life", restoreFrom="first-life")
    assert volumes.sets["second-life"] == volumes.sets.pop("first-life")

    by_hand = {
        "pinned": {"annotations": {keys.KEPT_UNTIL: "2099-01-01T00:00:00Z"}},
        "taken-out": {"labels": {keys.KEPT_FOR: None}},
    }
    for called, metadata in by_hand.items():
        volumes.claim(called)
        for pvc in volumes.release(called):
            api.patch("PersistentVolumeClaim", name(pvc), {"metadata": metadata})

    api.create(sandbox("bare", **_keeping()))
    volumes.note("bare", api.wait_ready("Sandbox", "bare"))
    volumes.release("bare", "Sandbox")


def _add_queue(api, volumes):
    """One claim has the only place. The second of those that wait is a restore."""
    limit = scene.add_policy(api, "queued", concurrency=[{"maxRunning": 1}])
    api.create(template("queued", **_keeping(tier="queued")))
    api.create(pool("queued", template="queued", replicas=0))
    volumes.claim("awaited", pool="queued")
    volumes.release("awaited")
    volumes.claim("placed", pool="queued")
    for called, wanted in zip(QUEUE, (None, "awaited", None), strict=True):
        api.create(claim(called, pool="queued", restoreFrom=wanted))
        api.wait_reason("SandboxClaim", called, "ConcurrencyLimitReached")
        _wait_next_second()
    api.wait("SandboxPolicy", name(limit), lambda p: dig(p, "status", "waiting") == len(QUEUE))


def _add_files(api):
    setup = {"envAsFile": True, "script": '. "$SANDKEEPER_CLAIM_DIR/env"'}
    api.create(template("prepared", claimSetup=setup, envVarsInjectionPolicy="Allowed"))
    api.create(pool("prepared", template="prepared"))
    offer = {"name": "token", "annotations": {keys.FOR_POOL: "prepared"}}
    secret = {"metadata": offer, "stringData": {"token": "not-a-real-token"}}
    api.create({"apiVersion": "v1", "kind": "Secret", **secret})
    files = [
        {"path": "settings/agent.json", "value": '{"model": "small"}'},
        {"path": "token", "secretKeyRef": {"name": "token", "key": "token"}},
    ]
    for called in ("prepared", "refreshed"):
        api.claim(called, pool="prepared", files=files, env=[{"name": "REPO", "value": "app"}])
    api.annotate("SandboxClaim", "refreshed", {keys.FILES_VERSION: "2"})
    api.wait("SandboxClaim", "refreshed", lambda c: dig(c, "status", "setup", "version") == "2")
    api.wait("SandboxWarmPool", "prepared", lambda p: dig(p, "status", "readyReplicas") == 1)


def _add_refused_restores(api, volumes):
    """Nothing was kept for either. Afterwards, somebody uses one of the two names."""
    for called, wanted in {"refused": "nobody", "too-early": "latecomer"}.items():
        api.create(claim(called, pool="keeping", restoreFrom=wanted))
        api.wait_reason("SandboxClaim", called, "InvalidConfiguration")
    _wait_next_second()
    volumes.claim("latecomer")
    volumes.release("latecomer")


def _wait_next_second():
    """Stored times have whole seconds, and the order of what follows must show in them."""
    after = time.time() // 1 + 1
    wait_for(lambda: time.time() > after, "the next second")
