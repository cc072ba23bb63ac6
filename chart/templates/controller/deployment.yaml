{{- if .Values.operator.enabled }}
{{- if and .Values.operator.instance (not .Values.operator.watchNamespaces) }}
{{- fail "operator.watchNamespaces: it is empty, so this instance would also serve the namespaces of every other release; list its own" }}
{{- end }}
{{- $values := .Values.controller }}
{{- $own := dict "root" . "component" "controller" "name" (include "sandkeeper.controller.name" .) "values" $values }}
{{- $selector := include "sandkeeper.selector" $own }}
{{- /* The controller reads its ConfigMap once, so a change must restart it. */}}
{{- $annotations := dict "checksum/config" (include "sandkeeper.controller.config" . | sha256sum) -}}
apiVersion: apps/v1
kind: Deployment
{{ include "sandkeeper.metadata" $own }}
spec:
  replicas: {{ int $values.replicas }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      {{- include "sandkeeper.podMetadata" (dict "selector" $selector "values" $values "annotations" $annotations) | nindent 6 }}
    spec:
      {{- include "sandkeeper.operatorPod" $own | nindent 6 }}
      {{- include "sandkeeper.serverSpread" $own | nindent 6 }}
      containers:
        - name: controller
          {{- include "sandkeeper.operatorContainer" $own | nindent 10 }}
          args:
            - controller
            {{- range include "sandkeeper.controller.flags" . | fromJsonArray }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: healthz, containerPort: 8081}
          {{- include "sandkeeper.serverProbes" "healthz" | nindent 10 }}
{{- end }}
