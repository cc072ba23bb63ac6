"""Rendering the chart with no cluster."""

import json
from functools import cache
from pathlib import Path

import yaml

from sandkeeper.dev import binaries
from sandkeeper.paths import CHART
from tests.support.builders import pod_template
from tests.support.tools import Tool

NAMESPACE = "sandkeeper-system"
EVERYTHING = Path(__file__).with_name("everything.yaml")


def everything():
    return yaml.safe_load(EVERYTHING.read_text())


def pool_values(spec=None, **fields):
    """Return an entry of `pools`. `spec` holds the options of `pod_template`."""
    return {"template": {"podTemplate": pod_template(**spec or {})}, **fields}


def template(values, *flags, major=3, release="sandkeeper", namespace=NAMESPACE, check=True):
    """Run `helm template`. `values` is an object, or the text of a values file."""
    helm = Tool(binaries.helm(major), "template", release, CHART, f"--namespace={namespace}")
    return helm("--values=-", *flags, stdin=as_text(values), check=check)


def render(values=None, *flags, **options):
    return list(filter(None, yaml.load_all(_text(as_text(values), *flags, **options), _LOADER)))


def refusal(values):
    done = template(values, check=False)
    assert done.returncode != 0, "the values were accepted"
    return done.stderr


def of_kind(objects, *kinds):
    return [obj for obj in objects if obj["kind"] in kinds]


def one(objects, kind, name):
    (found,) = (obj for obj in of_kind(objects, kind) if obj["metadata"]["name"] == name)
    return found


def pod_spec(objects, deployment):
    return one(objects, "Deployment", deployment)["spec"]["template"]["spec"]


def rights(objects, account):
    """Return each (namespace, resource, verb) of a ServiceAccount; None is the whole cluster."""
    roles = {
        (role["metadata"].get("namespace"), role["metadata"]["name"]): role["rules"]
        for role in of_kind(objects, "Role", "ClusterRole")
    }
    return {
        (binding["metadata"].get("namespace"), resource, verb)
        for binding in of_kind(objects, "RoleBinding", "ClusterRoleBinding")
        if binding["subjects"][0]["name"] == account
        for rule in roles[binding["metadata"].get("namespace"), binding["roleRef"]["name"]]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def grant_gateway(cluster):
    """Apply the gateway's roles and admission policy, which come with its first replica."""
    cluster.gateway.define("never-started")


def as_text(values):
    # JSON, because PyYAML leaves unquoted some strings that Helm reads as booleans or numbers.
    return values if isinstance(values, str) else json.dumps(values or {}, ensure_ascii=False)


_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@cache
def _text(values, *flags, **options):
    return template(values, *flags, **options).stdout
