"""Runs the probes that ask a workload whether it is in use."""
