"""What reading variables needs of a CPU's ABI. Registers are given by their DWARF numbers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple


class Leaf(NamedTuple):
    """A scalar within a value. Its offset and size are in bits."""

    offset: int
    size: int
    kind: Literal["integer", "float", "extended", "vector"]
    aligned: bool = True


class Chunk(NamedTuple):
    """So many of a value's next bytes, in the low end of a register; None is for padding."""

    register: int | None
    size: int


class Slice(NamedTuple):
    register: str
    offset: int
    size: int
    is_float: bool = False


LongDouble = Literal["x87", "double", "quad", "pair"]
"""`quad` is IEEE's format of 128 bits, and `pair` IBM's sum of two doubles."""


class DataModel(NamedTuple):
    """What DWARF leaves unsaid about C's types. The defaults are those of x86-64."""

    char_is_signed: bool = True
    long_double: LongDouble = "x87"
    alignments: Mapping[int, int] = {}
    """By size, of the scalars that are not aligned to their size within a struct."""
    doubles_only: frozenset[int] = frozenset()
    """The registers that hold even a `float` as a double."""
    filled_from_top: frozenset[int] = frozenset()
    """Those that hold a narrow value in their most significant bits."""
    chosen: Callable[[bytes], LongDouble | None] | None = None
    """Where each module may have its own `long double`: that, by its `.gnu.attributes`."""


class Abi(NamedTuple):
    thread_pointer: int
    program_block: Callable[[int, int, int], int]
    """From the address, size and alignment of a program's TLS segment, where a thread's copy is,
    counted from the thread pointer."""
    static_block: Callable[[int], int]
    """The same for a library, from the offset that the loader has given it."""
    dtv_offset: int
    """Where a thread has the address of its table of other blocks, from the thread pointer."""
    returned: Callable[[int, Sequence[Leaf], bool], Sequence[Chunk] | None]
    """From a value's size, its leaves and whether it is a complex number, where a function returns
    it. None means in memory."""
    returned_address: int | None
    """The register that then has its address, if one must."""
    integer_results: Sequence[int]
    float_results: Sequence[int]
    slices: Mapping[str, Slice]
    """The parts of registers that have names of their own."""
    data: DataModel = DataModel()
    unlocated_tls: bool = False
    """Whether compilers leave the location of a thread-local variable out of DWARF."""
    records_in_memory: bool = False
    """Whether a struct or union is returned in memory, however small it is."""
    widest_vector: int = 16
    """How any wider one is passed and returned depends on the compiler's options."""
    stack_arguments: bool = False
    """Whether integer arguments go on the stack, so that one in a register is not the ABI's."""
