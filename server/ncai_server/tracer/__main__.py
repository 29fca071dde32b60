"""`python -m ncai_server.tracer LINK COUNTER JOURNAL SOURCES`; the first three are descriptors."""

import gc
import os
import select
import socket
import sys
from importlib import import_module

from ncai_server import arch, logs
from ncai_server.arch import machines
from ncai_server.link.journal import Writer
from ncai_server.linux import heap
from ncai_server.symbols.dwarf import libdw
from ncai_server.symbols.sources import Sources
from ncai_server.tracer.loop import Loop


def main() -> None:
    logs.to_standard_error(f"ncai tracer {os.getpid()}: %(levelname)s: %(message)s")
    link, counter, journal = descriptors = [int(each) for each in sys.argv[1:4]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    loop = Loop(socket.socket(fileno=link), counter, Writer(journal), Sources.decode(sys.argv[4]))
    # The likeliest CPU, so that an attach does not wait for its decoder.
    machines.named(arch.host().name)
    # A spare has time for what stacks need, and for the runtimes whose dumps are over soonest.
    for runtime in ("cpython", "coreclr"):
        if not select.select([link], [], [], 0)[0]:
            libdw.available()
            import_module(f"ncai_server.runtimes.{runtime}.runtime")
    # What the imports made lives for good; a collection need not walk it between two stops.
    gc.freeze()
    heap.keep_small()
    loop.run()


main()
