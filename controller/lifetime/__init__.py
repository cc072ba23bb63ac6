"""Carries out extensions, pauses and deletions."""
