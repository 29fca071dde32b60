"""`python -m ncai_server.tracer LINK COUNTER SOURCES`: two descriptors, and the debug sources."""

import gc
import logging
import os
import socket
import sys

from ncai_server.symbols.sources import Sources
from ncai_server.tracer.loop import Loop


def main() -> None:
    logging.basicConfig(format=f"ncai tracer {os.getpid()}: %(levelname)s: %(message)s")
    link, counter = map(int, sys.argv[1:3])
    loop = Loop(socket.socket(fileno=link), counter, Sources.decode(sys.argv[3]))
    # What the imports made lives for good; a collection need not walk it between two stops.
    gc.freeze()
    loop.run()


main()
