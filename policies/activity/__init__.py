"""Decides whether a Sandbox is in use, from its probes and heartbeats."""
