"""The administrator: writes the policies, and adds, tightens, loosens and removes three of them."""

from datetime import UTC, datetime

from tests.soak.checker import policies, teams
from tests.soak.checker.state import POLICY
from tests.support import builders

DEFAULT_SECONDS, MAX_SECONDS = 12, 24  # for CAPPED
IDLE_SECONDS = {"pauseSandbox": 17, "deleteSandbox": 19}  # for WATCHED, with the policy's probe
AUDITED_SECONDS = 3  # a maximum for both in Audit mode, which must end nothing


def selecting(label, *values):
    among = {"key": label, "operator": "In", "values": list(values)}
    return {"matchPodConfig": {"selector": {"matchExpressions": [among]}}}


def rules(**idle_seconds):
    return [
        {"config": {"secondsSinceActive": idle}, "effect": {effect: True}}
        for effect, idle in idle_seconds.items()
    ]


def lifetimes(default, maximum):
    return {"ttl": {"defaultSeconds": default, "maxSeconds": maximum}}


def fixed(probe):
    """The spec of each policy that stays as it is."""
    label, capped, watched = policies.LABEL, policies.CAPPED, policies.WATCHED
    idle = {"activityProbe": probe, "activityRules": rules(**IDLE_SECONDS)}
    audited = {"mode": "Audit", "ttl": {"maxSeconds": AUDITED_SECONDS}}
    return {
        capped: {"match": selecting(label, capped)} | lifetimes(DEFAULT_SECONDS, MAX_SECONDS),
        watched: {"match": selecting(label, watched)} | idle,
        "audit": {"match": selecting(label, capped, watched)} | audited,
    }


# What each edited policy selects, and its terms from the tightest to the loosest.
EDITED = {
    "limit": (
        selecting(teams.LIMITED, "true"),
        [{"concurrency": [{"maxRunning": most}]} for most in (2, 3, 4, 5)],
    ),
    policies.RETIMED: (
        selecting(policies.LABEL, policies.RETIMED),
        [lifetimes(8, 16), lifetimes(20, 35), lifetimes(60, 90)],
    ),
    policies.RULED: (
        selecting(policies.LABEL, policies.RULED),
        [
            {"activityRules": rules(pauseSandbox=16, deleteSandbox=18)},
            {"activityRules": rules(deleteSandbox=24)},
            {"activityRules": rules(deleteSandbox=3600)},
        ],
    ),
}
# One grace is longer than the shortest rule, and the other leaves the rule's own period to act.
_GRACE_SECONDS = (0, 22)


class Administrator:
    def __init__(self, api, random):
        self._api, self._random = api, random
        self._levels = {}  # of the edited policies that exist
        self._unedited = []

    def create_policies(self, probe):
        for name, spec in fixed(probe).items():
            self._write(name, spec | {"graceSeconds": 0})
        self._set("limit", 1)

    def allow_edits(self):
        """Call at rest. With two edits between rests, the controller might never see the first."""
        self._unedited = list(EDITED)
        self._random.shuffle(self._unedited)

    def edit(self):
        """Return what was done, or None if each policy has had its edit."""
        if not self._unedited:
            return None
        name = self._unedited.pop()
        was, levels = self._levels.get(name), range(len(EDITED[name][1]))
        if was is not None and self._random.random() < 0.2:
            del self._levels[name]
            self._api.delete(POLICY, f"{self._api.namespace}-{name}")
            return "remove a policy"
        level = self._random.choice([each for each in levels if each != was])
        self._set(name, level)
        return f"{'add' if was is None else 'tighten' if level < was else 'loosen'} a policy"

    def _set(self, name, level):
        match, terms = EDITED[name]
        existing = self._api.find(POLICY, f"{self._api.namespace}-{name}")
        grace = (
            existing["spec"]["graceSeconds"] if existing else self._random.choice(_GRACE_SECONDS)
        )
        self._write(name, {"match": match, "graceSeconds": grace} | terms[level])
        self._levels[name] = level

    def _write(self, name, spec):
        where, sent = self._api.namespace, {policies.EDITED_AT: datetime.now(UTC).isoformat()}
        policy = builders.policy(f"{where}-{name}", only=where, annotations=sent)
        policy["spec"] = spec | {"match": policy["spec"]["match"] | spec["match"]}
        self._api.apply(policy)
