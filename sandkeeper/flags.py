"""The controller's flags: their names, their defaults, and how each value is read.

Most are agent-sandbox's, so values are read as Go reads them. The command line, the ConfigMap and
the check for settings that a move would leave behind all use this one table.
"""

import ipaddress
import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any, NamedTuple

from sandkeeper.policies import instances

CONFIG_MAP = "agent-sandbox-config"
# The one key of the ConfigMap that is not the name of a flag.
LABEL_DOMAINS = "allowed-label-domains"
# These flags are accepted with a warning. They tune parts of agent-sandbox that Sandkeeper lacks.
WITHOUT_EFFECT = re.compile(
    r"api-connections|sandbox-write-behind-window|separate-watch-connection"
    r"|cache-label-selectors|sandbox-warm-pool-unschedulable-recheck-interval"
    r"|enable-(tracing|pprof|pprof-debug|webhook)|manage-webhook-certs"
    r"|webhook-(port|cert-dir|cert-name|key-name|service-name|namespace)"
    r"|pprof-(block-profile-rate|mutex-profile-fraction)|zap-[a-z-]+"
)

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = r"(\d+\.\d*|\.?\d+)(ns|us|µs|ms|s|m|h)"
_LONGEST_DURATION = 2**63 / 1e9  # Go's limit, about 292 years
_TLS_VERSIONS = {
    "VersionTLS10": "TLSv1",
    "VersionTLS11": "TLSv1_1",
    "VersionTLS12": "TLSv1_2",
    "VersionTLS13": "TLSv1_3",
}
# Go's name for each cipher suite of TLS 1.2, and OpenSSL's name for the same suite.
_CIPHER_SUITES = {
    f"TLS_{go_exchange}_WITH_{go_cipher}": openssl_exchange + openssl_cipher
    for go_exchange, openssl_exchange in (
        ("ECDHE_ECDSA", "ECDHE-ECDSA-"),
        ("ECDHE_RSA", "ECDHE-RSA-"),
        ("RSA", ""),
    )
    for go_cipher, openssl_cipher in (
        ("AES_128_GCM_SHA256", "AES128-GCM-SHA256"),
        ("AES_256_GCM_SHA384", "AES256-GCM-SHA384"),
        ("AES_128_CBC_SHA", "AES128-SHA"),
        ("AES_256_CBC_SHA", "AES256-SHA"),
        ("AES_128_CBC_SHA256", "AES128-SHA256"),
        ("CHACHA20_POLY1305", "CHACHA20-POLY1305"),
        ("CHACHA20_POLY1305_SHA256", "CHACHA20-POLY1305"),
    )
    if openssl_exchange or go_cipher.startswith("AES")
}
# As in Go, the suites of TLS 1.3 may be listed, and are always on.
_TLS_13_SUITES = "TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise ArgumentTypeError(f"{text!r} is not true or false")
    return text.lower() in ("true", "t", "1")


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 18 or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _number(text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number, such as 50 or 0.5")


def _duration(text: str) -> float:
    if not re.fullmatch(f"0|({_PART})+", text):
        raise ArgumentTypeError(f"{text!r} is not a duration, such as 90s or 1m30s")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    if seconds > _LONGEST_DURATION:
        raise ArgumentTypeError(f"{text!r} is longer than the limit of 292 years")
    return seconds


def _positive_duration(text: str) -> float:
    if not (seconds := _duration(text)):
        raise ArgumentTypeError(f"{text!r} is not a duration above 0, such as 500ms or 2s")
    return seconds


def _address(text: str) -> tuple[str | None, int] | None:
    if text == "0":
        return None
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise ArgumentTypeError(f"{text!r} is not host:port, :port, or 0 for none")
    return host.strip("[]") or None, int(port)


def _items(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text.replace(",", " ").split()))


def _namespaces(text: str) -> tuple[str, ...]:
    for name in _items(text):
        if not re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise ArgumentTypeError(f"{name!r} is not a namespace's name")
    return _items(text)


def instance(text: str) -> str:
    if not re.fullmatch(instances.PATTERN, text):
        raise ArgumentTypeError(f"{text!r} is not an instance's name; use up to 30 of a-z, 0-9, -")
    return text


def _networks(text: str) -> tuple[str, ...]:
    try:
        return tuple(str(ipaddress.ip_network(each)) for each in _items(text))
    except ValueError as error:
        raise ArgumentTypeError(f"{error}; write ranges such as 240.0.0.0/4") from None


def _log_level(text: str) -> str:
    if text not in ("debug", "info", "warning", "error"):
        raise ArgumentTypeError(f"{text!r} is not debug, info, warning or error")
    return text


def _tls_version(text: str) -> str:
    """Return the version's name in Python's `ssl.TLSVersion`."""
    if text and text not in _TLS_VERSIONS:
        raise ArgumentTypeError(f"{text!r} is not one of {', '.join(_TLS_VERSIONS)}")
    return _TLS_VERSIONS[text or "VersionTLS12"]


def _cipher_suites(text: str) -> tuple[str, ...]:
    """Return the suites' names in OpenSSL."""
    suites = [suite for suite in _items(text) if suite not in _TLS_13_SUITES]
    for suite in suites:
        if suite not in _CIPHER_SUITES:
            raise ArgumentTypeError(
                f"{suite!r} is not a supported cipher suite; use Go's name for one with AES or "
                "ChaCha20, such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
            )
    return tuple(_CIPHER_SUITES[suite] for suite in suites)


