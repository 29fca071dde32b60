"""From a variable's entry to its value in a frame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from ncai_protocol.errors import Code, RpcError
from ncai_server.stacks import Frame
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf.die import Die
from ncai_server.symbols.dwarf.operations import Op, Ops
from ncai_server.target.module import Module
from ncai_server.unwind import expressions
from ncai_server.unwind.expressions import Unavailable
from ncai_server.unwind.frames import NativeFrame
from ncai_server.values import in_registers, storage, thread_locals, types
from ncai_server.values.call_sites import Calls, Passed, register_named
from ncai_server.values.dwarf_types import CONSTANT_FORMS, constant
from ncai_server.values.storage import OPTIMISED_OUT, Part, Storage
from ncai_server.values.target import UNKNOWABLE, NoValue, Target
from ncai_server.values.types import Type
from ncai_server.values.value import Value

Binding = Callable[[Frame | None], Value]
"""What a name means at some pc. It gives the value in any frame that is there."""

_DEEPEST = 12
_CODE_SCOPES = (dw.TAG_SUBPROGRAM, dw.TAG_LEXICAL_BLOCK, dw.TAG_INLINED_SUBROUTINE)
_IN_PROLOGUE = "the function's prologue has not set it up yet"


class Site:
    """What holds for every frame that is at one address of a module, or for none."""

    def __init__(self, target: Target, module: Module, address: int | None) -> None:
        assert module.debug is not None
        self.target = target
        self.module = module
        self.debug = module.debug
        self.pc = None if address is None else address - module.bias
        self.types = target.catalogue.reader(module)
        functions = [] if self.pc is None else self.debug.functions_at(self.pc)
        self.function = functions[-1] if functions else None
        self.language = functions[0].language if functions else None

    def operations(self, die: Die, attribute: int) -> Ops:
        return die.location_at(attribute, self.pc)

    @cached_property
    def frame_base(self) -> Ops:
        return self.operations(self.function.die, dw.AT_FRAME_BASE) if self.function else ()

    @cached_property
    def base_is_cfa(self) -> bool:
        return [op.code for op in self.frame_base] == [dw.OP_CALL_FRAME_CFA]

    @cached_property
    def tracks_clobbers(self) -> bool:
        """Whether a location that goes on through a call means that the call leaves it alone.

        GCC keeps values in scratch registers across calls that it can see do not use them. The pass
        that records its call sites ends a location inside any call that may.
        """
        producer = self.function.die.unit.string(dw.AT_PRODUCER) if self.function else None
        is_gcc = (producer or "").startswith("GNU ")
        return is_gcc and bool(self.calls and self.calls.by_return_address)

    @cached_property
    def calls(self) -> Calls | None:
        if self.function is None:
            return None
        known = self.target.calls
        if self.function.die not in known:
            known[self.function.die] = Calls(self.module, self.function)
        return known[self.function.die]

    def bind(self, die: Die, depth: int = 0) -> Binding:
        """Does all that needs no frame, so that a condition does not do it at every hit."""
        target, type = self.target, self.types.type_of(die, self.language)
        ops = self.whereabouts(die, type, depth)
        if isinstance(ops, Value):
            return lambda frame: ops
        general = partial(self._value, type, ops, depth)
        if len(ops) > 1 or is_dynamic(type):
            return general
        op = ops[0]
        if op.code == dw.OP_ADDR:
            value = Value.at(target, type, self._bound_address(die, self.module.bias + op.a))
            return lambda frame: value
        if op.code == dw.OP_FBREG and self.base_is_cfa:
            offset = op.a

            def in_frame(frame: Frame | None) -> Value:
                cfa = frame.cfa if frame else None
                return general(frame) if cfa is None else Value(target, type, cfa + offset)

            return in_frame
        return general

    def whereabouts(self, die: Die, type: Type, depth: int) -> Ops | Value:
        """Its location, or its value if it is a constant or has none here."""
        target = self.target
        ops = self.operations(die, dw.AT_LOCATION) if depth < _DEEPEST else ()
        ops = ops or self._thread_local(die)
        if not ops:
            return _constant(target, type, die) or Value.missing(target, type, OPTIMISED_OUT)
        if self._awaits_prologue(die, ops):
            return Value.missing(target, type, _IN_PROLOGUE)
        if len(ops) == 1 and ops[0].code == dw.OP_ADDR and not ops[0].a:
            return Value.missing(target, type, f"{OPTIMISED_OUT} by the linker")
        return ops

    def _thread_local(self, die: Die) -> Ops:
        """Where compilers give such a variable no location, its symbol has the offset."""
        if not self.target.machine.abi.unlocated_tls or die.tag != dw.TAG_VARIABLE:
            return ()
        name, home = die.linkage_name or die.name, die.parent
        if not name or home is None or home.tag in _CODE_SCOPES:
            return ()
        tables = (self.module.symbols, self.module.debug_files.symbols)
        offsets = {offset for table in tables for offset in table.thread_offsets(name.encode())}
        if len(offsets) != 1:
            return ()
        return Op(dw.OP_CONSTU, offsets.pop()), Op(dw.OP_FORM_TLS_ADDRESS)

    def _value(self, type: Type, ops: Ops, depth: int, frame: Frame | None) -> Value:
        context = Evaluation(self, frame, depth)
        type = context.concrete(type)
        try:
            pieces = expressions.locate(ops, context)
        except Unavailable as error:
            return Value.missing(self.target, type, str(error).removeprefix("it is "))
        except UNKNOWABLE as error:
            return Value.missing(self.target, type, error.why)
        if pieces[0].bits is None:
            whole = context.part(pieces[0].place, 8 * (type.size or 0), 0, _is_floating(type))
            return Value.stored(self.target, type, whole.storage, whole.offset)
        parts = [context.part(p.place, p.bits or 0, p.bit_offset, True) for p in pieces]
        return Value.stored(self.target, type, storage.Pieces(parts))

    def _awaits_prologue(self, die: Die, ops: Ops) -> bool:
        """A slot in the frame is said to hold from the first instruction, before it is filled."""
        function, pc = self.function, self.pc
        if function is None or pc is None or ops[0].code != dw.OP_FBREG:
            return False
        if self.base_is_cfa and ops[0].a >= 0:
            return False
        early = function.entry <= pc < self.debug.after_prologue(function.entry)
        return early and not _has_list(die)

    def _bound_address(self, die: Die, address: int) -> int:
        target, slot = self.target, self.slot_for(die, address)
        if slot is None:
            return address
        used = int.from_bytes(target.read_some(slot, target.word_size), target.byte_order)
        return used if target.modules.at(used) else address

    def slot_for(self, die: Die, address: int) -> int | None:
        """A library's variable may have been copied into the program, or be overridden by it.

        The word at this address then says where the library's own code finds it.
        """
        module = self.module
        if not die.flag(dw.AT_EXTERNAL) or self.target.modules.entry_point in module:
            return None
        for slot, name in module.relocations.names.items():
            if any(module.bias + s.address == address for s in module.symbols.named(name)):
                return module.bias + slot
        return None


def site_at(target: Target, module: Module, address: int | None) -> Site:
    site = target.sites.get((module, address))
    if site is None:
        site = target.sites[module, address] = Site(target, module, address)
    return site


class FrameRegisters:
    """A caller has the registers that its callees must preserve, and any `site` vouches for."""

    def __init__(self, frame: Frame, site: Site | None = None) -> None:
        self._native = frame.native
        self._site = None if frame.synthesized else site

    def _holder(self, dwarf: int) -> NativeFrame:
        native, site = self._native, self._site
        while native.callee and native.spot.in_call and not native.locate(dwarf):
            if site is None or not site.tracks_clobbers:
                break
            native = native.callee
        return native

    def register(self, dwarf: int, /) -> bytes | None:
        return self._holder(dwarf).register(dwarf)

    def is_kept(self, dwarf: int, /) -> bool:
        """Whether it is still in the thread's register. A core need not have them all."""
        return isinstance(self._holder(dwarf).locate(dwarf), expressions.InRegister)

    def write_register(self, dwarf: int, data: bytes, /) -> None:
        try:
            self._holder(dwarf).write_register(dwarf, data)
        except Unavailable as error:
            raise RpcError(Code.NOT_AVAILABLE, f"it cannot be assigned: {error}") from None


