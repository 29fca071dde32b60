"""Marks the addresses at which the server itself needs a thread to stop."""

from collections.abc import Callable, Hashable

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import Slot
from ncai_server.control.slots import Slots, execution_slot
from ncai_server.patching.sites import Sites
from ncai_server.process.tasks import Task
from ncai_server.target.modules import Modules


class Markers:
    """These addresses come from stacks and registers, so none is trusted to be private code."""

    def __init__(
        self, sites: Sites, slots: Slots, modules: Modules, is_generated: Callable[[int], bool]
    ) -> None:
        self._is_generated = is_generated
        self._sites = sites
        self._slots = slots
        self._modules = modules

    def __contains__(self, address: int | None) -> bool:
        """Whether a thread traps there, for us or for a breakpoint."""
        if address in self._sites:
            return True
        if self._sites.probes and (probe := self._sites.probes.covering(address)):
            return address == probe.patch.start
        return (
            bool(address and self._slots.current)
            and execution_slot(address or 0) in self._slots.current
        )

    def claim(self, address: int, claim: Hashable, only: Task | None = None) -> None:
        """`only` is the one thread that has to stop there. Others still may."""
        if address in self._sites or self._takes_a_trap(address):
            self._sites.claim(address, claim)
        else:
            self._slots.claim([execution_slot(address)], (claim, address), only)

    def watch(self, address: int, claim: Hashable, task: Task) -> Slot:
        """Has the thread stop after it has read or written the word there."""
        slot = Slot(address, task.process.machine.arch.word_size, "access")
        self._slots.claim([slot], (claim, address), task)
        return slot

    def release(self, address: int, claim: Hashable) -> None:
        self._sites.release(address, claim)
        self._slots.release((claim, address))

    def _takes_a_trap(self, address: int) -> bool:
        module = self._modules.at(address)
        if module and module.has_code_at(address) and module.is_still_mapped():
            return not module.trap_harm(address)
        if self._is_generated(address):
            return False
        for region in self._modules.view.regions():
            if region.start <= address < region.end and region.executable:
                return not region.shared
        raise RpcError(Code.INVALID_ADDRESS, f"there is no code at {address:#x} to run to")
