"""Sandkeeper: a Kubernetes operator that hands out warm sandboxes and takes back unused ones."""
