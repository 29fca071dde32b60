"""What must be known of the code around a site before a jump goes there."""

from functools import lru_cache

from ncai_server.arch.ir import UnfitError
from ncai_server.arch.machine import Machine
from ncai_server.arch.probes import Surroundings
from ncai_server.control.program import Program
from ncai_server.linux import procfs
from ncai_server.target.module import VDSO, Module

LONGEST_PATCH = 32
_LONGEST_SWEEP = 256 << 10


def module_of(program: Program, site: int) -> Module:
    module = program.loader.known.at(site)
    if module is None or module.generated or not module.has_code_at(site):
        raise UnfitError("the code was generated, and its owner may read or rewrite it")
    if module.region.path == VDSO:
        raise UnfitError("the code is the kernel's")
    if module.go_frame(site):
        raise UnfitError("a goroutine's stack may have no room for it")
    if (key := ("rseq", module)) not in program.remembered:
        program.remembered[key] = bool(module.section(b"__rseq_cs"))
    if program.remembered[key]:
        raise UnfitError(f"{module.name} has restartable sequences, which must not be moved")
    return module


def function_at(module: Module, address: int) -> range | None:
    symbol = module.symbol_at(address - module.bias)
    start = module.bias + symbol.address if symbol else 0
    return range(start, start + symbol.size) if symbol and symbol.size else None


def branch_targets(program: Program, function: range) -> frozenset[int]:
    """Of its own direct branches."""
    code = program.sites.read(function.start, min(len(function), _LONGEST_SWEEP))
    return _targets(program.space.machine, code, function.start)


def surroundings(program: Program, site: int, shadow_stack: bool) -> Surroundings:
    module = module_of(program, site)
    function = function_at(module, site)
    ends = (module.bias + segment.address + segment.size for segment in module.code)
    room = min(site + LONGEST_PATCH, *(end for end in ends if end > site))
    for address in range(site + 1, room):
        symbol = module.symbol_at(address - module.bias)
        if symbol and module.bias + symbol.address == address:
            room = address
            break
    targets = branch_targets(program, function) if function else frozenset()
    return Surroundings(function, room, targets, shadow_stack, program.loader.known.auxiliary)


def has_shadow_stack(tid: int) -> bool:
    return b"shstk" in procfs.status_fields(tid).get(b"x86_Thread_features", ())


@lru_cache(maxsize=64)
def _targets(machine: Machine, code: bytes, address: int) -> frozenset[int]:
    instructions = machine.disassemble(code, address, "intel")
    return frozenset(each.target for each in instructions if each.target is not None)
