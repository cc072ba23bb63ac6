"""The command line: flags, exit codes and output. The work is done in the other packages."""

from sandkeeper.cli.app import main

__all__ = ["main"]
