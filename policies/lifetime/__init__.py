"""Decides when a Sandbox or a claim pauses or ends, and why."""
