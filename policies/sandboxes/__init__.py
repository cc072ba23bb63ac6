"""Decides what a Sandbox's Pod, Service and volumes look like, and what its status says."""
