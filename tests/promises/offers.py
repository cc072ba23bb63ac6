"""Listing what a version of Sandkeeper offers, as far as that needs no cluster.

The same functions list a release when it is recorded and today's code when it is tested. Each
yields lines of text, so that a promise is kept if the old lines are among the new.
"""

import ast
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import yaml

from sandkeeper.dev import binaries
from sandkeeper.policies.objects import dig, name
from sandkeeper.policies.schemas import KINDS
from tests.support.tools import Tool

RELEASES = Path(__file__).with_name("releases")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# The controller takes these flags of agent-sandbox with a warning, and its help leaves them out.
_IGNORED_FLAGS = """
    api-connections sandbox-write-behind-window separate-watch-connection cache-label-selectors
    sandbox-warm-pool-unschedulable-recheck-interval enable-tracing enable-pprof enable-pprof-debug
    enable-webhook manage-webhook-certs webhook-port webhook-cert-dir webhook-cert-name
    webhook-key-name webhook-service-name webhook-namespace pprof-block-profile-rate
    pprof-mutex-profile-fraction zap-log-level
"""
# Capitalised strings in the source that belong to Kubernetes, HTTP or Python, and are no reasons.
_NOT_REASONS = """
    Always Authorization Background Cluster Condition ConfigMap CustomResourceDefinition Date
    DoesNotExist Egress ErrImageNeverPull ErrImagePull Event Exists ExitCode Failed False Foreground
    ImagePullBackOff In Ingress InvalidImageName Lease List Namespace NetworkPolicy Node None Normal
    NotIn PersistentVolumeClaim Pod Sandboxes ScheduleAnyway Secret Service SingleStack Succeeded
    True Unknown Warning Would
    Accept Backoff Connection ContainerCreating CrashLoopBackOff DeletionByTaintManager
    DisruptionTarget Evicted Memory Pending PodCompleted PodInitializing PreemptionByScheduler
    TerminationByKubelet ToBeDeletedByClusterAutoscaler Upgrade Verdict Write
"""


class Version(NamedTuple):
    checkout: Path
    sandkeeper: Tool

    def aimed_at(self, cluster, api):
        """Its command, for the verbs that work in a namespace."""
        target = f"--kubeconfig={cluster.kubeconfig}", f"--namespace={api.namespace}"
        return lambda *words, **options: self.sandkeeper(*words, *target, **options)


TODAY = Version(Path(__file__).parents[2], Tool(sys.executable, "-P", "-m", "sandkeeper"))


def releases():
    return sorted(folder for folder in RELEASES.iterdir() if folder.is_dir())


def promised(release, section):
    return set((release / "offers" / f"{section}.txt").read_text().splitlines())


def documents(text):
    return list(filter(None, yaml.load_all(text, _LOADER)))


def commands(version, words=()):
    """Each command, its options and their choices, as `--help` shows them."""
    text = version.sandkeeper(*words, "--help").stdout
    command = " ".join(["sandkeeper", *words])
    yield command
    for usage in re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE):
        for option in re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", usage):
            yield f"{command} {option}"
            for choices in re.findall(r"[\[<](\w+(?:\|\w+)+)[\]>]", usage):
                yield from (f"{command} {option} {choice}" for choice in choices.split("|"))
    if words == ("controller",):
        yield from (f"{command} {flag}" for flag in _ignored_flags(version))
    verbs = re.findall(r"^  (\w[\w-]*)", text.partition("\nCommands:\n")[2], re.MULTILINE)
    with ThreadPoolExecutor(4) as threads:
        for lines in threads.map(lambda verb: list(commands(version, (*words, verb))), verbs):
            yield from lines


def _ignored_flags(version):
    flags = [f"--{flag}=1" for flag in _IGNORED_FLAGS.split()]
    # With a kubeconfig that does not exist, the controller reads its flags and then exits.
    done = version.sandkeeper("controller", *flags, f"--kubeconfig={RELEASES}/absent", check=False)
    return re.findall(r"(--[\w-]+) has no effect", done.stderr)


def fields(version):
    """Each CRD's names, subresources, printer columns, fields, enum values and defaults."""
    for file in (version.checkout / "chart/crds").glob("*.yaml"):
        (crd,) = documents(file.read_text())
        names = crd["spec"]["names"]
        for served in (each for each in crd["spec"]["versions"] if each["served"]):
            kind = f"{names['kind']}/{served['name']}"
            yield f"{kind} is {name(crd)}, {crd['spec']['scope']}"
            for alias in (*names.get("shortNames", ()), *names.get("categories", ())):
                yield f"{kind} alias {alias}"
            yield from (f"{kind} subresource {each}" for each in served.get("subresources", ()))
            for column in served.get("additionalPrinterColumns", ()):
                yield f"{kind} column {column['name']}"
            yield from _schema_lines(served["schema"]["openAPIV3Schema"], f"{kind} ", {})


def values(version):
    """Each key of the chart's values, with its enum values."""
    schema = json.loads((version.checkout / "chart/values.schema.json").read_text())
    # The definitions called V1… are Kubernetes' own types, such as V1Toleration.
    ours = {key: each for key, each in schema["definitions"].items() if not key.startswith("V1")}
    return _schema_lines(schema, "", ours)


def _schema_lines(schema, path, definitions):
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], {}) | schema
    yield from (f"{path} may be {json.dumps(each)}" for each in schema.get("enum", ()))
    if "default" in schema:
        yield f"{path} defaults to {json.dumps(schema['default'])}"
    for key, child in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from _schema_lines(child, f"{path}.{key}", definitions)
    for key, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from _schema_lines(schema[key], path + step, definitions)
    for branch in (each for key in ("allOf", "anyOf", "oneOf") for each in schema.get(key, ())):
        yield from _schema_lines(branch, path, definitions)


def reasons(version):
    """The reasons and types of conditions and Events, read from the source's strings.

    No cheap run meets them all. The stored objects show that the common ones mean the same.
    """
    others = {*_NOT_REASONS.split(), *KINDS}
    for folder in ("policies", "controller"):
        for file in (version.checkout / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                word = node.value if isinstance(node, ast.Constant) else None
                if isinstance(word, str) and re.fullmatch("([A-Z][a-z]+)+", word):
                    yield from {word} - others


SECTIONS = {"commands": commands, "fields": fields, "values": values, "reasons": reasons}


def rendered(version, values_file):
    """Return, by `Kind/name`, what an upgrade must leave alone in each object of the chart."""
    helm = Tool(binaries.helm(), "template", "sandkeeper", version.checkout / "chart")
    text = helm("--namespace=sandkeeper-system", f"--values={values_file}").stdout
    return {f"{obj['kind']}/{name(obj)}": _lasting(obj) for obj in documents(text)}


def _lasting(obj):
    if obj["kind"] in KINDS:
        return obj["spec"]
    # Kubernetes refuses a change to the selector of a Deployment or a DaemonSet.
    is_workload = obj["kind"] in ("Deployment", "DaemonSet")
    return {"selector": dig(obj, "spec", "selector")} if is_workload else {}
