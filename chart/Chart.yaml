apiVersion: v2
name: sandkeeper
description: Warm sandboxes, TTLs, activity rules and balloons for Kubernetes
type: application
# The only place that holds the version. The Python package and the image's tag take it from here.
version: &version "0.3.0"
appVersion: *version
# Exec probes use the WebSocket exec API. The -0 admits versions such as v1.31.2-gke.1.
kubeVersion: ">=1.31.0-0"
keywords: [sandbox, warm-pool, operator, jupyter]
