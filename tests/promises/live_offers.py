"""Listing what a running Sandkeeper offers: its commands' JSON, its routes and its metrics.

It works on the objects of `scene.py`, and changes some of them.
"""

import base64
import json
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import urllib3

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, dig
from sandkeeper.policies.times import format_precise
from tests.gateway.support import Gateway, to
from tests.promises import scene
from tests.promises.stored import flag_value
from tests.support.builders import claim, pod_template, pool, sandbox, template

_OURS = "app.kubernetes.io/component=webhook"
SECTIONS = ("json", "routes", "metrics")
_COMMANDS = (
    "status",
    "doctor",
    "doctor -A",
    "explain claim/warm",
    "explain claim/waiting",
    "explain sandbox/paused",
    "explain sandbox/probed",
    "claim on-replenish --ttl 1d",
    "extend claim/cold 30m",
    "resume sandbox/paused-too",
    "explain claim/prepared",
    "explain claim/queued-b",
    "explain claim/working",
    "pause sandbox/on-ready",
    "release sandbox/on-create",
    "restore spare",
    "url sandbox/linked --gateway-url https://sandboxes.test",
    "check",
)
# The flag that gives each plain HTTP server its address, and the paths that it serves.
_PAGES = (
    ("controller", "--metrics-bind-address", ["/metrics"]),
    ("controller", "--health-probe-bind-address", ["/healthz", "/readyz"]),
    ("webhook", "--http-bind", ["/healthz", "/readyz", "/metrics"]),
    ("gateway", "--bind", ["/healthz"]),
    ("gateway", "--health-probe-bind-address", ["/healthz", "/readyz"]),
    ("gateway", "--metrics-bind-address", ["/metrics"]),
)


def survey(version, cluster, api, commands=_COMMANDS):
    """Return the lines of each section. Metrics come last, so that they count the rest."""
    return {
        "json": set(_json(version, cluster, api, commands)),
        "routes": set(_routes(cluster, api)),
        "metrics": set(_metrics(cluster, api)),
    }


def _json(version, cluster, api, commands):
    api.wait_event("waiting", "FailedScheduling")  # `explain` shows it
    faulty = sandbox(ttl={"seconds": 0})
    doubtful = sandbox("doubtful", ttl={"shutdownAt": "2020-01-01T00:00:00Z"})

    def run(command):
        if command == "check":
            done = version.sandkeeper(
                "check", "-f", "-", "-o", "json", stdin=[faulty, doubtful], check=False
            )
        else:
            done = version.aimed_at(cluster, api)(*command.split(), "-o", "json", check=False)
        assert done.stdout, f"{command}: {done.stderr}"
        return [f"{command}: {path}" for path in _key_paths(json.loads(done.stdout))]

    with ThreadPoolExecutor(4) as threads:
        for lines in threads.map(run, commands):
            yield from lines


def _key_paths(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _key_paths(item, f"{path}[]")
    # Some commands print a claim or a Sandbox. What these two parts of it hold depends on the
    # moment of the read, and the list of the CRDs' fields covers the status.
    elif isinstance(value, dict) and path not in (".metadata", ".status"):
        for key, child in value.items():
            yield f"{path}.{key}"
            yield from _key_paths(child, f"{path}.{key}")


def _routes(cluster, api):
    with urllib3.PoolManager(retries=False, timeout=60) as http:
        for process, flag, paths in _PAGES:
            address = flag_value(cluster.processes.program(process), flag)
            for path in paths:
                status = http.request("GET", f"http://{address}{path}").status
                yield f"{process} {flag}: GET {path} answers {status}"

    configuration = api.list("ValidatingWebhookConfiguration", labelSelector=_OURS)[0]
    authority = base64.b64decode(configuration["webhooks"][0]["clientConfig"]["caBundle"])
    tls = ssl.create_default_context(cadata=authority.decode())
    address = flag_value(cluster.processes.program("webhook"), "--bind")
    request = {
        "uid": "1",
        "kind": {"kind": "Sandbox"},
        "operation": "CREATE",
        "namespace": api.namespace,
        "userInfo": {"username": "admin"},
        "object": sandbox(),
    }
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    with urllib3.PoolManager(ssl_context=tls, retries=False, timeout=60) as https:
        for path in ("/mutate", "/validate"):
            for what, body in (("a review", review), ("other JSON", {})):
                status = https.request("POST", f"https://{address}{path}", json=body).status
                yield f"webhook --bind: POST {path} with {what} answers {status}"


def _metrics(cluster, api):
    """Each metric, each of its labels and each bound of its buckets."""
    # Two histograms are sampled only for a claim that has these annotations.
    stamps = dict.fromkeys(
        [keys.WEBHOOK_OBSERVED_AT, keys.CLIENT_REQUESTED_AT], format_precise(time.time())
    )
    api.create(claim("measured", pool="rolling", annotations=stamps))
    api.wait("SandboxClaim", "measured", lambda found: keys.FIRST_READY_AT in annotations(found))
    _cause_rare_series(cluster, api)
    for process in ("controller", "webhook", "gateway"):
        for sample in cluster.metrics(process):
            if sample.name.startswith(("sandkeeper_", "agent_sandbox")):
                yield from _series_lines(f"{process} {sample.name}", sample.labels)


def _cause_rare_series(cluster, api):
    """A setup, a wait for a place, a `shutdownTime` and a request that the gateway refuses."""
    pod = pod_template(labels={"tier": "measured"})
    scene.add_policy(api, "measured", concurrency=[{"maxRunning": 1}])
    api.create(template("measured", podTemplate=pod, claimSetup={}))
    api.create(pool("measured", template="measured"))
    # A setup is counted even though it fails, as it must on nodes that have no exec.
    api.create(claim("set-up", pool="measured"))
    api.wait("SandboxClaim", "set-up", lambda found: dig(found, "status", "setup", "message"))
    api.create(claim("limited", pool="measured"))
    api.wait_reason("SandboxClaim", "limited", "ConcurrencyLimitReached")

    api.create(sandbox("stopped"))
    api.wait_ready("Sandbox", "stopped")
    api.patch("Sandbox", "stopped", {"spec": {"shutdownTime": format_precise(time.time())}})
    api.wait_reason("Sandbox", "stopped", "SandboxExpired")

    gateway = Gateway(cluster, "gateway")
    gateway.ask(to(api, "absent"))
    wait_for(lambda: gateway.metric("sandkeeper_gateway_requests_total"), "it to be counted")


def _series_lines(metric, labels):
    if metric.endswith("_bucket"):
        yield f"{metric} le={labels['le']}"
    elif not metric.endswith(("_sum", "_created")):  # `_count` has the same labels
        yield metric
        yield from (f"{metric} {label}" for label in labels)
