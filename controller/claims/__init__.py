"""Binds each claim to a Sandbox, and reports that in its status."""