class Evaluation(expressions.Context):
    """Answers a location expression's questions about one frame."""

    def __init__(self, site: Site, frame: Frame | None, depth: int) -> None:
        self._site = site
        self._registers = FrameRegisters(frame, site) if frame else None
        self._frame = frame
        self._depth = depth
        self.arch = site.target.machine.arch
        self.bias = site.module.bias

    def part(self, place: expressions.Place, bits: int, skipped: int, may_float: bool) -> Part:
        """So many bits of a place, after those that DWARF says to skip."""
        cpu = self._site.target.machine
        match place:
            case expressions.InRegister(dwarf) if self._registers:
                if may_float and (formats := in_registers.widening(cpu, dwarf, bits)):
                    return Part(in_registers.Widened(self._registers, dwarf, *formats), 0, bits)
                skipped = in_registers.start_in_register(cpu, dwarf, bits, skipped)
            case expressions.Computed(data):
                skipped = in_registers.start_in_word(cpu, len(data), bits, skipped)
        return Part(self._storage(place), skipped, bits)

    def float_in(self, dwarf: int, data: bytes, size: int) -> bytes:
        return in_registers.float_in(self._site.target.machine, dwarf, data, size)

    def _storage(self, place: expressions.Place) -> Storage:
        match place:
            case expressions.InMemory(address):
                return storage.InMemory(self._site.target, address)
            case expressions.InRegister(dwarf) if self._registers:
                return storage.InRegister(self._registers, dwarf)
            case expressions.Computed(data):
                return storage.Computed(data)
            case expressions.ImplicitPointer(die, offset):
                return storage.ImplicitPointer(partial(self._value_of, die), offset)
        return storage.Missing()

    def concrete(self, type: Type) -> Type:
        """With the lengths that its variable-length arrays have in this frame."""
        if not is_dynamic(type):
            return type
        if isinstance(type, types.Alias):
            return type.__class__(type.label, self.concrete(type.beneath))
        if isinstance(type, types.Array):
            count = self._length(type.bound) if type.bound else type.count
            return types.Array(self.concrete(type.target), count)
        assert isinstance(type, types.Pointer)
        return types.Pointer(self.concrete(type.target), self.arch.word_size, type.label)

    def _length(self, subrange: Die) -> int | None:
        attribute = dw.AT_COUNT if subrange.has(dw.AT_COUNT) else dw.AT_UPPER_BOUND
        try:
            if variable := subrange.reference(attribute):
                number = self._value_of(variable).to_int()
            else:
                number = expressions.compute(self._site.operations(subrange, attribute), self)
        except (Unavailable, RpcError):
            return None
        return number + (attribute == dw.AT_UPPER_BOUND) & self._site.target.address_mask

    def _value_of(self, die: Die) -> Value:
        return self._site.bind(die, self._depth + 1)(self._frame)

    def read(self, address: int, size: int) -> bytes:
        return self._site.target.read_some(address, size)

    def register(self, dwarf: int) -> bytes | None:
        return self._registers.register(dwarf) if self._registers else None

    def cfa(self) -> int | None:
        return self._frame.cfa if self._frame else None

    def frame_base(self) -> int | None:
        ops, cfa = self._site.frame_base, self.cfa()
        if self._site.base_is_cfa or any(op.code == dw.OP_FBREG for op in ops):
            return cfa if self._site.base_is_cfa else None
        base = expressions.compute(ops, self)
        # After the epilogue, the frame pointer is the caller's again.
        if cfa is None or register_named(ops[0]) == self._site.target.machine.frames.sp:
            return base
        if self._frame and not self._frame.sp <= base < cfa:
            raise NoValue("the function's frame is not set up at this instruction")
        return base

    def thread_local(self, offset: int) -> int | None:
        target = self._site.target
        top = self._frame.stack.frame(0) if self._frame else None
        if top is None:
            raise NoValue("it is thread-local, so it needs a thread")
        data = top.register(target.machine.abi.thread_pointer)
        thread = top.native.walk.thread
        if data is None and isinstance(thread, thread_locals.Numbered):
            pointer = thread_locals.listed_pointer(target, thread.id)
        elif data is None:
            raise NoValue(thread_locals.UNRECORDED)
        elif not (pointer := int.from_bytes(data, target.byte_order)):
            raise NoValue("the thread has no thread-local storage yet")
        return thread_locals.finder_for(target, self._site.module)(pointer) + offset

    def variable(self, die: Die) -> bytes | None:
        value = self._value_of(die)
        if value.type.kind not in types.INTEGRAL | {types.Kind.POINTER}:
            return None
        number = value.to_int() & self._site.target.address_mask
        return number.to_bytes(self.arch.word_size, self.arch.byte_order)

    def entry_value(self, ops: Sequence[Op]) -> bytes | None:
        first = ops[0]
        if len(ops) == 1 and (register := register_named(first)) is not None:
            if self._is_at_entry():
                return self.register(register)
            return self._passed(lambda passed: passed.value if passed.register == register else ())
        loads = len(ops) == 2 and ops[1].code in (dw.OP_DEREF, dw.OP_DEREF_SIZE)
        if loads and dw.OP_BREG0 <= first.code <= dw.OP_BREG31 and not first.a:
            base = first.code - dw.OP_BREG0
            return self._passed(lambda passed: passed.pointee if passed.register == base else ())
        return None

    def parameter(self, die: Die) -> bytes | None:
        return self._passed(lambda passed: passed.value if passed.parameter == die else ())

    def _is_at_entry(self) -> bool:
        frame, function = self._frame, self._site.function
        return bool(
            frame and function and frame.pc == frame.lookup_pc == function.entry + self.bias
        )

    def _passed(self, wanted: Callable[[Passed], Ops]) -> bytes | None:
        """Only from a call that is known to have entered this function, and no other first."""
        frame, own = self._frame, self._site.calls
        while frame and frame.inlined:
            frame = frame.caller
        caller = frame.caller if frame else None
        if not (own and caller and caller.module and caller.module.debug) or self._depth > _DEEPEST:
            return None
        there = site_at(self._site.target, caller.module, caller.lookup_pc)
        call = there.calls and there.calls.by_return_address.get(caller.pc - caller.module.bias)
        if not call or caller.pc == caller.lookup_pc or own.may_reenter:
            return None
        context = Evaluation(there, caller, self._depth + 1)
        try:
            if origin := call.origin:
                reached = own.is_named_by(origin)
            else:
                reached = (
                    expressions.compute(call.target, context) == own.function.entry + self.bias
                )
            ops = next(filter(None, map(wanted, call.arguments())), None) if reached else None
            return expressions.value(ops, context) if ops else None
        except Unavailable:
            return None


