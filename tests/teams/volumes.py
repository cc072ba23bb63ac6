"""Steps that the tests of kept volumes share."""

from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, name, uid
from sandkeeper.policies.times import parse_time

CLAIM, PVC = "SandboxClaim", "PersistentVolumeClaim"


def mounted(api, box):
    """The UID of each PVC that the Sandbox's pod has, by volume."""
    volumes = api.get("Pod", name(box))["spec"]["volumes"]
    return {
        each["name"]: uid(api.get(PVC, each["persistentVolumeClaim"]["claimName"]))
        for each in volumes
        if "persistentVolumeClaim" in each
    }


def wait_clock(api, called):
    pvc = api.wait(PVC, called, lambda it: keys.KEPT_UNTIL in annotations(it))
    return parse_time(annotations(pvc)[keys.KEPT_UNTIL])


def start(api, obj):
    api.create(obj)
    return api.wait_ready(obj["kind"], name(obj))
