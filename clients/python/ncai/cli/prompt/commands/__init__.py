"""The commands. Importing a module enters its own in the table."""

from ncai.cli.prompt.commands import data, general, info, memory, points, running, stack
from ncai.cli.prompt.commands.general import Quit
from ncai.cli.prompt.commands.table import COMMANDS, Command, find, under

__all__ = ["COMMANDS", "Command", "Quit", "find", "under"]
__all__ += ["data", "general", "info", "memory", "points", "running", "stack"]
