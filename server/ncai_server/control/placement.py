"""Where a breakpoint belongs now, and which mechanism is safe there."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ncai_protocol.errors import Code, RpcError
from ncai_server.patching.sites import unmapped
from ncai_server.target.lookup import Caller, Definition, lookup
from ncai_server.target.module import VDSO
from ncai_server.target.modules import Modules

_LONGEST_SWEEP = 64 << 10


@dataclass(slots=True)
class Placement:
    locations: dict[int, str] = field(default_factory=dict)
    """The mechanism for each address."""
    resolvers: list[Definition] = field(default_factory=list)
    """IFUNCs that will give further addresses once they have run."""
    message: str | None = None


class Anchor(NamedTuple):
    """An address in terms that outlast an exec, or an unload and a load."""

    path: str
    build_id: bytes | None
    offset: int


def anchor(modules: Modules, address: int) -> Anchor | None:
    module = modules.at(address)
    return Anchor(module.path, module.build_id, address - module.start) if module else None


def at_anchor(modules: Modules, place: Anchor, mechanism: str) -> Placement:
    for module in modules:
        if (module.path, module.build_id) == (place.path, place.build_id):
            return at_address(modules, module.start + place.offset, mechanism)
    return Placement(message=f"pending: {place.path} is not loaded")


def at_address(modules: Modules, address: int, mechanism: str) -> Placement:
    region = next((r for r in modules.view.regions() if r.start <= address < r.end), None)
    if region is None:
        raise unmapped(address)
    if not region.executable:
        raise RpcError(
            Code.INVALID_ADDRESS,
            f"address {address:#x} is data, not code; watchpoint.set watches data",
        )
    if mechanism == "hardware":
        return Placement({address: mechanism})
    if region.shared:
        harm = "it is in a shared mapping, where a trap would reach its file and other processes"
    elif (start := _enclosing_instruction(modules, address)) is not None:
        harm = f"it is inside the instruction at {start:#x}, which a trap would corrupt"
    else:
        return Placement({address: "trap"})
    if mechanism == "trap":
        raise RpcError(Code.INVALID_LOCATION, f"cannot put a trap at {address:#x}: {harm}")
    return Placement({address: "hardware"}, message=f"uses a debug register: {harm}")


def on_function(
    modules: Modules, name: str, module: str | None, mechanism: str, call: Caller | None
) -> Placement:
    within = None if module is None else [m for m in modules if m.is_called(module)]
    found = [each for each in lookup(modules, name, within, call) if each.used]
    code = [each for each in found if each.kind != "object" and _is_code(modules, each)]
    if found and not code:
        raise RpcError(
            Code.INVALID_LOCATION, f"{name!r} is data, not a function; watchpoint.set watches data"
        )
    # libc's clock_gettime calls the vDSO's: one call would be two hits.
    code = [each for each in code if each.module.region.path != VDSO] or code
    placement = Placement()
    for definition in code:
        if definition.kind == "resolver":
            placement.resolvers.append(definition)
        else:
            placement.locations[definition.address] = "trap" if mechanism == "auto" else mechanism
    if not code:
        placement.message = f"pending: no loaded module defines {name!r}"
    elif not placement.locations:
        placement.message = f"pending: {name!r} is an IFUNC whose resolver has not run"
    return placement


def _is_code(modules: Modules, definition: Definition) -> bool:
    home = modules.at(definition.address)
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
