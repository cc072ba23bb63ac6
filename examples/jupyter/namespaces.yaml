# The policy selects namespaces by these labels, so students must not be allowed to edit namespaces.
apiVersion: v1
kind: Namespace
metadata:
  name: cs101
  labels: {example.edu/notebooks: teaching}
---
apiVersion: v1
kind: Namespace
metadata:
  name: stats200
  labels: {example.edu/notebooks: teaching}
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision-lab
  labels: {example.edu/notebooks: research}
