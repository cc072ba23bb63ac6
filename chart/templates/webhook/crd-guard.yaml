{{- /*
Deleting a CRD deletes every object of its kind, with their pods and volumes, and asks no webhook about
those. The API server runs this policy itself, so it holds while the operator is down. Each release has
its own, and one annotation lifts them all.
*/}}
{{- if .Values.operator.enabled }}
{{- $own := dict "root" . "component" "webhook" "name" (print (include "sandkeeper.prefix" .) "-crd-guard") "cluster" true }}
{{- $allow := "sandkeeper.io/allow-deletion" }}
{{- $crds := list }}
{{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
{{- $crds = append $crds (base $path | trimSuffix ".yaml") }}
{{- end -}}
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
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        operations: [DELETE]
        resources: [customresourcedefinitions]
        scope: "*"
  {{- /* Not resourceNames: a request that deletes a whole collection has no name. */}}
  matchConditions:
    - name: one-of-ours
      expression: {{ printf "oldObject.metadata.name in %s" (toJson $crds) | quote }}
  validations:
    - reason: Forbidden
      expression: oldObject.metadata.?annotations[?'{{ $allow }}'].orValue('') == 'true'
      messageExpression: >-
        'this would delete every object of its kind, and with them running sandboxes and their volumes; ' +
        'to do that on purpose, uninstall Sandkeeper first, or run ' +
        '`kubectl annotate crd ' + oldObject.metadata.name + ' {{ $allow }}=true`'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "sandkeeper.metadata" $own }}
spec:
  policyName: {{ $own.name }}
  validationActions: [Deny]
{{- end }}
