"""What is at an address that no native module has: a method, a stub, or nothing of .NET's."""

import struct

from ncai_server.runtimes.coreclr import dac, unwind_tables
from ncai_server.runtimes.coreclr.compiled import Compiled
from ncai_server.runtimes.coreclr.dac import Dac, NativeVersion, Tier
from ncai_server.runtimes.coreclr.instrumentation import Instrumentation
from ncai_server.runtimes.coreclr.methods import Method, Methods
from ncai_server.runtimes.coreclr.territory import Territory
from ncai_server.runtimes.coreclr.unwind_data import Function
from ncai_server.runtimes.coreclr.unwind_tables import Table
from ncai_server.runtimes.interface import Version

_BY_AGE = (
    *(Tier.UNKNOWN, Tier.READY_TO_RUN, Tier.MINIMAL, Tier.TIER0, Tier.TIER0_INSTRUMENTED),
    *(Tier.OSR, Tier.TIER1_INSTRUMENTED, Tier.OPTIMISED, Tier.TIER1),
)
# In a NativeCodeVersionNode: the code, the MethodDesc, and the IL offset at which it takes over.
_NODE = struct.Struct("<QQ32xI")


class Code:
    """For one look. Any method may raise UnreadableError."""

    def __init__(
        self, territory: Territory, access: Dac, methods: Methods, instrumentation: Instrumentation
    ) -> None:
        self._instrumentation = instrumentation
        self.memory = territory.memory
        self._territory = territory
        self._dac = access
        self._methods = methods
        self._headers: dict[int, dac.Code | None] = {}
        self._compiled: dict[int, Compiled] = {}

    def compiled_at(self, address: int) -> Compiled | None:
        header = self.header_at(address)
        method = self._methods.at(header.method) if header else None
        if header is None or not isinstance(method, Method):
            return None
        if header.start not in self._compiled:
            self._compiled[header.start] = Compiled(
                self._dac, header, method, self._instrumentation
            )
        return self._compiled[header.start]

    def header_at(self, address: int) -> dac.Code | None:
        """Of a method, or of a stub that was compiled from IL."""
        if address not in self._headers:
            self._headers[address] = self._dac.code_at(address)
        return self._headers[address]

    def function_at(self, address: int) -> Function | None:
        """None where there is no unwind data."""
        header = self.header_at(address)
        if header and not header.precompiled:
            table: Table | None = unwind_tables.of_compiled(
                self.memory, header.start, header.method
            )
        else:
            table = self._territory.image_at(address)
        function = table.find(self.memory, address) if table else None
        if header and not function:
            raise self.memory.torn(f"the method at {address:#x} has no unwind data")
        return function

    def stub_name(self, address: int) -> str | None:
        if header := self.header_at(address):
            method = self._methods.at(header.method)
            return method if isinstance(method, str) else None
        if self._territory.image_at(address):
            return "ReadyToRun stub"
        is_ours = self._territory.is_heap(address) or self._dac.stub_name(address)
        return ".NET stub" if is_ours else None

    def versions(self, method: Method) -> list[tuple[Compiled, Version]]:
        """Of all its instantiations, oldest first."""
        found: dict[int, NativeVersion] = {}
        for desc in self._methods.descs(method):
            found |= {each.address: each for each in self._dac.versions(desc)}
        for start, compiled in self._compiled.items():
            if compiled.method is method:
                tier = Tier.READY_TO_RUN if compiled.code.precompiled else Tier.UNKNOWN
                found.setdefault(start, NativeVersion(start, tier, 0, False, 0))
        ordered = sorted(found.values(), key=lambda each: (each.rejit, _BY_AGE.index(each.tier)))
        pairs = ((self.compiled_at(each.address), each) for each in ordered)
        # The "code" of a P/Invoke, or of one of the runtime's own methods, is not a compilation.
        return [
            (compiled, self._describe(compiled, native))
            for compiled, native in pairs
            if compiled and compiled.method is method and compiled.code.start == native.address
        ]

    def _describe(self, compiled: Compiled, native: NativeVersion) -> Version:
        code, entry = compiled.code, None
        if native.tier == Tier.OSR and native.node:
            start, desc, offset = _NODE.unpack(self.memory.read(native.node, _NODE.size))
            if (start, desc) == (code.start, code.method):
                entry = compiled.call(offset, True).offset
        return Version(code.start, code.size, code.start, int(native.tier), native.current, entry)
