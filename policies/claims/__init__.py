"""Decides which Sandbox a claim gets, what the claim may add to it, and what its status says."""
