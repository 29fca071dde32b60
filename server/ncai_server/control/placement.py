"""Where a breakpoint belongs now, and which mechanism is safe there."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.patching.sites import unmapped
from ncai_server.runtimes.cpython import NOT_IN_PYTHON
from ncai_server.symbols import names
from ncai_server.symbols.dwarf import constants as dw
from ncai_server.symbols.dwarf import libdw
from ncai_server.symbols.table import FUNC
from ncai_server.target import naming
from ncai_server.target.lookup import Caller, Definition, lookup
from ncai_server.target.module import VDSO, Module
from ncai_server.target.modules import Modules

_RUNTIME_OF_SOURCE = {"cs": ".NET", "fs": ".NET", "vb": ".NET", "java": "a JVM", "kt": "a JVM"}
_LONGEST_SWEEP = 64 << 10


@dataclass(slots=True)
class Placement:
    locations: dict[int, str] = field(default_factory=dict)
    """The mechanism for each address."""
    resolvers: list[Definition] = field(default_factory=list)
    """IFUNCs that will give further addresses once they have run."""
    message: str | None = None
    lines: dict[int, tuple[str, int]] = field(default_factory=dict)
    """The file and line of each address that has them."""
    skipped_inlines: bool = False
    """Only real calls were asked for, and the function has inlined copies too."""
    followed: bool = False
    """It is in a runtime's compiled methods, and `CompiledCode` holds its debug registers."""
    unarmed: list[int] = field(default_factory=list)
    """Further addresses of such a one, for which no debug register is left."""
    inlines: dict[int, int] = field(default_factory=dict)
    lost: bool = False
    """The code that it was in has been thrown away."""


class Anchor(NamedTuple):
    """An address in terms that outlast an exec, or an unload and a load."""

    path: str
    build_id: bytes | None
    offset: int


def anchor(modules: Modules, address: int) -> Anchor | None:
    module = modules.at(address)
    return Anchor(module.path, module.build_id, address - module.start) if module else None


def at_anchor(modules: Modules, place: Anchor, mechanism: str) -> Placement:
    for module in modules.everything():
        if (module.path, module.build_id) == (place.path, place.build_id):
            return at_address(modules, module.start + place.offset, mechanism)
    return Placement(message=f"pending: {place.path} is not loaded")


def at_address(modules: Modules, address: int, mechanism: str) -> Placement:
    region = next((r for r in modules.view.regions() if r.start <= address < r.end), None)
    if region is None:
        raise unmapped(address)
    module = modules.at(address)
    # A JIT may register its code before it makes that executable.
    if not region.executable and not (module and module.generated and module.has_code_at(address)):
        raise RpcError(
            Code.INVALID_ADDRESS,
            f"address {address:#x} is data, not code; watchpoint.set watches data",
        )
    if address % (alignment := modules.view.machine.code_alignment):
        message = f"no instruction starts at {address:#x}; they are aligned to {alignment} bytes"
        raise RpcError(Code.INVALID_LOCATION, message)
    lines = _lines(modules, [address])
    if mechanism == "hardware":
        return Placement({address: mechanism}, lines=lines)
    if region.shared:
        harm: str | None = (
            "it is in a shared mapping, where a trap would reach its file and other processes"
        )
    elif (start := _enclosing_instruction(modules, address)) is not None:
        harm = f"it is inside the instruction at {start:#x}, which a trap would corrupt"
    elif not (harm := module.trap_harm(address) if module else None):
        return Placement({address: "trap"}, lines=lines)
    if mechanism == "trap":
        raise RpcError(Code.INVALID_LOCATION, f"cannot put a trap at {address:#x}: {harm}")
    return Placement({address: "hardware"}, message=f"uses a debug register: {harm}", lines=lines)