class Flag(NamedTuple):
    field: str  # where the parsed command line keeps its value
    read: Callable[[str], Any]  # raises ArgumentTypeError, which names the fix
    default: str | None
    help: str


_COMMAND_LINE_ONLY = {
    "kubeconfig": Flag("kubeconfig", str, None, "for running outside a pod"),
    "namespace": Flag("namespace", str, None, "its own namespace; else the pod's or the context's"),
    "instance": Flag("instance", instance, "", "the chart's operator.instance; names its Lease"),
    "watch-namespaces": Flag(
        "watch_namespaces", _namespaces, "", "serve only these namespaces, comma-separated"
    ),
    "leader-elect": Flag("elect", boolean, "true", "act only while holding the Lease"),
    "leader-election-namespace": Flag(
        "lease_namespace", str, None, "where the Lease is; else its own, or the one in use"
    ),
    "metrics-bind-address": Flag("metrics_address", _address, ":8080", "/metrics; 0 for none"),
    "metrics-secure-serving": Flag("metrics_tls", boolean, "false", "serve /metrics over HTTPS"),
    "metrics-cert-dir": Flag(
        "metrics_cert_dir", str, "", "holds tls.crt and tls.key; else a self-signed one is made"
    ),
    "tls-min-version": Flag(
        "tls_min_version", _tls_version, "VersionTLS12", "the oldest TLS version for /metrics"
    ),
    "tls-cipher-suites": Flag(
        "tls_ciphers", _cipher_suites, "", "for /metrics up to TLS 1.2, by Go's names"
    ),
    "health-probe-bind-address": Flag("health_address", _address, ":8081", "/healthz and /readyz"),
    "log-level": Flag("log_level", _log_level, "info", "debug, info, warning or error"),
    "cluster-domain": Flag("cluster_domain", str, "cluster.local", "for status.serviceFQDN"),
    "router-namespace": Flag(
        "router_namespace", str, "agent-sandbox-system", "where sandbox-router runs"
    ),
    "runtime-image": Flag("runtime_image", str, "", "the image that `runtime` is copied from"),
    "extensions": Flag("extensions", boolean, "true", "also serve claims, pools and templates"),
    "blocked-cidrs": Flag(
        "blocked_cidrs", _networks, "", "more ranges that sandboxes may not reach"
    ),
}
# The ConfigMap may set these too, each under its name.
TUNING = {
    "max-requests-in-flight": Flag("max_in_flight", _count, "32", "to the API server"),
    "kube-api-qps": Flag("qps", _number, "-1", "requests a second; 0 or less for no limit"),
    "kube-api-burst": Flag("burst", _count, "10", "requests at once beyond that rate"),
    "probe-concurrency": Flag("probe_concurrency", _count, "256", "activity probes at once"),
    "setup-concurrency": Flag("setup_concurrency", _count, "512", "pods being set up at once"),
    "sandbox-concurrent-workers": Flag("sandbox_workers", _count, "100", "reconciles at once"),
    "sandbox-claim-concurrent-workers": Flag("claim_workers", _count, "50", "reconciles at once"),
    "sandbox-template-concurrent-workers": Flag(
        "template_workers", _count, "1", "reconciles at once"
    ),
    "sandbox-warm-pool-concurrent-workers": Flag("pool_workers", _count, "1", "reconciles at once"),
    "sandbox-warm-pool-max-batch-size": Flag(
        "max_batch", _count, "300", "the most new members of a pool that have no pod yet"
    ),
    "sandbox-warm-pool-replenish-delay": Flag(
        "replenish_delay", _duration, "0", "how long a pool waits to refill after a claim"
    ),
    "sandbox-warm-pool-max-refill-rate": Flag(
        "max_refill_rate", _number, "0", "new members a second for each pool; 0 for no limit"
    ),
    "sandbox-warm-pool-readiness-grace-period": Flag(
        "stuck_after", _duration, "5m", "how long a member may stay unready until it is replaced"
    ),
    "sandbox-claim-warm-candidate-grace-period": Flag(
        "network_wait", _positive_duration, "2s", "how long a claim waits for a member to get an IP"
    ),
    "enable-warm-pool-eviction": Flag(
        "evictable_members", boolean, "true", "mark members' pods as safe to evict"
    ),
    "enable-rest-client-metrics": Flag(
        "request_metrics", boolean, "true", "measure each request to the API server"
    ),
    "disable-sandbox-events": Flag(
        "no_sandbox_events", boolean, "false", "record no Events for the stages of a pod's life"
    ),
    "disable-claim-events": Flag(
        "no_events", boolean, "false", "record no Events for a claim's binding and lifecycle"
    ),
    "disable-claim-observability-annotations": Flag(
        "no_stamps", boolean, "false", "save the write that stamps a claim with its first sighting"
    ),
}
FLAGS = _COMMAND_LINE_ONLY | TUNING


def given_in(words: list[str]) -> dict[str, str]:
    """Return the unread value of each flag on a command line, whether or not the flag is known."""
    given, awaits_value = {}, None
    for word in words:
        if match := re.fullmatch(r"--?([a-z][^=]*)(?:=(.*))?", word, re.DOTALL):
            flag, value = match.groups()
            given[flag], awaits_value = ("true", flag) if value is None else (value, None)
        elif awaits_value:
            given[awaits_value], awaits_value = word, None
    return given
