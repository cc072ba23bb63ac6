{{- if .Values.operator.enabled }}
{{- $values := .Values.webhook }}
{{- $own := dict "root" . "component" "webhook" "name" (include "sandkeeper.webhook.name" .) "values" $values }}
{{- $selector := include "sandkeeper.selector" $own }}
{{- $port := $values.port | default 9443 | int }}
{{- $metricsPort := $values.metricsPort | default 8080 | int }}
{{- if eq $port $metricsPort }}
{{- fail (printf "webhook.metricsPort: %d is also webhook.port; give each a port of its own" $port) }}
{{- end }}
{{- if and $values.hostNetwork (has 10250 (list $port $metricsPort)) }}
{{- fail "webhook.hostNetwork: the kubelet has the node's port 10250; choose another for webhook.port and webhook.metricsPort" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "sandkeeper.metadata" $own }}
spec:
  replicas: {{ int $values.replicas }}
  strategy:
    {{- if $values.hostNetwork }}
    # A node's ports fit one replica. Stop an old replica first, since a new one may have no other node.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      {{- include "sandkeeper.podMetadata" (dict "selector" $selector "values" $values) | nindent 6 }}
    spec:
      {{- include "sandkeeper.operatorPod" $own | nindent 6 }}
      {{- include "sandkeeper.serverSpread" $own | nindent 6 }}
      {{- if $values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: webhook
          {{- include "sandkeeper.operatorContainer" $own | nindent 10 }}
          args:
            - webhook
            - --namespace={{ .Release.Namespace }}
            {{- with .Values.operator.instance }}
            - --instance={{ . }}
            {{- end }}
            - --bind=:{{ $port }}
            - --http-bind=:{{ $metricsPort }}
            {{- if $values.certManager.enabled }}
            - --cert-dir=/certs
            {{- end }}
          ports:
            - {name: https, containerPort: {{ $port }}}
            - {name: metrics, containerPort: {{ $metricsPort }}}
          {{- include "sandkeeper.serverProbes" "metrics" | nindent 10 }}
          lifecycle:
            # The API server keeps calling a pod for a moment after it has left the Service.
            preStop:
              sleep: {seconds: 5}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $values.certManager.enabled }}
            - {name: certs, mountPath: /certs, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- if $values.certManager.enabled }}
        - name: certs
          secret:
            secretName: {{ include "sandkeeper.webhook.secret" . }}
        {{- end }}
{{- end }}
