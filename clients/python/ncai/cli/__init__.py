"""The `ncai` command.

Importing Typer takes most of a command's start, so `ncai --help` does without it, and any other
command imports only its own module.
"""

import io
import os
import sys
from contextlib import suppress

SUMMARY = "A remote debug server for Linux processes."

COMMANDS = {
    "debug": "Start a program under a prompt with gdb's commands.",
    "attach": "Debug a running process at that prompt.",
    "stack": "Print the stacks of a running process.",
    "trace": "Show a process's calls, with arguments, results and times.",
    "core": "Write a core file of a running process.",
    "profile": "Sample a running process, and write a flame graph.",
    "call": "Call any method of the protocol.",
    "ps": "List the processes that the server can see.",
    "sessions": "List a server's sessions.",
    "doctor": "Say whether attach would work, and what to change if not.",
    "serve": "Run the debug server.",
    "health": "Check that the server on this machine answers.",
    "dap": "Serve an editor, by the Debug Adapter Protocol.",
    "completion": "Print the script that makes a shell complete these commands.",
}
"""Each is the function of that name, in the module of that name."""

_HELP = """\
Usage: ncai [OPTIONS] COMMAND [ARGS]...

  {summary}

Options:
  --version   Show the version and exit.
  -h, --help  Show this message and exit.

Commands:
{commands}

Examples:
  ncai debug ./server --port 8080
  ncai trace 1234 parse_request --if 'length > 4096'
  ncai stack 1234 --server 'exec:ssh web1 ncai serve --stdio'

`ncai COMMAND --help` has the options of each.
"""


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in (["--help"], ["-h"]):
        lines = (f"  {name:<10}  {summary}" for name, summary in COMMANDS.items())
        # Unbuffered, so that a closed pipe is not met again at exit.
        with suppress(BrokenPipeError):
            os.write(1, _HELP.format(summary=SUMMARY, commands="\n".join(lines)).encode())
        return
    # A target's text need not fit the terminal's encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    from ncai.cli.application import application

    alone = arguments and arguments[0] in COMMANDS and arguments[0] != "completion"
    application(arguments[:1] if alone else COMMANDS)(prog_name="ncai")
