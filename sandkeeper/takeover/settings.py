"""Compares agent-sandbox's settings with Sandkeeper's, and finds the values that carry them over.

A controller's settings are its flags and the keys of its ConfigMap, by name, with values as text.
"""

import math
from argparse import ArgumentTypeError
from collections.abc import Iterable, Mapping, Sequence

import yaml

from sandkeeper import flags
from sandkeeper.policies.claims.inputs import label_domains
from sandkeeper.policies.objects import Obj, dig

Settings = Mapping[str, str]

# The chart decides these flags, or another check covers them.
_NOT_COMPARED = (
    flags.LABEL_DOMAINS,
    "extensions",
    "health-probe-bind-address",
    "kubeconfig",
    "leader-elect",
    "leader-election-namespace",
    "metrics-bind-address",
    "namespace",
)
# The chart mounts no certificate, so with this flag the controller would not start.
_NEEDS_A_VOLUME = "metrics-cert-dir"


def of(deployment: Obj | None, config_map: Obj | None) -> Settings:
    """Return what a controller runs with. Its command line wins over its ConfigMap."""
    containers = dig(deployment, "spec", "template", "spec", "containers", default=())
    # A mesh or a proxy may have put its container first.
    named = [each for each in containers if each["name"].endswith(("controller", "manager"))]
    container = (named or containers or [{}])[0]
    words = [*container.get("command", ()), *container.get("args", ())]
    data = dig(config_map, "data", default={})
    unread = flags.FLAGS.keys() - flags.TUNING.keys()  # only a command line can set these
    from_map = {key: value.strip() for key, value in data.items() if key not in unread}
    return from_map | flags.given_in(words)


def domains_of(settings: Settings) -> tuple[str, ...]:
    return label_domains(settings.get(flags.LABEL_DOMAINS, ""))


def uncovered(wanted: Iterable[str], allowed: Sequence[str]) -> list[str]:
    """Return the wanted domains that are neither an allowed one nor under one."""
    suffixes = tuple(f".{domain}" for domain in allowed)
    return [domain for domain in dict.fromkeys(wanted) if not f".{domain}".endswith(suffixes)]


def differing(old: Settings, new: Settings) -> dict[str, str]:
    """Return the old settings that the chart can carry over, and that would change otherwise."""
    return {
        key: text
        for key, text in sorted(old.items())
        if key not in _NOT_COMPARED
        and _can_carry(key, text)
        and _value(key, text) != _value(key, new.get(key, flags.FLAGS[key].default or ""))
    }


def unsupported(old: Settings) -> list[str]:
    """Return the names of the old settings that no chart value can carry over."""
    return sorted(key for key in old if key not in _NOT_COMPARED and not _can_carry(key, old[key]))


def _can_carry(key: str, text: str) -> bool:
    return key in flags.FLAGS and key != _NEEDS_A_VOLUME and _value(key, text) is not None


def _value(key: str, text: str) -> object:
    try:
        return flags.FLAGS[key].read(text)
    except ArgumentTypeError:
        return None


def chart_values(carried: Settings, domains: Sequence[str]) -> str:
    """Return one line of YAML that gives Sandkeeper these settings and label domains."""
    values: Obj = {"allowedLabelDomains": list(domains)} if domains else {}
    for key, text in carried.items():
        if key == "cluster-domain":
            values["clusterDomain"] = text
        elif key == "disable-sandbox-events":
            values["sandboxEvents"] = not flags.boolean(text)
        elif key in flags.TUNING:
            values.setdefault("config", {})[key] = text
        else:
            values.setdefault("extraArgs", []).append(f"--{key}={text}")
    line = yaml.safe_dump(values, default_flow_style=True, width=math.inf)
    return f"controller: {line.strip()}"
