"""Compiles the IR in a file with LLVM's MCJIT or ORC, calls it, and frees it: once a line."""

import ctypes
import gc
import sys
from pathlib import Path

import llvmlite.binding as llvm

Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)
Compiled = ctypes.CFUNCTYPE(ctypes.c_int, Callback, ctypes.c_int)


def compile_with(engine, text):
    if engine == "mcjit":
        machine = llvm.Target.from_default_triple().create_target_machine()
        # As in Numba. The empty module gets an image too.
        owner = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        owner.add_module(llvm.parse_assembly(text))
        owner.finalize_object()
        return owner, owner.get_function_address("scale")
    orc = llvm.create_lljit_compiler()
    library = llvm.JITLibraryBuilder().add_ir(text).export_symbol("scale").link(orc, "jitted")
    return (library, orc), library["scale"]


@Callback
def callback(value):
    if value < 0:
        print("waiting", flush=True)
        sys.stdin.readline()
    return value


def once(engine, text, argument):
    _owner, address = compile_with(engine, text)
    return Compiled(address)(callback, argument)  # calls


llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
print("ready", flush=True)
for line in iter(sys.stdin.readline, ""):
    result = once(sys.argv[1], Path(sys.argv[2]).read_text(), int(line))
    gc.collect()
    print(result, flush=True)
