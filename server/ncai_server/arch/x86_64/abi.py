"""The System V ABI for x86-64: where results and thread-local storage are."""

from collections.abc import Iterator, Sequence

from ncai_server.arch.abi import Abi, Chunk, Leaf, Slice

_RAX, _RDX, _XMM0, _XMM1, _ST0, _ST1, _FS_BASE = 0, 1, 17, 18, 33, 34, 58
_INTEGER_RESULTS, _FLOAT_RESULTS = (_RAX, _RDX), (_XMM0, _XMM1)


def _returned(size: int, leaves: Sequence[Leaf], is_complex: bool) -> Sequence[Chunk] | None:
    """The psABI's classification: each eight bytes go by the scalars that fall in them."""
    kinds = {leaf.kind for leaf in leaves}
    if kinds == {"extended"} and is_complex:
        return [Chunk(_ST0, 16), Chunk(_ST1, 16)]
    if size > 16 or not all(leaf.aligned for leaf in leaves):
        return None
    if kinds == {"extended"}:
        return [Chunk(_ST0, 16)]
    if (
        "integer" not in kinds
        and all(leaf.size == 128 for leaf in leaves)
        and "extended" not in kinds
    ):
        return [Chunk(_XMM0, 16)] if leaves else []
    integers, floats = iter(_INTEGER_RESULTS), iter(_FLOAT_RESULTS)
    chunks = []
    for start in range(0, 8 * size, 64):
        here = {leaf.kind for leaf in leaves if start - leaf.size < leaf.offset < start + 64}
        if "integer" in here:
            chunks.append(Chunk(next(integers), 8))
        elif "extended" in here:
            return None
        else:
            chunks.append(Chunk(next(floats) if here else None, 8))
    return chunks


def _slices() -> Iterator[tuple[str, Slice]]:
    for stem in ("ax", "bx", "cx", "dx", "si", "di", "bp", "sp"):
        whole = f"r{stem}"
        yield f"e{stem}", Slice(whole, 0, 4)
        yield stem, Slice(whole, 0, 2)
        yield f"{stem.removesuffix('x')}l", Slice(whole, 0, 1)
        if stem.endswith("x"):
            yield f"{stem[0]}h", Slice(whole, 1, 1)
    for number in range(8, 16):
        for suffix, size in (("d", 4), ("w", 2), ("b", 1), ("l", 1)):
            yield f"r{number}{suffix}", Slice(f"r{number}", 0, size)


ABI = Abi(
    thread_pointer=_FS_BASE,
    # The block ends at the thread pointer, or as little before it as keeps its start aligned.
    program_block=lambda address, size, alignment: -(size + (-address - size) % (alignment or 1)),
    static_block=lambda offset: -offset,
    dtv_offset=8,
    returned=_returned,
    returned_address=_RAX,
    integer_results=_INTEGER_RESULTS,
    float_results=_FLOAT_RESULTS,
    # `sp` is the role of the whole register.
    slices={name: part for name, part in _slices() if name != "sp"},
)
