"""What the threads in a core were blocked in."""

import struct
from contextlib import suppress
from typing import Any

from ncai_protocol.errors import RpcError
from ncai_server.arch.machine import ERESTARTNOHAND, Machine
from ncai_server.arch.quirks import RewoundContext
from ncai_server.control.blocking import Blockages, interrupted_call
from ncai_server.cores.core import Core
from ncai_server.cores.notes import NT_PRSTATUS
from ncai_server.cores.threads import CoreThread


class CoreBlocking(Blockages):
    def __init__(self, core: Core) -> None:
        super().__init__(core.view, core.loader.known)
        self._core = core

    def describe(self, thread: CoreThread) -> dict[str, Any]:
        """Its `syscall` and `waitsFor`. The dump interrupted that call as a stop would have."""
        machine = self._core.view.machine
        with suppress(RpcError, struct.error, ValueError):
            if isinstance(machine, Machine) and thread.values:
                context = machine.context(thread.notes.read_sets(self._core.file)[NT_PRSTATUS])
                # Such a kernel had moved the thread back to make the call again.
                if isinstance(context, RewoundContext) and self._is_at(machine.syscall, thread):
                    context.unrewind(context.requested, ERESTARTNOHAND)
                return self.named(self.explain(interrupted_call(context)))
        return {}

    def _is_at(self, instruction: bytes, thread: CoreThread) -> bool:
        return self._core.view.read(thread.pc, len(instruction)) == instruction

    def outer_id(self, inner_id: int) -> int | None:
        return inner_id if inner_id in self._core.threads else None

    def shares_our_ids(self) -> bool:
        """Not known: a debugger outside a container writes its own ids."""
        return False
