"""Puts a probe at a site, and finds the memory for it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import NamedTuple

from ncai_server.arch import ir
from ncai_server.arch.probes import Blueprint, Patch, Prober, Surroundings
from ncai_server.control.probing.mapping import Mapper
from ncai_server.control.probing.surroundings import has_shadow_stack, surroundings
from ncai_server.control.program import Program
from ncai_server.control.slots import execution_slot
from ncai_server.linux import procfs
from ncai_server.patching import arenas
from ncai_server.patching.board import Board
from ncai_server.patching.probes import Probe, Probes
from ncai_server.process.tasks import Process, State


class Plan(NamedTuple):
    around: Surroundings
    patches: Sequence[Patch]


class Installer:
    def __init__(
        self,
        program: Program,
        process: Process,
        probes: Probes,
        prober: Prober,
        mapper: Mapper,
        pause: Callable[[], None],
    ) -> None:
        self._program = program
        self._process = process
        self._probes = probes
        self._prober = prober
        self._mapper = mapper
        self._pause = pause
        self._regions: list[procfs.Region] | None = None
        self._shadow_stack: bool | None = None

    def look_again(self) -> None:
        """The process has run."""
        self._regions = self._shadow_stack = None

    def plan(self, site: int) -> Plan:
        """Raises UnfitError. The process may be running."""
        program = self._program
        if self._shadow_stack is None:
            self._shadow_stack = has_shadow_stack(self._process.live_tid)
        around = surroundings(program, site, self._shadow_stack)
        patches = self._prober.patches(program.sites.read, site, around)
        obstacles = [self._obstacle(each) for each in patches]
        if all(obstacles):
            raise ir.UnfitError(obstacles[0])
        return Plan(around, [each for each, bar in zip(patches, obstacles, strict=True) if not bar])

    def install(self, number: int, plan: Plan, script: ir.Script) -> None:
        """Raises UnfitError."""
        layout = self.board.layout if script.effect or has_checks(script) else None
        self._pause()
        for patch in plan.patches:
            if self._obstacle(patch):
                continue
            blueprint = self._prober.assemble(patch, script, layout, plan.around)
            address = self._probes.arenas.take(blueprint) or self._map_for(blueprint, patch.site)
            if address:
                probe = Probe(number, patch, blueprint.place(address), script, blueprint.size)
                if not self._probes.install(probe):
                    raise ir.UnfitError("the kernel refuses to write the code")
                return
        raise ir.UnfitError("there is no free memory where a jump from there can lead")

    @property
    def board(self) -> Board:
        """Raises UnfitError."""
        if self._probes.board is None:
            self._pause()
            self._probes.board, self._regions = self._mapper.map_board(), None
            self._probes.divert(self, False)
            self.survey_memory()
        return self._probes.board

    def survey_memory(self) -> None:
        """Tells the probes what they may read. A read of a device's memory may disturb it."""
        if board := self._probes.board:
            board.set_readable(
                (each.start, each.end)
                for each in self._process.ask(procfs.regions)
                if each.permissions[0] == "r" and not _is_special(each.path)
            )

    def vacate(self) -> None:
        """Frees the trampolines of removed probes, if no thread can be in one."""
        if not self._probes.is_vacating:
            return
        self._pause()
        tasks = (task for each in self._program.space.processes for task in each.live)
        # A vfork parent is in the kernel, and so in no trampoline.
        if all(task.state is not State.RUNNING or task.vforking for task in tasks):
            self._probes.vacate()

    def tidy(self, keep_board: bool) -> None:
        """Unmaps what no probe uses. What cannot be unmapped stays."""
        probes = self._probes
        if not (probes.arenas.unused() or (probes.board and not keep_board)):
            return
        self._pause()
        with suppress(ir.UnfitError):
            for span in probes.arenas.unused():
                self._mapper.unmap(span)
                probes.arenas.remove(span)
            if probes.board and probes.is_empty and not keep_board:
                self._mapper.unmap(probes.board.span)
                probes.board = None

    def _obstacle(self, patch: Patch) -> str | None:
        sites, slots = self._program.sites, self._program.slots.current
        for address in range(patch.site, patch.end):
            is_taken = address != patch.site and (
                address in sites or self._probes.covering(address)
            )
            if is_taken or (slots and execution_slot(address) in slots):
                return f"its jump would cover another breakpoint, at {address:#x}"
        return None

    def _map_for(self, blueprint: Blueprint, site: int) -> int | None:
        self._regions = self._regions or self._process.ask(procfs.regions)
        if span := arenas.vacancy(blueprint, site, self._regions):
            self._regions = None
            self._mapper.map_code(span)
            self._probes.arenas.add(span)
        return self._probes.arenas.take(blueprint) if span else None


def has_checks(script: ir.Script) -> bool:
    return any(
        isinstance(each, ir.Text) or (isinstance(each, ir.Load | ir.Block) and each.checked)
        for each in _parts(script, set())
    )


def _parts(whole: object, seen: set[int]) -> Iterator[object]:
    if id(whole) not in seen:
        seen.add(id(whole))
        yield whole
        names = [each.name for each in fields(whole)] if is_dataclass(whole) else []
        for part in whole if isinstance(whole, tuple) else [getattr(whole, n) for n in names]:
            yield from _parts(part, seen)


def _is_special(path: bytes) -> bool:
    is_device = path.startswith(b"/dev/") and not path.startswith((b"/dev/shm/", b"/dev/zero"))
    return is_device or path.startswith((b"/sys/", b"[vvar", b"[vsyscall"))
