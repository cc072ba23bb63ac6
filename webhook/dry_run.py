"""Kubernetes' own verdict on a pod spec, from a dry-run create of a core PodTemplate."""

import re
from urllib.parse import quote
from urllib.request import parse_http_list

from sandkeeper.kube.blocking import BlockingClient
from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.admission.request import Caution
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.violation import Violation

_PREFIX = "template.spec"
_UNKNOWN_FIELD = re.compile(rf'299 - "unknown field \\"{_PREFIX}(.*)\\""')
_WRONG_TYPE = re.compile(
    rf"cannot unmarshal (.*) into Go struct field \w+\.{_PREFIX}(\S*) of type (.*)"
)
_TEXT = 600  # characters
_UNDECODABLE = "cannot be handled as a PodTemplate: "


def check_pod(api: BlockingClient, namespace: str, pod_spec: Obj) -> list[Violation]:
    """Raises ApiError for a reply that says nothing about the spec, such as a full quota."""
    body = {
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": {"generateName": "sandkeeper-check-"},
        "template": {"spec": pod_spec},
    }
    # Strict would stop at unknown fields. Warn reports them and goes on to the other faults.
    query = "dryRun=All&fieldValidation=Warn"
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/podtemplates?{query}"
    reply = api.send("POST", path, body).checked(400, 422)
    findings = [_from_warning(header) for header in reply.warnings]
    if reply.code == 400:
        findings.append(_undecodable(reply.body.get("message", "")))
    for cause in dig(reply.body, "details", "causes", default=()):
        field = cause.get("field", "")
        field = field.removeprefix(_PREFIX) if field.startswith(_PREFIX) else ""
        findings.append(Violation(field, cause.get("message", "")))
    # Kubernetes quotes a faulty value in full, however long it is.
    return [
        each._replace(field=each.field[:_TEXT], problem=each.problem[:_TEXT]) for each in findings
    ]


def _from_warning(header: str) -> Violation:
    if unknown := _UNKNOWN_FIELD.fullmatch(header):
        return Violation(unknown[1], "is not a field", "see kubectl explain pod.spec")
    text = parse_http_list(header)[0].partition('"')[2].removesuffix('"')
    about = re.fullmatch(rf"{_PREFIX}(\S*): (.*)", text)
    return Caution(about[1], about[2]) if about else Caution("", text)


def _undecodable(message: str) -> Violation:
    if _UNDECODABLE not in message:
        raise ApiError(400, f"400 {message}")  # another admission webhook refused the PodTemplate
    if wrong := _WRONG_TYPE.search(message):
        fix = "put it in quotes" if wrong[3] == "string" else "see kubectl explain pod.spec"
        return Violation(wrong[2], f"has a JSON {wrong[1]} where {wrong[3]} belongs", fix)
    cause = message.partition(_UNDECODABLE)[2]
    if "quantit" in cause:
        return Violation("", "has a bad quantity", "write resources and sizes as in 500m or 2Gi")
    return Violation("", cause)
