"""The gateway: nginx carries the traffic to sandboxes, and this package decides where it goes."""
