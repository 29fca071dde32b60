"""Compiles a WebAssembly module with debug information, calls it, and frees it: once a line."""

import gc
import sys
from pathlib import Path

import wasmtime


def once(argument):
    config = wasmtime.Config()
    config.debug_info = True
    store = wasmtime.Store(wasmtime.Engine(config))
    module = wasmtime.Module(store.engine, Path(sys.argv[1]).read_bytes())
    return wasmtime.Instance(store, module, []).exports(store)["triangle"](store, argument)


print("ready", flush=True)
for line in iter(sys.stdin.readline, ""):
    result = once(int(line))
    gc.collect()
    print(result, flush=True)
