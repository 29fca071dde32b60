"""Code addresses, with what stays true of each for as long as its module is loaded."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import tee
from typing import Protocol

from ncai_server.linux.procfs import AT_BASE, AT_ENTRY, Region
from ncai_server.target.module import Module
from ncai_server.target.view import View
from ncai_server.unwind import cfi
from ncai_server.unwind.generated import PARTLY_MISDESCRIBED, Interpreter, Listing, Walker
from ncai_server.unwind.rules import Rule, inferred, of_go

MOST_CACHED = 1 << 15
_SAVE_AREA = 256


class Spot:
    """Hashed by identity, so that the layers above can cache what they learn of it."""

    __slots__ = (
        *("_from_start", "_inferred", "_view", "in_call", "is_signal", "lookup_pc", "module"),
        *("is_for_walkers", "pc", "rule", "switches_stacks"),
    )

    def __init__(self, view: View, module: Module | None, pc: int, in_call: bool) -> None:
        abi = view.machine.frames
        self._view = view
        self._inferred: dict[int | None, Rule | None] = {}
        self._from_start: dict[int, Iterator[Rule]] | None = None
        self.module = module
        self.pc = pc
        # A call that never returns may be the last instruction of its function.
        go = module.go_frame(pc - in_call) if module else None
        self.switches_stacks = bool(go and go.switches_stacks and in_call and not go.outermost)
        """Its caller is on another stack, and only its runtime knows where."""
        if go:
            rule = None if self.switches_stacks else of_go(go, abi)
        elif abi.is_misdescribed and abi.is_misdescribed(view.read, pc):
            rule = None
        else:
            rule = cfi.rule_at(module, pc - in_call, abi) if module else None
            if rule is None and module and in_call and abi.own_table:
                rule = _by_own_table(view, module, pc - 1)
        at_entry = abi.link is not None and module and not in_call and pc == module.entry_point
        if module and at_entry and _is_started_at(view, module):
            # The link register may still hold an address, but nothing has called it.
            rule = Rule(abi.sp, 0, {}, outermost=True)
        if not (rule and rule.signal) and abi.returns_from_signal(view.read, pc):
            rule = Rule(*abi.signal_frame(view.read, pc).layout, signal=True)
        self.rule = rule
        if module is None:
            self.is_for_walkers = rule is None
        else:
            is_usual = in_call and (rule is None or rule.base == abi.fp)
            self.is_for_walkers = module.name in PARTLY_MISDESCRIBED and not is_usual
        self.is_signal = bool(rule and rule.signal)
        self.in_call = in_call and not self.is_signal
        """`pc` is a return address. A handler returns to the start of the kernel's trampoline."""
        # A frame that a JIT has made up may return to the start of a function.
        is_made_up = self.in_call and module and not rule and not abi.follows_call(view.read, pc)
        self.lookup_pc = pc - (self.in_call and not is_made_up)

    def infer(self, sp: int, fp: int | None) -> Rule | None:
        near = not self.in_call and fp is not None and 0 <= fp - sp <= _SAVE_AREA
        distance = fp - sp if fp and near else None
        if distance not in self._inferred:
            abi = self._view.machine.frames
            shape = abi.infer(self._view.read, self.pc, self.in_call, distance)
            self._inferred[distance] = inferred(shape, abi) if shape else None
        return self._inferred[distance]

    def infer_from_start(self, sp: int) -> Iterator[Rule]:
        """Each is worked out when it is first wanted."""
        abi = self._view.machine.frames
        key, known = sp % abi.alignment, self._from_start or {}
        if key not in known:
            shapes = abi.infer_from_start(self._view.read, self.pc, key)
            known[key] = (inferred(shape, abi) for shape in shapes)
        known[key], rules = tee(known[key])
        self._from_start = known
        return rules


def _by_own_table(view: View, module: Module, address: int) -> Rule | None:
    abi = view.machine.frames
    if abi.own_table is None or (table := module.segment(abi.own_table[0])) is None:
        return None
    shape = abi.own_table[1](view.read, module.bias + table.address, table.size, address)
    return replace(inferred(shape, abi), guess=None) if shape else None


