"""The labels that a template's pod has once it is claimed, which are what policies match.

Binding stores them in the Sandbox's `podTemplate`. Whoever needs them earlier asks here too.
"""

from sandkeeper.policies import keys
from sandkeeper.policies.objects import Obj, compact, dig, labels


def claim_marks(claim: Obj | None, template_hash: str | None) -> dict[str, str]:
    """The labels that binding gives a Sandbox as well as its pod."""
    return compact(
        {
            keys.CLAIM_UID: dig(claim, "metadata", "uid"),
            keys.TEMPLATE_REF_HASH: template_hash,
            keys.CREATED_BY: labels(claim).get(keys.CREATED_BY),
        }
    )


def claimed_pod_labels(
    template: Obj | None, claim: Obj | None = None, template_hash: str | None = None
) -> dict[str, str]:
    """With no claim, those that every claim's pod has. A claim may add labels, but change none.

    `template_hash` is for a template that is gone, or was rebuilt from a member.
    """
    template_name = dig(template, "metadata", "name")
    return (
        dig(claim, "spec", "additionalPodMetadata", "labels", default={})
        | labels(dig(template, "spec", "podTemplate"))
        | dig(template, "spec", "claimedPodMetadata", "labels", default={})
        | claim_marks(claim, template_hash or (template_name and keys.name_hash(template_name)))
    )
