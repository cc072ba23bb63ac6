"""Decides how many members a pool keeps, and what a template makes of them."""
