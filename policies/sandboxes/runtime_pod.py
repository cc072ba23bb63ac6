"""What `runtime` adds to a pod."""

import json
from typing import NamedTuple

from sandkeeper.policies import runtime, setup
from sandkeeper.policies.conditions import Refusal
from sandkeeper.policies.kinds import Sandbox
from sandkeeper.policies.objects import Obj, compact, dig
from sandkeeper.policies.runtime import INSTALLER, SEEDER
from sandkeeper.runtime import contract

_SEEDED = "/.sandkeeper-directory"
_SUBPATH = "directory"
_PREPARE = "sandkeeper.runtime.prepare"
_COUNTED = ("cpu", "memory", "ephemeral-storage")


class Installation(NamedTuple):
    image: str
    key: bytes


def with_runtime(pod: Obj, sandbox: Sandbox, installation: Installation) -> Obj:
    """Raises Refusal for what the webhook refuses, since that may not have seen the Sandbox."""
    wish, files = runtime.wish(sandbox), setup.mount(sandbox)
    assert wish and files
    if pod.get("hostNetwork"):
        raise Refusal.invalid("spec.runtime: a pod with hostNetwork cannot have one")
    pod = setup.with_volume(pod, files._replace(container=wish.container))
    main = next((each for each in pod["containers"] if each["name"] == wish.container), None)
    if main is None:
        problem = f"the pod has no container {json.dumps(wish.container)}"
        raise Refusal.invalid(f"spec.runtime.container: {problem}")
    if main.get("args") and not main.get("command"):
        raise Refusal.invalid("spec.runtime: its container has args, and so needs a command")
    mounts: list[Obj] = [{"name": INSTALLER, "mountPath": contract.COPY, "readOnly": True}]
    first, volumes = [_installer(pod, main, installation.image)], [INSTALLER]
    if runtime.mount_over(main, wish.directory) is None:
        first.append(_seeder(main, wish.directory, mounts[0]))
        volumes.append(SEEDER)
        # A volume's own top belongs to root and is open to all, which git and ssh object to.
        mounts.append({"name": SEEDER, "mountPath": wish.directory, "subPath": _SUBPATH})
    secret = runtime.secret(installation.key, sandbox.uid)
    flags = [
        f"--directory={wish.directory}",
        f"--env-file={files.directory}/{setup.ENV_FILE}",
        f"--sandbox-uid={sandbox.uid}",
        runtime.HASH_FLAG + contract.secret_hash(secret),
        *([] if wish.serves_agent_sandbox else [runtime.NO_AGENT_SANDBOX_FLAG]),
    ]
    served = main | {
        "command": [*contract.launcher(contract.COPY, "sandkeeper.runtime"), *flags],
        "args": ["--", *(main.get("command") or ()), *(main.get("args") or ())],
        "volumeMounts": [*mounts, *(main.get("volumeMounts") or ())],
        "terminationMessagePolicy": main.get("terminationMessagePolicy", "FallbackToLogsOnError"),
        **_ready_once_listening(pod, main),
    }
    return pod | {
        "initContainers": [*first, *(pod.get("initContainers") or ())],
        "containers": [served if each is main else each for each in pod["containers"]],
        "volumes": [*(pod.get("volumes") or ()), *({"name": v, "emptyDir": {}} for v in volumes)],
    }


def _installer(pod: Obj, main: Obj, image: str) -> Obj:
    """It meets `restricted`, as whichever user the pod or our image names."""
    security = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "runAsNonRoot": dig(pod, "securityContext", "runAsUser") != 0,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return _step(main, INSTALLER) | {
        "image": image,
        "command": [*contract.launcher(contract.BUNDLE, _PREPARE), "install", contract.COPY],
        "securityContext": security,
        "volumeMounts": [{"name": INSTALLER, "mountPath": contract.COPY}],
    }


def _seeder(main: Obj, directory: str, runtime_mount: Obj) -> Obj:
    """Only a container with no volume over the directory can see what the image has there."""
    same = {
        key: main[key] for key in ("image", "imagePullPolicy", "securityContext") if key in main
    }
    words = ["seed", directory, f"{_SEEDED}/{_SUBPATH}"]
    return (
        _step(main, SEEDER)
        | same
        | {
            "command": [*contract.launcher(contract.COPY, _PREPARE), *words],
            "volumeMounts": [runtime_mount, {"name": SEEDER, "mountPath": _SEEDED}],
        }
    )


def _step(main: Obj, name: str) -> Obj:
    """With the container's own resources, it changes no quota, QoS class or placement."""
    resources = {
        side: {k: v for k, v in dig(main, "resources", side, default={}).items() if k in _COUNTED}
        for side in ("requests", "limits")
    }
    policy = "FallbackToLogsOnError"
    return {"name": name, "resources": compact(resources), "terminationMessagePolicy": policy}


def _ready_once_listening(pod: Obj, main: Obj) -> Obj:
    """A probe would add a second or two to each start, and a hook adds none.

    But a hook fails if its container ends first, as a job's may.
    """
    hooks = main.get("lifecycle") or {}
    if "postStart" not in hooks and pod.get("restartPolicy") in (None, "Always"):
        wait = {"exec": {"command": [*contract.launcher(contract.COPY, _PREPARE), "wait"]}}
        return {"lifecycle": hooks | {"postStart": wait}}
    # The template's `command` starts after the runtime listens, so its own probe says that too.
    listens = {"tcpSocket": {"port": contract.PORT}, "periodSeconds": 1, "failureThreshold": 120}
    return {"startupProbe": main.get("startupProbe") or listens}
