"""`sandkeeper controller`. Its flags are agent-sandbox's, so they are parsed as Go parses them."""

import argparse
import ipaddress
import re
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import typer

from sandkeeper.controller.settings import Settings

# Accepted with a warning: they tune parts of agent-sandbox that have no counterpart here.
_IGNORED = re.compile(
    r"--(api-connections|sandbox-write-behind-window|separate-watch-connection"
    r"|cache-label-selectors|sandbox-warm-pool-unschedulable-recheck-interval"
    r"|enable-(tracing|pprof|pprof-debug|webhook)|manage-webhook-certs"
    r"|webhook-(port|cert-dir|cert-name|key-name|service-name|namespace)"
    r"|pprof-(block-profile-rate|mutex-profile-fraction)|zap-[a-z-]+)(=.*)?"
)
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = r"(\d+\.?\d*)(ns|us|µs|ms|s|m|h)"


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is not true or false")
    return text.lower() in ("true", "t", "1")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _duration(text: str) -> float:
    if not re.fullmatch(f"0|({_PART})+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration, such as 90s or 1m30s")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))


def _address(text: str) -> tuple[str | None, int] | None:
    if text == "0":
        return None
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not host:port, :port, or 0 for none")
    return host.strip("[]") or None, int(port)


def _names(text: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(text.replace(",", " ").split()))
    for name in names:
        if not re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise argparse.ArgumentTypeError(f"{name!r} is not a namespace's name")
    return names


def _networks(text: str) -> tuple[str, ...]:
    try:
        return tuple(str(ipaddress.ip_network(each)) for each in text.replace(",", " ").split())
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}; write ranges such as 240.0.0.0/4") from None


# Flag, field of Settings, type, default, help
_FLAGS = (
    ("kubeconfig", "kubeconfig", str, None, "for running outside a pod"),
    ("namespace", "namespace", str, None, "its own namespace; else the pod's or the context's"),
    ("watch-namespaces", "watch_namespaces", _names, "", "serve only these, comma-separated"),
    ("leader-elect", "elect", _boolean, "true", "act only while holding the Lease"),
    ("leader-election-namespace", "lease_namespace", str, None, "else its own, or the one in use"),
    ("metrics-bind-address", "metrics_address", _address, ":8080", "/metrics; 0 for none"),
    ("health-probe-bind-address", "health_address", _address, ":8081", "/healthz and /readyz"),
    ("log-level", "log_level", str, "info", "debug, info, warning or error"),
    ("cluster-domain", "cluster_domain", str, "cluster.local", "for status.serviceFQDN"),
    ("router-namespace", "router_namespace", str, "agent-sandbox-system", "of sandbox-router"),
    ("extensions", "extensions", _boolean, "true", "also serve claims, pools and templates"),
    ("max-requests-in-flight", "max_in_flight", _count, "32", "to the API server"),
    ("kube-api-qps", "qps", float, "-1", "requests a second; 0 or less for no limit"),
    ("kube-api-burst", "burst", _count, "10", "requests at once beyond that rate"),
    ("probe-concurrency", "probe_concurrency", _count, "256", "activity probes at once"),
    ("sandbox-concurrent-workers", "sandbox_workers", _count, "100", "reconciles at once"),
    ("sandbox-claim-concurrent-workers", "claim_workers", _count, "50", "reconciles at once"),
    ("sandbox-template-concurrent-workers", "template_workers", _count, "1", "reconciles at once"),
    ("sandbox-warm-pool-concurrent-workers", "pool_workers", _count, "1", "reconciles at once"),
    ("sandbox-warm-pool-max-batch-size", "max_batch", _count, "300", "new members without a pod"),
    ("sandbox-warm-pool-replenish-delay", "replenish_delay", _duration, "0", "after a claim"),
    ("sandbox-warm-pool-max-refill-rate", "max_refill_rate", float, "0", "a second; 0: no limit"),
    ("sandbox-warm-pool-readiness-grace-period", "stuck_after", _duration, "5m", "until replaced"),
    ("enable-warm-pool-eviction", "evictable_members", _boolean, "true", "mark safe-to-evict"),
    ("sandbox-claim-warm-candidate-grace-period", "network_wait", _duration, "2s", "for an IP"),
    ("blocked-cidrs", "blocked_cidrs", _networks, "", "more ranges that sandboxes may not reach"),
    ("disable-sandbox-events", "no_sandbox_events", _boolean, "false", "no Events for pods' lives"),
    ("disable-claim-events", "no_events", _boolean, "false", "no Events for binding and lifecycle"),
    ("disable-claim-observability-annotations", "no_stamps", _boolean, "false", "one write less"),
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sandkeeper controller",
        description="Run the controller.",
        allow_abbrev=False,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("sandkeeper"))
    for flag, field, kind, default, text in _FLAGS:
        option = parser.add_argument(
            f"--{flag}", dest=field, type=kind, default=default, help=text, metavar="VALUE"
        )
        if kind is _boolean:
            option.nargs, option.const = "?", True
        if flag == "log-level":
            option.choices = ["debug", "info", "warning", "error"]
    return parser


def parse(words: list[str]) -> argparse.Namespace:
    parser = _parser()
    # Go takes -flag for --flag.
    given, rest = parser.parse_known_args([re.sub(r"^-(?=[a-z]{2})", "--", word) for word in words])
    may_be_value = False
    for word in rest:
        if _IGNORED.fullmatch(word):
            print(f"warning: {word.partition('=')[0]} has no effect here", file=sys.stderr)
        elif word.startswith("--") or not may_be_value:
            parser.error(f"{word} is not a flag; see --help")
        may_be_value = word.startswith("--") and "=" not in word
    return given


def _lease_in_use(kubeconfig: str | None) -> str | None:
    """Run by hand, it must join the cluster's controllers, not lead beside them."""
    from sandkeeper.kube.errors import ApiError
    from sandkeeper.takeover import checks
    from sandkeeper.takeover.api import Api

    with suppress(ApiError):  # the controller's own account may not list Leases
        found = list(checks.leases(Api(Path(kubeconfig) if kubeconfig else None)))
        found.sort(key=lambda lease: lease.get("spec", {}).get("renewTime") or "")
        return found[-1]["metadata"]["namespace"] if found else None
    return None


def settings_from(words: list[str]) -> tuple[Settings, str]:
    """Return the settings and the log level."""
    flags = vars(parse(words))

    from kubernetes.config import ConfigException

    from sandkeeper.kube import credentials

    try:
        source = credentials.for_server(flags["kubeconfig"])
        source.load()
        told = flags["namespace"] or flags["lease_namespace"]
        if not told and not source.in_pod:
            flags["lease_namespace"] = _lease_in_use(flags["kubeconfig"])
        flags["namespace"] = flags["namespace"] or source.namespace()
    except (ConfigException, OSError) as error:
        sys.exit(f"sandkeeper controller: no credentials ({error}); check --kubeconfig")
    lease_namespace = flags["lease_namespace"] or flags["namespace"]
    flags["lease_namespace"] = lease_namespace if flags.pop("elect") else None
    flags["sandbox_events"] = not flags.pop("no_sandbox_events")
    flags["claim_events"] = not flags.pop("no_events")
    flags["claim_annotations"] = not flags.pop("no_stamps")
    log_level = flags.pop("log_level")
    return Settings(**flags), log_level


def controller(context: typer.Context) -> None:
    """Run the controller."""
    settings, log_level = settings_from(context.args)

    from sandkeeper.controller import main

    main.run(settings, log_level)
