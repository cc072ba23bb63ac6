"""Kubernetes plumbing: client, cache, queue and lease. It knows nothing about sandboxes."""
