"""What kind of child a thread has just made."""

from contextlib import closing

from ncai_server.process.memory import open_memory
from ncai_server.process.tasks import Task

_CLONE_VM = 0x100


def shares_memory(parent: Task) -> bool:
    """The kind of event does not tell: it follows the exit signal and CLONE_VFORK, not CLONE_VM."""
    context = parent.context
    name = parent.syscall_kind or ""
    flags = context.syscall_arguments[0]
    if name == "clone3":
        try:
            with closing(open_memory(parent.process, parent.tid)) as memory:
                flags = int.from_bytes(
                    memory.read(flags, 8), parent.process.machine.arch.byte_order
                )
        except PermissionError:
            return parent.vforking
    return bool(flags & _CLONE_VM) if name.startswith("clone") else name == "vfork"
