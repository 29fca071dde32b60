"""Which breakpoints a JIT's images matter to. It may register thousands, one at a time."""

from ncai_server.control.intents import Breakpoint
from ncai_server.target import naming
from ncai_server.target.lookup import lookup
from ncai_server.target.module import Module
from ncai_server.target.modules import Changes, Modules


def concerns(modules: Modules, changes: Changes, breakpoint: Breakpoint) -> bool:
    """Whether it has to be resolved again, which takes a look at every image."""
    placed = breakpoint.placement.locations
    if changes.unloaded and breakpoint.rigging:
        return True
    if any(address in module for module in changes.unloaded for address in placed):
        return True
    return any(_has(modules, module, breakpoint) for module in changes.loaded)


def _has(modules: Modules, module: Module, breakpoint: Breakpoint) -> bool:
    place = breakpoint.request.place
    if place.address is not None:
        return breakpoint.anchor is not None and breakpoint.anchor.path == module.path
    if place.module is not None and not module.is_called(place.module):
        return False
    if place.file is not None and place.line is not None:
        return naming.has_line(module, place.file, place.line, place.paths)
    if place.function is None:
        return place.module is not None
    return module.may_define(place.function) and bool(
        lookup(modules, place.function, [module], any_scope=True)
        or naming.copies_of(module, place.function)
    )
