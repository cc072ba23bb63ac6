"""Reading the files in examples/, and what several of the stories look at."""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from sandkeeper.dev.operator import NAMESPACE
from sandkeeper.paths import EXAMPLES
from sandkeeper.policies.objects import dig, name, uid
from tests.support.objects import condition, is_true

CLAIM, POOL = "SandboxClaim", "SandboxWarmPool"


def example(path, namespaces=None):
    """Return the file's documents, moved from its namespaces to those of the test's clients."""
    moved = {old: client.namespace for old, client in (namespaces or {}).items()}

    def move(value):
        if isinstance(value, dict):
            return {key: move(each) for key, each in value.items()}
        if isinstance(value, list):
            return [move(each) for each in value]
        return moved.get(value, value)

    return move(list(yaml.safe_load_all((EXAMPLES / path).read_bytes())))


def run_printed(page, words, kubectl, namespaces):
    """Run the page's block of commands that has these words, in the test's namespaces."""
    blocks = re.findall(r"```sh\n(.*?)```", (EXAMPLES.parent / page).read_text(), re.DOTALL)
    [block] = (each for each in blocks if words in each)
    with TemporaryDirectory() as root:
        shutil.copytree(EXAMPLES, Path(root, "examples"))
        for old, client in namespaces.items():
            block = block.replace(f"--namespace {old}", f"--namespace {client.namespace}")
            for file in Path(root, page).parent.glob("*.yaml"):
                text = file.read_text()
                file.write_text(text.replace(f"namespace: {old}", f"namespace: {client.namespace}"))
        return kubectl.in_script("kubectl", block, cwd=root).stdout


def named(claim, called, pool=None, **spec):
    """Return another claim like the example's."""
    metadata = {key: value for key, value in claim["metadata"].items() if key != "generateName"}
    spec |= {"warmPoolRef": {"name": pool}} if pool else {}
    return claim | {"metadata": metadata | {"name": called}, "spec": claim["spec"] | spec}


def serve(api, claims):
    """Create the claims at once, and return their Sandboxes by claim once all are Ready."""
    names = [name(made) for made in api.create_all(claims)]
    for each in names:
        api.wait_ready(CLAIM, each)
    return {each: api.sandbox_of(each) for each in names}


def wait_saying(api, claim, words):
    """Return the claim once its Ready condition has these words."""
    return api.wait(
        CLAIM, claim, lambda c: words in dig(condition(c, "Ready"), "message", default="")
    )


def assert_same_pods(api, pods):
    for pod in pods:
        now = api.get("Pod", name(pod))
        assert (uid(now), is_true(now, "Ready")) == (uid(pod), True)


def probed_ports(api, template):
    """The ports on which the template's NetworkPolicy lets the controller in."""
    rules = api.wait("NetworkPolicy", f"{template}-network-policy")["spec"]["ingress"]
    return [
        port["port"]
        for rule in rules
        for peer in rule["from"]
        if NAMESPACE in peer["namespaceSelector"]["matchLabels"].values()
        for port in rule["ports"]
    ]
