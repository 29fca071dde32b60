"""AAPCS64: where results and thread-local storage are."""

from collections.abc import Iterator, Sequence

from ncai_server.arch.aarch64.registers import AARCH64
from ncai_server.arch.abi import Abi, Chunk, DataModel, Leaf, Slice

V0 = AARCH64.dwarf("v0")
_CONTROL_BLOCK = 16
_MOST_MEMBERS = 4


def homogeneous(size: int, leaves: Sequence[Leaf]) -> tuple[int, int] | None:
    """The number and size of its members, if they are alike and go in vector registers."""
    shapes = {(leaf.kind, leaf.size // 8) for leaf in leaves}
    if len(shapes) != 1:
        return None
    [(kind, each)] = shapes
    # A union's members overlap.
    count = len({leaf.offset for leaf in leaves})
    fits = kind == "float" or (kind == "vector" and each in (8, 16))
    return (count, each) if fits and count <= _MOST_MEMBERS and count * each == size else None


def _returned(size: int, leaves: Sequence[Leaf], is_complex: bool) -> Sequence[Chunk] | None:
    if members := homogeneous(size, leaves):
        count, each = members
        return [Chunk(V0 + n, each) for n in range(count)]
    return [Chunk(n, 8) for n in range((size + 7) // 8)] if size <= 16 else None


def _slices() -> Iterator[tuple[str, Slice]]:
    yield from ((f"w{n}", Slice(f"x{n}", 0, 4)) for n in range(31))
    for prefix, size in (("b", 1), ("h", 2), ("s", 4), ("d", 8), ("q", 16)):
        yield from ((f"{prefix}{n}", Slice(f"v{n}", 0, size, prefix in "sd")) for n in range(32))


ABI = Abi(
    thread_pointer=AARCH64.dwarf("tpidr"),
    # The block follows the thread's control block, as soon as keeps its start aligned.
    program_block=lambda address, size, alignment: (
        _CONTROL_BLOCK + (address - _CONTROL_BLOCK) % (alignment or 1)
    ),
    static_block=lambda offset: offset,
    dtv_offset=0,
    unlocated_tls=True,
    returned=_returned,
    # It comes in x8, which the function need not keep.
    returned_address=None,
    integer_results=(0, 1),
    float_results=(V0, V0 + 1),
    slices=dict(_slices()),
    data=DataModel(char_is_signed=False, long_double="quad"),
)
