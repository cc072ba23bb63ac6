{{- define "sandkeeper.webhook.sandboxRules" }}
# The webhook checks a pod spec by creating a PodTemplate as a dry run. RBAC has no verb for dry runs.
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [create]
- apiGroups: [agents.x-k8s.io]
  resources: [sandboxes]
  verbs: [get]
- apiGroups: [extensions.agents.x-k8s.io]
  resources: [sandboxclaims, sandboxtemplates, sandboxwarmpools]
  verbs: [get]
# To find whose files a new volume would read.
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get]
- apiGroups: [snapshot.storage.k8s.io]
  resources: [volumesnapshots]
  verbs: [get]
{{- end }}

{{- define "sandkeeper.webhook.clusterRules" }}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
- apiGroups: [sandkeeper.io]
  resources: [sandboxpolicies]
  verbs: [list]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- if not .Values.webhook.certManager.enabled }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ include "sandkeeper.webhook.configuration" . }}]
  verbs: [get, patch]
{{- end }}
{{- end }}

{{- define "sandkeeper.webhook.configRules" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ include "sandkeeper.config.name" . }}]
  verbs: [get]
{{- if not .Values.webhook.certManager.enabled }}
# RBAC cannot limit a create to one name.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "sandkeeper.webhook.secret" . }}]
  verbs: [get, update]
{{- end }}
{{- end }}

{{- if .Values.operator.enabled }}
{{- $name := include "sandkeeper.webhook.name" . }}
{{- $own := dict "root" . "component" "webhook" "name" $name "account" $name }}
{{- include "sandkeeper.serviceAccount" $own }}
{{- include "sandkeeper.grantWhereWatched" (merge (dict "rules" (include "sandkeeper.webhook.sandboxRules" .)) $own) }}
{{- include "sandkeeper.grant" (merge (dict "name" (print $name "-cluster") "cluster" true "rules" (include "sandkeeper.webhook.clusterRules" .)) $own) }}
{{- include "sandkeeper.grant" (merge (dict "name" (print $name "-config") "rules" (include "sandkeeper.webhook.configRules" .)) $own) }}
{{- end }}
