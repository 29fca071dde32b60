"""The System V ABI for i386: where results and thread-local storage are."""

from collections.abc import Iterator, Sequence

from ncai_server.arch.abi import Abi, Chunk, DataModel, Leaf, Slice
from ncai_server.arch.x86_64.abi import ABI as X86_64_ABI

_EAX, _EDX, ST0, _XMM0, _GS_BASE = 0, 2, 11, 21, 94


def _returned(size: int, leaves: Sequence[Leaf], is_complex: bool) -> Sequence[Chunk] | None:
    kinds, in_halves = {leaf.kind for leaf in leaves}, [Chunk(_EAX, 4), Chunk(_EDX, 4)]
    if kinds == {"float"} and leaves[0].size == 16:
        return [Chunk(_XMM0, size)]
    if is_complex:
        return in_halves[: -(-size // 4)] if size <= 8 else None
    if kinds == {"extended"} or (kinds == {"float"} and size <= 8):
        return [Chunk(ST0, size)]
    return in_halves[: -(-size // 4)] if size <= 8 else None


def _slices() -> Iterator[tuple[str, Slice]]:
    # `sp` is the role of the whole register.
    yield from ((stem, Slice(f"e{stem}", 0, 2)) for stem in ("si", "di", "bp"))
    for letter in "abcd":
        yield f"{letter}x", Slice(f"e{letter}x", 0, 2)
        yield f"{letter}l", Slice(f"e{letter}x", 0, 1)
        yield f"{letter}h", Slice(f"e{letter}x", 1, 1)


ABI = Abi(
    thread_pointer=_GS_BASE,
    program_block=X86_64_ABI.program_block,
    static_block=X86_64_ABI.static_block,
    dtv_offset=4,
    returned=_returned,
    returned_address=_EAX,
    integer_results=(_EAX, _EDX),
    # Rust has moved its own between x87 and integer registers from one release to another.
    float_results=(),
    slices=dict(_slices()),
    records_in_memory=True,
    # Without -msse, which is not the default, they are in memory.
    widest_vector=0,
    stack_arguments=True,
    data=DataModel(alignments={8: 4, 12: 4}),
)
