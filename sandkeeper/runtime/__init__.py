"""The server that runs commands inside a sandbox. It imports nothing else of Sandkeeper's.

A pod keeps its copy through an upgrade, so what `contract` names may be added to but not changed.
"""
