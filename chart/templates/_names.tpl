{{/*
A cluster has one operator, so its names are fixed: the servers and `sandkeeper doctor` rely on them.
*/}}
{{- define "sandkeeper.controller.name" }}sandkeeper-controller{{ end }}
{{- define "sandkeeper.webhook.name" }}sandkeeper-webhook{{ end }}
{{- define "sandkeeper.webhook.configuration" }}sandkeeper{{ end }}
{{- define "sandkeeper.webhook.secret" }}sandkeeper-webhook-certs{{ end }}
{{- define "sandkeeper.gateway.name" }}sandkeeper-gateway{{ end }}
{{- define "sandkeeper.gateway.secret" }}sandkeeper-gateway-key{{ end }}
{{- define "sandkeeper.crdHook.name" }}sandkeeper-crds{{ end }}
{{- define "sandkeeper.test.name" }}sandkeeper-test{{ end }}
{{- define "sandkeeper.fromChartLabel" }}sandkeeper.io/from-chart{{ end }}

{{/*
The Lease and the ConfigMap have agent-sandbox's names. Because its controller and ours compete for one
Lease, only one of them acts during a move.
*/}}
{{- define "sandkeeper.lease.name" }}a3317529.agent-sandbox.x-k8s.io{{ end }}
{{- define "sandkeeper.config.name" }}agent-sandbox-config{{ end }}

{{/* The gateway's Service has the name of agent-sandbox's router, which the SDKs look for. */}}
{{- define "sandkeeper.router.service" }}sandbox-router-svc{{ end }}

{{- define "sandkeeper.lease.namespace" }}
{{- .Values.controller.leaderElectionNamespace | default .Release.Namespace }}
{{- end }}

{{/* The namespace of a pool. Takes root and pool. */}}
{{- define "sandkeeper.pool.namespace" }}
{{- .pool.namespace | default .root.Release.Namespace }}
{{- end }}

{{/*
The labels that select a component's pods. Takes component. A template's NetworkPolicy admits the
controller's probes by these two labels. Pods never get app.kubernetes.io/instance, because ArgoCD may
take any object with that label for its own and prune it.
*/}}
{{- define "sandkeeper.selector" -}}
app.kubernetes.io/name: sandkeeper
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* The labels of every object in the release. Takes root and component. */}}
{{- define "sandkeeper.labels" -}}
{{ include "sandkeeper.selector" . }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{/*
An object's metadata. Takes root, component and name. Optional: labels, annotations, and either
namespace (by default the release's) or cluster (true for a kind that has no namespace).
*/}}
{{- define "sandkeeper.metadata" -}}
metadata:
  name: {{ .name | quote }}
  {{- if not .cluster }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- merge (include "sandkeeper.labels" . | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
