"""A process's hardware debug registers, which are counted as if every thread held them all."""

import errno
from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from ncai_protocol.errors import Code, RpcError
from ncai_server.arch.machine import Slot
from ncai_server.process.tasks import Process, State, Task


class Slots:
    """Claims on equal contents share a register. What they leave over goes to *wishes*."""

    def __init__(self, process: Process, pause: Callable[[], None]) -> None:
        self._process = process
        self._pause = pause
        self._claims: dict[Hashable, tuple[Slot, ...]] = {}
        self._owners: dict[Hashable, Task] = {}
        self._wishes: tuple[Slot, ...] = ()
        self._claimed: tuple[Slot, ...] = ()
        self._shared: tuple[Slot, ...] = ()
        self.current: tuple[Slot, ...] = ()
        self.squeezed: Callable[[], None] = lambda: None
        """Told when a claim, or its end, may have changed which wishes are granted."""

    @property
    def watch_reads_alone(self) -> bool:
        return self._process.machine.early_traps is not None

    def pause(self) -> None:
        """Keeps the threads from running past an address that is about to be wished for."""
        self._pause()

    def of(self, task: Task) -> tuple[Slot, ...]:
        """A thread that is new, or was too slow to stop, gets these before it runs."""
        if not self._owners:
            return self._shared
        own = (s for claim, t in self._owners.items() if t is task for s in self._claims[claim])
        return tuple(dict.fromkeys((*self._shared, *own)))

    def wish(self, slots: Iterable[Slot]) -> None:
        """Replaces the wishes. The first ones are granted first."""
        self._wishes = self._granted(slots)
        while True:
            try:
                return self._load()
            except OSError:  # The kernel has fewer to give, as when perf uses some.
                if not self._wishes:
                    raise
                self._wishes = self._wishes[:-1]

    def fit(self, slots: Iterable[Slot]) -> bool:
        wanted = {*self._claimed, *slots}
        return len(self._granted(wanted)) == len(wanted)

    def _pool(self, slot: Slot) -> tuple[str, int]:
        """What the registers that can hold it are for, and how many there are."""
        machine = self._process.machine
        if machine.early_traps and slot.kind == "execute":
            return "one instruction", machine.early_traps.for_code
        use = "up to 8 aligned bytes" + ("" if machine.early_traps else ", or one instruction")
        return use, machine.debug_registers.count

    def _granted(self, slots: Iterable[Slot]) -> tuple[Slot, ...]:
        """As many as there are registers for, the first ones first."""
        taken: Counter[str] = Counter()
        granted = []
        for slot in dict.fromkeys(slots):
            use, count = self._pool(slot)
            if taken[use] < count:
                taken[use] += 1
                granted.append(slot)
        return tuple(granted)

    def claim(self, slots: Iterable[Slot], claim: Hashable, only: Task | None = None) -> None:
        slots = tuple(slots)
        if not self.fit(slots):
            use, count = pool = self._pool(slots[0])
            free = count - sum(self._pool(slot) == pool for slot in self._claimed)
            raise RpcError(
                Code.NO_HARDWARE_SLOT,
                f"that needs more debug registers than the {free} of {count} that are free; "
                f"each watches {use}",
            )
        self._claims[claim] = slots
        if only:
            self._owners[claim] = only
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
        if self._wishes:
            self.squeezed()

    def release(self, claim: Hashable) -> None:
        if self._claims.pop(claim, None) is not None:
            self._owners.pop(claim, None)
            self._load()
            if self._wishes:
                self.squeezed()

    def _load(self) -> None:
        claims, tasks = self._claims, self._process.tasks.values()
        self._claimed = tuple(dict.fromkeys(slot for own in claims.values() for slot in own))
        self.current = self._granted((*self._claimed, *self._wishes))
        shared = [slot for claim in claims if claim not in self._owners for slot in claims[claim]]
        self._shared = tuple(s for s in self.current if s in shared or s in self._wishes)
        if any(t.state is not State.STOPPED and t.slots != self.of(t) for t in self._process.live):
            self._pause()
        for task in tasks:
            if task.state is State.STOPPED:
                try:
                    task.load_slots(self.of(task))
                except ProcessLookupError:
                    continue


def execution_slot(address: int) -> Slot:
    return Slot(address, 1, "execute")
