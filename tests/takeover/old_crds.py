"""CRDs shaped like agent-sandbox's, written from its published API and not from its source."""

import base64
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sandkeeper.dev.api import ApiError
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import name
from tests.support.objects import is_true

CRD = "CustomResourceDefinition"
V05, V1 = "v0.5.6", "v1.0.12"
AGENTS, EXTENSIONS = "agents.x-k8s.io", "extensions.agents.x-k8s.io"
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
TEXT = {"type": "string"}


def _object(**properties):
    return {"type": "object", "properties": properties}


def _list(items):
    return {"type": "array", "items": items}


def _default(value):
    return TEXT | {"default": value}


# agent-sandbox describes the whole pod spec. Only its defaults change what is stored, and a port's
# protocol is the one that most templates meet.
_CONTAINER = OPEN | _object(ports=_list(OPEN | _object(protocol=_default("TCP"))))
_BLUEPRINT = {
    "podTemplate": _object(metadata=OPEN, spec=OPEN | _object(containers=_list(_CONTAINER))),
    "volumeClaimTemplates": _list(OPEN),
    "service": {"type": "boolean"},
}
KINDS = {
    "Sandbox": (
        f"sandboxes.{AGENTS}",
        _object(
            **_BLUEPRINT,
            operatingMode=_default("Running"),
            shutdownTime=TEXT,
            shutdownPolicy=_default("Retain"),
        ),
    ),
    "SandboxTemplate": (
        f"sandboxtemplates.{EXTENSIONS}",
        _object(
            **_BLUEPRINT,
            networkPolicy=OPEN,
            networkPolicyManagement=_default("Managed"),
            envVarsInjectionPolicy=_default("Disallowed"),
            volumeClaimTemplatesPolicy=_default("Disallowed"),
        ),
    ),
    "SandboxWarmPool": (
        f"sandboxwarmpools.{EXTENSIONS}",
        _object(
            sandboxTemplateRef=_object(name=TEXT),
            replicas={"type": "integer", "default": 1},
            updateStrategy=_object(type=_default("OnReplenish")),
        ),
    ),
    "SandboxClaim": (
        f"sandboxclaims.{EXTENSIONS}",
        _object(
            warmPoolRef=_object(name=TEXT),
            lifecycle=OPEN,
            additionalPodMetadata=OPEN,
            env=_list(OPEN),
            volumeClaimTemplates=_list(OPEN),
        ),
    ),
}


_ADDED_IN_V1 = {
    "Sandbox": {"failedPodPolicy": _default("Retain")},
    "SandboxTemplate": {"failedPodPolicy": _default("Retain")},
    "SandboxWarmPool": {"readinessGracePeriodSeconds": {"type": "integer", "minimum": 30}},
}


def crd(kind, storage, webhook, release=V05):
    """`webhook` is the clientConfig of the conversion webhook, which 1.0 does not have."""
    crd_name, spec = KINDS[kind]
    schemas = {"v1beta1": spec, "v1alpha1": OPEN}
    by_webhook = {"conversionReviewVersions": ["v1"], "clientConfig": webhook}
    conversion = {"strategy": "Webhook", "webhook": by_webhook}
    if release == V1:
        schemas = {"v1beta1": _object(**spec["properties"], **_ADDED_IN_V1.get(kind, {}))}
        conversion = {"strategy": "None"}
    plural, group = crd_name.split(".", 1)
    versions = [
        {
            "name": version,
            "served": True,
            "storage": version == storage,
            "schema": {"openAPIV3Schema": _object(spec=schema, status=OPEN)},
            "subresources": {} if kind == "SandboxTemplate" else {"status": {}},
        }
        for version, schema in schemas.items()
    ]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": CRD,
        "metadata": {"name": crd_name},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
            "conversion": conversion,
        },
    }


def install(api, storage, webhook, release=V05):
    """Apply the four CRDs, storing that version."""
    for kind in KINDS:
        wanted = crd(kind, storage, webhook, release)
        applied = api.apply(wanted, fieldManager="agent-sandbox-install")
        api.wait(CRD, name(applied), lambda found: is_true(found, "Established"))
    wait_for(lambda: all(api.serves(kind) for kind in KINDS), "the kinds to be discovered")


def remove_all(api):
    """Delete every CRD. One whose webhook is gone would wait for ever to read its objects."""
    for found in api.list(CRD):
        api.patch(CRD, name(found), {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
        delete(api, name(found))  # deleting the collection would leave the objects in etcd
    api.wait_list(CRD, lambda found: not found)


def delete(api, called):
    """The chart's guard outlasts an uninstall by a second or so."""
    api.annotate(CRD, called, {"sandkeeper.io/allow-deletion": "true"})
    api.delete(CRD, called)


def old_path(api, kind, object_name=""):
    return api.path(kind, object_name).replace("/v1beta1/", "/v1alpha1/")


def create_old(api, kind, object_name, spec, **metadata):
    """Create an object as a v1alpha1 client would, and return it in that version."""
    group = KINDS[kind][0].split(".", 1)[1]
    obj = {"apiVersion": f"{group}/v1alpha1", "kind": kind, "spec": spec}
    obj["metadata"] = {"name": object_name, **metadata}
    return api.request("POST", old_path(api, kind), obj)


def wait_readable(api, path):
    """A changed CRD, or a webhook that has just started, takes a moment to answer."""

    def read():
        try:
            return api.request("GET", path)
        except ApiError:
            return None

    return wait_for(read, f"{path} to be readable")


def write_certificate(folder, subject):
    """Write tls.crt and tls.key for that x509 name, and return the matching caBundle."""
    key = ec.generate_private_key(ec.SECP256R1())
    issuer, now = x509.Name.from_rfc4514_string("CN=stand-in"), datetime.now(UTC)
    day, pem = timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(issuer, issuer, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([subject]), critical=False)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(pem)
    (folder / "tls.crt").write_bytes(certificate)
    (folder / "tls.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return base64.b64encode(certificate).decode()
