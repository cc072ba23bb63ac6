"""What a simulated kubelet reports about a pod, and the annotations that steer it."""

import math
import random
import time

from sandkeeper.policies.objects import Obj, annotations, dig
from sandkeeper.policies.times import format_time

BEHAVIOR = "dev.sandkeeper.io/behavior"
START_SECONDS = "dev.sandkeeper.io/start-seconds"
STOP_SECONDS = "dev.sandkeeper.io/stop-seconds"

# The pod's phase, whether it has an IP, and the state of its containers.
BEHAVIORS: dict[str, tuple[str, bool, Obj]] = {
    "Ready": ("Running", True, {"running": {}}),
    "NotReady": ("Running", True, {"running": {}}),
    "NoIP": ("Pending", False, {"waiting": {"reason": "ContainerCreating"}}),
    "ImagePullFailure": (
        "Pending",
        True,
        {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}},
    ),
    "Succeeded": ("Succeeded", True, {"terminated": {"reason": "Completed", "exitCode": 0}}),
    "Failed": ("Failed", True, {"terminated": {"reason": "Error", "exitCode": 1}}),
}


def any_ip() -> str:
    """Return a loopback address, at random so that clusters side by side rarely share one."""
    return "127.{}.{}.{}".format(*(random.SystemRandom().randrange(1, 255) for _ in range(3)))


def behavior(pod: Obj) -> str:
    return annotations(pod).get(BEHAVIOR, "Ready")


def delay(pod: Obj, annotation: str) -> float:
    try:
        seconds = float(annotations(pod).get(annotation, 0))
    except ValueError:
        return 0
    return seconds if math.isfinite(seconds) else 0


def is_untouched(pod: Obj) -> bool:
    """Whether its status holds only what the API server and the scheduler put there."""
    status = pod["status"]
    conditions = {each["type"] for each in status.get("conditions", ())}
    reported = status.keys() & {"startTime", "podIP", "containerStatuses", "reason"}
    return status["phase"] == "Pending" and conditions <= {"PodScheduled"} and not reported


def status_patch(pod: Obj, acting: str, ip: str) -> Obj:
    """Return the strategic merge patch that gives the pod the status of a behavior."""
    phase, has_ip, state = BEHAVIORS[acting]
    now = format_time(time.time())
    ready = acting == "Ready"
    conditions = {"Initialized": True, "ContainersReady": ready, "Ready": ready}
    report = {"ready": ready, "started": phase == "Running", "restartCount": 0, "state": state}
    status = {
        "phase": phase,
        "startTime": dig(pod, "status", "startTime", default=now),
        "podIP": ip if has_ip else None,
        "podIPs": [{"ip": ip}] if has_ip else None,
        "conditions": [
            {"type": kind, "status": str(holds), "lastTransitionTime": now}
            for kind, holds in conditions.items()
        ],
        "containerStatuses": [
            {"name": container["name"], "image": container["image"], "imageID": "", **report}
            for container in pod["spec"]["containers"]
        ],
    }
    return {"status": status}
