"""Keeps each Sandbox's Pod, Service and volumes, and reports them in its status."""
