"""Who waits for room in a ResourceQuota, and which member gives way to them.

The controller does not read quotas. The API server's refusal says all that it needs:

    pods "a" is forbidden: exceeded quota: team, requested: pods=1, used: pods=3, limited: pods=3
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

from sandkeeper.backoff import backoff
from sandkeeper.policies.conditions import Condition
from sandkeeper.policies.kinds import Claim, Pod, Sandbox, Template, View
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.pools import pod_claims
from sandkeeper.policies.pools.member import Member, degraded, worth
from sandkeeper.policies.resources import amount, pod_totals

Amounts = Mapping[str, Decimal]  # by a quota's name for the resource, such as "requests.cpu"

_REFUSAL = re.compile(
    r"is forbidden: exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)"
)
# Room for one waiter may be enough for the next, whose refusal is stale until it has retried.
SETTLE_SECONDS = 1
_FIRST_PATIENCE = 60
_LONGEST_MESSAGE = 4096
_SANDBOXES = "count/sandboxes.agents.x-k8s.io"
_BY_CLASS = ".storageclass.storage.k8s.io/"
_DEVICES, _DEVICE_CLAIMS = (
    ".deviceclass.resource.k8s.io/devices",
    "count/resourceclaims.resource.k8s.io",
)
_ALL_DEVICES = 32  # what a quota counts for a request of all that match


class QuotaRefusal(NamedTuple):
    quota: str
    lacking: Amounts  # how much must be freed


Waiters = dict[tuple[str, str], QuotaRefusal]  # by kind and name, the longest waiting first


def refusal(obj: Sandbox | Claim) -> QuotaRefusal | None:
    """The refusal that a user's Sandbox, or a claim that has none yet, is waiting on.

    A request that is larger than the whole quota does not count, since no room would help it.
    """
    # A claim that is bound only repeats its Sandbox's message.
    if obj.ready_reason != "ReconcilerError" or obj.sandbox_name or obj.is_deleting:
        return None
    found = _REFUSAL.search(obj.ready_message[:_LONGEST_MESSAGE])
    if not found or obj.is_suspended or (isinstance(obj, Sandbox) and obj.is_member):
        return None
    requested, used, limited = map(_amounts, found.groups()[1:])
    if any(wanted > limited[resource] for resource, wanted in requested.items()):
        return None
    lacking = {key: wanted + used[key] - limited[key] for key, wanted in requested.items()}
    return QuotaRefusal(found[1], lacking) if all(n > 0 for n in lacking.values()) else None


def wants(refused: QuotaRefusal | None) -> Counter[tuple[str, str]]:
    return Counter((refused.quota, key) for key in refused.lacking) if refused else Counter()


def _amounts(listed: str) -> defaultdict[str, Decimal]:
    pairs = (each.partition("=") for each in listed.split(","))
    return defaultdict(Decimal, {key: amount(value) or Decimal() for key, _, value in pairs})


def yielding(quota: str, resource: str) -> Condition:
    message = f"exceeded quota: {quota}; no member is added while a sandbox waits for {resource}"
    return degraded("QuotaExceeded", message)


def would_use(template: Template, resource: str) -> bool:
    """Whether a new member would count against this resource of a quota."""
    spec = template.spec
    pod = spec["podTemplate"]["spec"]
    if resource.endswith(("persistentvolumeclaims", "requests.storage")):
        return bool(spec.get("volumeClaimTemplates") or pod_claims.ephemeral_volumes(pod))
    if resource.endswith((_DEVICES, _DEVICE_CLAIMS)):
        return bool(pod_claims.device_claims(pod))
    if resource in ("services", "count/services"):
        return bool(spec.get("service"))
    # A quota on CPU or memory admits no pod without them, so a LimitRange adds what is missing.
    plain = resource.removeprefix("requests.").removeprefix("limits.")
    if plain in ("cpu", "memory", "pods", "count/pods", _SANDBOXES):
        return True
    return bool(pod_totals(pod).get(resource))


def usage(
    pod: Pod | None, volumes: Iterable[View], device_claims: Iterable[View] = (), *, service: bool
) -> Amounts:
    """What a member with these children counts against a quota."""
    used: defaultdict[str, Decimal] = defaultdict(Decimal, {_SANDBOXES: Decimal(1)})
    if pod:
        used["count/pods"] += 1
        if not pod.is_finished:
            used |= pod_totals(pod.spec) | {"pods": Decimal(1)}
            for resource, quantity in pod.spec.get("overhead", {}).items():
                limited = [f"limits.{resource}"] if used.get(f"limits.{resource}") else []
                for key in (resource, f"requests.{resource}", *limited):
                    used[key] += amount(quantity) or 0
    for claim in device_claims:
        used[_DEVICE_CLAIMS] += 1
        for request in dig(claim, "spec", "devices", "requests", default=()):
            for device_class, count in _devices(request).items():
                used[device_class + _DEVICES] += count
    for volume in volumes:
        size = amount(dig(volume, "spec", "resources", "requests", "storage")) or 0
        for prefix in ("", volume.spec.get("storageClassName", "") + _BY_CLASS):
            used[f"{prefix}persistentvolumeclaims"] += 1
            used[f"{prefix}requests.storage"] += size
        used["count/persistentvolumeclaims"] += 1
    if service:
        used["services"] = used["count/services"] = Decimal(1)
    return dict(used)


def _devices(request: Obj) -> dict[str, int]:
    """By class. Of a request with alternatives, a quota counts the largest of each class."""
    most: defaultdict[str, int] = defaultdict(int)
    for each in filter(None, (request.get("exactly"), *request.get("firstAvailable", ()))):
        count = _ALL_DEVICES if each.get("allocationMode") == "All" else each.get("count", 1)
        most[each["deviceClassName"]] = max(most[each["deviceClassName"]], count)
    return most


class Group(NamedTuple):
    """Members that were made alike, and so use the same."""

    members: list[Member]
    each_uses: Amounts


def giving_way(refusals: Iterable[QuotaRefusal], groups: list[Group]) -> Member | None:
    """The member to delete for the first refusal that the members together could cure.

    Of the members that hold the most of the refused resources, it is the least useful.
    """
    held: defaultdict[str, Decimal] = defaultdict(Decimal)
    for group in groups:
        for resource, each in group.each_uses.items():
            held[resource] += each * len(group.members)
    curable = (r.lacking for r in refusals if all(held[k] >= n for k, n in r.lacking.items()))
    lacking = next(curable, {})
    eased = [sum(bool(group.each_uses.get(key)) for key in lacking) for group in groups]
    most = max(eased, default=0)
    holders = (group for group, count in zip(groups, eased, strict=True) if count == most > 0)
    return min((member for group in holders for member in group.members), key=_loss, default=None)


def _loss(member: Member) -> tuple[object, ...]:
    return member.ready, not member.outdated, *worth(member)


def has_eased(before: Waiters, now: Waiters) -> bool:
    """Whether one of those who waited has got through, or lacks less than before."""
    return any(
        waiter not in now
        or any(now[waiter].lacking.get(key, 0) < n for key, n in refused.lacking.items())
        for waiter, refused in before.items()
    )


class Pacing:
    """When the next member of a namespace may give way.

    That is soon after the last one has helped somebody. If it has not, the wait is long and doubles
    each time: the member may have been outside the quota's scope, or another pod took the room.
    """

    def __init__(self) -> None:
        self.next_at = 0.0
        self._waiters: Waiters = {}
        self._failures = 0

    def gave_way(self, member: Member, waiters: Waiters, now: float) -> None:
        self._waiters, self._failures = waiters, self._failures + 1
        patience = backoff(self._failures, _FIRST_PATIENCE, math.inf)
        # A pod can count against a quota until the end of its grace period.
        grace = member.sandbox.pod_spec.get("terminationGracePeriodSeconds")
        self.next_at = now + patience + (grace if isinstance(grace, int) else 0)

    def observe(self, waiters: Waiters, now: float) -> None:
        """Call with those who wait, once the last member's pod and volumes are gone."""
        if has_eased(self._waiters, waiters):
            self._waiters, self._failures, self.next_at = waiters, 0, now + SETTLE_SECONDS


def first_in_line(waiters: Waiters) -> list[tuple[str, str]]:
    """For each resource that is lacking, whoever has waited longest for it."""
    first = {key: waiter for waiter in reversed(waiters) for key in waiters[waiter].lacking}
    return list(dict.fromkeys(first.values()))
