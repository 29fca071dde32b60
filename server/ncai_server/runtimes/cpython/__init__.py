"""CPython, read from outside."""

from ncai_server.target.module import Module

NOT_IN_PYTHON = (
    "it waits for native code of that name, as Python code has no breakpoints; to stop in Python,"
    " break in a C function that it calls"
)


def state_in(module: Module) -> int | None:
    """The address of `_PyRuntime`, if the module holds an interpreter."""
    sections = module.named_sections
    # From 3.10 on it has a section to itself, which no stripping removes.
    if section := sections.get(b".PyRuntime"):
        return module.bias + section.address
    if sections and "python" not in module.name:
        return None
    state = module.symbols.exported(b"_PyRuntime")
    if state and module.symbols.exported(b"_PyEval_EvalFrameDefault"):
        return module.bias + state.address
    return None
