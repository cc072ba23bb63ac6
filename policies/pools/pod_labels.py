"""The labels that a template's pod has once it is claimed, which are what policies match.

Binding stores them in the Sandbox's `podTemplate`. Whoever needs them earlier asks here too.
"""

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Claim, Template
from sandkeeper.policies.objects import compact


def claim_marks(claim: Claim | None, template_hash: str | None) -> dict[str, str]:
    """The labels that binding gives a Sandbox as well as its pod."""
    return compact(
        {
            keys.CLAIM_UID: (claim and claim.uid),
            keys.TEMPLATE_REF_HASH: template_hash,
            keys.CREATED_BY: (claim.labels if claim else {}).get(keys.CREATED_BY),
        }
    )


def claimed_pod_labels(
    template: Template | None, claim: Claim | None = None, template_hash: str | None = None
) -> dict[str, str]:
    """With no claim, those that every claim's pod has. A claim may add labels, but change none.

    `template_hash` is for a template that is gone, or was rebuilt from a member.
    """
    if template and template.name:
        template_hash = template_hash or keys.name_hash(template.name)
    added: dict[str, str] = claim.pod_metadata.get("labels", {}) if claim else {}
    given = template.pod_labels | template.claimed_labels if template else {}
    return added | given | claim_marks(claim, template_hash)