def on_function(
    modules: Modules,
    name: str,
    module: str | None,
    mechanism: str,
    call: Caller | None,
    *,
    at_entry: bool = False,
) -> Placement:
    """After the prologue of each overload and instance, and at each inlined copy.

    `at_entry` gives the first instruction of each one that is really called.
    """

    def search() -> Placement:
        if module is not None:
            within = [each for each in modules.everything() if each.is_called(module)]
            found = lookup(modules, name, within, call, any_scope=True)
            return _on_function(modules, name, found, within, _chosen(mechanism), at_entry)
        near, far = modules.by_nearness()
        found = lookup(modules, name, None, call, any_scope=True, near_only=True)
        placement = _on_function(modules, name, found, near, _chosen(mechanism), at_entry)
        if found or placement.locations or placement.skipped_inlines:
            return placement
        found = lookup(modules, name, far, call, any_scope=True)
        return _on_function(modules, name, found, far, _chosen(mechanism), at_entry)

    return fitted(modules, naming.settled(modules, search), mechanism)


def on_line(
    modules: Modules,
    file: str,
    line: int,
    mechanism: str,
    module: str | None = None,
    paths: Sequence[str] = (),
) -> Placement:
    if not libdw.available():
        raise RpcError(Code.NOT_AVAILABLE, f"cannot find source lines: {libdw.MISSING}")

    def search() -> naming.LineMatch | None:
        if module is not None:
            within = [each for each in modules.everything() if each.is_called(module)]
            return naming.find_line(within, file, line, paths)
        near, far = modules.by_nearness()
        return naming.find_line(near, file, line, paths) or naming.find_line(far, file, line, paths)

    match = naming.settled(modules, search)
    if match is None:
        program = modules.at(modules.entry_point)
        why = f"; {program.debug_problem}" if program and program.debug_problem else ""
        if any(each.may_have_source(file) for each in modules.generated):
            return Placement(message=f"pending: no code has been compiled for {file}:{line}")
        if module is None and (runtime := _RUNTIME_OF_SOURCE.get(file.rpartition(".")[2])):
            why = f"{file}:{line} waits for {runtime}, which is not loaded yet"
            return Placement(message=f"pending: {why}")
        if file.endswith((".py", ".pyw")):
            # It stays pending: Cython compiles such files, and can put their lines in its DWARF.
            why = f"; {NOT_IN_PYTHON}"
        return Placement(message=f"pending: no loaded module has code from {file!r}{why}")
    if not match.statements:
        raise RpcError(
            Code.INVALID_LOCATION,
            f"{match.last.file} has no code at line {line} or after; its last is at line "
            f"{match.last.line}",
        )
    placement = Placement()
    for home, statement in match.statements:
        if home.has_code_at(address := home.bias + statement.address):
            placement.locations[address] = _chosen(mechanism)
            placement.lines[address] = (statement.file, statement.line)
    if moved := sorted({number for _, number in placement.lines.values()} - {line}):
        lines = " and ".join(map(str, moved))
        placement.message = f"moved from line {line} to line {lines}, the next with a statement"
    if match.scattered:
        partial = (
            "the optimiser has split or duplicated this line, and only its first part in each "
            "function has the breakpoint, so some passes may be missed"
        )
        placement.message = f"{placement.message}; {partial}" if placement.message else partial
    return fitted(modules, placement, mechanism)


def fitted(modules: Modules, placement: Placement, mechanism: str) -> Placement:
    """With debug registers where a JIT's code takes no trap."""
    harms = {
        address: harm
        for address, how in (placement.locations.items() if modules.jit else ())
        if how == "trap" and (home := modules.at(address)) and (harm := home.trap_harm(address))
    }
    for address, harm in harms.items():
        if mechanism == "trap":
            raise RpcError(Code.INVALID_LOCATION, f"cannot put a trap at {address:#x}: {harm}")
        placement.locations[address] = "hardware"
    notes = [f"uses a debug register: {harm}" for harm in dict.fromkeys(harms.values())]
    placement.message = "; ".join(filter(None, (placement.message, *notes))) or None
    return placement


