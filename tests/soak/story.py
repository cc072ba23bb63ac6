"""Writes histories by hand, for the checker's own tests. Times are seconds from 1970."""

from datetime import UTC, datetime
from functools import partial

from tests.soak import administrator
from tests.soak.checker import policies
from tests.soak.checker.deadlines import CLAIMED_AT
from tests.soak.checker.state import CLAIM, POD, POLICY, POOL, SANDBOX
from tests.soak.checker.verdict import check

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def not_ready(reason):
    return {"conditions": [{"type": "Ready", "status": "False", "reason": reason}]}


class Story:
    """Objects are addressed by UID, which is also the name unless one is given."""

    def __init__(self):
        self.entries = [{"time": 0, "start": 0}]
        self._objects, self._now, self._revision = {}, 0, 0

    def at(self, time):
        self._now = time
        return self

    def create(self, kind, uid, name=None, **changes):
        metadata = {"name": name or uid, "uid": uid, "creationTimestamp": stamp(self._now)}
        self._objects[uid] = {"kind": kind, "metadata": metadata, "spec": {}, "status": {}}
        return self.edit(uid, **changes)

    def edit(
        self, uid, *, owners=None, labels=(), annotations=(), status=(), terminating=False, **spec
    ):
        old = self._objects[uid]
        metadata = dict(old["metadata"])
        metadata["annotations"] = metadata.get("annotations", {}) | dict(annotations)
        metadata["labels"] = metadata.get("labels", {}) | dict(labels)
        if owners is not None:
            references = [{"kind": self._objects[o]["kind"], "uid": o} for o in owners]
            metadata["ownerReferences"] = references
        if terminating:  # True, or the seconds of grace
            metadata["deletionTimestamp"] = stamp(self._now + terminating)
        metadata["generation"] = metadata.get("generation", 0) + bool(spec)
        parts = {"spec": old["spec"] | spec, "status": old["status"] | dict(status)}
        self._objects[uid] = old | parts | {"metadata": metadata}
        return self._write(uid, object=self._objects[uid])

    def has(self, uid):
        return uid in self._objects

    def delete(self, *uids):
        for uid in uids:
            self._write(uid)
        return self

    def policy(self, uid, **spec):
        """Create or edit a policy, and let its status show the edit."""
        if uid not in self._objects:
            spec = {"graceSeconds": 0} | spec
        write = self.edit if uid in self._objects else partial(self.create, POLICY)
        write(uid, annotations={policies.EDITED_AT: stamp(self._now)}, **spec)
        seen = {"observedGeneration": self._objects[uid]["metadata"]["generation"]}
        return self.edit(uid, status={"conditions": [{"type": "Ready"} | seen]})

    def user_deletes(self, uid):
        return self.note(asked=uid).delete(uid)

    def name_in_status(self, claim, sandbox_name):
        return self.edit(claim, status={"sandbox": {"name": sandbox_name}} | READY)

    def note(self, **entry):
        self.entries.append({"time": self._now, **entry})
        return self

    def rest(self):
        return self.note(rest=True)

    def finished(self):
        return [*self.entries, {"time": self._now, "end": self._revision}]

    def broken_rules(self):
        return {violation.rule for violation in check(self.finished()).violations}

    def _write(self, uid, **content):
        obj = self._objects[uid]
        self._revision += 1
        key = f"{obj['kind']}/{obj['metadata']['name']}"
        return self.note(revision=self._revision, key=key, **content)


def pooled():
    """The pool has one member, "box", which runs "pod"."""
    story = Story().create(POOL, "pool", replicas=1, status={"readyReplicas": 1})
    story.create(SANDBOX, "box", owners=["pool"], status=READY)
    return story.create(POD, "pod", owners=["box"])


def governed(label, **claim_spec):
    """As `served`, under the soak's fixed policies. The member has always had their label."""
    story = pooled().edit("box", podTemplate={"metadata": {"labels": {policies.LABEL: label}}})
    for name, spec in administrator.fixed(probe={}).items():
        story.policy(name, **spec)
    story.at(100).create(CLAIM, "claim", **claim_spec)
    story.edit("box", owners=["claim"], annotations={CLAIMED_AT: stamp(100)})
    story.edit("pool", replicas=0, status={"readyReplicas": 0})
    return story.name_in_status("claim", "box")


def served(template=(), **claim_spec):
    """At 100 s, "claim" has taken "box", and the pool has been scaled to nothing."""
    story = pooled().at(100).create(CLAIM, "claim", **claim_spec)
    stamps = {CLAIMED_AT: stamp(100), "sandkeeper.io/ttl-enabled-at": stamp(100)}
    story.edit("box", owners=["claim"], annotations=stamps, **dict(template))
    story.edit("pool", replicas=0, status={"readyReplicas": 0})
    return story.name_in_status("claim", "box")
