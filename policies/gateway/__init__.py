"""Decides who may reach which Sandbox through the gateway, and at what address."""