def _is_started_at(view: View, module: Module) -> bool:
    """Whether it is the program or its loader. A library's entry point means nothing."""
    vector = view.auxiliary_vector()
    return any(vector.get(key, 0) in module for key in (AT_ENTRY, AT_BASE))


spot_in_module: Callable[..., Spot] = lru_cache(MOST_CACHED)(Spot)


class StackCopy(Protocol):
    @property
    def span(self) -> range: ...

    def read(self, address: int, size: int) -> bytes: ...


class Survey:
    """The target's code while it stands still. Stacks that are read together share one."""

    __slots__ = (
        *("_code", "_interpreters", "_make_interpreters", "_make_walkers", "_walkers"),
        *("_listing", "_make_listing", "module_at", "plain", "returns", "sample", "view"),
    )

    def __init__(
        self,
        view: View,
        module_at: Callable[[int], Module | None],
        make_walkers: Callable[[], Sequence[Walker]],
        make_interpreters: Callable[[Module | None], Sequence[Interpreter]] = lambda module: (),
        make_listing: Callable[[], Listing | None] = lambda: None,
    ) -> None:
        self._make_listing = make_listing
        self._listing: Listing | None = None
        self._make_interpreters = make_interpreters
        self._interpreters: dict[Module | None, Sequence[Interpreter]] = {}
        self.plain: set[Module | None] = set()
        """The modules that have turned out to have no interpreter, as nearly all do."""
        self._make_walkers = make_walkers
        self._walkers: Sequence[Walker] | None = None
        self.view = view
        self.module_at = module_at
        self.sample: StackCopy | None = None
        """If the thread has run on since: all that is left of its state in memory."""
        self._code: list[Region] | None = None
        self.returns: dict[int, Spot] = {}
        """The return addresses met so far."""

    @property
    def walkers(self) -> Sequence[Walker]:
        """One for each managed runtime."""
        if self._walkers is None:
            self._walkers = self._make_walkers()
        return self._walkers

    @property
    def listing(self) -> Listing | None:
        if self._listing is None:
            self._listing = self._make_listing()
        return self._listing

    def interpreters(self, module: Module | None) -> Sequence[Interpreter]:
        """Those whose code is in that module, or in any."""
        found = self._interpreters.get(module)
        if found is None:
            found = self._interpreters[module] = self._make_interpreters(module)
            if module and not found:
                self.plain.add(module)
        return found

    def spot(self, pc: int, in_call: bool) -> Spot:
        module = self.module_at(pc - in_call)
        # Code outside modules is generated, and may be something else by the next stop.
        return (spot_in_module if module else Spot)(self.view, module, pc, in_call)

    def returning_to(self, pc: int) -> Spot | None:
        """None if no code is there."""
        spot = self.returns.get(pc)
        # A signal trampoline may be the first thing in its mapping.
        if spot is None and (self.is_code(pc - 1) or self._is_trampoline(pc)):
            spot = self.returns[pc] = self.spot(pc, in_call=True)
        return spot

    def _is_trampoline(self, pc: int) -> bool:
        return self.is_code(pc) and self.view.machine.frames.returns_from_signal(self.view.read, pc)

    def unsigned(self, address: int, widths: Sequence[int]) -> int:
        """A return address without its signature.

        A sample, and many a core, does not say which bits that has. But no code lies in them.
        """
        for width in widths:
            bare = address % (1 << width)
            if not bare or bare in self.returns or self.is_code(bare - 1):
                return bare
        return address

    def is_code(self, address: int) -> bool:
        if (module := self.module_at(address)) and module.has_code_at(address):
            return True
        if self._code is None:
            self._code = [region for region in self.view.regions() if region.executable]
        index = bisect_right(self._code, address, key=lambda region: region.start)
        return index > 0 and address < self._code[index - 1].end
