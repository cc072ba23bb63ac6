"""Whatever happens, no running Sandbox is paused or deleted without a fresh successful probe."""

import random
from collections import Counter

from sandkeeper.policies import keys
from sandkeeper.policies.activity.clock import FRESH_SECONDS, ProbeReply, ProbeResult
from tests.support.stories import START, Story, running_pod
from tests.support.workloads import rule

PROBE = {"probeIntervalSeconds": 60, "minProbeIntervalSeconds": 5, "http": {"port": 80}}
EFFECTS = {"Pause": "pauseSandbox", "Delete": "deleteSandbox"}
EVENTS = ["nothing"] * 12 + [
    "use",
    "work",
    "heartbeat",
    "new pod",
    "break",
    "rules",
    "restart",
    "mode",
]


class Life:
    """The story, and beside it the truth: what the user did, and what each probe was told."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.story = Story(activityProbe=PROBE)
        self.policy = self.story.add_policy(-10, graceSeconds=0)
        self.now = self.run_start = self.heartbeat = 0
        self.uses, self.busy, self.broken, self.up = [0], False, False, True
        self.under_way = self.latest = None
        self.new_rules()

    def new_rules(self):
        for spec in (self.story.spec, self.policy):
            effects = self.chance.sample(sorted(EFFECTS.values()), self.chance.randrange(3))
            spec["activityRules"] = [
                rule(
                    effect,
                    self.chance.randrange(16, 90),
                    minRunningSeconds=self.chance.choice([0, 70]),
                )
                for effect in effects
            ]

    def new_pod(self):
        self.story.resume(running_pod(f"pod-{self.now}"))
        self.run_start = self.now

    def disturb(self):
        self.now += self.chance.choice([1, 3, 5, 8, 40])
        match self.chance.choice(EVENTS):
            case "use":
                self.uses.append(self.now)
            case "work":
                self.busy ^= True
            case "heartbeat":
                self.story.annotations[keys.LAST_ACTIVITY] = str(self.now)
                self.heartbeat = self.now
            case "new pod":
                self.new_pod()
            case "break":
                self.broken ^= True
            case "rules":
                self.new_rules()
            case "restart":
                self.up, self.under_way = not self.up, None
            case "mode":
                self.policy["mode"] = self.chance.choice(["Audit", "Enforce"])

    def ask(self):
        reading = None if self.broken else ProbeReply(START + self.uses[-1], self.busy)
        begin, result = START + self.now, "Failure" if self.broken else "Success"
        end = begin + self.chance.choice([0, 0, 10])
        return ProbeResult(self.story.pod["metadata"]["uid"], begin, end, result, "", reading)

    def reconcile(self):
        result = None
        if self.under_way and self.under_way.end <= START + self.now:
            result, self.under_way = self.under_way, None
            if result.pod_uid == self.story.pod["metadata"]["uid"]:
                self.latest = result
        timeline = self.story.judge(self.now, result)
        due = timeline.due(START + self.now)
        if not due and not self.under_way and timeline.probe_at <= START + self.now:
            self.under_way = self.ask()
        return due

    def check(self, due):
        proof = self.latest
        assert proof.result == "Success"
        assert proof.pod_uid == self.story.pod["metadata"]["uid"]
        assert START + self.now - proof.end <= FRESH_SECONDS
        assert not proof.reply.busy
        asked = proof.start - START
        used = max(proof.reply.last_activity - START, self.heartbeat, self.run_start)
        enforced = [] if self.policy.get("mode") == "Audit" else self.policy["activityRules"]
        assert any(
            asked >= used + each["config"]["secondsSinceActive"]
            and asked >= self.run_start + each["config"]["minRunningSeconds"]
            for each in self.story.spec["activityRules"] + enforced
            if EFFECTS[due.action] in each["effect"]
        )


def test_every_pause_and_deletion_rests_on_a_fresh_successful_probe():
    actions = Counter()
    for seed in range(150):
        print("seed", seed)
        life = Life(seed)
        for _ in range(80):
            life.disturb()
            if life.up and (due := life.reconcile()):
                life.check(due)
                actions[due.action] += 1
                life.story.annotations[keys.PAUSED_BY] = due.origin
                if life.chance.random() < 0.5:
                    life.new_pod()
                life.run_start = life.now  # otherwise it is undone before the pod goes

    assert min(actions["Pause"], actions["Delete"]) >= 20