def function_entries(module: Module) -> list[int]:
    """Where its functions are called."""
    entries = {
        module.bias + symbol.address
        for table in (module.symbols, module.debug_files.symbols)
        for symbol in table
        if symbol.type == FUNC
        and not names.is_fragment(symbol.name)
        # Nearly every function of i386 calls one of these, only to learn its own address.
        and not symbol.name.startswith(b"__x86.get_pc_thunk.")
    }
    return sorted(filter(module.has_code_at, entries))


def _on_function(
    modules: Modules,
    name: str,
    symbols: list[Definition],
    described: list[Module],
    mechanism: str,
    at_entry: bool,
) -> Placement:
    found = [each for each in symbols if each.used]
    code = [each for each in found if each.kind != "object" and _is_code(modules, each)]
    # libc's clock_gettime calls the vDSO's: one call would be two hits.
    code = [each for each in code if each.module.region.path != VDSO] or code
    placement = Placement(resolvers=[each for each in code if each.kind == "resolver"])
    entries = [each.address for each in code if each.kind != "resolver"]
    # A name with a version means that symbol alone, and an IFUNC's entry describes its resolver.
    resolvers = {address for home in modules for address in home.ifunc_choices}
    resolvers.update(each.address for each in symbols if each.kind == "resolver" or not each.used)
    homes = dict.fromkeys(each.module for each in code)
    for home in () if "@" in name else dict.fromkeys((*described, *homes)):
        for function in naming.copies_of(home, name):
            address = home.bias + function.entry
            # _FORTIFY_SOURCE inlines a wrapper of the same name around a call to the library.
            wraps = homes and home not in homes and function.die.flag(dw.AT_ARTIFICIAL)
            if wraps or not home.has_code_at(address):
                continue
            if not function.inlined and address not in resolvers:
                entries.append(address)
            elif function.inlined and not at_entry:
                placement.locations[address] = mechanism
            elif function.inlined:
                placement.skipped_inlines = True
    for entry in entries:
        placement.locations[entry if at_entry else after_prologue(modules, entry)] = mechanism
    if found and not code and not placement.locations:
        raise RpcError(
            Code.INVALID_LOCATION, f"{name!r} is data, not a function; watchpoint.set watches data"
        )
    placement.lines = _lines(modules, placement.locations)
    if placement.resolvers and not placement.locations:
        placement.message = f"pending: {name!r} is an IFUNC whose resolver has not run"
    elif not placement.locations:
        placement.message = f"pending: no loaded module defines {name!r}"
    if not libdw.available() and not at_entry:
        lacks = f"inlined copies and lines are not known: {libdw.MISSING}"
        placement.message = f"{placement.message}; {lacks}" if placement.message else lacks
    return placement


def _chosen(mechanism: str) -> str:
    return "trap" if mechanism == "auto" else mechanism


def after_prologue(modules: Modules, entry: int) -> int:
    home = modules.at(entry)
    debug = home.debug if home else None
    return home.bias + debug.after_prologue(entry - home.bias) if home and debug else entry


def _lines(modules: Modules, addresses: Iterable[int]) -> dict[int, tuple[str, int]]:
    return {
        address: (line.file, line.line)
        for address in addresses
        if (home := modules.at(address)) and (line := home.line_at(address))
    }


def _is_code(modules: Modules, definition: Definition) -> bool:
    home = modules.at(definition.address)
    if definition.module.generated and home is not definition.module:
        return False
    return bool(home and home.has_code_at(definition.address))


def _enclosing_instruction(modules: Modules, address: int) -> int | None:
    """Decodes from the function's start, where it is known, to find one around the address."""
    module = modules.at(address)
    place = module and module.place(address)
    if not place or address - place.start > _LONGEST_SWEEP:
        return None
    machine = modules.view.machine
    code = modules.view.read(place.start, address - place.start + machine.longest_instruction)
    for instruction in machine.disassemble(code, place.start, "intel"):
        if not instruction.valid or instruction.address == address:
            break
        if instruction.end > address:
            return instruction.address
    return None
