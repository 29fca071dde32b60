"""A process's hardware debug registers, which all of its threads hold alike."""

import errno
from collections.abc import Callable, Hashable, Iterable

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import Slot
from ncai_server.process.tasks import Process, State


class Slots:
    """Claims on equal contents share a register."""

    def __init__(self, process: Process, pause: Callable[[], None]) -> None:
        self._process = process
        self._pause = pause
        self._claims: dict[Hashable, tuple[Slot, ...]] = {}
        self.current: tuple[Slot, ...] = ()
        """A thread that is new, or was too slow to stop, gets these before it runs."""

    def fit(self, slots: Iterable[Slot]) -> bool:
        return len({*self.current, *slots}) <= self._process.machine.debug_registers.count

    def claim(self, slots: Iterable[Slot], claim: Hashable) -> None:
        slots = tuple(slots)
        if not self.fit(slots):
            count = self._process.machine.debug_registers.count
            raise RpcError(
                Code.NO_HARDWARE_SLOT,
                f"that needs more debug registers than the {count - len(self.current)} of {count} "
                "that are free; each watches up to 8 aligned bytes, or one instruction",
            )
        self._claims[claim] = slots
        try:
            self._load()
        except OSError as error:
            self.release(claim)
            if error.errno == errno.EINVAL:
                message = f"the kernel will not watch address {slots[0].address:#x}"
                raise RpcError(Code.INVALID_ADDRESS, message) from None
            raise RpcError(
                Code.NO_HARDWARE_SLOT,
                f"the kernel refuses a debug register ({error.strerror}); perf may be using them",
            ) from None

    def release(self, claim: Hashable) -> None:
        if self._claims.pop(claim, None) is not None:
            self._load()

    def _load(self) -> None:
        self.current = tuple(dict.fromkeys(slot for own in self._claims.values() for slot in own))
        self._pause()
        for task in self._process.tasks.values():
            if task.state is State.STOPPED:
                try:
                    task.load_slots(self.current)
                except ProcessLookupError:
                    continue


def execution_slot(address: int) -> Slot:
    return Slot(address, 1, "execute")
