"""Runs inside gdb. `dump(depth)` prints the scalars of every variable of the innermost frames."""

import json
import re

import gdb

MOST_ELEMENTS = 8
DEEPEST = 4
# These differ from one run to the next.
RANDOM = re.compile("/jmp_buf/|/hash_builder/")
INTEGERS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_CHAR, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_ENUM)
RECORDS = (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION)


def scalars(value, path, depth, follow):
    """Pairs of a path and a number, or None for one that gdb does not know."""
    try:
        type = value.type.strip_typedefs()
        if type.code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
            yield from scalars(value.referenced_value(), path, depth, follow)
        elif type.code in INTEGERS and 0 < type.sizeof <= 8:
            yield path, int(value)
        elif type.code == gdb.TYPE_CODE_FLT:
            yield path, repr(float(value))
        elif type.code == gdb.TYPE_CODE_PTR:
            if "synthetic pointer" in value.format_string(raw=True, max_elements=1):
                yield from scalars(value.dereference(), f"{path}/*", depth + 1, follow)
                return
            yield path, int(value)
            if follow and int(value) and type.target().strip_typedefs().code in RECORDS:
                whole = value.cast(value.dynamic_type)
                yield from scalars(whole.dereference(), path, depth, False)
        elif type.code == gdb.TYPE_CODE_ARRAY and depth < DEEPEST:
            for index in range(min(type.range()[1] + 1, MOST_ELEMENTS)):
                yield from scalars(value[index], f"{path}/[{index}]", depth + 1, False)
        elif type.code in RECORDS and depth < DEEPEST:
            yield from members(value, path, depth)
    except gdb.error:
        yield path, None


def members(value, path, depth):
    for field in value.type.strip_typedefs().fields():
        if field.is_base_class:
            yield from scalars(value[field], f"{path}/{field.name}", depth + 1, False)
        elif (field.type.name or "").endswith(f"::{field.name}") and field.name[0].isupper():
            # The current variant of a Rust enum.
            yield from members(value[field], path, depth)
        elif hasattr(field, "bitpos") and not field.artificial:
            inner = f"{path}/{field.name}" if field.name else path
            yield from scalars(value[field], inner, depth + bool(field.name), False)


def variables(frame, follow):
    found, seen = {}, set()
    block = frame.block()
    while True:
        for symbol in block:
            if (symbol.is_variable or symbol.is_argument or symbol.is_constant) and (
                symbol.name not in seen
                and symbol.addr_class != gdb.SYMBOL_LOC_UNRESOLVED
                and not (symbol.addr_class == gdb.SYMBOL_LOC_CONST and is_enum(symbol))
            ):
                seen.add(symbol.name)
                if is_misread(symbol, frame) or is_misshapen(symbol.type):
                    continue
                try:
                    pairs = list(scalars(symbol.value(frame), symbol.name, 0, follow))
                except gdb.error:
                    pairs = [(symbol.name, None)]
                found.update(pair for pair in pairs if not RANDOM.search(pair[0]))
        if block.function:
            return found
        block = block.superblock


def is_misread(symbol, frame):
    """In an inlined frame gdb 13 takes an entry value from the wrong caller, and shows garbage."""
    if frame.type() != gdb.INLINE_FRAME:
        return False
    frame.select()
    try:
        location = gdb.execute(f"info address {symbol.name}", to_string=True)
    except gdb.error:
        return True
    return "entry_value" in location or "implicit_pointer" in location


def is_misshapen(type):
    """gdb 13 gives an array of variable-length arrays wrong bounds, which differ between runs."""
    return type.code == gdb.TYPE_CODE_ARRAY and type.dynamic and type.target().code == type.code


def is_enum(symbol):
    type = symbol.type.strip_typedefs()
    return type.code == gdb.TYPE_CODE_ENUM and any(
        field.name.endswith(symbol.name) for field in type.fields()
    )


def dump(depth, follow=False):
    frames, frame = [], gdb.newest_frame()
    while frame and len(frames) < depth:
        if frame.function() and frame.type() != gdb.TAILCALL_FRAME:
            frames.append([frame.pc(), frame.function().name, variables(frame, follow)])
        frame = frame.older()
    gdb.newest_frame().select()
    print("VALUES", json.dumps(frames))


def trace(steps, depth):
    """A dump at each instruction."""
    for _ in range(steps):
        pc = gdb.newest_frame().pc()
        dump(depth)
        # The first steps at an inlined call only enter it.
        while gdb.newest_frame().pc() == pc:
            gdb.execute("stepi", to_string=True)
