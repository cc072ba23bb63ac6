"""The terms of the soak's SandboxPolicies, which select pods by a label and are never edited."""

from tests.soak.checker.state import CLAIM, get, owners

LABEL = "soak.example/policy"
CAPPED, WATCHED = "capped", "watched"  # its values, which are also the names of the pools
DEFAULT_SECONDS, MAX_SECONDS = 12, 24  # for CAPPED
IDLE_SECONDS = {"pauseSandbox": 17, "deleteSandbox": 19}  # for WATCHED, with the policy's probe
AUDITED_SECONDS = 3  # a maximum for both in Audit mode, which must end nothing


def holds(policy, sandbox):
    """A policy's clocks do not run while the Sandbox is a member of a pool."""
    label = get(sandbox, "spec", "podTemplate", "metadata", "labels", LABEL)
    return label == policy and bool(owners(sandbox, CLAIM))
