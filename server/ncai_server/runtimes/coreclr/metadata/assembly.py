"""An assembly's methods, by token and by name."""

import os
from functools import cached_property

from ncai_server.runtimes.coreclr.metadata import names
from ncai_server.runtimes.coreclr.metadata.image import Image
from ncai_server.runtimes.coreclr.metadata.pdb import Pdb, Point
from ncai_server.runtimes.coreclr.metadata.pdb_files import NoPdbError, Opener, find_pdb
from ncai_server.runtimes.coreclr.metadata.search import Search
from ncai_server.runtimes.coreclr.metadata.spans import BadMetadataError, Reader, Span
from ncai_server.runtimes.coreclr.metadata.tables import METHOD_TOKENS, Metadata, method_row
from ncai_server.target.view import View

_MOST_NAMES_KEPT = 4096
_CODE_TYPE = 3
_ABSTRACT, _PINVOKE = 0x0400, 0x2000
_NEVER_INLINED = 0x08 | 0x20 | 0x40


class Assembly:
    """It reads only what is asked for, and may be kept for as long as its module is loaded.

    Making one, and any method that does not say otherwise, may raise BadMetadataError.
    """

    def __init__(
        self,
        read: Reader,
        mapped: bool | None = False,
        path: str | bytes = "",
        open_file: Opener | None = None,
        symbols: Span | None = None,
    ) -> None:
        self._image = Image(read, mapped)
        self._metadata = metadata = Metadata(self._image.metadata)
        self._path = os.fsencode(path)
        self._open_file = open_file
        self._symbols = symbols
        self._methods = metadata["MethodDef"]
        self._names: dict[int, str] = {}
        if metadata["MethodPtr"].count:
            raise BadMetadataError("its methods are listed indirectly, as no compiler leaves them")
        _, module_name, mvid, *_ = metadata["Module"][1]
        manifest = metadata["Assembly"]
        self.name = metadata.string(manifest[1][7] if manifest.count else module_name)
        """As in `System.Private.CoreLib`."""
        self.mvid = metadata.guid(mvid)
        """Differs from build to build."""

    @classmethod
    def in_memory(
        cls,
        view: View,
        base: int,
        path: str | bytes = "",
        mapped: bool | None = None,
        symbols: tuple[int, int] = (0, 0),
    ) -> "Assembly":
        """`path`, in the target's root, leads to the PDB. Unless told, it finds out the layout.

        `symbols` is the address and size of a PDB that the program has loaded with it.
        """

        def read(address: int, size: int) -> bytes:
            return view.read(address, size) if 0 < address < 1 << 63 else b""

        pdb = Span("the PDB", read, *symbols) if all(symbols) else None
        return cls(lambda at, size: read(base + at, size), mapped, path, view.open_file, pdb)

    def tokens(self) -> range:
        """Of all its methods. One that hot reload has added is not among them."""
        return range(METHOD_TOKENS + 1, METHOD_TOKENS + 1 + self._methods.count)

    def method_name(self, token: int) -> str:
        """As in `Shop.Cart.Add`, `Shop.Cart..ctor` and ``Shop.Shelf`1+Walker.MoveNext``."""
        if token not in self._names:
            if len(self._names) >= _MOST_NAMES_KEPT:
                self._names.clear()
            row = method_row(token)
            name = self._metadata.string(self._methods[row][3])
            self._names[token] = f"{names.defined_type(self._metadata, self._owner(row))}.{name}"
        return self._names[token]

    def signature(self, token: int) -> str:
        """As in `bool (string, ref int)`, or `T[] <T>(int)` for a generic method."""
        row = method_row(token)
        return names.signature(self._metadata, self._owner(row), row)

    def find_methods(self, name: str) -> list[int]:
        """The tokens of `Namespace.Class.Method`, or of any end of that: `Class.Method`, `Method`.

        A nested class may follow a dot as well as a `+`, and a generic one may lack its arity.
        `Class.*` gives all of a class's. Failing those, it is a name that C# has changed.
        """
        return [METHOD_TOKENS + row for row in Search(self._metadata).rows(name)]

    def il_size(self, token: int) -> int | None:
        """As it was compiled. None if it has no IL: it is abstract, or native, or the runtime's."""
        rva, implementation, *_ = self._methods[method_row(token)]
        return self._image.body(rva).size if rva and not implementation & _CODE_TYPE else None

    def why_no_il(self, token: int) -> str | None:
        """And where to break instead. None if it has IL."""
        if self.il_size(token) is not None:
            return None
        name, flags = self.method_name(token), self._methods[method_row(token)][2]
        if flags & _PINVOKE:
            return f"{name} is a P/Invoke, which has no IL; break at its native function"
        if flags & _ABSTRACT:
            return f"{name} is abstract, and has no IL; break in a method that implements it"
        return f"{name} has no IL: the runtime implements it"

    def may_be_inlined(self, token: int) -> bool:
        """Unless it is marked NoInlining, Synchronized or NoOptimization."""
        return not self._methods[method_row(token)][1] & _NEVER_INLINED

    @property
    def pdb(self) -> Pdb | None:
        """Raises nothing."""
        return self._pdb if isinstance(self._pdb, Pdb) else None

    @property
    def pdb_problem(self) -> str | None:
        """Why there is no `pdb`. Raises nothing."""
        return None if self.pdb else f"{self.name} has no source lines: {self._pdb}"

    def point_at(self, token: int, offset: int) -> Point | None:
        """The statement at an original IL offset. Raises nothing: a bad PDB costs only lines."""
        try:
            return self.pdb.point_at(token, offset) if self.pdb else None
        except BadMetadataError:
            return None

    def first_point(self, token: int) -> Point | None:
        """The statement of its body that is first in the source. Raises nothing."""
        try:
            points = self.pdb.points(self.pdb.move_next_of(token) or token) if self.pdb else []
        except BadMetadataError:
            return None
        return min((each for each in points if each.line), key=lambda p: p.line, default=None)

    def file_of(self, token: int) -> str | None:
        """That of its body, which an async method or iterator has elsewhere. Raises nothing."""
        try:
            return self.pdb.file_of(self.pdb.move_next_of(token) or token) if self.pdb else None
        except BadMetadataError:
            return None

    @cached_property
    def _pdb(self) -> Pdb | str:
        try:
            return find_pdb(self._image, self._path, self._open_file, self._symbols)
        except NoPdbError as error:
            return str(error)

    def _owner(self, row: int) -> int:
        return self._metadata["TypeDef"].last_up_to(5, row)
