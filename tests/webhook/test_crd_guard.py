"""Deleting a CRD deletes every sandbox, so it must be asked for twice."""

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import name
from sandkeeper.policies.schemas import KINDS
from sandkeeper.policies.schemas.crds import crd
from tests.support.builders import sandbox

CRD, ALLOW = "CustomResourceDefinition", "sandkeeper.io/allow-deletion"
OURS = [name(crd(kind)) for kind in KINDS]


def try_deleting(api, called="", **query):
    api.send("DELETE", api.path(CRD, called), dryRun="All", **query)


def test_a_crd_is_deleted_only_on_purpose_even_while_the_webhook_is_down(api, webhook):
    api.create(sandbox())
    with webhook.stopped():
        for called in OURS:
            with pytest.raises(ApiError, match=f"kubectl annotate crd {called} {ALLOW}=true"):
                try_deleting(api, called)
        with pytest.raises(ApiError, match=ALLOW):
            try_deleting(api, fieldSelector=f"metadata.name={OURS[0]}")

    api.annotate(CRD, OURS[0], {ALLOW: "true"})
    try:
        try_deleting(api, OURS[0])
    finally:
        api.annotate(CRD, OURS[0], {ALLOW: None})
    policy = "ValidatingAdmissionPolicy", "sandkeeper-crd-guard"
    assert not wait_for(lambda: api.get(*policy).get("status"), "its types")["typeChecking"]
