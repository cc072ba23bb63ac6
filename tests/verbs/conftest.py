import itertools
import json

import pytest
import yaml
from typer.testing import CliRunner

from sandkeeper.cli.app import app
from sandkeeper.dev.waiting import wait_for

_numbers = itertools.count()
GROUPS = ["", "agents.x-k8s.io", "extensions.agents.x-k8s.io"]


class Person:
    """Runs the command in this process, with a kubeconfig whose context names a namespace."""

    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig

    def __call__(self, *arguments, code=0):
        words = [arguments[0], f"--kubeconfig={self.kubeconfig}", *arguments[1:]]
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done

    def json(self, *arguments, code=0):
        return json.loads(self(*arguments, "-o", "json", code=code).stdout)


@pytest.fixture
def person(tmp_path):
    """`person(cluster, namespace)` is its administrator; with a token, that token's owner."""

    def make(cluster, namespace, token=None):
        config = yaml.safe_load(cluster.kubeconfig.read_text())
        config["contexts"][0]["context"]["namespace"] = namespace
        if token:
            config["users"][0]["user"] = {"token": token}
        path = tmp_path / f"kubeconfig-{next(_numbers)}"
        path.write_text(yaml.safe_dump(config))
        return Person(path)

    return make


@pytest.fixture
def admin(cluster, api, person):
    return person(cluster, api.namespace)


@pytest.fixture
def tenant(cluster, api, person):
    """`tenant(verbs, resources)` has those rights in the test's namespace, and no others."""

    def make(verbs, resources):
        called, rbac = f"tenant-{next(_numbers)}", "rbac.authorization.k8s.io/v1"
        named = {"metadata": {"name": called}}
        rules = [{"apiGroups": GROUPS, "verbs": verbs, "resources": resources}]
        binding = {
            "roleRef": {"kind": "Role", "name": called},
            "subjects": [{"kind": "ServiceAccount", "name": called}],
        }
        api.create({"apiVersion": "v1", "kind": "ServiceAccount", **named})
        api.create({"apiVersion": rbac, "kind": "Role", "rules": rules, **named})
        api.create({"apiVersion": rbac, "kind": "RoleBinding", **binding, **named})
        user = api.as_user(f"system:serviceaccount:{api.namespace}:{called}")
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
        review["spec"] = {"namespace": api.namespace}
        wait_for(lambda: GROUPS[1] in str(user.create(review)["status"]), "the rights to apply")
        reply = api.request("POST", api.path("ServiceAccount", called, "token"), {"spec": {}})
        return person(cluster, api.namespace, reply["status"]["token"])

    return make


@pytest.fixture
def student(tenant):
    """May only work with claims."""
    return tenant(["get", "list", "create", "patch", "delete"], ["sandboxclaims"])
