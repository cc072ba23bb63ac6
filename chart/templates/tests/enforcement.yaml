{{- if .Values.operator.enabled }}
{{- /* Helm 3's --logs looks for a pod with the name of each hook, so all of these share the pod's. */}}
{{- $name := print (include "sandkeeper.test.name" .) "-network" }}
{{- $open := 28080 }}
{{- $closed := 28081 }}
{{- $own := dict "root" . "component" "test" "name" $name "values" .Values.controller "file" "files/enforcement.py" "annotations" (include "sandkeeper.test.before" 2 | fromJson) }}
{{- $end := "sandkeeper.io/test-end" }}
{{- $both := dict "sandkeeper.io/test" $name }}
{{- $listener := merge (dict $end "listener") $both }}
{{- /* The pods call no API, so they use the namespace's default account, without its token. */}}
{{- $pod := omit (include "sandkeeper.operatorPod" $own | fromYaml) "serviceAccountName" }}
{{- $_ := merge $pod (dict "automountServiceAccountToken" false "terminationGracePeriodSeconds" 1) -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "sandkeeper.metadata" $own }}
spec:
  podSelector: {matchLabels: {{ toJson $both }}}
  {{- /* Policies add up. With both ends closed, the test holds where another opens one of them. */}}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: {{ $open }}}]
  egress:
    {{- /* UDP is for DNS, whose pods listen on 5353 in OpenShift. */}}
    - ports: [{protocol: TCP, port: {{ $open }}}, {protocol: UDP, port: 53}, {protocol: UDP, port: 5353}]
---
apiVersion: v1
kind: Service
{{ include "sandkeeper.metadata" $own }}
spec:
  selector: {{ toJson $listener }}
  ports:
    - {name: open, port: {{ $open }}}
    - {name: closed, port: {{ $closed }}}
---
{{- /* Helm would wait for a Pod or a Job to end. */}}
apiVersion: apps/v1
kind: ReplicaSet
{{ include "sandkeeper.metadata" $own }}
spec:
  selector: {matchLabels: {{ toJson $listener }}}
  template:
    metadata:
      labels: {{ merge (include "sandkeeper.selector" $own | fromYaml) $listener | toJson }}
    spec:
      {{- toYaml $pod | nindent 6 }}
      containers:
        {{- include "sandkeeper.test.container" (set $own "args" (list "listen" $name $open $closed)) | nindent 8 }}
---
apiVersion: v1
kind: Pod
{{- $_ = set $own "labels" $both }}
{{ include "sandkeeper.metadata" (set $own "annotations" (include "sandkeeper.test.pod" 2 | fromJson)) }}
spec:
  restartPolicy: Never
  {{- /* By default the pod's own name would hide the Service's. */}}
  hostname: client
  {{- toYaml $pod | nindent 2 }}
  containers:
    {{- include "sandkeeper.test.container" (set $own "args" (list "check" $name $open $closed)) | nindent 4 }}
{{- end }}