def _has_list(die: Die) -> bool:
    return die.form(dw.AT_LOCATION) in (dw.FORM_SEC_OFFSET, dw.FORM_LOCLISTX)


def _is_floating(type: Type) -> bool:
    """A struct of one float is kept as that float is."""
    for _ in range(_DEEPEST):
        if type.kind is not types.Kind.RECORD or len(type.members) != 1:
            break
        type = type.members[0].type
    return type.kind is types.Kind.FLOAT


def is_dynamic(type: Type) -> bool:
    while type.kind in (types.Kind.ARRAY, types.Kind.POINTER, types.Kind.REFERENCE):
        if isinstance(type.plain, types.Array) and type.plain.bound:
            return True
        type = type.target
    return False


def _constant(target: Target, type: Type, die: Die) -> Value | None:
    if die.form(dw.AT_CONST_VALUE) in CONSTANT_FORMS:
        if type.size is None or type.size > 64:
            return None
        return Value.of_int(target, type, constant(die, dw.AT_CONST_VALUE, target.byte_order) or 0)
    if (data := die.block(dw.AT_CONST_VALUE)) is not None:
        return Value.of_bytes(target, type, data)
    if (text := die.raw_string(dw.AT_CONST_VALUE)) is not None and type.kind is types.Kind.ARRAY:
        return Value.of_bytes(target, type, text + b"\0")
    return None
