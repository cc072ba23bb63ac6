"""What keeps several operators in one cluster apart: the chart's `operator.instance`.

The empty instance has the names of a cluster's only operator. chart/templates/_names.tpl makes the
same names as this module.
"""

from sandkeeper.policies.keys import LEASE, SANDKEEPER
from sandkeeper.policies.kinds import Policy
from sandkeeper.policies.objects import Obj, dig

LABEL = SANDKEEPER + "instance"
PATTERN = "([a-z0-9]([-a-z0-9]{0,28}[a-z0-9])?)?"


def prefix(instance: str) -> str:
    """How its objects' names begin. Its webhook configurations have just this name."""
    return f"sandkeeper-{instance}" if instance else "sandkeeper"


def lease(instance: str) -> str:
    return prefix(instance) if instance else LEASE


def config_map(instance: str) -> str:
    return f"{prefix(instance)}-config" if instance else "agent-sandbox-config"


def runtime_key(instance: str) -> str:
    return f"{prefix(instance)}-runtime-key"


def policy_counts(policy: Policy, instance: str, own: dict[str, int]) -> Obj:
    """The counts in a policy's status, given those of one operator's namespaces.

    Each operator changes only its own entry in `operators`, and all of them add the entries up in
    the same way, so none undoes another's write. A cluster's only operator needs no entry.
    """
    shares = policy.status.get("operators", {})
    if not (instance or shares):
        return own
    shares = shares | {prefix(instance): own}
    totals = {count: sum(share.get(count, 0) for share in shares.values()) for count in own}
    return totals | {"operators": shares}


def own_count(policy: Policy, instance: str, count: str) -> int:
    """The part of one count in a policy's status that is of one operator's namespaces."""
    shared = instance or policy.status.get("operators")
    part = ("operators", prefix(instance)) if shared else ()
    found: int = dig(policy.status, *part, count, default=0)
    return found
