"""The types of GCC's C++ library, which clang also uses on Linux."""

from collections.abc import Iterator

from ncai_server.values import types
from ncai_server.values.containers.shapes import (
    LONGEST_WALK,
    Corrupt,
    Items,
    Maybe,
    Owner,
    Reader,
    Unfamiliar,
    after_header,
    argument,
    plausible,
    reach,
    run,
    size_of,
    walked,
)
from ncai_server.values.target import Target
from ncai_server.values.types import Kind, Type
from ncai_server.values.value import Value

# A red-black tree of 2^64 nodes is no deeper.
_DEEPEST_TREE = 128
_DEQUE_BLOCK = 512
_DOUBLE = 8


def characters(string: Value) -> Value:
    """By offset, since clang may only declare the struct around the pointer."""
    pointer = types.pointer_to(argument(string.type, 0), string.target.word_size)
    return reach(string, "_M_dataplus").part(pointer, 0)


def _string(value: Value) -> Items:
    data = characters(value)
    return run(data, data.type.target, reach(value, "_M_string_length").to_int(), is_text=True)


def _old_string(value: Value) -> Items:
    """Before the C++11 ABI, a length, a capacity and a count precede the characters."""
    data, target = characters(value), value.target
    length = target.word(data.to_int() - 3 * target.word_size & target.address_mask)
    return run(data, data.type.target, length, is_text=True)


def _string_view(value: Value) -> Items:
    data = reach(value, "_M_str")
    return run(data, data.type.target, reach(value, "_M_len").to_int(), is_text=True)


def _vector(value: Value) -> Items:
    start, finish = (reach(value, "_M_impl", name) for name in ("_M_start", "_M_finish"))
    if start.type.kind is Kind.RECORD:
        return _bits(start, finish)
    count, rest = divmod(finish.to_int() - start.to_int(), size_of(start.type.target) or 1)
    limit = reach(value, "_M_impl", "_M_end_of_storage")
    if rest or (not limit.unavailable and finish.to_int() > limit.to_int()):
        raise Corrupt("its pointers do not agree")
    return run(start, start.type.target, count)


