{{- /*
The pools' images as JSON, grouped by the nodes that need them, so that forty pools on the same nodes
cost one pod on each node. Pull secrets work only in their own namespace, so a pool that has any gets its
DaemonSet in the pool's namespace.
*/}}
{{- define "sandkeeper.prePuller.groups" }}
{{- $groups := dict }}
{{- range $pool := .Values.pools | default dict | values | compact }}
{{- $context := dict "root" $ "pool" $pool }}
{{- $spec := include "sandkeeper.pool.podSpec" $context | fromJson }}
{{- $place := pick $spec "nodeSelector" "tolerations" }}
{{- with ($spec.affinity).nodeAffinity }}
{{- $_ := set $place "affinity" (dict "nodeAffinity" .) }}
{{- end }}
{{- with $class := $spec.runtimeClassName }}
{{- /*
A RuntimeClass adds its node selector and tolerations to a pod only as the pod is created, and a
DaemonSet chooses its nodes before that. Where the values repeat the class's scheduling, use that.
Otherwise make a pod for tainted nodes too: the class's selector then leaves the pods for other nodes
Pending.
*/}}
{{- $scheduling := get ($.Values.prePuller.runtimeClasses | default dict) $class }}
{{- if not (kindIs "map" $scheduling) }}
{{- $scheduling = dict "tolerations" (list (dict "operator" "Exists" "effect" "NoSchedule")) }}
{{- end }}
{{- $_ := set $place "runtimeClassName" $class }}
{{- $_ := set $place "nodeSelector" (merge dict ($place.nodeSelector | default dict) ($scheduling.nodeSelector | default dict)) }}
{{- $_ := set $place "tolerations" (concat ($place.tolerations | default list) ($scheduling.tolerations | default list) | uniq) }}
{{- end }}
{{- $where := dict "place" $place "namespace" $.Release.Namespace "imagePullSecrets" $.Values.imagePullSecrets }}
{{- with $spec.imagePullSecrets }}
{{- $where = dict "place" $place "namespace" (include "sandkeeper.pool.namespace" $context) "imagePullSecrets" . }}
{{- end }}
{{- $id := toJson $where | sha256sum | trunc 8 }}
{{- $group := get $groups $id | default (set $where "images" dict) }}
{{- $containers := concat ($spec.initContainers | default list) $spec.containers }}
{{- if and $.Values.operator.enabled (kindIs "map" $pool.template.runtime) }}
{{- $containers = append $containers (dict "image" (include "sandkeeper.runtime.image" $)) }}
{{- end }}
{{- range $containers }}
{{- /* Where pools differ, the most eager policy wins. With none, the image's tag decides. */}}
{{- $eagerness := dict "Never" 1 "IfNotPresent" 2 "" 3 "Always" 4 }}
{{- $policy := .imagePullPolicy | default "" }}
{{- if or (not (hasKey $group.images .image)) (gt (int (get $eagerness $policy)) (int (get $eagerness (get $group.images .image)))) }}
{{- $_ := set $group.images .image $policy }}
{{- end }}
{{- end }}
{{- $_ := set $groups $id $group }}
{{- end }}
{{- toJson $groups }}
{{- end }}

{{- define "sandkeeper.prePuller.container" -}}
volumeMounts:
  - {name: tools, mountPath: /sandkeeper-tools}
{{- include "sandkeeper.nonEmpty" (pick .Values.prePuller "resources") }}
securityContext:
  {{- include "sandkeeper.idleContainerSecurity" . | nindent 2 }}
{{- end }}

{{- if .Values.prePuller.enabled }}
{{- range $id, $group := include "sandkeeper.prePuller.groups" . | fromJson }}
{{- $name := printf "%s-pre-puller-%s" $.Release.Name $id }}
{{- $labels := dict "sandkeeper.io/release" $.Release.Name "sandkeeper.io/placement" $id }}
{{- $selector := merge (include "sandkeeper.selector" (dict "component" "pre-puller") | fromYaml) $labels | toYaml }}
{{- /* Pods that a RuntimeClass leaves Pending must not make ArgoCD wait. */}}
{{- $annotations := .place.runtimeClassName | empty | ternary dict (dict "argocd.argoproj.io/ignore-healthcheck" "true") }}
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "sandkeeper.metadata" (dict "root" $ "component" "pre-puller" "name" $name "namespace" .namespace "annotations" $annotations) }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 100%}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
    spec:
      {{- include "sandkeeper.idlePod" (dict "root" $ "imagePullSecrets" .imagePullSecrets) | nindent 6 }}
      {{- include "sandkeeper.nonEmpty" .place | trim | nindent 6 }}
      # A pool's image may have no program that sleeps, so copy busybox into a volume for it to run.
      initContainers:
        - name: tools
          {{- include "sandkeeper.image" (dict "root" $ "value" "prePuller.image") | nindent 10 }}
          command: [/bin/busybox, cp, /bin/busybox, /sandkeeper-tools/sleep]
          {{- include "sandkeeper.prePuller.container" $ | nindent 10 }}
      # The kubelet keeps the image of a running container. These containers start side by side, so
      # an image that cannot be pulled does not hold up the others.
      containers:
        {{- range $index, $image := keys .images | sortAlpha }}
        - name: image-{{ $index }}
          image: {{ toJson $image }}
          {{- with get $group.images $image }}
          imagePullPolicy: {{ toJson . }}
          {{- end }}
          command: [/sandkeeper-tools/sleep, "2147483647"]
          {{- include "sandkeeper.prePuller.container" $ | nindent 10 }}
        {{- end }}
      volumes:
        - name: tools
          emptyDir: {}
{{- end }}
{{- end }}
