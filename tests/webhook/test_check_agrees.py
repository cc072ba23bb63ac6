"""`sandkeeper check` against `kubectl apply --dry-run=server`, on generated files."""

import json
import random

from typer.testing import CliRunner

from sandkeeper.cli.app import app

CLAIM = """\
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxClaim
metadata:
  name: NAME
  labels:
    team: blue
spec:
  warmPoolRef:
    name: pool
  ttl:
    seconds: 3600
"""
SECONDS = (
    "60 '60' 6e1 60.0 60.5 0o17 017 0x3c 6_0 +60 0 -1 1:30 30m y ~ .inf 1e99 [60] {a:1} *nowhere "
    "!!int_60 !!str_60 !!float_60 !!int_sixty !mine_60 &a_60"
)
LABELS = (
    "on 'on' 5 1.10 2027-01-04 a_b -a ~ '' caf\u00e9 !!timestamp_nope !!binary_YQ== !mine_a "
    "{{_team_}} 'a a:_b @a %a"
)


def swap(old, new):
    return lambda text: text.replace(old, new)


def listed(head, *, keep=slice(None)):
    def wrap(text):
        lines = text.splitlines()[keep]
        return head + "items:\n- " + "\n  ".join(lines) + "\n"

    return wrap


def _word(word):
    return word if word[0].isalnum() and ":" not in word else word.replace("_", " ")


EDITS = [
    *(swap("3600", _word(word)) for word in SECONDS.split()),
    *(swap("blue", _word(word)) for word in LABELS.split()),
    swap("3600", "3600\t# an hour"),
    swap("3600", "3600\t"),
    swap("seconds: ", "seconds:\t"),
    swap("    seconds", "\tseconds"),
    swap("spec:", "\t# a comment\nspec:"),
    swap("spec:", "# caf\udce9\nspec:"),  # a Latin-1 letter, once it is encoded
    swap("spec:", "# \x07\nspec:"),
    swap("    seconds", "    seconds: 0\n    seconds"),
    swap("    team", "    team: red\n    team"),
    swap("    seconds", "    <<: {seconds: 0}\n    seconds"),
    swap(
        "  ttl:",
        "  lifecycle: {ttlSecondsAfterFinished: 1, <<: {ttlSecondsAfterFinished: -1}}\n  ttl:",
    ),
    swap("  ttl:", "  tll:"),
    swap("  ttl:", "  novelty: null\n  ttl:"),
    swap("  ttl:", "  env: [null]\n  ttl:"),
    swap("  labels:", "  lables:"),
    swap("team:", "a/b/c:"),
    swap("team:", "5:"),
    swap("team:", "~:"),
    swap("kind: SandboxClaim\n", ""),
    swap("v1beta1", "v1alpha1"),
    swap("\n", "\r\n"),
    *(lambda text, more=more: text + more for more in ("---\nword\n", "---\n{}\n", "---\n[]\n")),
    *(lambda text, more=more: text + more for more in ("---\n# no more\n", "...\n", "---\nnull\n")),
    *(
        lambda text, head=head: head + text
        for head in ("--- # one\n", "--- a\n", "%YAML 1.1\n---\n")
    ),
    lambda text: "\ufeff" + text,
    lambda text: text + "--- null\n",
    listed("apiVersion: v1\nkind: List\n"),
    listed("kind: List\n"),
    listed("apiVersion: v1\nkind: List\n", keep=slice(2, None)),
    listed(
        "apiVersion: extensions.agents.x-k8s.io/v1beta1\nkind: SandboxClaimList\n",
        keep=slice(2, None),
    ),
]
AS_JSON = (
    '{"apiVersion": "extensions.agents.x-k8s.io/v1beta1", "kind": "SandboxClaim",\n'
    '\t"metadata": {"name": "NAME"}, "spec": {"warmPoolRef": {"name": "pool"}, "ttl": {%s}}}%s'
)
JSON_ENDS = [
    *((f'"seconds": {value}', "") for value in ("60", "60.0", "NaN", "60,", '0, "seconds": 60')),
    *(('"seconds": 60', more) for more in (" {}", " word", "\n---\n", " []", " null")),
]


def generated():
    """Each edit alone, and then seeded pairs of edits."""
    chance = random.Random(0)
    pairs = (chance.sample(EDITS, 2) for _ in range(40))
    return [
        *(edit(CLAIM) for edit in EDITS),
        *(second(first(CLAIM)) for first, second in pairs),
        *(AS_JSON % ends for ends in JSON_ENDS),
    ]


def test_check_takes_what_the_cluster_takes(kubectl, tmp_path):
    texts = {f"case-{number:03}": text for number, text in enumerate(generated())}
    for name, text in texts.items():
        data = text.replace("NAME", name).encode(errors="surrogateescape")
        (tmp_path / f"{name}.yaml").write_bytes(data)

    done = kubectl("apply", "--dry-run=server", "-f", tmp_path, check=False)
    checked = CliRunner().invoke(app, ["check", "-ojson", "-f", str(tmp_path)])

    report = json.loads(checked.output)
    faulty = [*report["unreadable"], *(each for each in report["objects"] if each["faults"])]
    by_check = {name for name in texts if not any(name in each["file"] for each in faulty)}
    by_cluster = {name for name in texts if name in done.stdout and name not in done.stderr}
    assert [(name in by_cluster, texts[name]) for name in sorted(by_check ^ by_cluster)] == []
    assert len(texts) / 4 < len(by_cluster) < len(texts) * 3 / 4
