{{/*
The operator's names depend only on operator.instance, and not on the release's name. The servers and
`sandkeeper doctor` rely on them, and policies/instances.py makes the same ones.
*/}}
{{- define "sandkeeper.prefix" }}{{ list "sandkeeper" .Values.operator.instance | compact | join "-" }}{{ end }}
{{- define "sandkeeper.controller.name" }}{{ include "sandkeeper.prefix" . }}-controller{{ end }}
{{- define "sandkeeper.webhook.name" }}{{ include "sandkeeper.prefix" . }}-webhook{{ end }}
{{- define "sandkeeper.webhook.configuration" }}{{ include "sandkeeper.prefix" . }}{{ end }}
{{- define "sandkeeper.webhook.secret" }}{{ include "sandkeeper.prefix" . }}-webhook-certs{{ end }}
{{- define "sandkeeper.gateway.name" }}{{ include "sandkeeper.prefix" . }}-gateway{{ end }}
{{- define "sandkeeper.gateway.secret" }}sandkeeper-gateway-key{{ end }}
{{- define "sandkeeper.runtime.secret" }}{{ include "sandkeeper.prefix" . }}-runtime-key{{ end }}
{{- define "sandkeeper.crdHook.name" }}{{ include "sandkeeper.prefix" . }}-crds{{ end }}
{{- define "sandkeeper.test.name" }}{{ include "sandkeeper.prefix" . }}-test{{ end }}
{{- define "sandkeeper.instanceLabel" }}sandkeeper.io/instance{{ end }}
{{- define "sandkeeper.fromChartLabel" }}sandkeeper.io/from-chart{{ end }}

{{/*
The Lease and the ConfigMap have agent-sandbox's names. Because its controller and ours compete for one
Lease, only one of them acts during a move. A named instance has its own of both.
*/}}
{{- define "sandkeeper.lease.name" }}
{{- if .Values.operator.instance }}{{ include "sandkeeper.prefix" . }}{{ else }}a3317529.agent-sandbox.x-k8s.io{{ end }}
{{- end }}
{{- define "sandkeeper.config.name" }}
{{- if .Values.operator.instance }}{{ include "sandkeeper.prefix" . }}-config{{ else }}agent-sandbox-config{{ end }}
{{- end }}

{{/* The balloons' PriorityClass. A named instance that makes the default class makes one of its own. */}}
{{- define "sandkeeper.balloon.class" }}
{{- $values := .Values.nodePlaceholder }}
{{- $values.priorityClassName }}
{{- if and .Values.operator.instance $values.createPriorityClass (eq $values.priorityClassName "placeholder-priority") }}
{{- print "-" .Values.operator.instance }}
{{- end }}
{{- end }}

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

The operator's components also pass root, and a named instance's pods then get another name label. One
more label would not do: the selectors of the release with no instance cannot change, and would match.
*/}}
{{- define "sandkeeper.selector" -}}
app.kubernetes.io/name: {{ if .root }}{{ include "sandkeeper.prefix" .root }}{{ else }}sandkeeper{{ end }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* The labels of every object in the release. Takes root and component. */}}
{{- define "sandkeeper.labels" -}}
{{ include "sandkeeper.selector" (pick . "component") }}
{{- with .root.Values.operator.instance }}
{{ include "sandkeeper.instanceLabel" $ }}: {{ quote . }}
{{- end }}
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
