"""The parts of run control that belong to one program, and that an exec replaces."""

import mmap
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ncai_protocol.errors import Code, RpcError
from ncai_server.control.hooks import Hooks
from ncai_server.control.loader import Loader
from ncai_server.control.markers import Markers
from ncai_server.control.reports import Report
from ncai_server.control.slots import Slots
from ncai_server.control.space import Space
from ncai_server.control.thread import Thread, Threads
from ncai_server.control.trap_signal import TrapSignal
from ncai_server.control.watchpoints import Watchpoints
from ncai_server.linux import procfs
from ncai_server.linux.signals import FAULTS, SignalInfo
from ncai_server.process.tasks import Process
from ncai_server.process.tracees import Tracees
from ncai_server.runtimes import Runtime, Runtimes
from ncai_server.runtimes.steering import Verdict
from ncai_server.target.identity import Identity, identity_of
from ncai_server.target.live import LiveView
from ncai_server.target.module import VDSO
from ncai_server.target.modules import Changes, Modules
from ncai_server.values.target import Target

if TYPE_CHECKING:
    from ncai_server.control.probing.engine import Probing

_SEARCH_SIZE = 4 << 20


class Program:
    def __init__(
        self,
        tracees: Tracees,
        process: Process,
        threads: Threads,
        space: Space,
        slots: Slots,
        ids: dict[str, Iterator[int]],
        modules_changed: Callable[[Changes, Thread | None], list[Report]],
        warn: Callable[[str], None],
    ) -> None:
        self._pid = process.pid
        self.process = process
        self.space = space
        self.sites = space.sites
        self.slots = slots
        self.probing: Probing | None = None
        self.view = LiveView(process, space.sites.read, self._mapped_by_us)
        modules = Modules(self.view, ids["module"], warn)
        self.runtimes = Runtimes(modules, ids["method"], self._identify)
        self.markers = Markers(space.sites, slots, modules, self.is_generated)
        self.hooks = Hooks(self.markers, space.sites)
        self.remembered: dict[Hashable, Any] = {}
        """Look-ups that hold until a module comes or goes."""
        self.loader = Loader(modules, space.sites, self.hooks, modules_changed)
        registers = process.machine.debug_registers
        self.watchpoints = Watchpoints(space.sites, slots, registers, ids["watchpoint"])
        self.target = Target(modules, self._assign, self.loader)
        self.target.runtimes = self.runtimes
        self.trap_signal = TrapSignal(tracees, space.sites, self.syscall_instruction, threads, warn)

    def is_generated(self, address: int) -> bool:
        """Whether the code there is a managed runtime's, which no trap may touch."""
        # The second look is after the memory map has been read, and may have another runtime.
        return self._is_generated(address) or (
            not self.loader.module_at(address) and self._is_generated(address)
        )

    def _is_generated(self, address: int) -> bool:
        return not self.loader.known.at(address) and any(
            runtime.steering.generates(address) for runtime in self.runtimes
        )

    def judge(self, thread: Thread, info: SignalInfo) -> Verdict | None:
        """What a managed runtime makes of a signal that the thread has stopped with."""
        known = list(self.runtimes)
        if (verdict := self._judge(known, thread, info)) is Verdict.INTERNAL:
            return verdict
        # Another may have been loaded since, as a JVM is into a Python program.
        self.loader.current()
        new = [each for each in self.runtimes if each not in known]
        return self._judge(new, thread, info) or verdict

    def _judge(self, runtimes: list[Runtime], thread: Thread, info: SignalInfo) -> Verdict | None:
        """Each takes another's faults for crashes, so one that claims the signal is right."""
        verdict = None
        for runtime in runtimes:
            context = thread.task.context
            own = runtime.steering.judge(info, context.pc, context.sp, self._inner_pid)
            if own is Verdict.INTERNAL:
                if runtime.steering.throws_from_faults and info.number in FAULTS:
                    # A fault sets the flag that lets one instruction pass a debug register.
                    context.jump(context.pc)
                    thread.task.store(context)
                    if thread.plan:
                        thread.plan.enter_handler()
                return own
            verdict = verdict or own
        return verdict

    def veto(self, thread: Thread, leaving: bool) -> str | None:
        """Why a managed runtime would not survive a call in the thread, or an early return."""
        context = thread.task.context
        self.loader.current()
        vetoes = (
            each.steering.veto(context.pc, context.sp, _inner_id(thread), leaving)
            for each in self.runtimes
        )
        return next(filter(None, vetoes), None)

    def standing(self, thread: Thread, sp: int) -> list[Hashable]:
        return [runtime.steering.standing(sp, _inner_id(thread)) for runtime in self.runtimes]

    @cached_property
    def _inner_pid(self) -> int:
        return procfs.status(self._pid).inner_id

    def _identify(self) -> Identity:
        return self.process.ask(lambda tid: identity_of(self._pid, tid))

    def syscall_instruction(self) -> int:
        """Borrows one from the target's code, so that nothing has to be patched."""
        regions = [region for region in self.view.regions() if region.executable]
        for region in sorted(regions, key=lambda region: region.path != VDSO):
            code = self.sites.memory.read(
                region.start, min(region.end - region.start, _SEARCH_SIZE)
            )
            machine = self.space.machine
            found = code.find(machine.syscall)
            while found > 0 and found % machine.code_alignment:
                found = code.find(machine.syscall, found + 1)
            if found >= 0:
                return region.start + found
        raise RpcError(Code.NOT_AVAILABLE, "the process has no system call instruction to borrow")

    def paddings(self, address: int) -> Iterator[range]:
        """Unused executable memory that stays mapped for as long as that address does."""
        modules = self.loader.known
        for module in (modules.at(address), modules.at(modules.entry_point)):
            # The vDSO's last page may be in use beyond its segment.
            # What follows a JIT's code is the JIT's.
            is_file = module and module.region.path != VDSO and not module.generated
            if module and is_file and module.is_still_mapped():
                for segment in module.code:
                    end = module.bias + segment.address + segment.size
                    padding = range(end, end + -end % mmap.PAGESIZE)
                    starts = (module.bias + other.address for other in module.segments)
                    if not any(start in padding for start in starts):
                        yield padding

    def _mapped_by_us(self) -> list[range]:
        return self.sites.probes.mapped if self.sites.probes else []

    def _assign(self, address: int, data: bytes) -> None:
        self.sites.write(address, data)
        self.watchpoints.reread()

    def close(self) -> None:
        for watchpoint in self.watchpoints:
            self.watchpoints.clear(watchpoint)
        self.hooks.clear()
        if probing := self.probing:
            self.probing = None
            probing.close()
        self.runtimes.close()
        self.loader.known.close()


def _inner_id(thread: Thread) -> int:
    return procfs.status(thread.task.tid).inner_id
