"""The commands with which the manual and the example give a claim its Secret."""

import pytest
import yaml

from sandkeeper.policies.claims.files import is_offered
from sandkeeper.policies.kinds import Claim, Sandbox, View
from sandkeeper.policies.objects import name
from tests.docs.pages import ROOT, yaml_blocks
from tests.scenarios.steps import CLAIM, run_printed


@pytest.mark.parametrize(
    ("page", "words"),
    [("docs/setup.md", "kind: Secret"), ("examples/agents/README.md", "secret.yaml")],
)
def test_the_secret_is_for_one_claim_and_not_for_the_next_of_its_name(api, kubectl, page, words):
    for block in yaml_blocks(ROOT / page):
        api.create_all(list(yaml.safe_load_all(block.text)))

    run_printed(page, words, kubectl, {"agents": api})

    [claim], [secret] = api.list(CLAIM), api.list("Secret")
    namesake = {"metadata": {"name": name(claim), "uid": "another"}}
    assert [
        is_offered(View(secret), Claim(each), Sandbox({"metadata": {}}))
        for each in (claim, namesake)
    ] == [
        True,
        False,
    ]
    api.delete(CLAIM, name(claim))
    api.wait_gone("Secret", name(secret))
