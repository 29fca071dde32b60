"""Decides which sites have probes, and keeps that true as the claims on them change."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import cached_property, reduce
from itertools import islice
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from ncai_protocol.errors import RpcError
from ncai_server.arch import ir
from ncai_server.arch.probes import Prober
from ncai_server.control.probing import recovery
from ncai_server.control.probing.actions import Action, NoThreadError, Wish
from ncai_server.control.probing.clock import Clock
from ncai_server.control.probing.installer import Installer, Plan, has_checks
from ncai_server.control.probing.mapping import Mapper
from ncai_server.control.probing.records import Records
from ncai_server.control.probing.surroundings import LONGEST_PATCH
from ncai_server.control.reports import Observer
from ncai_server.control.thread import Thread
from ncai_server.linux import procfs
from ncai_server.patching.board import CAPACITY, Board
from ncai_server.patching.probes import Probe, Probes
from ncai_server.process.tasks import State, Task
from ncai_server.process.tracees import STOP_BOUND

if TYPE_CHECKING:
    from ncai_server.control.controller import Controller

# A probe that has given way to a step stays away for this long, as the next may be about to.
_CALM = 0.05
_LONGEST_RETRY = 5.0
_BRISK, _SLACK = 0.001, 0.02
"""The seconds between two looks at the ring, while records come and while none do."""
_SURVEY_SHARE = 0.2
"""Of its time, the most that the tracer spends on reading the memory map for bad pointers."""
_AT_ONCE, _IN_A_SLICE = 32, 4
"""A probe takes milliseconds to compile, and no stop is served meanwhile. So a running process gets
only so many at once, and the rest in slices."""
_MOST_STRAYS = 64
_FIRST_PAGES = 64 << 10


class _Order(NamedTuple):
    plan: Plan
    action: Action


class Probing:
    def __init__(self, control: Controller, prober: Prober) -> None:
        self._control = control
        self.program = program = control.program
        self._prober = prober
        self._execs = control.process.execs
        self.probes = program.sites.probes = probes = Probes(program.sites, prober.nop, self.pause)
        probes.on_change, probes.on_removal = self._changed, self._removed
        program.space.note_sharing()
        program.space.recover = lambda *stop: recovery.recover(program.space, probes, *stop)
        self._mapper = Mapper(program, control.tracees, control.threads)
        self._installer = Installer(
            program, control.process, probes, prober, self._mapper, self.pause
        )
        self.records = Records(program, probes, control.threads, self.pause)
        self.gauges: list[Callable[[], None]] = []
        """Each brings something up to date from the board. While there is one, the board stays."""
        self._wishes: dict[int, dict[Hashable, Wish]] = {}
        self._problems: dict[int, ir.UnfitError] = {}
        self._shortfalls: dict[int, str] = {}
        self._strayed_into: set[int] = set()
        self._stale: set[int] = set()
        self._backlog: dict[int, None] = {}
        self._next_slice = 0.0
        self._due: float | None = None
        self._retry = _CALM
        self._applying = self._is_pacing = False
        self._next_drain = self._next_survey = 0.0
        self._interval = _BRISK

    @property
    def observer(self) -> Observer:
        return self._control.observer

    @property
    def board(self) -> Board:
        """Raises UnfitError. It lasts for as long as there is a wish or a gauge."""
        return self._installer.board

    @cached_property
    def clock(self) -> Clock:
        return Clock(self._prober.clock)

    def pause(self) -> None:
        """A thread that only waits for a CPU is waited for: it may be in a trampoline."""
        space, tracees = self.program.space, self._control.tracees
        space.pause(tracees)
        tasks = (task for process in space.processes for task in process.live)
        if late := [task for task in tasks if _is_about_to_stop(task)]:
            tracees.wait(lambda: all(t.state is not State.RUNNING for t in late), STOP_BOUND)

    def wish(self, address: int, claim: Hashable, wish: Wish) -> None:
        """The claim must have that site already. The wish lapses when it is released."""
        self._wishes.setdefault(address, {})[claim] = wish
        self.recall([address])

    def has_wish(self, address: int, claim: Hashable) -> bool:
        return claim in self._wishes.get(address, ())

    def withdraw(self, addresses: Iterable[int], claim: Hashable) -> None:
        """The claim keeps its sites, as traps."""
        for address in addresses:
            if self._wishes.get(address, {}).pop(claim, None):
                self.recall([address])

    def recall(self, addresses: Iterable[int]) -> None:
        """Removes those probes now, and has their wishes compiled again before anything runs."""
        for address in addresses:
            if probe := self.probes.by_site.get(address):
                self.probes.remove(probe)
            self._stale.add(address)
        self._due = 0.0

    def reconsider(self, addresses: Iterable[int]) -> None:
        """The same soon, for wishes that have changed while their probes are still right."""
        self._stale.update(addresses)
        self._soon()

    def modules_changed(self, any_unloaded: bool) -> None:
        """Names may mean something else now."""
        self._installer.survey_memory()
        self._stale.update(self._wishes if any_unloaded else self._problems)
        self._due = 0.0 if self._stale else self._due

    def problem(self, address: int) -> ir.UnfitError | None:
        """Why a site with a wish has a trap."""
        if address in self.probes.by_site:
            return None
        if address in self._backlog:
            return NoThreadError("its probe has yet to be compiled")
        return self._problems.get(address) or NoThreadError("it has given way for a moment")

    def is_pending(self, address: int) -> bool:
        return address in self._backlog

    def shortfall(self, address: int) -> str | None:
        return self._shortfalls.get(address)

    @property
    def is_urgent(self) -> bool:
        return self._due == 0.0 and not self._applying

    def apply(self) -> None:
        """Makes the probes match the wishes. It may leave stops to dispatch."""
        if self._due is None or self._applying:
            return
        stale, self._stale, self._due, self._applying = self._stale, set(), None, True
        wanted = sorted(stale & self._wishes.keys())
        if len(wanted) > _AT_ONCE and not self._control.suspension.complete:
            # Those whose claims are gone cost nothing, and their memory should go now.
            later = [at for at in wanted if self.program.sites.claimants(at)][_AT_ONCE:]
            self._backlog |= dict.fromkeys(later)
            stale.difference_update(later)
        for address in stale:
            self._backlog.pop(address, None)
        try:
            with suppress(ProcessLookupError):
                if self._is_current:
                    self._apply(stale)
        finally:
            self._applying = False

    def drain(self, final: bool = False, whole: bool = True) -> int:
        if "clock" in self.__dict__ and self.probes.board and self.probes.board.waiting:
            self.clock.adjust()
        taken = self.records.drain(final, whole)
        if taken:
            self._pace()
        for gauge in self.gauges:
            gauge()
        return taken

    def tend(self) -> float | None:
        """Does what has fallen due, and returns when something next will."""
        now = monotonic()
        if self._is_pacing:
            self._pace()
        if self._due is not None and self._due <= now and not self._control.tracees.queue:
            self.apply()
        elif self._backlog and self._next_slice <= now and not self._control.tracees.queue:
            self.recall(list(islice(self._backlog, _IN_A_SLICE)))
            self.apply()
            # The threads get as long again.
            self._next_slice = 2 * monotonic() - now
        dues = [self._due, self._next_slice if self._backlog else None]
        due = min((max(each, now) for each in dues if each is not None), default=None)
        if not self.records or self._control.suspension.complete:
            return due
        if self._next_drain <= now:
            taken = 0 if self._is_held_up() else self.drain(whole=False)
            self._interval = _BRISK if taken else min(2 * self._interval, _SLACK)
            self._next_drain = now + self._interval
        return min(self._next_drain, due or self._next_drain)

    def absorbs(self, thread: Thread) -> bool:
        """For a thread that has trapped: whether it need only meet the probe again."""
        pc, board = thread.task.context.pc, self.probes.board
        probe = self.probes.covering(pc)
        if probe and pc > probe.patch.start:
            self._strayed(probe)
        if not (board and thread.visit and thread.visit.probe is probe) or thread.excursion:
            return False
        if (missed := board.take_missed()) >= _FIRST_PAGES and self._learns_of(board, missed):
            return True
        record = probe.script.effect if probe else None
        if not isinstance(record, ir.Record) or record.overflows:
            return False
        if board.waiting + record.size <= CAPACITY:
            return False
        if self._is_held_up():
            self._control.scheduler.waiting.add(thread)
        else:
            self.drain()
        return True

    def ended(self, thread: Thread) -> None:
        self.records.ended(thread)
        self.probes.divert(thread, False)

    def close(self) -> None:
        self._wishes.clear()
        self._backlog.clear()
        self.recall(list(self.probes.by_site))
        with suppress(ProcessLookupError):
            if self._is_current and self.probes.mapped:
                self.pause()
                self._surface_a_thread()
        self.apply()
        self.probes.on_change, self.probes.on_removal = lambda *_: None, lambda _: None

    @property
    def _is_current(self) -> bool:
        process = self._control.process
        return process.execs == self._execs and bool(process.live)

    def _apply(self, stale: set[int]) -> None:
        """All that is slow comes first, while the threads may still be running."""
        self._installer.look_again()
        orders = {}
        for address in sorted(stale):
            self._problems.pop(address, None)
            try:
                if order := self._order(address):
                    orders[address] = order
            except RpcError as error:
                self._fail(address, ir.UnfitError(error.message))
            except ir.UnfitError as error:
                self._fail(address, error)
        for address in stale:
            if probe := self.probes.by_site.get(address):
                self.probes.remove(probe)
                self._stale.discard(address)
        self._installer.look_again()
        guarded = False
        for address, order in orders.items():
            try:
                # Loading debug information serves stops, which may have changed the claims.
                if address not in self._stale and self._is_current:
                    guarded |= self._install(address, order)
            except ir.UnfitError as error:
                self._fail(address, error)
        if orders and self.records:
            self.records.learn()
        if guarded:
            self._installer.survey_memory()
            self._note_handlers()
        self._installer.vacate()
        # This closes the outlets of probes that are gone, while their board is still there.
        self.drain()
        self._installer.tidy(keep_board=bool(self._wishes or self.gauges or self.records))
        self._due = self._due if self._stale else None
        self._control.scheduler.parking.consider()

    def _order(self, address: int) -> _Order | None:
        claims, wishes = self.program.sites.claimants(address), self._wishes.get(address, {})
        for claim in wishes.keys() - claims:
            del wishes[claim]
        self._shortfalls.pop(address, None)
        if not wishes:
            self._wishes.pop(address, None)
            self._strayed_into.discard(address)
            return None
        if len(claims) > len(wishes):
            raise ir.UnfitError("another breakpoint needs a trap there")
        if address in self._strayed_into:
            raise ir.UnfitError("the program jumps to one of the instructions that follow it")
        plan = self._installer.plan(address)
        actions = [wish() for wish in list(wishes.values())]
        effective = [each for each in actions if each.effect]
        if len(effective) > 1:
            raise ir.UnfitError("two breakpoints record or count there")
        traps = reduce(_either, (each.traps for each in actions))
        shortfall = next(filter(None, (each.shortfall for each in actions)), None)
        return _Order(plan, (effective or actions)[0]._replace(traps=traps, shortfall=shortfall))

    def _install(self, address: int, order: _Order) -> bool:
        """Returns whether the probe follows pointers."""
        traps, when, wanted, shortfall = order.action
        effect: ir.Count | ir.Record | None = None
        if wanted:
            board = self.board
            traps = _either(ir.Load(ir.Const(board.diverted), 8, checked=False), traps)
            effect = wanted if isinstance(wanted, ir.Count) else self.records.open(board, wanted)
        script = ir.Script(traps, when, effect)
        try:
            self._installer.install(self._control.new_id("point"), order.plan, script)
        except ir.UnfitError:
            if isinstance(effect, ir.Record):
                self.records.close(effect)
            raise
        self._retry = _CALM
        if shortfall:
            self._shortfalls[address] = shortfall
        return has_checks(script)

    def _fail(self, address: int, error: ir.UnfitError) -> None:
        self._problems[address] = error.with_traceback(None)
        if isinstance(error, NoThreadError):
            self._stale.add(address)
            if self._due is None:
                self._due = monotonic() + self._retry
                self._retry = min(2 * self._retry, _LONGEST_RETRY)

    def _changed(self, address: int, size: int) -> None:
        span = range(address - LONGEST_PATCH, address + size)
        wishes, placed = self._wishes, self.probes.by_site
        near = span if len(span) < len(wishes) else wishes
        if found := [at for at in near if at in span and at in wishes and at not in placed]:
            self.reconsider(found)

    def _removed(self, probe: Probe) -> None:
        if isinstance(probe.script.effect, ir.Record):
            self.records.close(probe.script.effect)
        self.drain()
        self.reconsider([probe.patch.site])

    def _soon(self) -> None:
        if self._due is None:
            self._due = monotonic() + _CALM

    def _strayed(self, probe: Probe) -> None:
        """Each costs a stop. A trap at the site costs only those that come by the site."""
        probe.strays += 1
        if probe.strays == _MOST_STRAYS:
            self._strayed_into.add(probe.patch.site)
            self.recall([probe.patch.site])

    def _learns_of(self, board: Board, address: int) -> bool:
        if board.is_readable(address) or (began := monotonic()) < self._next_survey:
            return False
        self._installer.survey_memory()
        if board.is_readable(address):
            self._note_handlers()
            return True
        self._next_survey = began + (monotonic() - began) / _SURVEY_SHARE
        return False

    def _note_handlers(self) -> None:
        with suppress(NoThreadError):
            self.program.trap_signal.note_faults(self._mapper.borrow())

    def _pace(self) -> None:
        """Other events empty the ring too, so it may never fill. A trap waits for a slow client."""
        self._is_pacing = self.observer.is_any_behind(self.records.patient_clients)
        self.probes.divert(self, self._is_pacing)

    def _is_held_up(self) -> bool:
        return self.observer.is_any_behind(self.records.clients)

    def _surface_a_thread(self) -> None:
        """Where system calls are traced, every thread may be stopped inside one."""
        try:
            self._mapper.borrow()
        except NoThreadError:
            tracees = self._control.tracees
            any(tracees.surface(each.task) for each in self._control.threads.live if each.stopped)


def _is_about_to_stop(task: Task) -> bool:
    with suppress(ProcessLookupError):
        return task.state is State.RUNNING and procfs.status(task.tid).state in "Rt"
    return False


def _either(first: ir.Node, second: ir.Node) -> ir.Node:
    if first == ir.FALSE or second == ir.FALSE:
        return second if first == ir.FALSE else first
    return ir.Choice(first, ir.TRUE, second)