def _bits(start: Value, finish: Value) -> Items:
    words = reach(start, "_M_p")
    length = reach(finish, "_M_p").to_int() - words.to_int()
    count = 8 * length + reach(finish, "_M_offset").to_int()
    run(words, types.CHAR, (count + 7) // 8)
    # It fills each word from the least significant bit, which a big-endian CPU stores last.
    flip = 8 * start.target.word_size - 1 if start.target.byte_order == "big" else 0
    return Items(count, lambda index: words.dereference().part(types.BOOL, index ^ flip, 1))


def _array(value: Value) -> Items:
    elements = reach(value, "_M_elems")
    return Items(elements.type.count or 0, elements.element)


def _span(value: Value) -> Items:
    data = reach(value, "_M_ptr")
    extent = value.type.plain.name.removesuffix(">").rpartition(",")[2].strip().rstrip("UL")
    stored = reach(value, "_M_extent").member("_M_extent_value")
    if stored is None and not extent.isdigit():
        raise Unfamiliar
    return run(data, data.type.target, int(extent) if stored is None else stored.to_int())


def _deque(value: Value) -> Items:
    start, finish = (reach(value, "_M_impl", name) for name in ("_M_start", "_M_finish"))
    type = reach(start, "_M_cur").type.target
    each, target = size_of(type) or 1, value.target
    per_block = max(1, _DEQUE_BLOCK // each)

    def position(iterator: Value) -> int:
        return (reach(iterator, "_M_cur").to_int() - reach(iterator, "_M_first").to_int()) // each

    blocks, skipped = reach(start, "_M_node").to_int(), position(start)
    spanned = (reach(finish, "_M_node").to_int() - blocks) // target.word_size

    def at(index: int) -> Value:
        block, within = divmod(index + skipped, per_block)
        first = target.word(blocks + block * target.word_size & target.address_mask)
        return Value.at(target, type, first + within * each)

    return Items(plausible(spanned * per_block + position(finish) - skipped), at)


def _chain(target: Target, node: int, end: int, offset: int) -> Iterator[int]:
    """Nodes whose first word is the next node."""
    while node not in (end, 0):
        yield node + offset
        node = target.word(node)


def _after_link(target: Target, type: Type) -> int:
    """Singly linked nodes align a value as if alone. On i386 a double then gets 8 bytes, not 4."""
    scalar = types.half_of(type) if type.kind is Kind.COMPLEX else type
    if scalar.kind in types.SCALAR and scalar.size == _DOUBLE:
        return _DOUBLE
    return after_header(target.word_size, type)


def _list(value: Value) -> Items:
    head, type = reach(value, "_M_impl", "_M_node"), argument(value.type, 0)
    offset = after_header(2 * value.target.word_size, type)
    nodes = _chain(value.target, reach(head, "_M_next").to_int(), head.address or 0, offset)
    return Items(plausible(reach(head, "_M_size").to_int()), walked(value, type, nodes))


def _forward_list(value: Value) -> Items:
    first, type = reach(value, "_M_impl", "_M_head", "_M_next").to_int(), argument(value.type, 0)
    nodes: dict[int, None] = {}
    for node in _chain(value.target, first, 0, _after_link(value.target, type)):
        if node in nodes:
            raise Corrupt(f"its links form a cycle after {len(nodes)} elements")
        if len(nodes) == LONGEST_WALK:
            raise Corrupt(f"it has no end within {LONGEST_WALK} elements")
        nodes[node] = None
    return Items(len(nodes), walked(value, type, iter(nodes)))


def _in_order(target: Target, node: int, offset: int) -> Iterator[int]:
    # A node's words are its colour, its parent, and its left and right children.
    left, right = 2 * target.word_size, 3 * target.word_size
    above: list[int] = []
    while node or above:
        while node:
            if len(above) > _DEEPEST_TREE:
                raise Corrupt("its links form a cycle")
            above.append(node)
            node = target.word(node + left)
        node = above.pop()
        yield node + offset
        node = target.word(node + right)


def _associative(value: Value, type: Type, count: int, nodes: Iterator[int]) -> Items:
    name = value.type.plain.name.partition("<")[0]
    at = walked(value, type, nodes)
    if plausible(count):
        at(0)
    return Items(count, at, keyed=name.endswith("map"), unique="multi" not in name)


def _tree(value: Value) -> Items:
    tree = reach(value, "_M_t")
    header, type = reach(tree, "_M_impl", "_M_header"), argument(tree.type, 1)
    offset = after_header(4 * value.target.word_size, type)
    nodes = _in_order(value.target, reach(header, "_M_parent").to_int(), offset)
    return _associative(value, type, reach(tree, "_M_impl", "_M_node_count").to_int(), nodes)


def _hash_table(value: Value) -> Items:
    table = reach(value, "_M_h")
    first, type = reach(table, "_M_before_begin", "_M_nxt").to_int(), argument(table.type, 1)
    nodes = _chain(value.target, first, 0, _after_link(value.target, type))
    return _associative(value, type, reach(table, "_M_element_count").to_int(), nodes)


def _heads(value: Value, depth: int = 0) -> list[Value]:
    """A tuple derives from the rest of the tuple, and then from the holder of its first element."""
    heads: list[Value] = []
    for member in reversed(value.type.members) if depth < _DEEPEST_TREE else ():
        if member.name.startswith("std::_Head_base<"):
            # An empty element is a base of its holder, not a member.
            holder = value.field(member)
            heads += [holder.field(inner) for inner in holder.type.members[:1]]
        elif member.name.startswith("std::_Tuple_impl<"):
            heads += _heads(value.field(member), depth + 1)
    return heads


def _tuple(value: Value) -> Items:
    if not (heads := _heads(value)):
        raise Unfamiliar
    return Items(len(heads), heads.__getitem__)


def unique_pointer(value: Value) -> Owner:
    inner = reach(value, "_M_t")
    pointer = _tuple(inner.member("_M_t") or inner).at(0)
    if pointer.type.kind is not Kind.POINTER:
        raise Unfamiliar
    return Owner(pointer)


def shared(value: Value) -> Value:
    """What a shared or weak pointer holds."""
    pointer = reach(value, "_M_ptr")
    # The member's type is spelt as a typedef deep in the library.
    declared = value.type.layout.arguments[:1]
    if declared and declared[0].plain is pointer.type.target.plain:
        return pointer.part(types.pointer_to(declared[0], value.target.word_size), 0)
    return pointer


def _shared_pointer(value: Value) -> Owner:
    pointer, counts = shared(value), reach(value, "_M_refcount", "_M_pi")
    if counts.unavailable or not counts.to_int():
        return Owner(pointer)
    # By offset, behind the vtable pointer: clang leaves this class to the library's own DWARF.
    at = counts.to_int() + value.target.word_size
    uses, weak = (Value.at(value.target, types.INT, at + 4 * n).to_int() for n in range(2))
    # All the owners together hold one weak count.
    note = f"use count {uses}, weak count {weak - 1}" if uses else f"expired, weak count {weak}"
    return Owner(pointer, note, alive=uses > 0)


def _optional(value: Value) -> Maybe:
    payload = reach(value, "_M_payload")
    engaged = reach(payload, "_M_engaged").to_int()
    return Maybe(reach(payload, "_M_payload", "_M_value") if engaged else None, "nullopt")


def _variant(value: Value) -> Maybe:
    index, alternatives = reach(value, "_M_index").to_int(), value.type.layout.arguments
    if not alternatives:
        raise Unfamiliar
    held = reach(value, "_M_u").part(alternatives[index], 0) if index < len(alternatives) else None
    return Maybe(held, "valueless")


READERS: dict[str, Reader] = {
    "std::__cxx11::basic_string": _string,
    "std::basic_string": _old_string,
    "std::basic_string_view": _string_view,
    "std::vector": _vector,
    "std::array": _array,
    "std::span": _span,
    "std::deque": _deque,
    "std::__cxx11::list": _list,
    "std::forward_list": _forward_list,
    **{f"std::{name}": _tree for name in ("map", "multimap", "set", "multiset")},
    **{f"std::unordered_{name}": _hash_table for name in ("map", "multimap", "set", "multiset")},
    "std::tuple": _tuple,
    "std::unique_ptr": unique_pointer,
    "std::shared_ptr": _shared_pointer,
    "std::weak_ptr": _shared_pointer,
    "std::optional": _optional,
    "std::variant": _variant,
}
