"""Methods as clients know them: one for each definition, however many instantiations it has."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from ncai_protocol.errors import Code, RpcError
from ncai_server.runtimes.coreclr import dac
from ncai_server.runtimes.coreclr.dac import Dac, IlRange, ManagedModule
from ncai_server.runtimes.coreclr.metadata import Assembly, BadMetadataError
from ncai_server.runtimes.interface import MethodName, UnreadableError
from ncai_server.target.view import View
from ncai_server.unwind.generated import Call

_NO_TOKEN = 0x06000000
_HEADERS = 512
_MOST_UNNAMED = 1 << 14
_IL_STUB = re.compile(r"(?:ILStubClass|DomainBoundILStubClass)\.(IL_STUB_\w+)")
_TYPE_ARGUMENTS = re.compile(r"\[\[.*?\]\](?=\.|$)")


@dataclass(eq=False)
class Loaded:
    """One of the runtime's modules. Another may be given its address after it is unloaded."""

    facts: ManagedModule
    headers: bytes
    assembly: Assembly | None
    """None if it has been emitted, or its metadata is bad."""
    methods: dict[int, "Method"] = field(default_factory=dict)
    il_maps: dict[dac.Code, list[IlRange]] = field(default_factory=dict)
    """They cost more than all else that a frame needs, and never change."""

    @property
    def address(self) -> int:
        return self.facts.address

    @cached_property
    def name(self) -> str | None:
        inner = f"{self.assembly.name}.dll" if self.assembly else None
        return os.path.basename(self.facts.path) or inner


@dataclass(frozen=True, eq=False)
class Method:
    id: int
    function: str
    module: Loaded
    token: int | None
    desc: int | None = None
    """The MethodDesc of one that is not in an assembly's metadata."""
    spelling: str = ""
    """And the runtime's whole name for it."""

    @property
    def assembly(self) -> Assembly | None:
        return None if self.desc else self.module.assembly

    @property
    def name(self) -> MethodName:
        signature, file = "".join(self.spelling.partition("(")[1:]), None
        if self.assembly and self.token:
            signature, file = self.assembly.signature(self.token), self.assembly.file_of(self.token)
        return MethodName(self.id, self.function, signature, file, self.token, self._origin)

    @property
    def il_size(self) -> int | None:
        return self.assembly.il_size(self.token) if self.assembly and self.token else None

    def call(self, offset: int | None, exact: bool = True) -> Call:
        """At an offset in its original IL."""
        assembly, point = self.assembly, None
        if assembly and self.token and offset is not None:
            point = assembly.point_at(self.token, offset)
            if not point and not offset:
                # A breakpoint stops there, in code that the language's compiler has added.
                point = assembly.first_point(self.token)
                exact = exact and not point
        file, line = (point.file, point.line) if point else (None, None)
        return Call(self.id, self.function, "dotnet", offset, file, line, exact)._replace(
            token=self.token, assembly=self._origin
        )

    @property
    def _origin(self) -> str | None:
        return self.module.name if self.token else None


class Records:
    """What is kept from one look to the next."""

    def __init__(self, ids: Iterator[int]) -> None:
        self.ids = ids
        self.modules: dict[int, Loaded] = {}
        self.methods: dict[int, Method] = {}
        self.unnamed: dict[tuple[int, str], Method] = {}
        """Those without metadata, which a program may make without end."""


class Methods:
    """For one look."""

    def __init__(self, view: View, access: Dac, records: Records) -> None:
        self._view = view
        self._dac = access
        self._records = records
        self._modules: dict[int, Loaded] = {}
        self._by_desc: dict[int, Method | str] = {}

    def module(self, address: int) -> Loaded:
        if address not in self._modules:
            facts, known = self._dac.module(address), self._records.modules.get(address)
            headers = self._view.read(facts.base, _HEADERS) if facts.base else b""
            if known is None or (known.facts[:6], known.headers) != (facts[:6], headers):
                known = self._records.modules[address] = Loaded(facts, headers, self._open(facts))
            self._modules[address] = known
        return self._modules[address]

    def modules(self) -> Iterator[Loaded]:
        """Without those that are being loaded or unloaded at this moment."""
        for address in self._addresses:
            with suppress(UnreadableError):
                yield self.module(address)

    def defined(self, module: Loaded, token: int) -> Method:
        """The token must be among those of the module's assembly."""
        if token not in module.methods:
            assert module.assembly
            function = module.assembly.method_name(token)
            method = module.methods[token] = Method(
                next(self._records.ids), function, module, token
            )
            self._records.methods[method.id] = method
        return module.methods[token]

    def at(self, desc: int) -> Method | str:
        """The method of a MethodDesc. A stub that the runtime has written in IL has only a name."""
        if desc not in self._by_desc:
            facts = self._dac.method(desc)
            module = self.module(facts.module)
            if module.assembly and not facts.dynamic and facts.token in module.assembly.tokens():
                self._by_desc[desc] = self.defined(module, facts.token)
            else:
                token = None if facts.dynamic or facts.token == _NO_TOKEN else facts.token
                self._by_desc[desc] = self._unnamed(desc, module, token)
        return self._by_desc[desc]

    def by_id(self, id: int) -> Method:
        method = self._records.methods[id]
        address = method.module.address
        if address not in self._addresses or self.module(address) is not method.module:
            raise RpcError(Code.INVALID_METHOD, f"the assembly of {method.function} is unloaded")
        if method.desc and not self._is_still_there(method.desc, method):
            raise RpcError(Code.INVALID_METHOD, f"{method.function} has been collected")
        return method

    def named(self, name: str) -> list[Method]:
        found = []
        for module in self.modules():
            with suppress(BadMetadataError):
                tokens = module.assembly.find_methods(name) if module.assembly else []
                found += [self.defined(module, token) for token in tokens]
        return found

    def descs(self, method: Method) -> list[int]:
        """Its MethodDescs that may have code."""
        if method.desc or method.token is None:
            return [method.desc] if method.desc else []
        module, token = method.module.address, method.token
        found = [self._dac.method_of_token(module, token), *self._dac.instantiations(module, token)]
        found += [desc for desc, each in self._by_desc.items() if each is method]
        return list(dict.fromkeys(filter(None, found)))

    @cached_property
    def _addresses(self) -> list[int]:
        addresses = self._dac.modules()
        for gone in self._records.modules.keys() - addresses:
            # Its methods' ids stay, to say what has become of them.
            self._records.modules.pop(gone).assembly = None
        return addresses

    def _open(self, facts: ManagedModule) -> Assembly | None:
        if facts.dynamic or not facts.base:
            return None
        try:
            symbols = facts.pdb, facts.pdb_size
            return Assembly.in_memory(self._view, facts.base, facts.path, not facts.flat, symbols)
        except BadMetadataError:
            return None

    def _unnamed(self, desc: int, module: Loaded, token: int | None) -> Method | str:
        spelling, records = self._dac.method_name(desc), self._records
        if token is None and (stub := _IL_STUB.match(spelling)):
            return stub[1]
        known = records.unnamed.get((desc, spelling))
        if known is None or known.module is not module:
            if len(records.unnamed) >= _MOST_UNNAMED:
                del records.methods[records.unnamed.pop(next(iter(records.unnamed))).id]
            function = _TYPE_ARGUMENTS.sub("", spelling.partition("(")[0])
            known = Method(next(records.ids), function, module, token, desc, spelling)
            records.unnamed[desc, spelling] = records.methods[known.id] = known
        return known

    def _is_still_there(self, desc: int, method: Method) -> bool:
        try:
            return self.at(desc) is method
        except UnreadableError:
            return False
