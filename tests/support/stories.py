"""A Sandbox's life as `policies` sees it, with the test as the clock and the API server."""

import copy

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Claim, Pod, Policy, Sandbox, View
from sandkeeper.policies.lifetime.deadline import DeadlineInputs
from sandkeeper.policies.lifetime.sandbox import sandbox_timeline
from sandkeeper.policies.objects import owner_reference
from sandkeeper.policies.times import format_time
from tests.support import builders

START = 1_800_000_000


def stored(obj, at=START, **status):
    """The object as the API server would return it, had it been created at that time."""
    given = {"uid": f"{obj['metadata']['name']}-uid", "generation": 1}
    metadata = {"annotations": {}, **given, "creationTimestamp": format_time(at)} | obj["metadata"]
    return copy.deepcopy(obj) | {"metadata": metadata, "status": status}


def running_pod(uid="pod-1", ready=True):
    conditions = [{"type": "Ready", "status": str(ready)}]
    status = {"phase": "Running", "podIPs": [{"ip": "10.0.0.1"}], "conditions": conditions}
    return {"metadata": {"uid": uid}, "spec": {}, "status": status}


class Story:
    """Times are seconds from `START`, when the Sandbox was created."""

    def __init__(self, **fields):
        self.sandbox = stored(builders.sandbox(**fields))
        self.spec = self.sandbox["spec"]
        self.annotations = self.sandbox["metadata"]["annotations"]
        self.namespace = {"metadata": {"name": "home", "labels": {}}}
        self.pod, self.claim, self.policies = running_pod(), None, []
        self.listening_since = -86400
        self._unseen = True

    @property
    def status(self):
        return self.sandbox["status"]

    def add_policy(self, at, name="policy", **fields):
        """Return its spec, to edit."""
        self.policies.append(stored(builders.policy(name, **fields), START + at))
        return self.policies[-1]["spec"]

    def bind(self, at, *, stamped=True, **fields):
        self.claim = stored(builders.claim(**fields), START + at)
        self.sandbox["metadata"]["ownerReferences"] = [owner_reference(self.claim)]
        if stamped:
            self.annotations |= {
                keys.CLAIMED_AT: format_time(START + at),
                keys.CLAIM_METADATA: "{}",
            }

    def suspend(self, at):
        self.spec["operatingMode"], self.pod = "Suspended", None
        since = format_time(START + at)
        self.status["conditions"] = [
            {"type": "Suspended", "status": "True", "lastTransitionTime": since}
        ]

    def resume(self, pod):
        self.spec["operatingMode"], self.pod = "Running", pod
        self.status["conditions"] = []

    def inputs(self):
        """Views of the objects as they are now. The story itself edits plain JSON."""
        pod, claim = self.pod and Pod(self.pod), self.claim and Claim(self.claim)
        around = View(self.namespace), list(map(Policy, self.policies))
        return DeadlineInputs(
            Sandbox(self.sandbox), pod, claim, *around, START + self.listening_since
        )

    def judge(self, at, probed=None):
        """One pass of the controller: store the status, and return the timeline."""
        timeline = sandbox_timeline(self.inputs(), START + at, probed, unseen=self._unseen)
        kept = {k: v for k, v in self.status.items() if k in ("conditions", "firstReadyTime")}
        self.sandbox["status"], self._unseen = kept | timeline.status, False
        if self.spec.get("operatingMode") != "Suspended":
            self.annotations.pop(keys.PAUSED_BY, None)
        return timeline

    def action(self, at, probed=None):
        due = self.judge(at, probed).due(START + at)
        return due and due.action

    def deletion(self, at):
        """When it would be deleted, as judged at that time."""
        found = self.judge(at).deadlines
        return min(
            (d.at - START for d in found if d.action == "Delete" and not d.audit), default=None
        )
