"""Keeps pools full, and keeps each template's NetworkPolicy."""
