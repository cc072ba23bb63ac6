"""Every YAML example passes a server-side dry run, and so the schemas and the webhook.

A block is either whole manifests, or starts with `# values.yaml` and is rendered first. Each is
judged alone, since a dry run stores nothing.
"""

from concurrent.futures import ThreadPoolExecutor

from sandkeeper.cli.manifests import Unreadable, read
from sandkeeper.dev.api import ApiError
from sandkeeper.policies.objects import dig, labels
from tests.chart.rendering import template
from tests.docs.pages import PAGES, ROOT, Excerpt, yaml_blocks

VALUES = "# values.yaml"
# What values add to the operator. Its own objects are applied in tests/chart/.
COMPONENTS = ("pool", "policy", "placeholder", "pre-puller")
# The test cluster has none of these programs, so their objects need only be readable.
FOREIGN_GROUPS = (
    "argoproj.io",
    "cert-manager.io",
    "kustomize.config.k8s.io",
    "monitoring.coreos.com",
)


def objects_in(example):
    if not example.text.startswith(VALUES) and example.file.name != "values.yaml":
        objects = read(example.text.encode(), may_be_other=True).objects
        if not objects:
            raise Unreadable(f"it is neither whole manifests nor starts with `{VALUES}`")
        return objects
    done = template(example.text, check=False)
    if done.returncode:
        raise Unreadable(done.stderr)
    rendered = read(done.stdout.encode(), may_be_other=False).objects
    return [obj for obj in rendered if labels(obj).get("app.kubernetes.io/component") in COMPONENTS]


def dry_run(api, obj):
    if obj["apiVersion"].partition("/")[0] in FOREIGN_GROUPS:
        return
    if not api.serves(obj["kind"]):
        raise Unreadable(f"there is no kind {obj['kind']}")
    obj.setdefault("metadata", {}).pop("namespace", None)
    # With this label, an object would pass if the webhook did not answer.
    labels(obj).pop("sandkeeper.io/from-chart", None)
    send = api.apply if dig(obj, "metadata", "name") else api.create
    send(obj, dryRun="All", fieldValidation="Strict")


def faults(api, examples):
    def judge(example):
        try:
            for obj in objects_in(example):
                dry_run(api, obj)
        except (Unreadable, ApiError) as error:
            return f"{example.place}: {error}"
        return None

    with ThreadPoolExecutor(8) as threads:
        return list(filter(None, threads.map(judge, examples)))


def test_the_yaml_in_the_manual_is_accepted(api):
    blocks = [block for page in PAGES for block in yaml_blocks(page)]

    refused = faults(api, blocks)

    assert blocks
    assert not refused, "\n".join(refused)


def test_the_files_in_examples_are_accepted(api):
    files = set(ROOT.glob("examples/**/*.yaml")) - {ROOT / "examples/argocd/health.yaml"}  # a patch

    refused = faults(api, [Excerpt(file, 1, file.read_text()) for file in sorted(files)])

    assert files
    assert not refused, "\n".join(refused)


def test_a_wrong_block_is_reported_with_its_line(api, tmp_path):
    sandbox = "apiVersion: agents.x-k8s.io/v1beta1\nkind: Sandbox\nmetadata: {name: a}\nspec: "
    pod = "podTemplate: {spec: {containers: [{name: main, image: busybox}]}}"
    unmounted = pod.replace("busybox", "busybox, volumeMounts: [{name: absent, mountPath: /a}]")
    wrong = {
        "ttl: {seconds: 60}": "neither whole manifests",
        "kind: [": "line 2",
        f"{sandbox}{{{pod}, tll: {{}}}}": "tll",
        f"{sandbox}{{{pod}, activityProbe: {{}}}}": "set exactly one of",
        f"{VALUES}\npols: {{}}": "pols",
        f"{VALUES}\npools: {{a: {{template: {{{unmounted}}}}}}}": "absent",
    }
    page = tmp_path / "page.md"
    page.write_text("".join(f"```yaml\n{text}\n```\n" for text in wrong))

    refused = faults(api, yaml_blocks(page))

    for fault, line, words in zip(refused, (1, 4, 7, 13, 19, 23), wrong.values(), strict=True):
        assert fault.startswith(f"{page}:{line}: ")
        assert words in fault
