{{- /*
RBAC cannot limit a patch to one field, and whoever may patch a Sandbox's spec can run any pod. So the
API server refuses each write of the gateway's that changes more than the one annotation. It also
refuses any Secret but a signing key, since one of another type could be filled with an account's token.
*/}}
{{- with include "sandkeeper.gateway" . | fromJson }}
{{- $own := merge (dict "root" $ "cluster" true) . }}
{{- $heartbeat := "sandkeeper.io/last-activity" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "sandkeeper.metadata" $own }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{- /* The field is atomic, so a default left to the API server would show as a difference. */}}
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [agents.x-k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [sandboxes]
        scope: "*"
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [secrets]
        scope: "*"
  matchConditions:
    - name: from-the-gateway
      expression: request.userInfo.username == 'system:serviceaccount:{{ .namespace }}:{{ .account }}'
  variables:
    - {name: isSecret, expression: request.resource.resource == 'secrets'}
    - {name: new, expression: dyn(object.metadata)}
    - {name: old, expression: dyn(oldObject.metadata)}
    - {name: newNotes, expression: "variables.new.?annotations.orValue({})"}
    - {name: oldNotes, expression: "variables.old.?annotations.orValue({})"}
  validations:
    - reason: Forbidden
      message: the gateway may create only its signing key
      expression: >-
        !variables.isSecret ||
        variables.new.name == '{{ include "sandkeeper.gateway.secret" $ }}' && dyn(object).type == 'Opaque'
    - reason: Forbidden
      message: the gateway may change only the annotation {{ $heartbeat }}
      expression: >-
        variables.isSecret || dyn(object).spec == dyn(oldObject).spec &&
        [variables.new, variables.old].all(each, each.all(key,
        key in ['annotations', 'managedFields'] || variables.new[?key] == variables.old[?key])) &&
        [variables.newNotes, variables.oldNotes].all(each, each.all(key,
        key == '{{ $heartbeat }}' || variables.newNotes[?key] == variables.oldNotes[?key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "sandkeeper.metadata" $own }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
{{- end }}
