"""A place in the code, in the terms that a client gives."""

from dataclasses import dataclass

from ncai_server.control import placement
from ncai_server.control.placement import Placement
from ncai_server.target.lookup import Caller
from ncai_server.target.modules import Modules


@dataclass(frozen=True, slots=True)
class Place:
    address: int | None = None
    function: str | None = None
    module: str | None = None
    file: str | None = None
    line: int | None = None
    entry: bool = False
    """The very first instruction of `function` or, without one, of all that `module` has."""
    paths: tuple[str, ...] = ()
    """If a path mapping has made `file`: the whole paths that it stands for."""

    def find(self, modules: Modules, mechanism: str, call: Caller | None) -> Placement:
        if self.address is not None:
            return placement.at_address(modules, self.address, mechanism)
        if self.file is not None and self.line is not None:
            return placement.on_line(
                modules, self.file, self.line, mechanism, self.module, self.paths
            )
        if self.line is not None:
            return Placement(message=f"pending: no managed runtime has {self.function!r}")
        if self.function is not None:
            return placement.on_function(
                modules, self.function, self.module, mechanism, call, at_entry=self.entry
            )
        chosen = [
            module
            for module in modules.everything()
            if (module.is_called(self.module) if self.module else modules.entry_point in module)
        ]
        entries = (at for module in chosen for at in placement.function_entries(module))
        return placement.fitted(modules, Placement(dict.fromkeys(entries, "trap")), mechanism)
