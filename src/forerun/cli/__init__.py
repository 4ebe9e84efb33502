"""The `forerun` command: parse, call, show."""

from forerun.cli.commands import main

__all__ = ["main"]
