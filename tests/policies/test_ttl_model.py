"""Random edits, pauses and controller restarts, against a plain model of the TTL table.

The controller keeps nothing in memory that a deadline depends on, so to `policies` a restart is a
spell in which edits happen and no pass runs.
"""

import copy
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from jsonpointer import set_pointer

from sandkeeper.policies import keys
from sandkeeper.policies.admission.defaults import default_patch
from sandkeeper.policies.kinds import view
from sandkeeper.policies.lifetime import ttl
from sandkeeper.policies.objects import compact
from sandkeeper.policies.times import format_time
from tests.support.stories import START, Story, running_pod

POLICIES = ("onCreate", "onReady", "onEnable", "onEnable", "never", "disable")


@dataclass
class Model:
    seconds: int | None = None
    policy: str = "onCreate"
    shutdown_at: int | None = None
    opted_out: bool = False
    enabled_at: int | None = None
    ready_at: int | None = None
    extension: int | None = None

    def deadline(self):
        if self.opted_out:
            return None
        if self.shutdown_at is not None:
            return self.shutdown_at
        start = {"onCreate": 0, "onReady": self.ready_at, "onEnable": self.enabled_at}.get(
            self.policy
        )
        return None if start is None or self.seconds is None else start + self.seconds

    def set_ttl(self, now, seconds, policy, shutdown_at=None):
        if (policy, bool(seconds)) != (self.policy, bool(self.seconds)):
            self.enabled_at = now
        self.seconds, self.policy, self.shutdown_at = seconds, policy, shutdown_at

    def extend(self):
        if self.extension and self.deadline() is not None:
            self.shutdown_at = self.deadline() + self.extension
        self.extension = None


def write(story, model, now):
    """Store the user's side of the model, through the webhook's defaults."""
    old = copy.deepcopy(story.sandbox)
    absolute = model.shutdown_at and format_time(START + model.shutdown_at)
    story.spec["ttl"] = compact(
        {"seconds": model.seconds, "startPolicy": model.policy, "shutdownAt": absolute}
    )
    if not model.seconds and not absolute:
        del story.spec["ttl"]
    story.annotations[keys.NO_TTL] = str(model.opted_out).lower()
    if model.extension:
        story.annotations[keys.EXTEND_BY] = str(model.extension)
    story.sandbox["metadata"]["generation"] += story.spec != old["spec"]
    for step in default_patch("Sandbox", story.sandbox, old, START + now):
        set_pointer(story.sandbox, step["path"], step["value"])


def reconcile(story, model, now):
    """A pass, in the reconciler's order. Returns what it would carry out."""
    if keys.EXTEND_BY in story.annotations:
        with suppress(ValueError):
            target = ttl.extended_deadline(view(story.sandbox), START + now)
            story.spec.setdefault("ttl", {})["shutdownAt"] = format_time(target)
        del story.annotations[keys.EXTEND_BY]
    model.extend()
    if story.pod and model.ready_at is None:
        story.status["firstReadyTime"], model.ready_at = format_time(START + now), now
    return story.action(now)


def disturb(chance, story, model, now):
    seconds = chance.randrange(50, 900)
    match chance.choice(
        ["policy"] * 4 + ["seconds", "absolute", "remove", "opt", "extend", "pause"]
    ):
        case "policy":
            model.set_ttl(now, model.seconds or seconds, chance.choice(POLICIES))
        case "seconds":
            model.set_ttl(now, seconds, model.policy)
        case "absolute":
            model.shutdown_at = now + seconds
        case "remove":
            model.set_ttl(now, None, "onCreate")
        case "opt":
            model.opted_out = chance.random() < 0.3
        case "extend":
            model.extension = seconds
        case "pause":
            story.suspend(now) if story.pod else story.resume(running_pod(f"pod-{now}"))
    write(story, model, now)


def live(seed):
    chance, story, model = random.Random(seed), Story(), Model()
    story.pod, now, up = None, 0, True
    for _ in range(40):
        now += chance.randrange(1, 30)
        disturb(chance, story, model, now)
        up ^= chance.random() < 0.25
        if not up:
            continue
        action, deadline = reconcile(story, model, now), model.deadline()
        assert story.status.get("expiryTime") == (deadline and format_time(START + deadline)), seed
        assert action == ("Delete" if deadline and deadline <= now else None), seed
        if action:
            return "deleted"
    return "survived"


def test_the_controller_follows_the_table():
    outcomes = Counter(map(live, range(400)))

    assert min(outcomes["deleted"], outcomes["survived"]) >= 20
